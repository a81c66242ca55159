package registry

import (
	"context"
	"maps"
	"math/rand/v2"
	"sync"

	"github.com/opdock/opdock/host/internal/app/config"
	"github.com/opdock/opdock/host/internal/ir/target"
	"github.com/opdock/opdock/sdk/wire"
)

// Settings gives, by plugin name, settings that one request lays over the configured ones.
type Settings map[string]map[string]any

// Session is one request's view of the registry: one snapshot from start to end. It is safe for concurrent use.
type Session struct {
	id        uint64
	running   *sync.WaitGroup // the registry's
	snapshot  *snapshot
	overrides Settings
	target    *target.Target
	decoder   wire.Decoder

	ctx    context.Context // ends with Close
	cancel context.CancelFunc
	closed sync.Once

	lookups  sync.Map // lookup to *ranking
	batchers sync.Map // member index to *batcher
}

// Session takes the current snapshot. The caller must close the session, or old plugins are never retired.
func (r *Registry) Session(overrides Settings) *Session {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.current.users.Add(1)
	s := &Session{id: rand.Uint64(), running: &r.running, snapshot: r.current, overrides: overrides}
	s.Aim(target.Any())
	s.ctx, s.cancel = context.WithCancel(r.ctx)
	return s
}

// Close releases the snapshot. Questions still open fail, though one that is being sent by its own goroutine
// waits for its answer or for its own context.
func (s *Session) Close() {
	s.closed.Do(func() {
		s.cancel()
		s.snapshot.release()
	})
}

// Config is the configuration of the session's snapshot.
func (s *Session) Config() *config.Config { return s.snapshot.config }

// DefaultOpset is the opset to export at when the request names none.
func (s *Session) DefaultOpset() int { return s.snapshot.config.DefaultOpset }

// Aim says what will run the model. It must come before any question.
func (s *Session) Aim(t *target.Target) { s.target = t.Forbidding(s.snapshot.config.ForbiddenOps) }

// Target is what will run the model. It also lacks the operators that the configuration forbids.
func (s *Session) Target() *target.Target { return s.target }

// Decoder decodes the facts in this request's answers.
func (s *Session) Decoder() *wire.Decoder { return &s.decoder }

func (s *Session) settings(plugin string) map[string]any {
	settings := map[string]any{}
	maps.Copy(settings, s.snapshot.config.Plugins[plugin].Settings)
	maps.Copy(settings, s.target.Settings[plugin])
	maps.Copy(settings, s.overrides[plugin])
	return settings
}

// Enabled reports whether a rule is asked in this session: it needs no setting, or that setting is true.
func (s *Session) Enabled(rule *Rule) bool {
	return rule.GetSetting() == "" || s.settings(rule.Plugin)[rule.GetSetting()] == true
}

// LoadError is the reason that the plugins failed to load, if that is known by now. It does not wait.
func (s *Session) LoadError() error {
	select {
	case <-s.snapshot.ready:
		return s.snapshot.err
	default:
		return nil
	}
}
