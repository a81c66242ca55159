// Package progress carries, in a context, how far a job has come. Reporting costs a few nanoseconds,
// and nothing needs to be listening.
package progress

import (
	"context"
	"fmt"
	"sync/atomic"
)

type key struct{}

// Meter holds the stage that a job is in. The zero Meter is ready.
type Meter struct{ stage atomic.Pointer[Stage] }

// With returns a context whose stages are reported to m.
func With(ctx context.Context, m *Meter) context.Context { return context.WithValue(ctx, key{}, m) }

// String describes the current stage, as in "writing weights 42%".
func (m *Meter) String() string {
	s := m.stage.Load()
	switch {
	case s == nil:
		return "working"
	case s.total <= 0:
		return s.name
	}
	return fmt.Sprintf("%s %d%%", s.name, min(100, 100*s.done.Load()/s.total))
}

// Stage is one step of a job. It is safe for concurrent use.
type Stage struct {
	name  string
	total int64
	done  atomic.Int64
}

// Start begins a stage, which lasts until the next one. Total is its amount of work, or 0 if that is not known.
func Start(ctx context.Context, name string, total int64) *Stage {
	s := &Stage{name: name, total: total}
	if m, ok := ctx.Value(key{}).(*Meter); ok {
		m.stage.Store(s)
	}
	return s
}

// Add counts work that is done.
func (s *Stage) Add(n int64) { s.done.Add(n) }
