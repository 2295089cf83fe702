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
	"github.com/decant/decant/upgrade"
)

// Metrics are all the metrics of one worker process.
type Metrics struct {
	Upgrades *Upgrades
	Steps    *Steps
	Hooks    *Hooks
	Guard    *Guard

	registry *prometheus.Registry
}

// New creates and registers the metrics.
func New(clock clock.WithDelayedExecution) *Metrics {
	m := &Metrics{
		Upgrades: &Upgrades{clock: clock}, Steps: newSteps(), Hooks: &Hooks{clock: clock, lastPolls: map[string]*HookPoll{}},
		Guard: newGuard(clock), registry: prometheus.NewRegistry(),
	}
	m.registry.MustRegister(
		gaugeCollector(setBuildGauge), gaugeCollector(m.Upgrades.setGauges), m.Steps.durations, gaugeCollector(m.Hooks.setGauges),
		gaugeCollector(m.Guard.setGauges), m.Guard.decisions, m.Guard.latency,
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	return m
}

// Handler serves /metrics, /healthz and /readyz. The two health endpoints do not depend on Temporal or Kubernetes. If
// they did, an outage would fail every worker pod at once, and leave no pod to refuse an eviction or to serve the
// metrics for alerts.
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

func setBuildGauge(set gaugeSetter) { set(buildInfo, 1, version.Get().Version) }

func newGauge(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

// gaugeSetter sets a gauge's value for one scrape.
type gaugeSetter func(gauge *prometheus.Desc, value float64, labels ...string)

// gaugeCollector is called at each scrape. A series that it does not set is absent from that scrape.
type gaugeCollector func(gaugeSetter)

// Describe sends nothing, which makes this an unchecked collector for the registry. The collector's set of series
// varies from scrape to scrape.
func (gaugeCollector) Describe(chan<- *prometheus.Desc) {}

func (g gaugeCollector) Collect(out chan<- prometheus.Metric) {
	g(func(gauge *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(gauge, prometheus.GaugeValue, value, labels...)
	})
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

// These lists have all the values that each metric label can have. Any other value, such as a value that a newer
// version of Decant reports, gets no series.
var (
	phases = []upgrade.Phase{
		upgrade.PhaseRunning, upgrade.PhaseBlocked, upgrade.PhasePaused, upgrade.PhaseAwaitingApproval, upgrade.PhaseSucceeded,
		upgrade.PhaseFailed, upgrade.PhaseAborted,
	}
	steps = []upgrade.Step{
		upgrade.StepInspect, upgrade.StepAddMachine, upgrade.StepCordon, upgrade.StepMakeRoom, upgrade.StepDecommission,
		upgrade.StepMove, upgrade.StepTurn, upgrade.StepDeleteClaims, upgrade.StepDrain, upgrade.StepStop, upgrade.StepUpgradeMachine,
		upgrade.StepUncordon, upgrade.StepWaitHealthy, upgrade.StepHandBack, upgrade.StepRemoveSurge, upgrade.StepReturnMachines,
		upgrade.StepRecall,
	}
	reasons = []upgrade.Reason{
		upgrade.ReasonInProgress, upgrade.ReasonUnreachable, upgrade.ReasonRefused, upgrade.ReasonAdmission, upgrade.ReasonUnhealthy,
		upgrade.ReasonIdentity, upgrade.ReasonVoter, upgrade.ReasonFoundsNewCluster, upgrade.ReasonReplicationFactor, upgrade.ReasonRacks,
		upgrade.ReasonDiskSpace, upgrade.ReasonNowhereToSchedule, upgrade.ReasonSurge, upgrade.ReasonVolume, upgrade.ReasonLayout,
		upgrade.ReasonBarePod, upgrade.ReasonLocalData, upgrade.ReasonStalled, upgrade.ReasonEviction, upgrade.ReasonProvider,
		upgrade.ReasonInterference, upgrade.ReasonPermission, upgrade.ReasonBudget, upgrade.ReasonOutage, upgrade.ReasonMaintenance,
		upgrade.ReasonDiskLost, upgrade.ReasonMachine, upgrade.ReasonWindow, upgrade.ReasonGate, upgrade.ReasonRival,
		upgrade.ReasonHoldLost, upgrade.ReasonNodeDown, upgrade.ReasonBrokersDown, upgrade.ReasonDisplaced, upgrade.ReasonOnlyCopy,
		upgrade.ReasonOverdue, upgrade.ReasonAddress, upgrade.ReasonReplicaLimit, upgrade.ReasonDisabledPartition, upgrade.ReasonCordoned,
		upgrade.ReasonUnsupportedVersion,
	}
	throttleCauses = []upgrade.ThrottleCause{
		upgrade.ThrottleFixed, upgrade.ThrottleStarting, upgrade.ThrottleRaised, upgrade.ThrottleLowered, upgrade.ThrottleCeiling,
		upgrade.ThrottleFloor, upgrade.ThrottleLifted,
	}
	alarmKinds = []upgrade.AlarmKind{upgrade.AlarmDeadline, upgrade.AlarmHoldFailing, upgrade.AlarmHoldLost}
	triggers   = []upgrade.Trigger{upgrade.TriggerDrain, upgrade.TriggerHold}
	decisions  = []Decision{Allowed, Warned, Refused, Replaced, Undecided, tooLate}
)
