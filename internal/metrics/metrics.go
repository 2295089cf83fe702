// Package metrics serves a worker's metrics and probes.
//
// Workers come and go, so what is true of the upgrades is read from Temporal and the providers, and is the same
// on each. Only what one worker did itself is counted there. What is not known is left out, and is never a zero.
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

// Metrics are those of one worker process.
type Metrics struct {
	Upgrades *Upgrades
	Steps    *Steps
	Hooks    *Hooks
	Guard    *Guard

	registry *prometheus.Registry
}

// New returns metrics that know nothing yet.
func New(clock clock.WithDelayedExecution) *Metrics {
	m := &Metrics{
		Upgrades: &Upgrades{clock: clock}, Steps: newSteps(), Hooks: &Hooks{clock: clock}, Guard: newGuard(clock),
		registry: prometheus.NewRegistry(),
	}
	m.registry.MustRegister(
		gaugeCollector(reportBuild), gaugeCollector(m.Upgrades.report), m.Steps.durations, gaugeCollector(m.Hooks.report), gaugeCollector(m.Guard.report), m.Guard.decisions, m.Guard.latency,
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	return m
}

// Handler serves /metrics, /healthz and /readyz. Neither probe asks Temporal or Kubernetes: every replica
// would fail at once, and none would be left to refuse an eviction or to raise the alarm.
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

var buildInfo = newGauge("decant_build_info", "1, with the version of this worker.", "version")

func reportBuild(set gaugeSetter) { set(buildInfo, 1, version.Get().Version) }
