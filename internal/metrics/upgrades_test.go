package metrics

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/decant/decant/starter"
	"github.com/decant/decant/upgrade"
)

func TestGaugesOfUpgrades(t *testing.T) {
	of := func(statuses ...upgrade.Status) *fakeTemporal { return &fakeTemporal{statuses: statuses} }
	emptied := statusWithDeadline("hold-old-0", upgrade.TriggerHold, time.Minute, upgrade.AlarmDeadline)
	emptied.Nodes = []upgrade.Task{{Awaited: true}}
	onlyInHeartbeat := blockedStatus("a", upgrade.ReasonGate, time.Hour)
	onlyInHeartbeat.BlockedSince = nil
	lost := func(phase upgrade.Phase, ago time.Duration) upgrade.Status {
		return upgrade.Status{Phase: phase, Alarms: []upgrade.Alarm{{Kind: upgrade.AlarmHoldLost, At: now.Add(-ago)}}}
	}
	statusGauges := []string{"decant_move_", "decant_nodes_left", "decant_blocked_seconds", "decant_upgrades_blocked", "decant_deadline", "decant_alarms", "decant_time_", "decant_upgrades_throttled"}
	for name, c := range map[string]struct {
		temporal *fakeTemporal
		want     series
		absent   []string
	}{
		"none": {temporal: of(), want: series{
			"decant_worker_polling": 1, `decant_upgrades{phase="running"}`: 0, "decant_upgrades_unread": 0, "decant_move_left_bytes": 0,
			`decant_blocked_seconds{reason="gate"}`: 0, `decant_deadline_left_seconds{trigger="hold"}`: math.Inf(1), `decant_alarms{kind="deadline"}`: 0,
		}},
		"two moves, and one that has ended": {temporal: of(movingStatus("a", 100), movingStatus("b", 20), upgrade.Status{ID: "mute", Phase: upgrade.PhaseFailed}), want: series{
			`decant_upgrades{phase="running"}`: 2, `decant_upgrades{phase="failed"}`: 1, "decant_upgrades_unread": 0,
			"decant_move_left_bytes": 120, "decant_move_left_replicas": 4, "decant_nodes_left": 2,
		}},
		"a move of unknown size":   {temporal: of(movingStatus("a", 100), movingStatus("b", 0)), want: series{"decant_move_left_replicas": 4}, absent: []string{"decant_move_left_bytes"}},
		"no upgrade needs no time": {temporal: of(), want: series{"decant_time_remaining_seconds": 0}, absent: []string{"decant_move_throttle"}},
		"a move of which little is known": {
			temporal: of(movingStatus("a", 100)), want: series{`decant_upgrades_throttled{cause="floor"}`: 0},
			absent: []string{"decant_time_", "decant_move_throttle", "decant_move_response"},
		},
		"three throttles": {
			temporal: of(throttledStatus("a", 0, upgrade.ThrottleLifted, 0, time.Minute), throttledStatus("b", 500, upgrade.ThrottleFloor, time.Second/4, time.Hour),
				throttledStatus("c", 900, upgrade.ThrottleRaised, time.Second/8, time.Second), movingStatus("d", 1)),
			want: series{
				"decant_move_throttle_bytes_per_second": 500, "decant_move_response_time_seconds": 0.25, "decant_time_remaining_seconds": 3600,
				`decant_upgrades_throttled{cause="floor"}`: 1, `decant_upgrades_throttled{cause="lifted"}`: 1, `decant_upgrades_throttled{cause="fixed"}`: 0,
			},
		},
		"a lifted throttle": {temporal: of(throttledStatus("a", 0, upgrade.ThrottleLifted, 0, 0)), want: series{"decant_move_throttle_bytes_per_second": math.Inf(1)}},
		"an unread upgrade does not hide a throttle at its floor": {
			temporal: of(movingStatus("mute", 100), throttledStatus("b", 500, upgrade.ThrottleFloor, time.Second, time.Hour)),
			want:     series{`decant_upgrades_throttled{cause="floor"}`: 1}, absent: []string{"decant_time_", "decant_move_", `decant_upgrades_throttled{cause="raised"}`},
		},
		"blockers": {
			temporal: of(blockedStatus("a", upgrade.ReasonStalled, time.Hour), blockedStatus("b", upgrade.ReasonStalled, time.Minute), blockedStatus("c", upgrade.ReasonGate, time.Second)),
			want: series{
				`decant_upgrades{phase="blocked"}`: 3, `decant_upgrades_blocked{reason="stalled"}`: 2,
				`decant_blocked_seconds{reason="stalled"}`: 3600, `decant_blocked_seconds{reason="gate"}`: 1,
			},
		},
		"a blocker that only a heartbeat has": {temporal: of(onlyInHeartbeat), want: series{`decant_upgrades_blocked{reason="gate"}`: 1, `decant_blocked_seconds{reason="gate"}`: 0}},
		"deadlines": {
			temporal: of(statusWithDeadline("a", upgrade.TriggerHold, time.Minute, upgrade.AlarmDeadline), statusWithDeadline("b", upgrade.TriggerHold, time.Hour), statusWithDeadline("c", upgrade.TriggerDrain, -time.Second)),
			want:     series{`decant_deadline_left_seconds{trigger="hold"}`: 60, `decant_deadline_left_seconds{trigger="drain"}`: -1, `decant_alarms{kind="deadline"}`: 1},
		},
		"a machine that was emptied in time": {temporal: of(emptied), want: series{`decant_deadline_left_seconds{trigger="hold"}`: math.Inf(1), `decant_alarms{kind="deadline"}`: 0}},
		"the alarm of a lost lifecycle hook outlasts its upgrade": {
			temporal: of(lost(upgrade.PhaseFailed, time.Minute), lost(upgrade.PhaseFailed, 2*time.Hour), lost(upgrade.PhaseSucceeded, time.Minute)),
			want:     series{`decant_alarms{kind="hold-lost"}`: 1},
		},
		"an unread upgrade hides no problem of the others": {
			temporal: of(movingStatus("mute", 100), movingStatus("a", 100), blockedStatus("b", upgrade.ReasonStalled, time.Hour), statusWithDeadline("c", upgrade.TriggerHold, time.Minute)),
			want:     series{`decant_upgrades{phase="running"}`: 3, "decant_upgrades_unread": 1, `decant_blocked_seconds{reason="stalled"}`: 3600, `decant_deadline_left_seconds{trigger="hold"}`: 60},
			absent:   []string{"decant_move_", "decant_alarms", `decant_blocked_seconds{reason="gate"}`, `decant_deadline_left_seconds{trigger="drain"}`},
		},
		"no worker": {
			temporal: &fakeTemporal{statuses: []upgrade.Status{blockedStatus("a", upgrade.ReasonStalled, time.Hour)}, checkErr: starter.ErrNoWorker},
			want:     series{"decant_worker_polling": 0, `decant_upgrades{phase="blocked"}`: 1, "decant_upgrades_unread": 1}, absent: statusGauges,
		},
		"no listing":  {temporal: &fakeTemporal{listErr: errOutage}, want: series{"decant_worker_polling": 1}, absent: append(statusGauges, "decant_upgrades")},
		"no Temporal": {temporal: &fakeTemporal{checkErr: errOutage}, want: series{}, absent: append(statusGauges, "decant_upgrades", "decant_worker_polling")},
	} {
		t.Run(name, func(t *testing.T) {
			m, _ := newMetrics()
			m.Upgrades.refresh(t.Context(), c.temporal, discardLogger)
			requireSeries(t, m, c.want, c.absent...)
		})
	}
}

func TestAnOutageLeavesOnlyTheTimeOfTheLastReading(t *testing.T) {
	m, clock := newMetrics()
	requireSeries(t, m, series{}, "decant_upgrades", "decant_worker_polling")
	source := &fakeTemporal{statuses: []upgrade.Status{blockedStatus("a", upgrade.ReasonStalled, time.Hour)}}
	m.Upgrades.refresh(t.Context(), source, discardLogger)
	clock.Step(time.Second)
	requireSeries(t, m, series{`decant_blocked_seconds{reason="stalled"}`: 3601})
	assert.EqualValues(t, 1, source.queries.Load(), "a scrape asks nothing")

	source.checkErr = errOutage
	m.Upgrades.refresh(t.Context(), source, discardLogger)
	requireSeries(t, m, series{"decant_upgrades_read_timestamp_seconds": float64(now.Unix())}, "decant_upgrades{", "decant_blocked_seconds", "decant_worker_polling")
}

func TestASnapshotMakesABoundedNumberOfQueries(t *testing.T) {
	source := &fakeTemporal{}
	for i := range 2 * maxListedUpgrades {
		source.statuses = append(source.statuses, movingStatus(fmt.Sprint(i), 1))
	}
	m, _ := newMetrics()
	m.Upgrades.refresh(t.Context(), source, discardLogger)
	assert.EqualValues(t, maxQueriedUpgrades, source.queries.Load())
	requireSeries(t, m, series{"decant_upgrades_unread": maxListedUpgrades - maxQueriedUpgrades}, "decant_move_left_bytes")
}

func TestOnlyStepsAreTimed(t *testing.T) {
	m, _ := newMetrics()
	timeStep(m, upgrade.StepDrain, 90*time.Second)
	m.Steps.Handler().WithTags(map[string]string{"step": "drain"}).Timer("temporal_request_latency").Record(time.Second)
	requireSeries(t, m, series{
		`decant_step_duration_seconds_sum{step="drain"}`: 90, `decant_step_duration_seconds_count{step="drain"}`: 1, `decant_step_duration_seconds_count{step="cordon"}`: 0,
	}, "temporal_")
}
