package supervise

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/opdock/opdock/host/internal/plugin/launch"
	"github.com/opdock/opdock/sdk/wire"
)

// ErrHung is the cause of a call that passed its deadline.
var ErrHung = errors.New("it hung")

// crashTries is how many times a question must crash an isolated process to be blamed for it.
// A single crash may be a kill from outside.
const crashTries = 2

// Ask puts a batch to the shared process. An error says nothing of who is to blame: another request may
// have crashed the process. A call that was sent runs on when the context ends, so that a hang is noticed
// even when its request has left.
func (p *Plugin) Ask(ctx context.Context, batch *wire.Questions, timeout time.Duration) ([]*wire.Answer, error) {
	r, err := p.current(ctx)
	if err != nil {
		return nil, err
	}
	finished := make(chan outcome, 1)
	go func() {
		o := call(p.ctx, r.Process, batch, timeout)
		if o.broken {
			p.lose(r, o.err)
		} else {
			r.answered.Store(true)
		}
		finished <- o
	}()
	select {
	case o := <-finished:
		return o.answers, o.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Isolation asks questions one at a time of a process that nobody else uses, so that a failure is the
// question's own and harms no other request. It is not safe for concurrent use.
type Isolation struct {
	plugin  *Plugin
	process *launch.Process
}

// Isolate returns an Isolation, which starts its process when it is first asked.
func (p *Plugin) Isolate() *Isolation { return &Isolation{plugin: p} }

// Ask puts a batch of one question.
func (i *Isolation) Ask(ctx context.Context, batch *wire.Questions, timeout time.Duration) (answer *wire.Answer, err error) {
	for try := 0; try < crashTries && ctx.Err() == nil; try++ {
		if i.process == nil {
			if i.process, err = i.plugin.relaunch(ctx); err != nil {
				continue
			}
		}
		o := call(ctx, i.process, batch, timeout)
		if err = o.err; err == nil {
			return o.answers[0], nil
		}
		if o.broken || ctx.Err() != nil {
			i.Close()
		}
		if !o.broken || errors.Is(err, ErrHung) {
			break
		}
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return nil, err
}

// Close ends the process, if there is one.
func (i *Isolation) Close() {
	if i.process != nil {
		i.process.Stop()
		i.process = nil
	}
}

// An outcome is how a call ended. Broken means that the process is of no more use.
type outcome struct {
	answers []*wire.Answer
	broken  bool
	err     error
}

// call puts a batch to a process, and checks that the reply has an answer of the right kind for each question.
func call(ctx context.Context, process *launch.Process, batch *wire.Questions, timeout time.Duration) outcome {
	began := time.Now()
	timed, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	switch reply, err := process.Ask(timed, batch); {
	case err == nil:
		return outcome{answers: reply.GetAnswers(), err: checkReply(batch.GetQuestions(), reply.GetAnswers())}
	case ctx.Err() != nil:
		return outcome{err: ctx.Err()}
	case time.Since(began) >= timeout || errors.Is(err, context.DeadlineExceeded):
		return outcome{broken: true, err: fmt.Errorf("%w: no answer within %v (limits.call_timeout)", ErrHung, timeout.Round(time.Millisecond))}
	case errors.Is(err, launch.ErrDropped):
		return outcome{broken: true, err: process.Explain(err)}
	default:
		return outcome{err: err}
	}
}

func checkReply(questions []*wire.Question, answers []*wire.Answer) error {
	if len(answers) != len(questions) {
		return fmt.Errorf("its reply is malformed: %d answers to %d questions", len(answers), len(questions))
	}
	for i, q := range questions {
		var fits bool
		switch answers[i].GetKind().(type) {
		case *wire.Answer_Lower:
			fits = q.GetLower() != nil
		case *wire.Answer_Alias:
			fits = q.GetAlias() != nil
		case *wire.Answer_Infer:
			fits = q.GetInfer() != nil
		case *wire.Answer_Fold:
			fits = q.GetFold() != nil && len(answers[i].GetFold().GetRecipes()) == len(q.GetFold().GetNodes())
		case *wire.Answer_Failure:
			fits = q.GetInfer() == nil
		}
		if !fits {
			return errors.New("its reply is malformed: the answer is not of the question's kind")
		}
	}
	return nil
}
