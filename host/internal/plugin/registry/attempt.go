package registry

import (
	"context"
	"errors"
	"time"

	"github.com/opdock/opdock/host/internal/app/config"
)

var errStarting = errors.New("it is still starting")

// An attempt is the load of one file. It can outlast the reload that began it, so that a plugin
// which is slow to start holds up no other change. It holds a reference to its instance until it is forgotten.
type attempt struct {
	awaitedUntil time.Time
	done         chan struct{}
	instance     *instance
	err          error
	forget       context.CancelFunc
}

// attemptKey is all that the outcome of an attempt depends on.
type attemptKey struct {
	file file
	pin  string
	old  *instance
}

// loadOrLeave is load, but gives errStarting once the file has had Options.ReloadWait. A later call gets the outcome.
func (r *Registry) loadOrLeave(ctx context.Context, c *config.Config, f file, old *instance) (*instance, error) {
	key := attemptKey{f, c.Plugins[f.name].Pin(), old}
	r.mu.Lock()
	a := r.attempts[key]
	if a == nil {
		a = r.begin(c, key)
	}
	r.mu.Unlock()

	ctx, cancel := context.WithDeadline(ctx, a.awaitedUntil)
	defer cancel()
	select {
	case <-a.done:
	case <-ctx.Done():
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.attempts[key] != a || !a.finished() {
		return nil, errStarting
	}
	if a.instance != nil {
		a.instance.users.Add(1)
	}
	return a.instance, a.err
}

func (a *attempt) finished() bool {
	select {
	case <-a.done:
		return true
	default:
		return false
	}
}

// begin starts an attempt. The caller holds mu.
func (r *Registry) begin(c *config.Config, key attemptKey) *attempt {
	wanted, forget := context.WithCancel(r.ctx)
	a := &attempt{awaitedUntil: time.Now().Add(r.ReloadWait), done: make(chan struct{}), forget: forget}
	r.attempts[key] = a
	r.running.Go(func() {
		defer forget()
		a.instance, a.err = r.load(wanted, c, key.file, key.old)
		close(a.done)
		if time.Now().After(a.awaitedUntil) {
			r.slowStarts.Add(1)
		}
		// A refused configuration may be waiting for this plugin and for a slower one.
		select {
		case <-wanted.Done():
		case <-time.After(2 * c.Limits.StartTimeout.Duration):
		}
		r.forget(func(_ attemptKey, other *attempt) bool { return other == a })
		if a.instance != nil {
			a.instance.release()
		}
	})
	return a
}

// forget ends the attempts that match, so that their files are loaded anew if they are asked for again.
func (r *Registry) forget(matches func(attemptKey, *attempt) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for key, a := range r.attempts {
		if matches(key, a) {
			delete(r.attempts, key)
			a.forget()
		}
	}
}
