// Package launch owns one run of a plugin's program: its environment, its handshake through go-plugin,
// its output, and its end. No process that it starts outlives the host.
package launch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"github.com/hashicorp/go-plugin/runner"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/opdock/opdock/host/internal/app/logs"
	"github.com/opdock/opdock/sdk/wire"
)

// exitWait is how long a process that has dropped its connection gets to end by itself, so that
// its own exit status is the one reported.
const exitWait = 250 * time.Millisecond

// ErrKilled is the end of a process by SIGKILL, which comes from outside it.
var ErrKilled = errors.New("it was killed, by another process or for lack of memory")

// ErrDropped is the cause of a call whose connection broke.
var ErrDropped = errors.New("it dropped the connection")

// Spec says what to run.
type Spec struct {
	Name string
	// Path is the file that the user installed. It is what runs, unless there is a Copy.
	Path string
	Copy *Copy
	// Timeout bounds the time from start to description.
	Timeout   time.Duration
	Workspace *Workspace
	Log       *logs.Logger
}

// Program returns the path of the file that runs.
func (s Spec) Program() (string, error) {
	if s.Copy == nil {
		return s.Path, nil
	}
	return s.Copy.Path()
}

// Process is a running plugin that has described itself.
type Process struct {
	Description *wire.Description

	service wire.PluginClient
	child   *child
	client  *plugin.Client
	stop    sync.Once
}

// Start runs a plugin and asks for its description. The context bounds only the start.
func Start(ctx context.Context, spec Spec) (*Process, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, spec.Timeout, fmt.Errorf("it did not answer within %v of starting (limits.start_timeout)", spec.Timeout))
	defer cancel()
	dir, err := spec.Workspace.dir()
	if err != nil {
		return nil, err
	}
	c := newChild(ctx, spec)
	p := &Process{child: c, client: plugin.NewClient(&plugin.ClientConfig{
		HandshakeConfig:  wire.Handshake(),
		Plugins:          wire.Plugins(nil),
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC},
		RunnerFunc: func(_ hclog.Logger, cmd *exec.Cmd, socketDir string) (runner.Runner, error) {
			c.env, c.socketDir = append(environment(spec), cmd.Env...), socketDir
			return c, nil
		},
		UnixSocketConfig:    &plugin.UnixSocketConfig{TempDir: dir},
		SkipHostEnv:         true,
		StartTimeout:        spec.Timeout + time.Second, // the context ends first
		Logger:              hclog.NewNullLogger(),
		PluginLogBufferSize: 16, // the child reads its own stderr
		SyncStdout:          c.output.stream(),
		SyncStderr:          c.output.stream(),
		// The socket is removed once connected, so an idle connection could not be made again.
		GRPCDialOptions: []grpc.DialOption{
			grpc.WithIdleTimeout(0), grpc.WithDisableRetry(), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(wire.MaxMessage)),
			grpc.WithStaticStreamWindowSize(wire.Window), grpc.WithStaticConnWindowSize(wire.Window),
		},
	})}
	err = p.connect(ctx)
	if !c.started() && err == nil {
		err = context.Cause(ctx)
	}
	_ = os.RemoveAll(c.socketDir)
	if err != nil {
		err = p.startError(ctx, err)
		p.Stop()
		return nil, err
	}
	return p, nil
}

func (p *Process) connect(ctx context.Context) error {
	conn, err := p.client.Client()
	if err != nil {
		return err
	}
	service, err := conn.Dispense(wire.PluginName)
	if err != nil {
		return err
	}
	p.service = service.(wire.PluginClient)
	p.Description, err = p.service.Describe(ctx, &wire.DescribeRequest{})
	return err
}

func (p *Process) startError(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if p.child.pid == 0 {
		return fmt.Errorf("it cannot be run: %w", err)
	}
	text, _, _ := strings.Cut(err.Error(), "\n")
	if line, ok := strings.CutPrefix(text, "Unrecognized remote plugin message: "); ok {
		if line != "" {
			return fmt.Errorf("it is not an opdock plugin: it printed %.200q in place of the handshake", line)
		}
	} else if p.child.handshakeSeen.Load() && p.service == nil {
		return fmt.Errorf("the handshake failed: %s", text)
	}
	return p.Explain(errors.New(text))
}

// environment gives a plugin only a few of the host's variables, since the others may hold secrets.
func environment(spec Spec) []string {
	// Protocol 1 promises a socket at OPDOCK_LINE_FD. The host sends nothing on it, so a copy of the lifeline serves.
	env := []string{wire.LifelineEnv + "=3", "OPDOCK_LINE_FD=4", "OPDOCK_PLUGIN_FILE=" + spec.Path}
	for _, name := range []string{"HOME", "TMPDIR", "LANG", "LC_ALL", "TZ"} {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	var path []string
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		if filepath.IsAbs(dir) {
			path = append(path, dir)
		}
	}
	return append(env, "PATH="+strings.Join(path, ":"))
}

// Ask makes one call. Calls may overlap.
func (p *Process) Ask(ctx context.Context, batch *wire.Questions) (*wire.Answers, error) {
	reply, err := p.service.Ask(ctx, batch)
	switch status.Code(err) {
	case codes.OK:
		return reply, nil
	case codes.DeadlineExceeded:
		return nil, context.DeadlineExceeded
	case codes.Unavailable, codes.Canceled:
		return nil, ErrDropped
	default:
		return nil, fmt.Errorf("the call failed: %s", status.Convert(err).Message())
	}
}

// PID is the process's id.
func (p *Process) PID() int { return p.child.pid }

// Exited is closed when the process has ended.
func (p *Process) Exited() <-chan struct{} { return p.child.exited }

// Explain turns the error of a broken connection into the way the process ended, with the last lines that it printed.
// If the process still runs it returns err.
func (p *Process) Explain(err error) error {
	select {
	case <-p.child.exited:
		if end, ok := p.child.state.Sys().(syscall.WaitStatus); ok && end.Signal() == syscall.SIGKILL {
			return ErrKilled
		}
		return fmt.Errorf("it ended (%s)%s", p.child.state, p.child.output.lastOutput())
	case <-time.After(exitWait):
		return err
	}
}

// Stop ends the process and all that it started, and frees the connection. Calls in flight fail.
// Rules are pure, so a plugin has nothing to save, and is not asked first.
func (p *Process) Stop() {
	p.stop.Do(func() {
		if p.child.pid != 0 {
			p.child.kill()
			<-p.child.exited
			p.client.Kill()
		}
	})
}
