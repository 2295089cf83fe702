package metrics

import (
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/utils/clock"
)

// Decision is the guard's answer to an eviction.
type Decision string

// The decisions. docs/tasks/monitoring.md explains each.
const (
	Allowed   Decision = "allowed"
	Warned    Decision = "warned"
	Refused   Decision = "refused"
	Replaced  Decision = "replaced"
	Undecided Decision = "undecided"
	tooLate   Decision = "late"
)

var (
	guardEnabled      = newGauge("decant_guard_enabled", "1 if this worker was started with the guard.")
	guardUp           = newGauge("decant_guard_up", "1 if the guard answered this worker's last probe, with a certificate that is valid now.")
	certificateExpiry = newGauge("decant_guard_certificate_expiry_timestamp_seconds", "When the guard's certificate expires, as of the last probe.")
)

// Guard has the metrics of this worker's eviction webhook: its decisions, and whether it answers.
type Guard struct {
	clock     clock.WithDelayedExecution
	decisions *prometheus.CounterVec
	latency   prometheus.Histogram

	mutex   sync.Mutex
	enabled bool
	// lastProbe is nil until the first probe has ended.
	lastProbe *probeResult
}

func newGuard(clock clock.WithDelayedExecution) *Guard {
	g := &Guard{
		clock: clock,
		decisions: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "decant_guard_decisions_total", Help: "Evictions that this worker's guard was asked about.",
		}, []string{"decision"}),
		latency: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "decant_guard_decision_duration_seconds", Help: "How long this worker's guard took to decide.",
			Buckets: []float64{0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30},
		}),
	}
	for _, decision := range decisions {
		g.decisions.WithLabelValues(string(decision))
	}
	return g
}

// Enable records that this worker runs the guard. The worker is then not ready until the guard has answered a probe.
func (g *Guard) Enable() {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	g.enabled = true
}

// StartReview starts timing an admission review, and returns the function that records its decision. A review that
// exceeds the API server's timeout is counted as late at that moment, since it may never end.
func (g *Guard) StartReview(timeout time.Duration) (decided func(Decision)) {
	count := func(decision Decision) { g.decisions.WithLabelValues(string(decision)).Inc() }
	began := g.clock.Now()
	overdue := g.clock.AfterFunc(timeout, func() { count(tooLate) })
	return func(decision Decision) {
		g.latency.Observe(g.clock.Since(began).Seconds())
		if overdue.Stop() {
			count(decision)
		}
	}
}

func (g *Guard) state() (enabled bool, last *probeResult) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	return g.enabled, g.lastProbe
}

// isUnresponsive reports whether the guard is enabled but has not answered its last probe. An invalid certificate does
// not count: all replicas share it, so they would all become unready and take the HTTP API down.
func (g *Guard) isUnresponsive() bool {
	enabled, last := g.state()
	return enabled && (last == nil || !last.answered)
}

func (g *Guard) report(set gaugeSetter) {
	enabled, last := g.state()
	set(guardEnabled, oneIf(enabled))
	if last == nil {
		return
	}
	set(guardUp, oneIf(last.err == nil))
	if last.answered {
		set(certificateExpiry, float64(last.expiry.Unix()))
	}
}
