package sim

// Variants of an upgrade that differ only in what Decant decides, and so need no real program.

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

// fourBrokers need no surge broker, and have no spare node.
func fourBrokers(system brokers.Kind) Scenario {
	scenario := Basic(system)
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
	require.GreaterOrEqual(t, i, 0, "%s never came to %s", node, step)
	return steps[i]
}

// ordersOf runs a scenario that must end well, and also returns what the cloud was asked for.
func ordersOf(t *testing.T, scenario Scenario) (Outcome, []cloud.Order) {
	var provider *cloud.Cloud
	outcome := succeeded(t, scenario, playWith(t, scenario, func(r *run) { provider = r.cloud }))
	return outcome, provider.Orders()
}

func TestLazyRemovesBeforeItAdds(t *testing.T) {
	onBothSystems(t, func(t *testing.T, system brokers.Kind) {
		scenario := fourBrokers(system)
		scenario.Request.Strategy = upgrade.StrategyLazy
		outcome, orders := ordersOf(t, scenario)
		require.Len(t, orders, 2)
		assert.Equal(t, []cloud.Verb{cloud.Remove, cloud.Add}, []cloud.Verb{orders[0].Verb, orders[1].Verb})
		assert.Equal(t, orders[1].Node, podOf(outcome.Last, "broker-0").Node)
	})
}

func TestNetworkDiskIsKept(t *testing.T) {
	onBothSystems(t, func(t *testing.T, system brokers.Kind) {
		scenario := Basic(system)
		scenario.NetworkDisks, scenario.SpareNodes = true, 0
		outcome, orders := ordersOf(t, scenario)
		assert.Equal(t, claimOf(outcome.First, "broker-0").UID, claimOf(outcome.Last, "broker-0").UID)
		assert.Equal(t, orders[0].Node, podOf(outcome.Last, "broker-0").Node)
		assert.Zero(t, outcome.BytesMoved)
	})
}

func TestAnUncordonIsNotFoughtOver(t *testing.T) {
	onBothSystems(t, func(t *testing.T, system brokers.Kind) {
		scenario := fourBrokers(system)
		scenario.Request.Provider, scenario.Incidents = ProviderReboot, midMove(FaultUncordon, "old-0")
		outcome := succeed(t, scenario)
		places := inOrder(t, outcome.Trace, string(FaultUncordon), "blocked  interference: old-0", "cordons old-0 again")
		for _, line := range outcome.Trace[places[0]:places[2]] {
			assert.NotRegexp(t, `decant +(delete|evict|patch node old-0)`, line)
		}
	})
}

func TestSurgeBrokerStaysWhenATopicNeedsIt(t *testing.T) {
	scenario := Basic(brokers.Kafka)
	created := false
	outcome := watch(t, scenario, func(r *run) {
		if r.started["AwaitReturn"] > 0 && !created {
			created = r.cluster.CreateTopic(brokers.Topic{Name: "wide", Partitions: 1, Replicas: 4, Bytes: 1 << 20}) == nil
			r.topicBorn["wide"] = time.Now()
		}
	})
	require.Len(t, outcome.Status.Notes, 1)
	assert.Regexp(t, "surge broker stays.*wide", outcome.Status.Notes[0])
	assert.Equal(t, 4, outcome.Last.Brokers)
}

func TestAbortWhileSettlingCountsTheNode(t *testing.T) {
	onBothSystems(t, func(t *testing.T, system brokers.Kind) {
		scenario := fourBrokers(system)
		scenario.Request.Nodes, scenario.Request.Settle = []string{"old-0", "old-1"}, new(upgrade.Duration(10*time.Minute))
		scenario.Incidents = []Incident{{Fault: FaultAbort, During: "AwaitReturn", Nth: 1, Delay: 3 * time.Minute}}
		outcome := Run(t, scenario)
		require.Empty(t, outcome.Violations, strings.Join(outcome.Trace, "\n"))
		assert.Equal(t, upgrade.PhaseAborted, outcome.Status.Phase)
		assert.Regexp(t, "after the point of no return.* 1 of 2 nodes", outcome.Status.Message)
		assert.Len(t, outcome.Last.Nodes, 4, "the machine that was added for the second node is returned")
		assert.Equal(t, claimOf(outcome.First, "broker-1"), claimOf(outcome.Last, "broker-1"))
	})
}

func TestBrokersMoveTogetherAndGoOutOfServiceInTurn(t *testing.T) {
	onBothSystems(t, func(t *testing.T, system brokers.Kind) {
		scenario := Basic(system)
		scenario.Brokers, scenario.SpareNodes, scenario.PlainNodes, scenario.Dedicated, scenario.Topics[0].Bytes = 4, 2, 1, true, 2<<30
		scenario.Request = upgrade.Request{Nodes: []string{"old-0", "old-1", "plain-0"}, Provider: ProviderReboot, Surge: "2"}
		outcome, orders := ordersOf(t, scenario)
		require.Len(t, orders, 3)
		assert.Equal(t, "plain-0", orders[0].Node, "it does not queue behind the moves")
		step := func(order int, step upgrade.Step) upgrade.StepRecord {
			return stepOf(t, outcome.Status, orders[order].Node, step)
		}
		assert.True(t, step(2, upgrade.StepMove).StartedAt.Before(step(1, upgrade.StepMove).FinishedAt))
		assert.False(t, step(2, upgrade.StepDeleteClaims).StartedAt.Before(step(1, upgrade.StepWaitHealthy).FinishedAt), "maxUnavailable is 1")
		assert.Equal(t, 4, outcome.Last.Brokers)
	})
}

// The node is not one that the upgrade has in work: it is finished, and goes down while the upgrade is paused.
func TestANodeThatGoesDownCountsAgainstTheBudget(t *testing.T) {
	scenario := Basic(brokers.Kafka)
	scenario.PlainNodes, scenario.Request = 2, upgrade.Request{Nodes: []string{"plain-0", "plain-1"}, Provider: ProviderReboot}
	scenario.Incidents = []Incident{{Fault: FaultPause, During: "AwaitRestart", Nth: 1, Lasts: 5 * time.Minute},
		{Fault: FaultPowerCut, During: "AwaitRestart", Nth: 1, Delay: 3 * time.Minute, Target: "plain-0", Lasts: 15 * time.Minute}}
	outcome := succeed(t, scenario)
	places := inOrder(t, outcome.Trace, string(FaultPowerCut), "fixed    "+string(FaultPowerCut))
	for _, line := range outcome.Trace[places[0]:places[1]] {
		assert.NotRegexp(t, `decant +(evict|patch node plain-1)`, line)
	}
	assert.Contains(t, outcome.Blocked, upgrade.ReasonBudget)
}

// While a broker's machine reboots, its new pod has only the other brokers' machines to choose from.
func TestBrokersWithoutAntiAffinityStayApart(t *testing.T) {
	onBothSystems(t, func(t *testing.T, system brokers.Kind) {
		scenario := Basic(system)
		scenario.NoAntiAffinity, scenario.Request = true, upgrade.Request{Selector: "pool=old", Provider: ProviderReboot}
		inOrder(t, succeed(t, scenario).Trace, "start    TaintApart", "start    UntaintApart")
	})
}
