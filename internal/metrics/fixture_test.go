package metrics

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/upgrade"
)

var (
	now           = time.Now().Truncate(time.Second)
	discardLogger = slog.New(slog.DiscardHandler)
	errOutage     = errors.New("no Temporal")
)

// fakeTemporal lists its statuses in order. The query fails for an upgrade whose id starts with "mute".
type fakeTemporal struct {
	statuses          []upgrade.Status
	checkErr, listErr error
	queries           atomic.Int32
}

func (f *fakeTemporal) CheckWorker(context.Context) error { return f.checkErr }

func (f *fakeTemporal) List(_ context.Context, limit int) (listed []upgrade.Summary, err error) {
	for _, status := range f.statuses[:min(limit, len(f.statuses))] {
		listed = append(listed, status.Summary())
	}
	return listed, f.listErr
}

func (f *fakeTemporal) Status(_ context.Context, id string) (upgrade.Status, error) {
	f.queries.Add(1)
	for _, status := range f.statuses {
		if status.ID == id && !strings.HasPrefix(id, "mute") {
			return status, nil
		}
	}
	return upgrade.Status{}, fmt.Errorf("%s does not answer", id)
}

func movingStatus(id string, bytes upgrade.Bytes) upgrade.Status {
	return upgrade.Status{
		ID: id, Phase: upgrade.PhaseRunning, Progress: &upgrade.Progress{ReplicasLeft: 2, BytesLeft: bytes, BytesTotal: 2 * bytes},
		Nodes: []upgrade.Task{{Name: "old-0", State: upgrade.TaskDone}, {Name: "old-1", State: upgrade.TaskRunning}, {Name: "old-2", State: upgrade.TaskSkipped}},
	}
}

func throttledStatus(id string, limit upgrade.Bytes, cause upgrade.ThrottleCause, responseTime, remaining time.Duration) upgrade.Status {
	status := movingStatus(id, 100)
	status.Progress.Throttle, status.Progress.ThrottleCause, status.Progress.ResponseTime = limit, cause, upgrade.Duration(responseTime)
	status.TimeRemaining = new(upgrade.Duration(remaining))
	return status
}

func blockedStatus(id string, reason upgrade.Reason, lasting time.Duration) upgrade.Status {
	return upgrade.Status{
		ID: id, Phase: upgrade.PhaseBlocked, BlockedSince: map[upgrade.Reason]time.Time{reason: now.Add(-lasting)},
		Blockers: []upgrade.Blocker{{Reason: reason, Subject: "old-0", Message: "it is stuck"}, {Reason: reason, Subject: "old-1"}},
	}
}

func statusWithDeadline(id string, trigger upgrade.Trigger, left time.Duration, alarms ...upgrade.AlarmKind) upgrade.Status {
	status := upgrade.Status{ID: id, Phase: upgrade.PhaseRunning, Request: upgrade.Request{Trigger: trigger}, Deadline: &upgrade.Deadline{At: now.Add(left)}}
	for _, kind := range alarms {
		status.Alarms = append(status.Alarms, upgrade.Alarm{Kind: kind, Message: "old-0 is in danger"})
	}
	return status
}

func newMetrics() (*Metrics, *clocktesting.FakeClock) {
	clock := clocktesting.NewFakeClock(now)
	return New(clock), clock
}

func timeStep(m *Metrics, step upgrade.Step, took time.Duration) {
	m.Steps.Handler().WithTags(map[string]string{"workflow_type": "UpgradeNode"}).WithTags(map[string]string{"step": string(step)}).
		Timer(upgrade.MetricStepDuration).Record(took)
}

// metricsWithEverySeries returns metrics with every series that a worker can export. They have also been given values
// that no label may take.
func metricsWithEverySeries(t *testing.T) *Metrics {
	m, _ := newMetrics()
	m.Upgrades.refresh(t.Context(), &fakeTemporal{statuses: []upgrade.Status{
		throttledStatus("f", 1<<20, upgrade.ThrottleFloor, time.Second, time.Hour), throttledStatus("g", 0, "new-cause", 0, 0),
		movingStatus("a", 100), blockedStatus("b", upgrade.ReasonStalled, time.Hour), blockedStatus("c", "of-a-later-version", time.Hour),
		statusWithDeadline("hold-old-0", upgrade.TriggerHold, time.Hour, upgrade.AlarmDeadline), statusWithDeadline("d", "new-trigger", time.Hour, "new-alarm"), {ID: "e", Phase: "new-phase"},
	}}, discardLogger)
	timeStep(m, upgrade.StepMove, time.Hour)
	timeStep(m, "a new step", time.Hour)
	m.Hooks.RecordPoll("aws", HookPoll{Listed: true, Waiting: []provider.LifecycleHook{{Node: "old-0", ExpiresAt: now.Add(time.Hour)}}})
	m.Guard.Enable()
	m.Guard.recordProbe(probeResult{answered: true, certificateExpiry: now.Add(time.Hour)}, discardLogger)
	return m
}

func get(m *Metrics, path string) *httptest.ResponseRecorder {
	recorder := httptest.NewRecorder()
	m.Handler().ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, path, nil))
	return recorder
}

// series maps a series, as it is written in a scrape, to its value. An example is decant_upgrades{phase="running"}.
type series map[string]float64

// requireSeries requires the wanted values in a scrape, and that no series starts with one of the absent prefixes.
func requireSeries(t *testing.T, m *Metrics, want series, absent ...string) {
	t.Helper()
	answer := get(m, "/metrics")
	require.Equal(t, http.StatusOK, answer.Code, answer.Body)
	got := series{}
	for line := range strings.Lines(answer.Body.String()) {
		for _, name := range absent {
			require.False(t, strings.HasPrefix(line, name), "unknown, and yet %s", line)
		}
		cut := strings.LastIndex(line, " ")
		if _, wanted := want[line[:cut]]; wanted {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[cut:]), 64)
			require.NoError(t, err)
			got[line[:cut]] = value
		}
	}
	require.Equal(t, want, got)
}
