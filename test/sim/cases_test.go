package sim

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/check"
	"github.com/decant/decant/upgrade"
)

// runToSuccess runs a scenario, and requires that the upgrade succeeds.
func runToSuccess(t *testing.T, scenario Scenario) Outcome {
	return requireSuccess(t, scenario, Run(t, scenario))
}

// requireSuccess requires a successful upgrade in which every incident happened. It logs the trace if the test fails.
func requireSuccess(t *testing.T, scenario Scenario, outcome Outcome) Outcome {
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(strings.Join(outcome.Trace, "\n"))
		}
	})
	require.Empty(t, outcome.Violations)
	require.Equal(t, upgrade.PhaseSucceeded, outcome.Status.Phase)
	require.GreaterOrEqual(t, len(outcome.Faults), len(scenario.Incidents), "an incident did not happen")
	return outcome
}

func onBothSystems(t *testing.T, test func(*testing.T, brokers.Kind)) {
	for _, system := range []brokers.Kind{brokers.Kafka, brokers.Redpanda} {
		t.Run(string(system), func(t *testing.T) {
			t.Parallel()
			test(t, system)
		})
	}
}

// requireInOrder requires that lines contain the texts in the given order. It returns the index of each matching line.
func requireInOrder(t *testing.T, lines []string, texts ...string) (places []int) {
	t.Helper()
	next := 0
	for _, text := range texts {
		found := slices.IndexFunc(lines[next:], func(line string) bool { return strings.Contains(line, text) })
		require.GreaterOrEqual(t, found, 0, "no later line has %q", text)
		places, next = append(places, next+found), next+found+1
	}
	return places
}

func pvcOf(world check.World, pod string) check.PVC {
	return world.PVCs[slices.IndexFunc(world.PVCs, func(c check.PVC) bool { return c.Pod == pod })]
}

func TestAllNotReady(t *testing.T) {
	onBothSystems(t, func(t *testing.T, system brokers.Kind) {
		outcome := runToSuccess(t, caseScenario("all-not-ready", system))
		places := requireInOrder(t, outcome.Trace, "FAULT    node cut off", "blocked", "fixed    ")
		for _, line := range outcome.Trace[places[0]:places[2]] {
			assert.NotRegexp(t, `decant +(delete|evict|decommission|reassign|remove)`, line)
		}
		for _, pod := range []string{"broker-1", "broker-2"} {
			assert.Equal(t, pvcOf(outcome.Initial, pod), pvcOf(outcome.Final, pod))
		}
	})
}

func TestDeadKubelet(t *testing.T) {
	onBothSystems(t, func(t *testing.T, system brokers.Kind) {
		scenario := caseScenario("dead-kubelet", system)
		scenario.Topics[0].Bytes = 2 << 30 // so that the move is still running when the person acts
		outcome := runToSuccess(t, scenario)
		places := requireInOrder(t, outcome.Trace, "FAULT    node dies", "blocked  node-down: old-0", "asks for a rebuild",
			"decant   delete pod streaming/broker-0", "in sync elsewhere", "decant   delete claim streaming/datadir-broker-0")
		for _, line := range outcome.Trace[places[0]:places[2]] {
			assert.NotRegexp(t, `decant +(delete|evict|remove)`, line)
		}
	})
}

func TestLateDelete(t *testing.T) {
	onBothSystems(t, func(t *testing.T, system brokers.Kind) {
		outcome := runToSuccess(t, caseScenario("late-delete", system))
		const deletion = "decant   delete claim streaming/datadir-broker-0"
		requireInOrder(t, outcome.Trace, string(faultWithheldWrite), deletion+"  (", deletion+", which fails")
		assert.NotEqual(t, pvcOf(outcome.Initial, "broker-0").UID, pvcOf(outcome.Final, "broker-0").UID)
		assert.False(t, pvcOf(outcome.Final, "broker-0").Deleted)
	})
}

func TestLateTopic(t *testing.T) {
	outcome := runToSuccess(t, caseScenario("late-topic", brokers.Kafka))
	requireInOrder(t, outcome.Trace, "FAULT    new topic", "decant   reassign late-0", "decant   delete claim streaming/datadir-broker-0")
}

func TestPodKilledMidMove(t *testing.T) {
	onBothSystems(t, func(t *testing.T, system brokers.Kind) {
		outcome := runToSuccess(t, caseScenario("pod-killed-mid-move", system))
		requireInOrder(t, outcome.Trace, "FAULT    pod deleted", "decant   patch pod streaming/broker-0",
			"decant   evict pod streaming/broker-0", "decant   delete claim streaming/datadir-broker-0")
	})
}

// The worker crashes every day, and another broker that the move needs is often down, because each change of state
// makes the history grow.
func TestWeekLongMoveKeepsItsHistorySmall(t *testing.T) {
	const day = 24 * time.Hour
	onBothSystems(t, func(t *testing.T, system brokers.Kind) {
		scenario := basicScenario(system)
		scenario.Brokers, scenario.Request.Surge, scenario.Request.Throttle = 4, upgrade.Never, 1<<20
		// Broker 0 has one replica, which takes 176 hours at that rate.
		scenario.Topics, scenario.DiskBytes = []brokers.Topic{{Name: "orders", Partitions: 1, Replicas: 3, Bytes: 620 << 30}}, 2<<40
		scenario.PollInterval, scenario.TimeScale = 10*time.Minute, 30
		for i := range 6 {
			at := time.Duration(i+1) * day
			scenario.Incidents = append(scenario.Incidents,
				Incident{Fault: FaultWorkerCrash, During: "AwaitEmpty", Nth: 1, Delay: at},
				Incident{Fault: FaultNodeIsolated, During: "AwaitEmpty", Nth: 1, Delay: at - day/2, Target: "old-1", Duration: time.Hour},
				Incident{Fault: FaultAPIOutage, During: "AwaitEmpty", Nth: 1, Delay: at - day/4, Duration: time.Hour})
		}
		outcome := runToSuccess(t, scenario)

		steps := outcome.Status.Nodes[0].Steps
		move := steps[slices.IndexFunc(steps, func(s upgrade.StepRecord) bool { return s.Step == upgrade.StepMove })]
		assert.Greater(t, move.FinishedAt.Sub(move.StartedAt), 7*day)
		for _, history := range outcome.Histories {
			t.Logf("%s: at most %d events, and %d KiB of payloads, in %s", history.Workflow, history.Events, history.Bytes>>10, outcome.Duration.Round(time.Hour))
			// The limits are a quarter of those at which Temporal suggests Continue-As-New.
			assert.Less(t, history.Events, 1024, history.Workflow)
			assert.Less(t, history.Bytes, 1<<20, history.Workflow)
		}
	})
}

// TestDemo prints the trace of one run when it is run with -v.
func TestDemo(t *testing.T) {
	scenario := basicScenario(brokers.Kafka)
	scenario.Request.Nodes, scenario.Request.Selector = nil, "pool=old"
	scenario.Incidents = append(incidentsDuringMove(FaultPodDeleted, "broker-0"), Incident{
		Fault: FaultWorkerCrash, During: "DeleteClaims", Nth: 2, Delay: 50 * time.Millisecond,
	})
	outcome := runToSuccess(t, scenario)
	assert.Less(t, outcome.BytesMoved, outcome.BytesStored*3/2)
	if !testing.Verbose() {
		return
	}
	for _, line := range outcome.Trace {
		if kind := strings.Fields(line)[1]; kind != "decant" && kind != "end" {
			line, _, _ = strings.Cut(line, "  (upgrade")
			fmt.Println(line)
		}
	}
	fmt.Printf("In %s of simulated time, %.2f times the data was copied, and none of the %d writes broke a safety rule.\n",
		outcome.Duration.Round(time.Second), float64(outcome.BytesMoved)/float64(outcome.BytesStored), len(outcome.Writes))
}
