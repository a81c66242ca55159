package daemon

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/semaphore"

	"github.com/opdock/opdock/host/internal/app/logs"
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/job"
	"github.com/opdock/opdock/host/internal/job/ops"
	"github.com/opdock/opdock/host/internal/plugin/registry"
)

const (
	maxBody = 1 << 20
	// capacity is the size of the semaphore. Each job takes capacity divided by the limit on jobs,
	// so the limit can change while jobs run.
	capacity = 1 << 60
)

// StatusRoute is the route whose reply is a Status.
const StatusRoute = "/v1/plugins"

// Status is the state of the daemon and its plugins.
type Status struct {
	registry.Status
	PID int `json:"pid"`
	// Config is the configuration file, if there is one.
	Config string `json:"config,omitempty"`
	// ReloadError says why the configuration, or a plugin folder, as it is now, is not the one in force.
	ReloadError string `json:"reload_error,omitempty"`
}

type api struct {
	registry *registry.Registry
	watcher  *watcher
	log      *logs.Logger
	metrics  *metrics
	slots    *semaphore.Weighted
	routes   map[string]map[string]http.HandlerFunc // by path and method
	// begun and ended count the jobs whose requests have arrived whole.
	begun, ended atomic.Int64
}

func newAPI(reg *registry.Registry, w *watcher, log *logs.Logger) *api {
	a := &api{registry: reg, watcher: w, log: log, metrics: newMetrics(reg, w), slots: semaphore.NewWeighted(capacity)}
	a.routes = map[string]map[string]http.HandlerFunc{
		StatusRoute: {http.MethodGet: a.status},
		"/healthz":  {http.MethodGet: a.health},
		"/metrics":  {http.MethodGet: a.metrics.handler.ServeHTTP},
	}
	for _, j := range job.All() {
		a.routes[j.Route()] = map[string]http.HandlerFunc{http.MethodPost: a.post(j)}
	}
	a.routes[job.Ops().Route()][http.MethodGet] = a.ops
	return a
}

// ServeHTTP routes by hand so that a wrong path or method gets a JSON error like any other.
func (a *api) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	methods, ok := a.routes[r.URL.Path]
	if !ok {
		fail(w, http.StatusNotFound, diag.Errorf("there is no route %s", r.URL.Path))
		return
	}
	handler := methods[r.Method]
	if r.Method == http.MethodHead {
		handler = methods[http.MethodGet]
	}
	if handler == nil {
		allowed := strings.Join(slices.Sorted(maps.Keys(methods)), ", ")
		w.Header().Set("Allow", allowed)
		fail(w, http.StatusMethodNotAllowed, diag.Errorf("%s takes %s, not %s", r.URL.Path, allowed, r.Method))
		return
	}
	handler(w, r)
}

func (a *api) post(j job.Any) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		// The server notices that a client has left only once the body is read.
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
		if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
			fail(w, http.StatusRequestEntityTooLarge, diag.Errorf("the body is above the limit of %d bytes", maxBody).Tryf("send the model's path, not the model"))
			return
		}
		var request job.Request
		if err == nil {
			request, err = j.Decode(body)
		}
		if err != nil {
			fail(w, http.StatusBadRequest, err)
			return
		}
		a.run(w, r, a.limited(request))
	}
}

// limited makes a request wait its turn. It takes its snapshot of the plugins once its turn has come.
func (a *api) limited(request job.Request) job.Request {
	return func(ctx context.Context, reg *registry.Registry) (any, error) {
		share := capacity / int64(reg.Config().Limits.ConcurrentRequests)
		a.metrics.waiting.Inc()
		err := a.slots.Acquire(ctx, share)
		a.metrics.waiting.Dec()
		if err != nil {
			return nil, err
		}
		defer a.slots.Release(share)
		a.metrics.running.Inc()
		defer a.metrics.running.Dec()
		return request(ctx, reg)
	}
}

func (a *api) run(w http.ResponseWriter, r *http.Request, request job.Request) {
	began := time.Now()
	a.begun.Add(1)
	result, err := request(r.Context(), a.registry)
	a.ended.Add(1)
	outcome, code := "done", http.StatusOK
	switch {
	case err != nil && r.Context().Err() != nil:
		// A client that has left never reads this. One that reads it was cancelled by the daemon.
		outcome, code, err = "cancelled", http.StatusServiceUnavailable, errors.New("the request was cancelled, because its client left or the daemon is stopping")
	case err != nil:
		outcome, code = "failed", http.StatusUnprocessableEntity
	}
	took := time.Since(began)
	a.metrics.observe(r.URL.Path, outcome, took)
	if err != nil {
		a.log.Log(hclog.Info, "request", "route", r.URL.Path, "outcome", outcome, "seconds", took.Round(time.Microsecond).Seconds(), "cause", err)
		fail(w, code, err)
		return
	}
	a.log.Log(hclog.Info, "request", "route", r.URL.Path, "outcome", outcome, "seconds", took.Round(time.Microsecond).Seconds())
	reply(w, code, result)
}

func (a *api) ops(w http.ResponseWriter, r *http.Request) {
	options, err := opsOptions(r.URL.Query())
	if err != nil {
		fail(w, http.StatusBadRequest, err)
		return
	}
	a.run(w, r, func(ctx context.Context, reg *registry.Registry) (any, error) {
		return job.Ops().Run(ctx, reg, options)
	})
}

func opsOptions(query url.Values) (options ops.Options, err error) {
	for key := range query {
		switch value := query.Get(key); key {
		case "name":
			options.Name = value
		case "opset":
			options.Opset, err = strconv.Atoi(value)
		case "contrib":
			options.Contrib, err = strconv.ParseBool(value)
		default:
			return options, diag.Errorf("unknown parameter %q", key).Tryf("name, opset or contrib")
		}
		if err != nil {
			return options, diag.Errorf("the parameter %s cannot be %q", key, query.Get(key))
		}
	}
	return options, nil
}

func (a *api) status(w http.ResponseWriter, _ *http.Request) {
	status := Status{Status: a.registry.Status(), PID: os.Getpid(), Config: a.watcher.source.Path(), ReloadError: a.watcher.problem()}
	session := a.registry.Session(nil)
	defer session.Close()
	for _, tie := range session.Ties(session.DefaultOpset()) {
		status.Warnings = append(status.Warnings, tie.Summary)
	}
	reply(w, http.StatusOK, status)
}

func (a *api) health(w http.ResponseWriter, _ *http.Request) {
	for _, p := range a.registry.Status().Plugins {
		if p.State == registry.Down {
			fail(w, http.StatusServiceUnavailable, diag.Errorf("the plugin %s is down: %s", p.Name, p.LastError))
			return
		}
	}
	reply(w, http.StatusOK, map[string]string{"status": "ok"})
}

func fail(w http.ResponseWriter, code int, err error) { reply(w, code, job.FailureOf(err)) }

func reply(w http.ResponseWriter, code int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = job.WriteJSON(w, body) // the client has left
}
