package registry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/host/internal/plugin/supervise"
	"github.com/opdock/opdock/sdk/wire"
)

const (
	// maxBatch caps the bytes of a batch of several questions. A call gets one more call_timeout for each such amount.
	maxBatch = 1 << 20
	// Blaming a question costs launches or a timeout, and a model may hold thousands like it. So a rule
	// that has gathered this much blame is not asked again in the request. A hang weighs more than a crash.
	maxBlame  = 8
	hangBlame = 4
)

// FaultError says that one question crashes or hangs a plugin every time, or gets a malformed reply.
type FaultError struct {
	Plugin string
	Cause  error
}

func (e *FaultError) Error() string {
	return fmt.Sprintf("the plugin %s failed: %v", e.Plugin, e.Cause)
}

func (e *FaultError) Unwrap() error { return e.Cause }

// A pending question waits for its answer.
type pending struct {
	ctx      context.Context
	rule     *Rule
	question *wire.Question
	size     int

	answer *wire.Answer
	err    error
	done   chan struct{}
}

func (p *pending) finish(answer *wire.Answer, err error) {
	p.answer, p.err = answer, err
	close(p.done)
}

// Ask puts a question to the plugin of a rule. The answer is of the question's kind or, for a lower or
// an alias question, a failure. Cancelling ctx abandons this question and harms no other; the question
// may then still be read, and must not be changed.
func (s *Session) Ask(ctx context.Context, rule *Rule, q *wire.Question) (*wire.Answer, error) {
	p := &pending{ctx: ctx, rule: rule, question: q, size: proto.Size(q), done: make(chan struct{})}
	if p.size > wire.MaxMessage-maxBatch {
		return nil, fmt.Errorf("a question for the plugin %s takes %d MiB, above the limit of %d", rule.Plugin, p.size>>20, (wire.MaxMessage-maxBatch)>>20)
	}
	if l := s.lane(rule); l.add(p) {
		l.lead(p)
	}
	select {
	case <-p.done:
		return p.answer, p.err
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-s.ctx.Done():
		return nil, s.ctx.Err()
	}
}

// A lane carries one session's questions to one plugin, one call at a time. A question that finds it idle is
// sent by its own goroutine. Those that arrive during a call make up the next one.
type lane struct {
	session  *Session
	member   member
	settings string

	mu    sync.Mutex
	busy  bool
	queue []*pending

	// blamed belongs to whoever made the lane busy.
	blamed map[*Rule]*blame
}

type blame struct {
	weight int
	fault  *FaultError
}

func (s *Session) lane(rule *Rule) *lane {
	if l, ok := s.lanes.Load(rule.member); ok {
		return l.(*lane)
	}
	l := &lane{session: s, member: s.snapshot.members[rule.member], blamed: map[*Rule]*blame{}}
	if settings := s.settings(rule.Plugin); len(settings) > 0 {
		text, _ := json.Marshal(settings) // checked when the configuration was read
		l.settings = string(text)
	}
	first, _ := s.lanes.LoadOrStore(rule.member, l)
	return first.(*lane)
}

// add queues a question, unless the lane is idle. It then reports that the caller must lead.
func (l *lane) add(p *pending) (leads bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if leads, l.busy = !l.busy, true; !leads {
		l.queue = append(l.queue, p)
	}
	return leads
}

// lead sends one question, and leaves a failure, and all that queued meanwhile, to a goroutine.
func (l *lane) lead(p *pending) {
	var failed []*pending
	if batch := []*pending{p}; !l.settled(p) && !l.send(p.ctx, batch, p.size) {
		failed = batch
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.busy = len(failed)+len(l.queue) > 0; l.busy && l.session.ctx.Err() == nil {
		l.session.running.Go(func() { l.drain(failed) })
	}
}

func (l *lane) drain(failed []*pending) {
	for l.isolate(failed); l.session.ctx.Err() == nil; {
		batch, size := l.take()
		if len(batch) == 0 {
			return
		}
		if !l.send(l.session.ctx, batch, size) {
			l.isolate(batch)
		}
	}
}

// take removes the next batch from the queue. If there is none, the lane is idle.
func (l *lane) take() (batch []*pending, size int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.queue) > 0 && (len(batch) == 0 || size+l.queue[0].size <= maxBatch) {
		p := l.queue[0]
		l.queue[0], l.queue = nil, l.queue[1:]
		if !l.settled(p) {
			batch, size = append(batch, p), size+p.size
		}
	}
	l.busy = len(batch) > 0
	return batch, size
}

// settled finishes a question that is not to be asked, and reports whether it did.
func (l *lane) settled(p *pending) bool {
	if err := p.ctx.Err(); err != nil {
		p.finish(nil, err)
		return true
	}
	if b := l.blamed[p.rule]; b != nil && b.weight >= maxBlame {
		p.finish(nil, b.fault)
		return true
	}
	return false
}

func (l *lane) deadline(size int) time.Duration {
	return l.session.Config().Limits.CallTimeout.Duration * time.Duration(1+size/maxBatch)
}

func (l *lane) questions(batch ...*pending) *wire.Questions {
	all := &wire.Questions{Settings: l.settings, Request: l.session.id, Questions: make([]*wire.Question, len(batch))}
	for i, p := range batch {
		all.Questions[i] = p.question
	}
	return all
}

// send makes one call, and reports whether it finished the questions.
func (l *lane) send(ctx context.Context, batch []*pending, size int) bool {
	answers, err := l.member.Ask(ctx, l.questions(batch...), l.deadline(size))
	if err != nil {
		return false
	}
	for i, p := range batch {
		p.finish(answers[i], nil)
	}
	return true
}

// isolate repeats a failed batch question by question, away from other requests, so that only the guilty fail.
func (l *lane) isolate(batch []*pending) {
	isolation := l.member.Isolate()
	defer isolation.Close()
	for _, p := range batch {
		if l.settled(p) {
			continue
		}
		if _, err := proto.Marshal(p.question); err != nil {
			p.finish(nil, fmt.Errorf("cannot encode a question for the plugin %s: %w", p.rule.Plugin, err))
			continue
		}
		answer, err := isolation.Ask(l.session.ctx, l.questions(p), l.deadline(p.size))
		if err != nil && l.session.ctx.Err() == nil {
			err = l.blame(p, err)
		}
		p.finish(answer, err)
	}
}

func (l *lane) blame(p *pending, cause error) *FaultError {
	fault := &FaultError{Plugin: p.rule.Plugin, Cause: cause}
	if p.question.GetInfer() != nil {
		return fault // a region holds many rules, and the caller may go on to narrow it down
	}
	b := l.blamed[p.rule]
	if b == nil {
		b = &blame{fault: fault}
		l.blamed[p.rule] = b
	}
	if errors.Is(cause, supervise.ErrHung) {
		b.weight += hangBlame
	} else {
		b.weight++
	}
	return fault
}
