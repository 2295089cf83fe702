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

func TestAPlanSaysWhatIsDeletedAndWhatIsInTheWay(t *testing.T) {
	const minute = upgrade.Duration(time.Minute)
	steps := []upgrade.Step{upgrade.StepCordon, upgrade.StepDrain}
	plan := upgrade.Plan{
		Nodes: []upgrade.NodePlan{
			{Name: "plain-0", Evictions: 1, Steps: steps},
			{Name: "plain-1", Evictions: 2, Steps: steps},
			{Name: "old-0", Steps: steps, Broker: &upgrade.BrokerPlan{
				Cluster: "streaming/broker", System: "kafka", Pod: "broker-0", ID: new(int32(0)), Rack: "a", Fate: upgrade.FateMove,
				Replicas: 12, Bytes: 3 << 29, Heir: "broker-3", DeletesClaims: []string{"datadir-broker-0"}, SurgeBrokers: 1,
			}, Others: []upgrade.BrokerPlan{{
				Cluster: "streaming/broker", System: "kafka", Pod: "controller-0", Voter: true, Fate: upgrade.FateRebuild, DeletesClaims: []string{"metadata"},
			}}},
		},
		Waves: []upgrade.Wave{
			{Nodes: []string{"plain-0", "plain-1"}, AtOnce: 1, Estimate: 10 * minute},
			{Nodes: []string{"old-0"}, Rack: "a", AtOnce: 1, SurgeBrokers: 1, Bytes: 3 << 29, Estimate: 6*minute + 1e9},
			{Rack: "a", SurgeBrokers: 1, Bytes: 3 << 29, Estimate: minute / 4},
		},
		Skipped: []string{"old-1"}, EarlyCordon: true, Bytes: 3 << 30, Machines: upgrade.Machines{Surge: 1, Replacements: 3},
		Estimate: 76 * minute, Assumes: "5m for each machine", PointOfNoReturn: "in wave 2",
		Notes: []string{"Mind the gap."}, Blockers: []upgrade.Blocker{stalled},
	}
	require.Equal(t, `Plan for 3 nodes on https://k8s:

Wave 1: 2 nodes, 1 out of service at a time, about 10m
  plain-0, plain-1
    drains   3 pods
    steps    cordon → drain

Wave 2: 1 node in a, 1.5 GiB to copy, about 6m
  old-0
    broker   broker-0 of kafka cluster streaming/broker, id 0, rack a
    surge    1 temporary broker until the hand-back, needing 0 new machines
    moves    12 replicas, about 1.5 GiB, to broker-3
    DELETES  datadir-broker-0, once the broker is proven empty
    voter    controller-0 of kafka cluster streaming/broker
    rebuilds its disk from the other voters
    DELETES  metadata, once they are all caught up
    drains   0 other pods
    steps    cordon → drain

Wave 3: restore replica placement in a, 1.5 GiB to copy, then remove 1 surge broker, about 15s

Copies     3 GiB
Machines   1 for surge brokers (1 spare, 0 to add), and 3 replacements
Cordons    all the nodes, before the first is drained
Takes      about 1h16m, assuming 5m for each machine
No return  in wave 2
Skips      old-1, already as expected

Note: Mind the gap.

The plan is blocked:
  ! streaming/broker-0: nothing moves [stalled]
    Free some disk.
`, renderPlan(plan, "https://k8s"))
}

func renderBroker(broker upgrade.BrokerPlan) string {
	broker.Pod = "broker-0"
	return renderPlan(upgrade.Plan{Nodes: []upgrade.NodePlan{{Name: "old-0", Broker: &broker}}, Waves: []upgrade.Wave{{Nodes: []string{"old-0"}}}}, "")
}

func TestAPlanPromisesNoMoveForAKeptDiskOrAnUnknownBroker(t *testing.T) {
	for _, broker := range []upgrade.BrokerPlan{{ID: new(int32(1)), Fate: upgrade.FateKeep, KeepsDisk: true}, {}} {
		text := renderBroker(broker)
		require.Contains(t, text, "broker   broker-0")
		require.NotContains(t, text, "moves")
		require.NotContains(t, text, "DELETES")
	}
}

func TestAPlanWarnsOfARetirement(t *testing.T) {
	text := renderBroker(upgrade.BrokerPlan{ID: new(int32(1)), Fate: upgrade.FateRetire, Replicas: 1, Bytes: 1 << 20})
	require.Contains(t, text, "moves    1 replica, about 1 MiB\n    RETIRES  for good")
}

func TestAStatusShowsStepsProgressAndBlockers(t *testing.T) {
	require.Equal(t, `Upgrade u1: blocked (1m0s)
old-0: wait for partition movement

  ! streaming/broker-0: nothing moves [stalled]
    Free some disk.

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
