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
	if b := s.batcher(rule); b.add(p) {
		b.sendFirst(p)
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

// A batcher carries one session's questions to one plugin, one call at a time. A question that finds it idle is
// sent by its own goroutine. Those that arrive during a call make up the next one.
type batcher struct {
	session  *Session
	member   member
	settings string

	mu    sync.Mutex
	busy  bool
	queue []*pending

	// blamed belongs to whoever made the batcher busy.
	blamed map[*Rule]*blame
}

type blame struct {
	weight int
	fault  *FaultError
}

func (s *Session) batcher(rule *Rule) *batcher {
	if b, ok := s.batchers.Load(rule.member); ok {
		return b.(*batcher)
	}
	b := &batcher{session: s, member: s.snapshot.members[rule.member], blamed: map[*Rule]*blame{}}
	if settings := s.settings(rule.Plugin); len(settings) > 0 {
		text, _ := json.Marshal(settings) // checked when the configuration was read
		b.settings = string(text)
	}
	first, _ := s.batchers.LoadOrStore(rule.member, b)
	return first.(*batcher)
}

// add queues a question, unless the batcher is idle. The caller must then pass it to sendFirst.
func (b *batcher) add(p *pending) (idle bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if idle, b.busy = !b.busy, true; !idle {
		b.queue = append(b.queue, p)
	}
	return idle
}

// sendFirst sends one question from the caller's goroutine. If that fails, or others have queued meanwhile,
// it starts a goroutine to deal with them.
func (b *batcher) sendFirst(p *pending) {
	var failed []*pending
	if batch := []*pending{p}; !b.settled(p) && !b.send(p.ctx, batch, p.size) {
		failed = batch
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.busy = len(failed)+len(b.queue) > 0; b.busy && b.session.ctx.Err() == nil {
		b.session.running.Go(func() { b.drain(failed) })
	}
}

func (b *batcher) drain(failed []*pending) {
	for b.isolate(failed); b.session.ctx.Err() == nil; {
		batch, size := b.take()
		if len(batch) == 0 {
			return
		}
		if !b.send(b.session.ctx, batch, size) {
			b.isolate(batch)
		}
	}
}

// take removes the next batch from the queue. If there is none, the batcher is idle.
func (b *batcher) take() (batch []*pending, size int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for len(b.queue) > 0 && (len(batch) == 0 || size+b.queue[0].size <= maxBatch) {
		p := b.queue[0]
		b.queue[0], b.queue = nil, b.queue[1:]
		if !b.settled(p) {
			batch, size = append(batch, p), size+p.size
		}
	}
	b.busy = len(batch) > 0
	return batch, size
}

// settled finishes a question that is not to be asked, and reports whether it did.
func (b *batcher) settled(p *pending) bool {
	if err := p.ctx.Err(); err != nil {
		p.finish(nil, err)
		return true
	}
	if record := b.blamed[p.rule]; record != nil && record.weight >= maxBlame {
		p.finish(nil, record.fault)
		return true
	}
	return false
}

func (b *batcher) deadline(size int) time.Duration {
	return b.session.Config().Limits.CallTimeout.Duration * time.Duration(1+size/maxBatch)
}

func (b *batcher) questions(batch ...*pending) *wire.Questions {
	all := &wire.Questions{Settings: b.settings, Request: b.session.id, Questions: make([]*wire.Question, len(batch))}
	for i, p := range batch {
		all.Questions[i] = p.question
	}
	return all
}

// send makes one call, and reports whether it finished the questions.
func (b *batcher) send(ctx context.Context, batch []*pending, size int) bool {
	answers, err := b.member.Ask(ctx, b.questions(batch...), b.deadline(size))
	if err != nil {
		return false
	}
	for i, p := range batch {
		p.finish(answers[i], nil)
	}
	return true
}

// isolate repeats a failed batch question by question, away from other requests, so that only the one at fault fails.
func (b *batcher) isolate(batch []*pending) {
	isolation := b.member.Isolate()
	defer isolation.Close()
	for _, p := range batch {
		if b.settled(p) {
			continue
		}
		if _, err := proto.Marshal(p.question); err != nil {
			p.finish(nil, fmt.Errorf("cannot encode a question for the plugin %s: %w", p.rule.Plugin, err))
			continue
		}
		answer, err := isolation.Ask(b.session.ctx, b.questions(p), b.deadline(p.size))
		if err != nil && b.session.ctx.Err() == nil {
			err = b.blame(p, err)
		}
		p.finish(answer, err)
	}
}

func (b *batcher) blame(p *pending, cause error) *FaultError {
	fault := &FaultError{Plugin: p.rule.Plugin, Cause: cause}
	if p.question.GetInfer() != nil {
		return fault // a region holds many rules, and the caller may go on to narrow it down
	}
	record := b.blamed[p.rule]
	if record == nil {
		record = &blame{fault: fault}
		b.blamed[p.rule] = record
	}
	if errors.Is(cause, supervise.ErrHung) {
		record.weight += hangBlame
	} else {
		record.weight++
	}
	return fault
}
