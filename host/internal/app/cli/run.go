package cli

import (
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/opdock/opdock/host/internal/app/config"
	"github.com/opdock/opdock/host/internal/app/daemon"
	"github.com/opdock/opdock/host/internal/app/logs"
	"github.com/opdock/opdock/host/internal/app/progress"
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/job"
	"github.com/opdock/opdock/host/internal/plugin/registry"
)

const (
	progressAfter = 500 * time.Millisecond
	progressEvery = 100 * time.Millisecond
)

// runJob does a job in the daemon, if one is named, or else in this process.
func runJob[O, R any](ctx context.Context, a *app, j job.Job[O, R], options O) (result R, err error) {
	if socket := a.source.Daemon(); socket != "" {
		if len(a.source.PluginDirs) > 0 || a.source.File != "" {
			a.printDiagnostics(diag.List{diag.Warningf("--config and --plugin-dir have no effect here: the daemon at %s uses its own", socket)})
		}
		if err := j.Absolute(&options); err != nil {
			return result, err
		}
		ctx, erase := a.showProgress(ctx)
		defer erase()
		progress.Start(ctx, "waiting for the daemon", 0)
		err = daemon.Client(socket).Post(ctx, j.Route(), options, &result)
		return result, err
	}
	c, err := a.source.Load()
	if err != nil {
		return result, err
	}
	reg, stop := a.startPlugins(ctx, c)
	defer stop()
	ctx, erase := a.showProgress(ctx)
	defer erase()
	return j.Run(ctx, reg, options)
}

// startPlugins launches the plugins of a configuration for this command alone, and returns without waiting for them.
func (a *app) startPlugins(ctx context.Context, c *config.Config) (reg *registry.Registry, stop func()) {
	log := logs.New(a.stderr, c.Log)
	reg = registry.Start(ctx, c, registry.Options{Log: log})
	return reg, func() {
		reg.Close()
		log.Close()
	}
}

// showProgress keeps a line on the terminal, if stderr is one and the work lasts long enough to need it.
func (a *app) showProgress(ctx context.Context) (_ context.Context, erase func()) {
	if file, ok := a.stderr.(*os.File); !ok || !term.IsTerminal(int(file.Fd())) || os.Getenv("TERM") == "dumb" {
		return ctx, func() {}
	}
	meter, began, done := new(progress.Meter), time.Now(), make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		for wait := progressAfter; ; wait = progressEvery {
			select {
			case <-time.After(wait):
				fmt.Fprintf(a.stderr, "\x1b[K%s (%.0f s)\r", meter, time.Since(began).Seconds())
			case <-done:
				if wait != progressAfter {
					fmt.Fprint(a.stderr, "\x1b[K")
				}
				return
			}
		}
	})
	return progress.With(ctx, meter), func() {
		close(done)
		drawing.Wait()
	}
}
