package launch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

// pipeWait is how long to go on reading a plugin's output after it has ended. A child of its own may hold the pipe open.
const pipeWait = 100 * time.Millisecond

// A child is the operating system's process, as a go-plugin runner. The library's own runner shares the
// host's stdin, can block without end in Kill, and panics on some lines of stderr.
type child struct {
	spec      Spec
	env       []string
	socketDir string
	output    *output

	handshake       *io.PipeReader
	handshakeWriter *io.PipeWriter
	handshakeSeen   atomic.Bool

	pid    int
	exited chan struct{}
	state  *os.ProcessState // once exited is closed

	// Until started is called, the end of ctx kills the process. It returns false if that has happened.
	started func() bool
	ctx     context.Context
}

func newChild(ctx context.Context, spec Spec) *child {
	c := &child{spec: spec, output: &output{name: spec.Name, log: spec.Log}, exited: make(chan struct{}), ctx: ctx}
	c.started = func() bool { return true }
	c.handshake, c.handshakeWriter = io.Pipe()
	return c
}

func (c *child) Start(context.Context) error {
	program, err := c.spec.Program()
	if err != nil {
		return err
	}
	lifeline, held, err := socketPair()
	if err != nil {
		return err
	}
	defer lifeline.Close()
	stdout, stderr := &lines{each: c.stdoutLine}, c.output.stream()
	cmd := &exec.Cmd{
		Path: program, Args: []string{c.spec.Path}, Env: c.env, Dir: "/",
		Stdout: stdout, Stderr: stderr, ExtraFiles: []*os.File{lifeline, lifeline},
		SysProcAttr: processAttributes(), WaitDelay: pipeWait,
	}
	started := make(chan error)
	go func() {
		// The parent-death signal is sent when the thread that forked ends, so keep that thread until the plugin ends.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer held.Close()
		err := cmd.Start()
		if err == nil {
			c.pid = cmd.Process.Pid
		}
		if started <- err; err != nil {
			return
		}
		_ = cmd.Wait()
		c.kill()
		stdout.flush()
		stderr.flush()
		c.state = cmd.ProcessState
		close(c.exited)
		_ = c.handshakeWriter.Close()
	}()
	if err := <-started; err != nil {
		return execError(err)
	}
	c.started = context.AfterFunc(c.ctx, c.kill)
	return nil
}

// socketPair returns two connected sockets that no child inherits by accident.
func socketPair() (a, b *os.File, err error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, err
	}
	syscall.CloseOnExec(fds[0])
	syscall.CloseOnExec(fds[1])
	return os.NewFile(uintptr(fds[0]), "lifeline"), os.NewFile(uintptr(fds[1]), "lifeline"), nil
}

// execError leaves out the path, which may be that of a private copy.
func execError(err error) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		err = e.Err
	}
	switch {
	case errors.Is(err, syscall.ENOENT):
		return fmt.Errorf("%w (is the interpreter on its #! line installed, and does that line end in LF?)", err)
	case errors.Is(err, syscall.ENOEXEC):
		return fmt.Errorf("%w (is it complete, and built for %s/%s?)", err, runtime.GOOS, runtime.GOARCH)
	case errors.Is(err, syscall.EACCES):
		return fmt.Errorf("%w (is its file system, or that of TMPDIR, mounted noexec?)", err)
	}
	return err
}

// stdoutLine gives go-plugin the first line, and the log the rest.
func (c *child) stdoutLine(line string) {
	if c.handshakeSeen.Swap(true) {
		c.output.line(line)
		return
	}
	_, _ = io.WriteString(c.handshakeWriter, line+"\n")
}

func (c *child) kill() {
	select {
	case <-c.exited: // another process may have its id by now
	default:
		_ = syscall.Kill(-c.pid, syscall.SIGKILL)
	}
}

func (c *child) Kill(context.Context) error      { c.kill(); return nil }
func (c *child) Wait(context.Context) error      { <-c.exited; return nil }
func (c *child) Stdout() io.ReadCloser           { return c.handshake }
func (c *child) Stderr() io.ReadCloser           { return io.NopCloser(strings.NewReader("")) }
func (c *child) Name() string                    { return c.spec.Name }
func (c *child) ID() string                      { return strconv.Itoa(c.pid) }
func (c *child) Diagnose(context.Context) string { return "" }

func (c *child) HostToPlugin(network, address string) (string, string, error) {
	return network, address, nil
}

func (c *child) PluginToHost(network, address string) (string, string, error) {
	if network != "unix" {
		return "", "", fmt.Errorf("it listens on %q, and opdock connects only to Unix sockets", network)
	}
	return network, address, nil
}
