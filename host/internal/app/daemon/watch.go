package daemon

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/fsnotify/fsnotify"
	"github.com/hashicorp/go-hclog"

	"github.com/opdock/opdock/host/internal/app/config"
	"github.com/opdock/opdock/host/internal/app/logs"
	"github.com/opdock/opdock/host/internal/plugin/registry"
)

const (
	// Events miss some changes, such as a retargeted link higher up the path, so the files are polled too.
	pollEvery = 250 * time.Millisecond
	// Files must hold still this long to be loaded, though a steady stream of changes waits no more than maxSettle.
	quietFor  = 30 * time.Millisecond
	maxSettle = 500 * time.Millisecond
)

// A watcher reloads the registry when the configuration or a plugin folder changes. A file event only
// makes it look at the files. It reloads if they differ from what it saw last time.
type watcher struct {
	source   config.Source
	registry *registry.Registry
	log      *logs.Logger
	socket   string
	refusal  atomic.Value // string

	events  *fsnotify.Watcher // nil if the system cannot watch files
	paths   atomic.Pointer[map[string]bool]
	applied survey
}

// A survey is all that a reload depends on.
type survey struct {
	config      *config.Config // nil if it cannot be loaded
	configErr   string
	emptyConfig bool
	plugins     string
}

func newWatcher(source config.Source, reg *registry.Registry, log *logs.Logger) *watcher {
	w := &watcher{source: source, registry: reg, log: log, socket: reg.Config().Socket}
	w.refusal.Store("")
	w.paths.Store(&map[string]bool{})
	return w
}

// problem says why the last reload was refused, or is empty.
func (w *watcher) problem() string { return w.refusal.Load().(string) }

func (w *watcher) run(ctx context.Context, signals <-chan os.Signal) {
	hints := make(chan struct{}, 1)
	hints <- struct{}{} // something may have changed since the first load
	var err error
	if w.events, err = fsnotify.NewWatcher(); err != nil {
		w.log.Log(hclog.Warn, "cannot watch files, so changes are found by polling alone", "cause", err)
	} else {
		defer w.events.Close()
		go w.forward(hints)
	}
	poll := time.NewTicker(pollEvery)
	defer poll.Stop()
	for {
		thorough := false
		select {
		case <-ctx.Done():
			return
		case <-signals:
			thorough = true
		case <-hints:
		case <-poll.C:
		}
		if found, _ := w.survey(); thorough || !reflect.DeepEqual(found, w.applied) {
			w.apply(ctx, w.settle(found), thorough)
		}
	}
}

// forward reads both channels all the time: after an overflow, events stop until the error is read.
func (w *watcher) forward(hints chan<- struct{}) {
	for {
		select {
		case event, open := <-w.events.Events:
			if !open {
				return
			}
			if paths := *w.paths.Load(); !paths[event.Name] && !paths[filepath.Dir(event.Name)] {
				continue
			}
		case _, open := <-w.events.Errors:
			if !open {
				return
			}
		}
		select {
		case hints <- struct{}{}:
		default:
		}
	}
}

func (w *watcher) survey() (found survey, paths []string) {
	found.config = w.registry.Config()
	if path := w.source.Path(); path != "" {
		// A pipe, as in --config <(command), has nothing more to give.
		if info, err := os.Stat(path); err != nil || info.Mode().IsRegular() {
			found.emptyConfig = err == nil && info.Size() == 0
			found.config, err = w.source.Load()
			found.configErr = logs.OneLine(err)
		}
		path, _ = filepath.Abs(path)
		target, _ := filepath.EvalSymlinks(path)
		paths = append(paths, path, cmp.Or(target, path))
	}
	// The folders in force count too: they go on being reloaded while a new configuration is refused.
	for _, c := range slices.CompactFunc([]*config.Config{found.config, w.registry.Config()}, samePlugins) {
		if c != nil {
			fingerprint, more := w.registry.Survey(c)
			found.plugins, paths = found.plugins+fingerprint, append(paths, more...)
		}
	}
	return found, paths
}

func samePlugins(a, b *config.Config) bool {
	return a != nil && b != nil && slices.Equal(a.PluginDirs, b.PluginDirs)
}

// settle waits until the files hold still. It waits longer for an empty configuration,
// which is valid but more often means that an editor has truncated the file and is about to write it.
func (w *watcher) settle(found survey) survey {
	for deadline := time.Now().Add(maxSettle); ; {
		time.Sleep(quietFor)
		again, paths := w.survey()
		late := time.Now().After(deadline)
		if late || reflect.DeepEqual(again, found) && (!again.emptyConfig || w.applied.emptyConfig) {
			w.watch(paths)
			return again
		}
		found = again
	}
}

func (w *watcher) apply(ctx context.Context, found survey, thorough bool) {
	w.applied = found
	problem := found.configErr
	if found.config != nil {
		problem = logs.OneLine(w.registry.Reload(ctx, found.config, thorough))
	}
	if problem != "" {
		_ = w.registry.Reload(ctx, w.registry.Config(), thorough) // the first problem is the one to report
	} else if found.config.Socket != w.socket {
		problem = "the socket changes only when the daemon is restarted; the rest of the configuration is in force"
	}
	w.log.Configure(w.registry.Config().Log)
	if previous := w.refusal.Swap(problem); problem != "" && problem != previous && ctx.Err() == nil {
		w.log.Log(hclog.Error, "cannot reload", "cause", problem)
	}
}

// watch replaces all the watches, since a watch on a folder that was replaced stays listed and reports nothing.
// It watches the folder of each path, and the path itself if that is a folder.
func (w *watcher) watch(paths []string) {
	if w.events == nil {
		return
	}
	relevant, folders := map[string]bool{}, map[string]bool{}
	for _, path := range paths {
		path = filepath.Clean(path)
		relevant[path], folders[filepath.Dir(path)] = true, true
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			folders[path] = true
		}
	}
	w.paths.Store(&relevant)
	for _, folder := range w.events.WatchList() {
		_ = w.events.Remove(folder)
	}
	for folder := range folders {
		_ = w.events.Add(folder) // polling covers a folder that cannot be watched
	}
}
