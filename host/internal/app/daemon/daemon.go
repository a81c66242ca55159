// Package daemon owns the long-running form of opdock: the HTTP API on a Unix socket, the reloading of
// plugins and configuration, and the client that the command line uses to reach it.
package daemon

import (
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/opdock/opdock/host/internal/app/config"
	"github.com/opdock/opdock/host/internal/app/logs"
	"github.com/opdock/opdock/host/internal/plugin/registry"
)

const (
	headerTimeout = 30 * time.Second
	idleTimeout   = 2 * time.Minute
	// reloadWait is how long a reload waits for a slow plugin. The other changes then still go live within a second.
	reloadWait = 400 * time.Millisecond
	// abortWait is how long cancelled jobs get to remove their temporary files.
	abortWait = 5 * time.Second
	// clientWait is how long a stopping daemon that has no job waits for its clients.
	clientWait = time.Second
)

// Serve runs the daemon until ctx ends, and then lets the requests in hand finish.
// Each value from reload makes it read the configuration and every plugin again.
func Serve(ctx context.Context, source config.Source, reload <-chan os.Signal, stderr io.Writer) error {
	c, err := source.Load()
	if err != nil {
		return err
	}
	logger := logs.New(stderr, c.Log)
	defer logger.Close()
	listener, release, err := listen(c.Socket)
	if err != nil {
		return err
	}
	defer release()
	defer listener.Close()
	reg := registry.Start(ctx, c, registry.Options{Log: logger, Private: true, ReloadWait: reloadWait})
	defer reg.Close()
	if err := reg.Ready(); err != nil {
		return err
	}

	w := newWatcher(source, reg, logger)
	watching, stopWatching := context.WithCancel(ctx)
	var background sync.WaitGroup
	defer background.Wait()
	defer stopWatching()
	background.Go(func() { w.run(watching, reload) })

	requests, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer abort()
	handler := newAPI(reg, w, logger)
	server := newServer(requests, handler)
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	logger.Log(hclog.Info, "listening", "socket", c.Socket, "pid", os.Getpid())
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}

	logger.Log(hclog.Info, "draining")
	limit := reg.Config().Limits.DrainTimeout.Duration
	defer server.Close()
	if !drain(server, handler, limit) {
		abort()
		drain(server, handler, abortWait)
		logger.Log(hclog.Warn, "cancelled the requests that outlasted limits.drain_timeout", "limit", limit)
	}
	return nil
}

func newServer(requests context.Context, handler http.Handler) *http.Server {
	return &http.Server{
		Handler:           handler,
		BaseContext:       func(net.Listener) context.Context { return requests },
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
	}
}

// drain stops accepting, and reports whether the jobs ended within the limit. Once there has been no job for
// clientWait, it stops waiting for clients that are slow to send a request or to read a reply.
func drain(server *http.Server, a *api, limit time.Duration) bool {
	whole, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	for {
		ended := a.ended.Load()
		step, cancel := context.WithTimeout(whole, clientWait)
		err := server.Shutdown(step)
		cancel()
		if idle := err == nil || a.begun.Load() == ended; idle || whole.Err() != nil {
			return idle
		}
	}
}
