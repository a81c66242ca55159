package registry

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/opdock/opdock/host/internal/app/config"
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/plugin/launch"
	"github.com/opdock/opdock/host/internal/plugin/supervise"
	"github.com/opdock/opdock/sdk/wire"
)

const (
	// Many tools remove a file before they write its successor, so a plugin must stay away this long to be dropped.
	removalGrace = 300 * time.Millisecond
	recheck      = 20 * time.Millisecond
)

// A refusal is a file that was not loaded, and why. It is not tried again until it or its pin changes.
type refusal struct {
	file file
	pin  string
	err  error
	// unsafe marks a refusal by vet, whose cause can go away without a change to the file.
	unsafe bool
}

// starting reports whether the file is not refused but only late. f may be nil.
func (f *refusal) starting() bool { return f != nil && errors.Is(f.err, errStarting) }

func (f *refusal) diagnostic() *diag.Diagnostic {
	d := diag.Errorf("cannot load the plugin %s", f.file.name).Detailf("%s: %v", f.file.path, f.err)
	if f.starting() {
		return d
	}
	if f.file.named { // its author is asking
		return d.Tryf("make it an executable whose main calls sdk.Serve before it prints anything, built with the SDK of this opdock (protocol version %d)", wire.Version)
	}
	return d.Tryf("mend or remove it, or set enabled = false under [plugins.%s]", f.file.name)
}

func (r *Registry) loadFirst(ctx context.Context, first *snapshot) error {
	ctx, cancel := r.during(ctx)
	defer cancel()
	none := &snapshot{}
	found, err := scan(first.config, none)
	if err != nil {
		return err
	}
	if len(found.files) == 0 {
		return diag.Errorf("no plugins were found").Detailf("the built-in ones belong in %s", first.config.BuiltinDir).
			Tryf("install with make install, which keeps bin and libexec together, or give --plugin-dir")
	}
	members, refused := r.loadAll(ctx, first.config, found.files, none, memory{})
	var problems diag.List
	for _, f := range found.files {
		if refusal := refused[f.name]; refusal != nil {
			problems = append(problems, refusal.diagnostic())
		}
	}
	if len(problems) > 0 {
		releaseAll(members)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return problems
	}
	first.fill(members)
	r.record(first, found, refused)
	return nil
}

// Reload brings the registry in line with a configuration and with the plugin folders. A plugin that does
// not load leaves its last good version serving, and is reported by Status. After an error nothing has changed.
// Files are judged by their size and times, unless thorough asks to read each again and retry those that failed.
func (r *Registry) Reload(ctx context.Context, c *config.Config, thorough bool) error {
	r.loading.Lock()
	defer r.loading.Unlock()
	ctx, cancel := r.during(ctx)
	defer cancel()
	previous := r.snapshot()
	if err := errors.Join(r.ctx.Err(), previous.err); err != nil {
		return err
	}
	found, err := scanWithGrace(c, previous)
	if err != nil {
		return err
	}
	known := r.memory
	if thorough {
		known = memory{}
		r.forget(func(_ attemptKey, a *attempt) bool { return a.finished() })
	}
	members, refused := r.loadAll(ctx, c, found.files, previous, known)
	err = ctx.Err()
	for _, m := range members {
		if pin := c.Plugins[m.file.name].Pin(); pin != "" && pin != m.sha256 && err == nil {
			err = refused[m.file.name].diagnostic() // neither the file nor the last good version fits the new pin
		}
	}
	if err != nil {
		releaseAll(members)
		return err
	}
	r.forget(func(key attemptKey, _ *attempt) bool {
		name := key.file.name
		return slices.Contains(found.files, key.file) && key.pin == c.Plugins[name].Pin() && !refused[name].starting()
	})
	if reflect.DeepEqual(c, previous.config) && slices.EqualFunc(members, previous.members, sameMember) {
		releaseAll(members)
		r.record(previous, found, refused)
		return nil
	}
	next := newSnapshot(c, previous.generation+1)
	next.fill(members)
	close(next.ready)
	r.record(next, found, refused)
	previous.release()
	r.Log.Log(hclog.Info, "reloaded", "generation", next.generation, "plugins", len(members))
	return nil
}

func sameMember(a, b member) bool {
	return a.instance == b.instance && a.file.path == b.file.path && a.file.builtin == b.file.builtin
}

// scanWithGrace gives a file that has vanished the time to come back.
func scanWithGrace(c *config.Config, previous *snapshot) (listing, error) {
	for deadline := time.Now().Add(removalGrace); ; time.Sleep(recheck) {
		found, err := scan(c, previous)
		vanished := slices.ContainsFunc(previous.members, func(m member) bool {
			return !slices.ContainsFunc(found.files, func(f file) bool { return f.path == m.file.path })
		})
		if err != nil || !vanished || time.Now().After(deadline) {
			return found, err
		}
	}
}

// record makes s current, with what its load found, and logs what is new in that.
func (r *Registry) record(s *snapshot, found listing, refused map[string]*refusal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, warning := range found.warnings {
		if !slices.Contains(r.found.warnings, warning) {
			r.Log.Log(hclog.Warn, "check the configuration", "cause", warning)
		}
	}
	r.stamps = map[string]file{}
	for _, f := range found.files {
		switch refusal := refused[f.name]; {
		case refusal == nil && s.find(f.name).instance != nil:
			r.stamps[f.name] = f
		case refusal != nil && !refusal.starting() && refusal != r.refused[f.name]:
			r.Log.Log(hclog.Warn, "cannot load a plugin", "plugin", f.name, "path", f.path, "cause", refusal.err)
		}
	}
	r.current, r.found, r.refused = s, found, refused
}

// memory is what the last load learned of the files, by plugin name.
type memory struct {
	stamps  map[string]file // those whose content is running
	refused map[string]*refusal
}

// loadAll loads the files in parallel. The caller gets one reference to each member's instance, and must release it.
func (r *Registry) loadAll(ctx context.Context, c *config.Config, files []file, previous *snapshot, known memory) ([]member, map[string]*refusal) {
	members, refusals := make([]member, len(files)), make([]*refusal, len(files))
	load := r.load
	if r.ReloadWait > 0 && previous.config != nil {
		load = r.loadOrLeave
	}
	var loads sync.WaitGroup
	for i, f := range files {
		if c.Plugins[f.name].Disabled() {
			continue
		}
		pin, old, before := c.Plugins[f.name].Pin(), previous.find(f.name), known.refused[f.name]
		loads.Go(func() {
			switch err := f.vet(); {
			case before != nil && !before.starting() && before.file == f && before.pin == pin && (err != nil) == before.unsafe:
				refusals[i] = before
			case err != nil:
				refusals[i] = &refusal{file: f, pin: pin, err: err, unsafe: true}
			case known.stamps[f.name] == f && (pin == "" || pin == old.sha256):
			default:
				if members[i].instance, err = load(ctx, c, f, old.instance); err != nil {
					refusals[i] = &refusal{file: f, pin: pin, err: err}
				}
			}
			members[i].file = f
			if members[i].instance == nil && old.instance != nil {
				old.users.Add(1)
				members[i].instance = old.instance
			}
		})
	}
	loads.Wait()
	refused := map[string]*refusal{}
	for _, refusal := range refusals {
		if refusal != nil {
			refused[refusal.file.name] = refusal
		}
	}
	return slices.DeleteFunc(members, func(m member) bool { return m.instance == nil }), refused
}

// load starts the plugin in a file. It returns nil if the file holds what old is already running.
func (r *Registry) load(ctx context.Context, c *config.Config, f file, old *instance) (loaded *instance, err error) {
	defer diag.Recover(&err) // debug/elf does not promise to survive a damaged file
	spec := launch.Spec{Name: f.name, Path: f.path, Timeout: c.Limits.StartTimeout.Duration, Workspace: r.workspace, Log: r.Log}
	var private *launch.Copy
	var sha256 string
	if pin := c.Plugins[f.name].Pin(); r.Private || pin != "" {
		if private, err = r.workspace.Copy(f.path); err != nil {
			return nil, err
		}
		defer func() {
			if loaded == nil {
				private.Remove()
			}
		}()
		switch {
		case stampOf(f.path) != f.stamp:
			return nil, errChanged
		case pin != "" && pin != private.SHA256:
			return nil, fmt.Errorf("its SHA-256 is %s, and the configuration pins %s", private.SHA256, pin)
		case old != nil && old.sha256 == private.SHA256:
			return nil, nil
		}
		spec.Copy, sha256 = private, private.SHA256
	}
	program, err := spec.Program()
	if err == nil {
		err = checkComplete(program)
	}
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if r.Private {
		go cancelOnChange(ctx, cancel, f)
	}
	plugin, err := supervise.Start(ctx, spec)
	if err != nil {
		return nil, err
	}
	if err := checkDescription(plugin.Description); err != nil {
		plugin.Stop()
		return nil, err
	}
	life, retire := context.WithCancel(r.ctx)
	loaded = &instance{Plugin: plugin, sha256: sha256, retire: retire}
	loaded.users.Store(1)
	r.running.Go(func() {
		<-life.Done()
		plugin.Stop()
		private.Remove()
	})
	return loaded, nil
}

var errChanged = errors.New("the file changed while it was being loaded")

// cancelOnChange keeps a program that hangs at its start from outlasting its file.
func cancelOnChange(ctx context.Context, cancel context.CancelCauseFunc, f file) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(removalGrace):
			if stampOf(f.path) != f.stamp {
				cancel(errChanged)
			}
		}
	}
}

func checkDescription(d *wire.Description) error {
	for i, rule := range d.GetRules() {
		if kind := rule.GetKind(); kind < wire.RuleKind_RULE_KIND_LOWER || kind > wire.RuleKind_RULE_KIND_STORE || rule.GetOp() == "" || rule.GetSince() < 0 {
			return fmt.Errorf("its rule %d is malformed: kind %d, operator %q, since opset %d", i, kind, rule.GetOp(), rule.GetSince())
		}
		if isRewrite(rule.GetKind()) && !isWellFormed(rule.GetPattern()) {
			return fmt.Errorf("its rule %q has a malformed pattern; the root must be a node, or alternatives that are", rule.GetOp())
		}
	}
	return nil
}
