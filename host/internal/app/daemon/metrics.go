package daemon

import (
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/opdock/opdock/host/internal/plugin/registry"
)

type metrics struct {
	handler          http.Handler
	requests         *prometheus.CounterVec
	seconds          *prometheus.HistogramVec
	running, waiting prometheus.Gauge
}

func newMetrics(reg *registry.Registry, w *watcher) *metrics {
	all := prometheus.NewRegistry()
	all.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), statusCollector{reg, w})
	with := promauto.With(all)
	return &metrics{
		handler: promhttp.HandlerFor(all, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError, DisableCompression: true}),
		requests: with.NewCounterVec(prometheus.CounterOpts{Name: "opdock_requests_total", Help: "Jobs that have ended."},
			[]string{"route", "outcome"}),
		seconds: with.NewHistogramVec(prometheus.HistogramOpts{
			Name: "opdock_request_duration_seconds", Help: "Time from a job's arrival to its end.", Buckets: prometheus.ExponentialBuckets(0.001, 4, 10),
		}, []string{"route"}),
		running: with.NewGauge(prometheus.GaugeOpts{Name: "opdock_requests_running", Help: "Jobs being done."}),
		waiting: with.NewGauge(prometheus.GaugeOpts{Name: "opdock_requests_waiting", Help: "Jobs waiting for their turn."}),
	}
}

func (m *metrics) observe(route, outcome string, took time.Duration) {
	m.requests.WithLabelValues(route, outcome).Inc()
	m.seconds.WithLabelValues(route).Observe(took.Seconds())
}

// statusCollector reads the registry at each scrape, so that a plugin that is gone leaves no series.
type statusCollector struct {
	registry *registry.Registry
	watcher  *watcher
}

func (statusCollector) Describe(chan<- *prometheus.Desc) {}

func (c statusCollector) Collect(out chan<- prometheus.Metric) {
	emit := func(name, help string, kind prometheus.ValueType, value int, labels prometheus.Labels) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, labels), kind, float64(value))
	}
	status := c.registry.Status()
	emit("opdock_generation", "The generation that new requests get.", prometheus.GaugeValue, status.Generation, nil)
	emit("opdock_reload_failed", "1 while the configuration or a plugin folder is refused.", prometheus.GaugeValue, flag(c.watcher.problem() != ""), nil)
	for _, p := range status.Plugins {
		labels := prometheus.Labels{"plugin": strings.ToValidUTF8(p.Name, "?")}
		emit("opdock_plugin_up", "1 while the plugin is running.", prometheus.GaugeValue, flag(p.State == registry.Running), labels)
		emit("opdock_plugin_refused", "1 while the plugin's file cannot be loaded.", prometheus.GaugeValue, flag(p.Stale || p.State == registry.Failed), labels)
		emit("opdock_plugin_rules", "The rules that the plugin serves.", prometheus.GaugeValue, p.Rules, labels)
		emit("opdock_plugin_restarts_total", "Restarts of this version of the plugin.", prometheus.CounterValue, p.Restarts, labels)
	}
}

func flag(on bool) int {
	if on {
		return 1
	}
	return 0
}
