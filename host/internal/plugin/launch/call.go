package launch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/opdock/opdock/sdk/wire"
)

// promptly is how long Begin waits for a reply. Nothing can cancel that wait.
const promptly = 10 * time.Millisecond

// ErrDropped is the cause of a call whose connection broke.
var ErrDropped = errors.New("it dropped the connection")

// A Call is one batch of questions on its way.
type Call struct {
	process *Process
	batch   *wire.Questions
	// line is set while the call holds it.
	line  *line
	ended bool
	reply *wire.Answers
	err   error
}

// Begin starts a call, which the caller must Wait for. It goes over the line if the plugin has one and
// that is free, and otherwise over gRPC, where calls can overlap.
func (p *Process) Begin(batch *wire.Questions) *Call {
	c := &Call{process: p, batch: batch, reply: new(wire.Answers)}
	if l := p.child.line; p.Description.GetLine() && l.take() {
		c.line = l
		if err := l.wire.Queue(batch); err != nil {
			c.end(fmt.Errorf("the call failed: %w", err))
		} else if err := l.receiveWithin(promptly, c.reply); !errors.Is(err, errNotYet) {
			c.end(lineError(err))
		}
	}
	return c
}

// Ended reports whether Wait will return at once.
func (c *Call) Ended() bool { return c.ended }

// Wait returns the reply.
func (c *Call) Wait(ctx context.Context) (*wire.Answers, error) {
	switch {
	case c.ended:
	case c.line != nil:
		c.end(lineError(c.line.receive(ctx, c.reply)))
	default:
		c.reply, c.err = c.process.service.Ask(ctx, c.batch)
		c.ended, c.err = true, grpcError(c.err)
	}
	return c.reply, c.err
}

func (c *Call) end(err error) {
	c.line.release(Broken(err))
	c.line, c.ended, c.err = nil, true, err
}

// Broken reports whether an error of Wait leaves the process of no more use.
func Broken(err error) bool {
	return errors.Is(err, ErrDropped) || errors.Is(err, wire.ErrGarbled) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled)
}

func lineError(err error) error {
	if err == nil || Broken(err) {
		return err
	}
	return ErrDropped
}

func grpcError(err error) error {
	switch status.Code(err) {
	case codes.OK:
		return nil
	case codes.DeadlineExceeded:
		return context.DeadlineExceeded
	case codes.Unavailable, codes.Canceled:
		return ErrDropped
	}
	return fmt.Errorf("the call failed: %s", status.Convert(err).Message())
}
