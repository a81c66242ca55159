// Package supervise keeps one version of a plugin answering: it restarts the process when that crashes
// or hangs, and finds the question that is to blame.
package supervise

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/host/internal/plugin/launch"
	"github.com/opdock/opdock/sdk/wire"
)

const (
	firstDelay = 10 * time.Millisecond
	maxDelay   = 2 * time.Second
	// A process that lives this long, or answers a call, was not in a crash loop.
	stableAfter = 10 * time.Second
	// Callers stop waiting when this many restarts in a row have failed.
	maxFailures = 3
)

// Plugin is a supervised plugin. All requests share its one process.
type Plugin struct {
	Description *wire.Description

	spec launch.Spec
	ctx  context.Context // ends with Stop
	stop context.CancelFunc
	done chan struct{}

	mu       sync.Mutex
	run      *run          // nil between processes
	changed  chan struct{} // closed, and replaced, after each attempt to restart
	failures int           // attempts to restart that have failed in a row
	restarts int
	lastErr  error
}

// A run is the shared process, from its start to its end.
type run struct {
	*launch.Process
	answered atomic.Bool
	faults   chan error // a caller found it hung or unreachable
}

// Health is the state of a plugin at one moment.
type Health struct {
	PID      int // 0 between processes
	Restarts int
	// Down means that it does not start again, so that its questions fail.
	Down    bool
	LastErr error
}

// Start runs the plugin and keeps it running until Stop. The context bounds only the first start.
func Start(ctx context.Context, spec launch.Spec) (*Plugin, error) {
	process, err := launch.Start(ctx, spec)
	if errors.Is(err, launch.ErrKilled) { // the kill came from outside, so the file may be good
		process, err = launch.Start(ctx, spec)
	}
	if err != nil {
		return nil, err
	}
	p := &Plugin{Description: process.Description, spec: spec, done: make(chan struct{}), changed: make(chan struct{}), run: newRun(process)}
	p.ctx, p.stop = context.WithCancel(context.WithoutCancel(ctx))
	go p.keep(p.run)
	return p, nil
}

func newRun(process *launch.Process) *run { return &run{Process: process, faults: make(chan error, 1)} }

// Stop ends the plugin, and waits for that.
func (p *Plugin) Stop() {
	p.stop()
	<-p.done
}

// Health reports the plugin's state.
func (p *Plugin) Health() Health {
	p.mu.Lock()
	defer p.mu.Unlock()
	h := Health{Restarts: p.restarts, Down: p.failures >= maxFailures, LastErr: p.lastErr}
	if p.run != nil {
		h.PID = p.run.PID()
	}
	return h
}

func (p *Plugin) keep(r *run) {
	defer close(p.done)
	delays := &backoff.ExponentialBackOff{InitialInterval: firstDelay, MaxInterval: maxDelay, Multiplier: 2, RandomizationFactor: 0.2}
	for r != nil {
		began := time.Now()
		select {
		case <-p.ctx.Done():
		case <-r.Exited():
			p.lose(r, r.Explain(nil))
		case err := <-r.faults:
			p.lose(r, err)
		}
		r.Stop()
		if r.answered.Load() || time.Since(began) > stableAfter {
			delays.Reset()
		}
		r = p.restart(delays)
	}
}

// lose takes a process out of service. The first cause given is the one kept.
func (p *Plugin) lose(r *run, cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.run == r {
		p.run, p.lastErr = nil, cause
		r.faults <- cause
		p.spec.Log.Log(hclog.Warn, "restarting a plugin", "plugin", p.spec.Name, "pid", r.PID(), "cause", cause)
	}
}

// restart tries until it succeeds. It returns nil once the plugin is stopped.
func (p *Plugin) restart(delays backoff.BackOff) *run {
	for {
		select {
		case <-p.ctx.Done():
			return nil
		case <-time.After(delays.NextBackOff()):
		}
		process, err := p.relaunch(p.ctx)
		var r *run
		p.mu.Lock()
		if err == nil {
			r = newRun(process)
			p.run, p.failures = r, 0
			p.restarts++
		} else {
			p.lastErr = err
			p.failures++
		}
		close(p.changed)
		p.changed = make(chan struct{})
		p.mu.Unlock()
		if r != nil {
			return r
		}
	}
}

// relaunch starts another process, which must have the same rules since questions name them by index.
func (p *Plugin) relaunch(ctx context.Context) (*launch.Process, error) {
	process, err := launch.Start(ctx, p.spec)
	if err == nil && !proto.Equal(process.Description, p.Description) {
		process.Stop()
		err = errors.New("its rules have changed since it was loaded")
	}
	if err != nil {
		return nil, fmt.Errorf("it does not start again: %w", err)
	}
	return process, nil
}

// current waits for the shared process.
func (p *Plugin) current(ctx context.Context) (*run, error) {
	for {
		p.mu.Lock()
		r, changed, failures, lastErr := p.run, p.changed, p.failures, p.lastErr
		p.mu.Unlock()
		if r != nil {
			return r, nil
		}
		if failures >= maxFailures {
			return nil, lastErr
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-p.ctx.Done():
			return nil, p.ctx.Err()
		}
	}
}
