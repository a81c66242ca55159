package launch

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/opdock/opdock/sdk/wire"
)

// errNotYet ends a wait on the line, which can be taken up again.
var errNotYet = errors.New("the line is not ready")

// A line is the host's end of a socket that the plugin inherits. A call on it wakes one thread on each side,
// where gRPC wakes several, which takes several times as long. It waits in the kernel, not in Go's poller, for the same reason.
type line struct {
	// busy is held for the length of a call.
	busy sync.Mutex
	wire wire.Line
	fd   int
	// spoilt means that the line takes no more calls.
	spoilt bool
	// until is when a wait ends in errNotYet.
	until time.Time
}

// newLine also returns the plugin's end.
func newLine() (*line, *os.File, error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, err
	}
	unix.CloseOnExec(fds[0])
	unix.CloseOnExec(fds[1])
	l := &line{fd: fds[0]}
	l.wire.Stream = l
	return l, os.NewFile(uintptr(fds[1]), "line"), unix.SetNonblock(l.fd, true)
}

// close fails a call in flight, and waits for its end.
func (l *line) close() {
	_ = unix.Shutdown(l.fd, unix.SHUT_RDWR)
	l.busy.Lock()
	defer l.busy.Unlock()
	_ = unix.Close(l.fd)
	l.spoilt = true
}

// take reports whether the line was free. It is then the caller's until release.
func (l *line) take() bool {
	if !l.busy.TryLock() {
		return false
	}
	if l.spoilt {
		l.busy.Unlock()
		return false
	}
	return true
}

// release ends a call. After a broken one, the next could take its reply for its own.
func (l *line) release(broken bool) {
	l.spoilt = broken
	l.busy.Unlock()
}

// receive waits for the reply to the queued call until the context ends.
func (l *line) receive(ctx context.Context, reply *wire.Answers) error {
	const step = 20 * time.Millisecond
	for {
		if err := l.receiveWithin(step, reply); !errors.Is(err, errNotYet) {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
}

func (l *line) receiveWithin(wait time.Duration, reply *wire.Answers) error {
	l.until = time.Now().Add(wait)
	return l.wire.Receive(reply)
}

func (l *line) Read(p []byte) (int, error) {
	for {
		if err := l.await(unix.POLLIN); err != nil {
			return 0, err
		}
		switch n, err := unix.Read(l.fd, p); {
		case n > 0:
			return n, nil
		case !passing(err):
			return 0, cmp.Or(err, io.EOF)
		}
	}
}

func (l *line) Write(p []byte) (int, error) {
	n, err := unix.Write(l.fd, p)
	if passing(err) {
		err = l.await(unix.POLLOUT)
	}
	return max(n, 0), err
}

func passing(err error) bool { return errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) }

// await waits for an event, or less.
func (l *line) await(event int16) error {
	left := time.Until(l.until)
	if left <= 0 {
		return errNotYet
	}
	if _, err := unix.Poll([]unix.PollFd{{Fd: int32(l.fd), Events: event}}, int(left.Milliseconds())+1); !passing(err) {
		return err
	}
	return nil
}
