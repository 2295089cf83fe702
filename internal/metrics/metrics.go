// Package metrics serves a worker's metrics and probes.
package metrics

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/decant/decant/starter"
)

// Metrics are those of one worker process.
type Metrics struct {
	registry *prometheus.Registry
	logger   *slog.Logger
	polling  prometheus.Gauge
}

// New returns metrics that know nothing yet.
func New(logger *slog.Logger) *Metrics {
	m := &Metrics{registry: prometheus.NewRegistry(), logger: logger}
	m.polling = prometheus.NewGauge(prometheus.GaugeOpts{Name: "decant_worker_polling", Help: "1 if Temporal says that some worker polls."})
	m.registry.MustRegister(m.polling, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

// Watch reads Temporal until ctx ends.
func (m *Metrics) Watch(ctx context.Context, upgrades *starter.Client) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		err := upgrades.CheckWorker(ctx)
		if err == nil {
			m.polling.Set(1)
			return
		}
		m.polling.Set(0)
		if !errors.Is(err, starter.ErrNoWorker) && ctx.Err() == nil {
			m.logger.Warn("Cannot read the metrics from Temporal.", "error", err)
		}
	}, 10*time.Second)
}

// Handler serves /metrics, /healthz and /readyz. Neither probe asks Temporal or Kubernetes: every replica
// would fail at once, and none would be left to refuse an eviction or to raise the alarm.
func (m *Metrics) Handler() http.Handler {
	ok := func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") }
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", ok)
	mux.HandleFunc("GET /readyz", ok)
	return mux
}
