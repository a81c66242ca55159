package registry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/host/internal/supervise"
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
	s.lane(rule).add(p)
	select {
	case <-p.done:
		return p.answer, p.err
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-s.ctx.Done():
		return nil, s.ctx.Err()
	}
}

// A lane carries one session's questions to one plugin, one call at a time.
// Those that arrive during a call make up the next one.
type lane struct {
	wake  chan struct{}
	mu    sync.Mutex
	queue []*pending

	// Only the lane's goroutine uses the rest.
	ctx      context.Context
	member   member
	settings string
	timeout  time.Duration
	blamed   map[*Rule]*blame
}

type blame struct {
	weight int
	fault  *FaultError
}

func (s *Session) lane(rule *Rule) *lane {
	if l, ok := s.lanes.Load(rule.member); ok {
		return l.(*lane)
	}
	l := &lane{
		wake: make(chan struct{}, 1), ctx: s.ctx, member: s.snapshot.members[rule.member],
		timeout: s.Config().Limits.CallTimeout.Duration, blamed: map[*Rule]*blame{},
	}
	if settings := s.settings(rule.Plugin); len(settings) > 0 {
		text, _ := json.Marshal(settings) // checked when the configuration was read
		l.settings = string(text)
	}
	if other, lost := s.lanes.LoadOrStore(rule.member, l); lost {
		return other.(*lane)
	}
	if s.ctx.Err() == nil {
		s.running.Go(l.run)
	}
	return l
}

func (l *lane) add(p *pending) {
	l.mu.Lock()
	l.queue = append(l.queue, p)
	l.mu.Unlock()
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (l *lane) run() {
	for l.ctx.Err() == nil {
		if batch, size := l.take(); len(batch) > 0 {
			l.send(batch, size)
			continue
		}
		select {
		case <-l.wake:
		case <-l.ctx.Done():
		}
	}
}

// take removes the next batch from the queue.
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

func (l *lane) deadline(size int) time.Duration { return l.timeout * time.Duration(1+size/maxBatch) }

func (l *lane) send(batch []*pending, size int) {
	questions := make([]*wire.Question, len(batch))
	for i, p := range batch {
		questions[i] = p.question
	}
	answers, err := l.member.Ask(l.ctx, &wire.Questions{Settings: l.settings, Questions: questions}, l.deadline(size))
	if err != nil {
		l.isolate(batch)
		return
	}
	for i, p := range batch {
		p.finish(answers[i], nil)
	}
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
		answer, err := isolation.Ask(l.ctx, l.settings, p.question, l.deadline(p.size))
		if err != nil && l.ctx.Err() == nil {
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
