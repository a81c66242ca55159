package supervise

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/opdock/opdock/host/internal/launch"
	"github.com/opdock/opdock/sdk/wire"
)

// ErrHung is the cause of a call that passed its deadline.
var ErrHung = errors.New("it hung")

// crashTries is how often a question must crash a process of its own to be blamed: once may be a kill from outside.
const crashTries = 2

// Ask puts a batch to the shared process. An error says nothing of who is to blame: another request may
// have crashed the process. The context bounds only the wait for a process. A call that was sent runs on,
// so that a hang is noticed even when its request has left.
func (p *Plugin) Ask(ctx context.Context, batch *wire.Questions, timeout time.Duration) ([]*wire.Answer, error) {
	r, err := p.current(ctx)
	if err != nil {
		return nil, err
	}
	answers, broken, err := call(p.ctx, r.Process, batch, timeout)
	if broken {
		p.lose(r, err)
	} else {
		r.answered.Store(true)
	}
	return answers, err
}

// Isolation asks questions one at a time of a process that nobody else uses, so that a failure is the
// question's own and harms no other request. It is not safe for concurrent use.
type Isolation struct {
	plugin  *Plugin
	process *launch.Process
}

// Isolate returns an Isolation, which starts its process when it is first asked.
func (p *Plugin) Isolate() *Isolation { return &Isolation{plugin: p} }

// Ask puts one question.
func (i *Isolation) Ask(ctx context.Context, settings string, q *wire.Question, timeout time.Duration) (answer *wire.Answer, err error) {
	for try := 0; try < crashTries && ctx.Err() == nil; try++ {
		if i.process == nil {
			if i.process, err = i.plugin.relaunch(ctx); err != nil {
				continue
			}
		}
		answers, broken, failure := call(ctx, i.process, &wire.Questions{Settings: settings, Questions: []*wire.Question{q}}, timeout)
		if err = failure; err == nil {
			return answers[0], nil
		}
		if broken || ctx.Err() != nil {
			i.Close()
		}
		if !broken || errors.Is(err, ErrHung) {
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

// call makes one call and checks the outline of the reply. Broken means that the process is of no more use.
func call(ctx context.Context, process *launch.Process, batch *wire.Questions, timeout time.Duration) (answers []*wire.Answer, broken bool, err error) {
	timed, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	began := time.Now()
	reply, err := process.Ask(timed, batch)
	switch code := status.Code(err); {
	case err == nil:
		return reply.GetAnswers(), false, checkReply(batch.GetQuestions(), reply.GetAnswers())
	case ctx.Err() != nil:
		return nil, false, ctx.Err()
	case time.Since(began) >= timeout || code == codes.DeadlineExceeded:
		return nil, true, fmt.Errorf("%w: no answer within %v (limits.call_timeout)", ErrHung, timeout.Round(time.Millisecond))
	case code == codes.Unavailable || code == codes.Canceled:
		return nil, true, process.Explain(errors.New("it dropped the connection"))
	}
	return nil, false, fmt.Errorf("the call failed: %s", status.Convert(err).Message())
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
		case *wire.Answer_Failure:
			fits = q.GetInfer() == nil
		}
		if !fits {
			return errors.New("its reply is malformed: the answer is not of the question's kind")
		}
	}
	return nil
}
