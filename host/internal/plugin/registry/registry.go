// Package registry owns the rules: it finds the plugins, keeps immutable snapshots of what they serve,
// orders the rules for an operator, and carries a request's questions to them.
package registry

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/opdock/opdock/host/internal/app/config"
	"github.com/opdock/opdock/host/internal/app/logs"
	"github.com/opdock/opdock/host/internal/plugin/launch"
	"github.com/opdock/opdock/sdk/wire"
)

// Options says how a registry runs its plugins.
type Options struct {
	// Log may be nil.
	Log *logs.Logger
	// Private runs every plugin from a hashed copy, which stays good whatever happens to its file.
	// Reload needs it. Otherwise only pinned plugins are copied.
	Private bool
	// ReloadWait is how long Reload waits for a plugin to start. One that takes longer goes on starting, and is
	// left to the next Reload, which Survey calls for. With 0 it waits until the plugin has started or failed.
	ReloadWait time.Duration
}

// Registry holds the current snapshot. It is safe for concurrent use.
type Registry struct {
	Options
	workspace *launch.Workspace
	ctx       context.Context // ends with Close
	cancel    context.CancelFunc
	loading   sync.Mutex     // held for the whole of a load
	running   sync.WaitGroup // counts the plugins, and the batchers' goroutines, which may start a process too

	mu      sync.Mutex
	current *snapshot
	found   listing
	memory
	attempts   map[attemptKey]*attempt
	slowStarts atomic.Int64 // counts the attempts that outlasted ReloadWait
}

// Start begins to launch the plugins and returns at once. Sessions can be taken straight away: their
// lookups wait for the plugins, and fail if Ready does. The context bounds only that first load.
func Start(ctx context.Context, c *config.Config, options Options) *Registry {
	first := newSnapshot(c, 1)
	r := &Registry{Options: options, current: first, attempts: map[attemptKey]*attempt{}}
	r.ctx, r.cancel = context.WithCancel(context.WithoutCancel(ctx))
	r.loading.Lock()
	go func() {
		defer r.loading.Unlock()
		defer close(first.ready)
		if r.workspace, first.err = launch.NewWorkspace(); first.err == nil {
			first.err = r.loadFirst(ctx, first)
		}
	}()
	return r
}

// Ready waits for the first load. That fails if any plugin does, since going on without an override
// would silently give another model.
func (r *Registry) Ready() error { return r.snapshot().wait() }

// Config is the configuration in force.
func (r *Registry) Config() *config.Config { return r.snapshot().config }

// Description is what a plugin said of itself, or nil if none of that name is loaded. Call it after Ready.
func (r *Registry) Description(name string) *wire.Description {
	if m := r.snapshot().find(name); m.instance != nil {
		return m.Description
	}
	return nil
}

func (r *Registry) snapshot() *snapshot {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.current
}

// Close stops every plugin, also under sessions that are still open, and waits for that.
func (r *Registry) Close() {
	r.cancel()
	r.loading.Lock()
	defer r.loading.Unlock()
	r.running.Wait()
	if r.workspace != nil {
		r.workspace.Close()
		r.workspace = nil
	}
}

// during returns a context that ends with ctx or with the registry.
func (r *Registry) during(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(r.ctx, cancel)
	return ctx, func() { stop(); cancel() }
}
