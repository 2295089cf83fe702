package sim

// These variants of an upgrade differ only in what Decant decides, so they need no real Kubernetes or broker.

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/check"
	"github.com/decant/decant/test/sim/cloud"
	"github.com/decant/decant/upgrade"
)

// fourBrokers returns a scenario that needs no surge broker and has no free node.
func fourBrokers(system brokers.Kind) Scenario {
	scenario := basicScenario(system)
	scenario.Brokers, scenario.SpareNodes, scenario.Request.Surge = 4, 0, upgrade.Never
	return scenario
}

func podOf(world check.World, name string) check.Pod {
	return world.Pods[slices.IndexFunc(world.Pods, func(pod check.Pod) bool { return pod.Name == name })]
}

func stepOf(t *testing.T, status upgrade.Status, node string, step upgrade.Step) upgrade.StepRecord {
	t.Helper()
	steps := status.Nodes[slices.IndexFunc(status.Nodes, func(task upgrade.Task) bool { return task.Name == node })].Steps
	i := slices.IndexFunc(steps, func(record upgrade.StepRecord) bool { return record.Step == step })
	require.GreaterOrEqual(t, i, 0, "%s never reached step %s", node, step)
	return steps[i]
}

// runWithCloudOperations runs a scenario that must succeed, and also returns the operations that the cloud accepted.
func runWithCloudOperations(t *testing.T, scenario Scenario) (Outcome, []cloud.Operation) {
	var provider *cloud.Cloud
	outcome := requireSuccess(t, scenario, runWith(t, scenario, func(r *run) { provider = r.cloud }))
	return outcome, provider.Operations()
}

func TestLazyStrategyRemovesAMachineBeforeAddingOne(t *testing.T) {
	onBothSystems(t, func(t *testing.T, system brokers.Kind) {
		scenario := fourBrokers(system)
		scenario.Request.Strategy = upgrade.StrategyLazy
		outcome, operations := runWithCloudOperations(t, scenario)
		require.Len(t, operations, 2)
		assert.Equal(t, []cloud.Verb{cloud.Remove, cloud.Add}, []cloud.Verb{operations[0].Verb, operations[1].Verb})
		assert.Equal(t, operations[1].Node, podOf(outcome.Final, "broker-0").Node)
	})
}

func TestNetworkDiskIsKept(t *testing.T) {
	onBothSystems(t, func(t *testing.T, system brokers.Kind) {
		scenario := basicScenario(system)
		scenario.NetworkDisks, scenario.SpareNodes = true, 0
		outcome, operations := runWithCloudOperations(t, scenario)
		assert.Equal(t, pvcOf(outcome.Initial, "broker-0").UID, pvcOf(outcome.Final, "broker-0").UID)
		assert.Equal(t, operations[0].Node, podOf(outcome.Final, "broker-0").Node)
		assert.Zero(t, outcome.BytesMoved)
	})
}

func TestUncordonBlocksTheUpgradeAndIsNotReverted(t *testing.T) {
	onBothSystems(t, func(t *testing.T, system brokers.Kind) {
		scenario := fourBrokers(system)
		scenario.Request.Provider, scenario.Incidents = ProviderReboot, incidentsDuringMove(FaultUncordon, "old-0")
		outcome := runToSuccess(t, scenario)
		places := requireInOrder(t, outcome.Trace, string(FaultUncordon), "blocked  interference: old-0", "cordons old-0 again")
		for _, line := range outcome.Trace[places[0]:places[2]] {
			assert.NotRegexp(t, `decant +(delete|evict|patch node old-0)`, line)
		}
	})
}

func TestSurgeBrokerStaysWhenATopicNeedsIt(t *testing.T) {
	scenario := basicScenario(brokers.Kafka)
	created := false
	outcome := runObserved(t, scenario, func(r *run) {
		if r.activityCounts["AwaitReturn"] > 0 && !created {
			created = r.cluster.CreateTopic(brokers.Topic{Name: "wide", Partitions: 1, Replicas: 4, Bytes: 1 << 20}) == nil
			r.topicCreatedAt["wide"] = time.Now()
		}
	})
	require.Len(t, outcome.Status.Notes, 1)
	assert.Regexp(t, "surge broker stays.*wide", outcome.Status.Notes[0])
	assert.Equal(t, 4, outcome.Final.Brokers)
}

func TestAbortWhileSettlingCountsTheNodeAsUpgraded(t *testing.T) {
	onBothSystems(t, func(t *testing.T, system brokers.Kind) {
		scenario := fourBrokers(system)
		scenario.Request.Nodes, scenario.Request.Settle = []string{"old-0", "old-1"}, new(upgrade.Duration(10*time.Minute))
		scenario.Incidents = []Incident{{Fault: FaultAbort, During: "AwaitReturn", Nth: 1, Delay: 3 * time.Minute}}
		outcome := Run(t, scenario)
		require.Empty(t, outcome.Violations, strings.Join(outcome.Trace, "\n"))
		assert.Equal(t, upgrade.PhaseAborted, outcome.Status.Phase)
		assert.Regexp(t, "after the point of no return.* 1 of 2 nodes", outcome.Status.Message)
		assert.Len(t, outcome.Final.Nodes, 4, "the machine that was added for the second node is removed again")
		assert.Equal(t, pvcOf(outcome.Initial, "broker-1"), pvcOf(outcome.Final, "broker-1"))
	})
}

func TestBrokersMoveTogetherAndGoOutOfServiceInTurn(t *testing.T) {
	onBothSystems(t, func(t *testing.T, system brokers.Kind) {
		scenario := basicScenario(system)
		scenario.Brokers, scenario.SpareNodes, scenario.PlainNodes, scenario.DedicatedNodes, scenario.Topics[0].Bytes = 4, 2, 1, true, 2<<30
		scenario.Request = upgrade.Request{Nodes: []string{"old-0", "old-1", "plain-0"}, Provider: ProviderReboot, Surge: "2"}
		outcome, operations := runWithCloudOperations(t, scenario)
		require.Len(t, operations, 3)
		assert.Equal(t, "plain-0", operations[0].Node, "a node without brokers does not wait for the moves")
		step := func(operation int, step upgrade.Step) upgrade.StepRecord {
			return stepOf(t, outcome.Status, operations[operation].Node, step)
		}
		assert.True(t, step(2, upgrade.StepMove).StartedAt.Before(step(1, upgrade.StepMove).FinishedAt))
		assert.False(t, step(2, upgrade.StepDeleteClaims).StartedAt.Before(step(1, upgrade.StepWaitHealthy).FinishedAt), "maxUnavailable is 1")
		assert.Equal(t, 4, outcome.Final.Brokers)
	})
}

// The node that goes down is not being upgraded. It has finished, and loses power while the upgrade is paused.
func TestNodeThatGoesDownCountsAgainstMaxUnavailable(t *testing.T) {
	scenario := basicScenario(brokers.Kafka)
	scenario.PlainNodes, scenario.Request = 2, upgrade.Request{Nodes: []string{"plain-0", "plain-1"}, Provider: ProviderReboot}
	scenario.Incidents = []Incident{{Fault: FaultPause, During: "AwaitRestart", Nth: 1, Duration: 5 * time.Minute},
		{Fault: FaultPowerLoss, During: "AwaitRestart", Nth: 1, Delay: 3 * time.Minute, Target: "plain-0", Duration: 15 * time.Minute}}
	outcome := runToSuccess(t, scenario)
	places := requireInOrder(t, outcome.Trace, string(FaultPowerLoss), "fixed    "+string(FaultPowerLoss))
	for _, line := range outcome.Trace[places[0]:places[1]] {
		assert.NotRegexp(t, `decant +(evict|patch node plain-1)`, line)
	}
	assert.Contains(t, outcome.BlockerReasons, upgrade.ReasonBudget)
}

// While a broker's machine reboots, its new pod has only the other brokers' machines to choose from.
func TestBrokersWithoutAntiAffinityStayApart(t *testing.T) {
	onBothSystems(t, func(t *testing.T, system brokers.Kind) {
		scenario := basicScenario(system)
		scenario.NoAntiAffinity, scenario.Request = true, upgrade.Request{Selector: "pool=old", Provider: ProviderReboot}
		requireInOrder(t, runToSuccess(t, scenario).Trace, "start    TaintApart", "start    UntaintApart")
	})
}
