package cli

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/upgrade"
)

var (
	noon    = time.Date(2026, 1, 2, 12, 0, 0, 0, time.Local)
	stalled = upgrade.Blocker{Reason: upgrade.ReasonStalled, Subject: "streaming/broker-0", Message: "nothing moves", Fix: "Free some disk."}
)

// movingStatus is an upgrade of two nodes whose first broker has 100 MiB to move.
func movingStatus(mebibytesLeft upgrade.Bytes, blockers ...upgrade.Blocker) upgrade.Status {
	status := upgrade.Status{ID: "u1", StartedAt: noon, Nodes: []upgrade.Task{{
		Name: "old-0", Broker: "broker-0", State: upgrade.TaskRunning,
		Steps: []upgrade.StepRecord{
			{Step: upgrade.StepCordon, StartedAt: noon, FinishedAt: noon.Add(time.Second)},
			{Step: upgrade.StepMove, StartedAt: noon.Add(time.Second)},
		},
		Ahead: []upgrade.Step{upgrade.StepDeleteClaims},
		Wait: upgrade.Wait{Blockers: blockers, Progress: &upgrade.Progress{
			ReplicasLeft: 2, ReplicasTotal: 4, BytesLeft: mebibytesLeft << 20, BytesTotal: 100 << 20,
			BytesPerSecond: 1 << 20, TimeRemaining: new(upgrade.Duration(time.Duration(mebibytesLeft) * time.Second)),
		}},
	}, {Name: "old-1", State: upgrade.TaskPending}}}
	status.RollUp(upgrade.Wait{})
	return status
}

func TestAStatusShowsStepsProgressAndBlockers(t *testing.T) {
	require.Equal(t, `Upgrade u1: blocked (1m0s)
old-0: wait for partition movement

Blockers:
  ! streaming/broker-0: nothing moves [stalled]
    Fix: Free some disk.

old-0 (broker-0): running
  ✓ cordon                       1s
  ▶ wait for partition movement  59s
    [██████████████████░░░░░░] 75%, 2 of 4 replicas and 25 MiB left, 1 MiB/s, about 25s to go
  · delete PVC
old-1: pending
`, renderStatus(movingStatus(25, stalled), noon.Add(time.Minute)))
}

func TestAStatusGivesTheCommandForAnAwaitedNode(t *testing.T) {
	require.Contains(t, renderStatus(upgrade.Status{ID: "u1", AwaitingNodes: []string{"old-0"}}, noon), "`decant node-done u1 old-0`")
}

func throttledStatus(mebibytes upgrade.Bytes, cause upgrade.ThrottleCause, reason string) upgrade.Status {
	status := movingStatus(25)
	move := status.Progress
	move.Throttle, move.ThrottleCause, move.ThrottleReason, move.ResponseTime = mebibytes<<20, cause, reason, upgrade.Duration(41300*time.Microsecond)
	return status
}

func TestAStatusShowsTheTimeRemainingAndAThrottleAtItsFloorAtTheTop(t *testing.T) {
	status := throttledStatus(2, upgrade.ThrottleFloor, "clients write 1.8 MiB/s")
	status.TimeRemaining = new(upgrade.Duration(130 * time.Minute))
	require.Equal(t, `Upgrade u1: running (1m0s)
old-0: wait for partition movement
Time remaining: about 2h10m
Throttle: 2 MiB/s (floor): clients write 1.8 MiB/s; latency on the slowest broker: 41ms

WARNING: `+upgrade.FloorWarning+`

old-0 (broker-0): running
  ✓ cordon                       1s
  ▶ wait for partition movement  59s
    [██████████████████░░░░░░] 75%, 2 of 4 replicas and 25 MiB left, 1 MiB/s, about 25s to go, throttle 2 MiB/s (floor)
  · delete PVC
old-1: pending
`, renderStatus(status, noon.Add(time.Minute)))
	require.NotContains(t, renderStatus(throttledStatus(2, upgrade.ThrottleLowered, ""), noon), "WARNING")
}
