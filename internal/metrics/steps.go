package metrics

import (
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.temporal.io/sdk/client"

	"github.com/decant/decant/upgrade"
)

// stepBuckets range from one second, for a cordon, to two days, for moving a large broker's replicas.
var stepBuckets = []float64{1, 5, 15, 60, 300, 900, 1800, 3600, 2 * 3600, 4 * 3600, 8 * 3600, 24 * 3600, 48 * 3600}

// Steps is the histogram of the step durations that workflows record. Temporal's SDK drops metrics during a replay, so
// only one worker counts each step.
type Steps struct{ durations *prometheus.HistogramVec }

func newSteps() *Steps {
	durations := prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: upgrade.MetricStepDuration, Help: "Duration of the steps that ended on this worker.", Buckets: stepBuckets,
	}, []string{upgrade.MetricTagStep})
	for _, step := range steps {
		durations.WithLabelValues(string(step)) // export 0 first, since Prometheus sees no increase in a new series
	}
	return &Steps{durations}
}

// Handler returns the metrics handler for a Temporal client's options. It drops the SDK's own metrics.
func (s *Steps) Handler() client.MetricsHandler {
	return stepHandler{MetricsHandler: client.MetricsNopHandler, durations: s.durations}
}

type stepHandler struct {
	client.MetricsHandler
	durations *prometheus.HistogramVec
	step      upgrade.Step
}

func (h stepHandler) WithTags(tags map[string]string) client.MetricsHandler {
	if step, tagged := tags[upgrade.MetricTagStep]; tagged {
		h.step = upgrade.Step(step)
	}
	return h
}

func (h stepHandler) Timer(name string) client.MetricsTimer {
	if name != upgrade.MetricStepDuration || !slices.Contains(steps, h.step) {
		return h.MetricsHandler.Timer(name)
	}
	return stepTimer{h.durations.WithLabelValues(string(h.step))}
}

type stepTimer struct{ prometheus.Observer }

func (t stepTimer) Record(took time.Duration) { t.Observe(took.Seconds()) }
