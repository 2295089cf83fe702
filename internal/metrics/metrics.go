// Package metrics serves a worker's Prometheus metrics and its health probes.
//
// Workers are interchangeable, so the metrics about upgrades are read from Temporal and the providers, and are the same
// on every worker. Counters and histograms cover only what this worker did. A value that is unknown is left out of the
// scrape, and is never reported as zero.
package metrics

import (
	"fmt"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/utils/clock"

	"github.com/decant/decant/internal/version"
)

// Metrics are all the metrics of one worker process.
type Metrics struct {
	Upgrades *Upgrades
	Steps    *Steps
	Hooks    *Hooks
	Guard    *Guard

	registry *prometheus.Registry
}

// New registers the metrics. They have no data yet.
func New(clock clock.WithDelayedExecution) *Metrics {
	m := &Metrics{
		Upgrades: &Upgrades{clock: clock}, Steps: newSteps(), Hooks: &Hooks{clock: clock}, Guard: newGuard(clock),
		registry: prometheus.NewRegistry(),
	}
	m.registry.MustRegister(
		gaugeCollector(reportBuild), gaugeCollector(m.Upgrades.report), m.Steps.durations, gaugeCollector(m.Hooks.report),
		gaugeCollector(m.Guard.report), m.Guard.decisions, m.Guard.latency,
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	return m
}

// Handler serves /metrics, /healthz and /readyz. The probes do not depend on Temporal or Kubernetes. If they did, an
// outage would fail every replica at once, and leave none to refuse an eviction or to raise an alert.
func (m *Metrics) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if m.Guard.isUnresponsive() {
			http.Error(w, "the guard does not answer; the worker's log says why", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	return mux
}

var buildInfo = newGauge("decant_build_info", "Always 1. The label is the version of this worker.", "version")

func reportBuild(set gaugeSetter) { set(buildInfo, 1, version.Get().Version) }
