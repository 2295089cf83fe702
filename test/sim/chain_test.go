package sim

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/check"
	"github.com/decant/decant/upgrade"
)

// The checker verifies in every run that the partitions keep their racks, and that the zones keep their sizes.

// threeZones upgrades a whole pool in three zones. The topic with one replica shows a restore into the wrong rack,
// which a topic with a replica in every rack would hide.
func threeZones(system brokers.Kind, size int) Scenario {
	scenario := basicScenario(system)
	scenario.Brokers, scenario.Racks, scenario.SpareNodes = size, 3, 0
	scenario.Topics = append(scenario.Topics, brokers.Topic{Name: "single", Partitions: size, Replicas: 1, Bytes: 64 << 20})
	scenario.Request = upgrade.Request{Selector: "pool=old", Provider: ProviderReplace, Settle: new(upgrade.Duration(0))}
	return scenario
}

func copyFactor(outcome Outcome) float64 {
	return float64(outcome.BytesMoved) / float64(outcome.BytesStored)
}

// sortedLoads returns the number of replicas on each broker.
func sortedLoads(world check.World) (loads []int) {
	for _, member := range world.Members {
		loads = append(loads, len(lists.Filter(world.Partitions, func(p check.Partition) bool { return slices.Contains(p.Target, member.ID) })))
	}
	slices.Sort(loads)
	return loads
}

func TestChainCopiesOneBrokerTwice(t *testing.T) {
	for size, limit := range map[int]float64{3: 1.40, 6: 1.22} {
		t.Run(fmt.Sprint(size, " brokers"), func(t *testing.T) {
			t.Parallel()
			scenario := threeZones(brokers.Kafka, size)
			outcome := runToSuccess(t, scenario)
			t.Logf("copied %.3f times the stored bytes", copyFactor(outcome))
			assert.LessOrEqual(t, copyFactor(outcome), limit)
			assert.InEpsilon(t, outcome.BytesMoved, plannedBytes(t, scenario), 0.01)
			assert.Equal(t, sortedLoads(outcome.Initial), sortedLoads(outcome.Final))
			assert.Len(t, lists.Filter(outcome.Writes, func(write string) bool { return strings.HasPrefix(write, "delete claim") }), size+1)
			assert.Empty(t, outcome.Status.Notes)
		})
	}
}

// The seeds end chains at other moments too.
func TestChainEndsEarlyAtEachLink(t *testing.T) {
	for _, c := range []struct {
		system brokers.Kind
		fault  Fault
		during string
		link   int
	}{
		{brokers.Kafka, FaultAbort, "AwaitReturn", 1}, {brokers.Kafka, FaultAbort, "Decommission", 2}, {brokers.Kafka, FaultAbort, "Drain", 2},
		{brokers.Kafka, FaultAbort, "Decommission", 3}, {brokers.Kafka, FaultTerminate, "AwaitClaimsGone", 1},
		{brokers.Kafka, FaultTerminate, "Decommission", 2}, {brokers.Kafka, FaultTerminate, "Decommission", 3},
		{brokers.Kafka, FaultTerminate, "AwaitReturn", 3}, {brokers.Redpanda, FaultAbort, "Decommission", 2},
		{brokers.Redpanda, FaultTerminate, "StopMembers", 2},
	} {
		t.Run(fmt.Sprint(c.system, " ", c.fault, " during ", c.during, " ", c.link), func(t *testing.T) {
			t.Parallel()
			scenario := threeZones(c.system, 3)
			scenario.Incidents = []Incident{{Fault: c.fault, During: c.during, Nth: c.link}}
			if c.during == "Decommission" {
				scenario.Incidents[0].Delay = 30 * time.Second // some replicas have moved by then
			}
			outcome := Run(t, scenario)
			require.Empty(t, outcome.Violations, strings.Join(outcome.Trace, "\n"))
			require.Equal(t, upgrade.PhaseAborted, outcome.Status.Phase)
			require.True(t, outcome.BrokerChangedZone)
			racks := lists.Map(outcome.Final.Members, func(member check.Member) string { return member.Rack })
			assert.ElementsMatch(t, []string{"rack-0", "rack-1", "rack-2"}, racks)
			if c.system == brokers.Kafka {
				assert.Equal(t, sortedLoads(outcome.Initial), sortedLoads(outcome.Final))
			}
		})
	}
}

func TestCleanupOfALongChainLeavesTheReplicasOnTheirTargets(t *testing.T) {
	scenario := threeZones(brokers.Kafka, 6)
	scenario.Incidents = []Incident{{Fault: FaultTerminate, During: "AwaitHealthy", Nth: 5}}
	outcome := Run(t, scenario)
	require.Empty(t, outcome.Violations, strings.Join(outcome.Trace, "\n"))
	require.True(t, outcome.BrokerChangedZone)
	assert.Equal(t, sortedLoads(outcome.Initial), sortedLoads(outcome.Final))
	// Five brokers were emptied. Only the first rack, whose first wave came before the chain, is copied back.
	assert.InDelta(t, 7.0/6, copyFactor(outcome), 0.05)
}

func TestReplacementWhoseRackIgnoresItsNodeGetsNoReplica(t *testing.T) {
	scenario := threeZones(brokers.Kafka, 6)
	scenario.RackByOrdinal, scenario.Request.Selector, scenario.Request.Nodes = true, "", []string{"old-0", "old-3", "old-1"}
	gotReplica := false
	outcome := runWith(t, scenario, func(r *run) {
		r.timeline.Every(time.Second, func() {
			state := r.snapshot()
			if pod := r.kube.Pod(namespace, "broker-3"); pod != nil && pod.Spec.NodeName != "" && r.kube.Machine(pod.Spec.NodeName).Zone != "rack-0" {
				gotReplica = gotReplica || slices.ContainsFunc(state.Partitions, func(p check.Partition) bool { return slices.Contains(p.Replicas, 3) })
			}
		})
	})
	require.Empty(t, outcome.Violations, strings.Join(outcome.Trace, "\n"))
	require.True(t, outcome.BrokerChangedZone)
	assert.False(t, gotReplica)
	assert.Equal(t, "rack-0", outcome.Final.Nodes[slices.IndexFunc(outcome.Final.Nodes, func(node check.Node) bool {
		return node.Name == podOf(outcome.Final, "broker-3").Node
	})].Zone)
	assert.Regexp(t, `own surge brokers.*broker-3 runs on a node with .*=rack-1, but reports the rack "rack-0"`, outcome.Status.Notes[0])
}

// abortWithFailingReturns aborts a chain after broker-0 has gone to rack-1. The broker's next pods, as many as
// failures, land in rack-1 again, because somebody removes Decant's taints there and closes rack-0.
func abortWithFailingReturns(t *testing.T, failures int, prepare func(*run)) Outcome {
	scenario := threeZones(brokers.Kafka, 3)
	scenario.SpareNodes, scenario.Incidents = 6, []Incident{{Fault: FaultAbort, During: "Decommission", Nth: 2}}
	outcome := runWith(t, scenario, func(r *run) {
		r.timeline.Every(time.Second, func() {
			returns, pod := r.activityCounts["Seize"], r.kube.Pod(namespace, "broker-0")
			isMisled := 0 < returns && returns <= failures && r.activityCounts["DeleteClaims"] > returns && (pod == nil || pod.Spec.NodeName == "")
			for _, node := range slices.Clone(r.kube.Nodes()) {
				zone := r.kube.Machine(node.Name).Zone
				r.kube.Taint(node.Name, corev1.Taint{Key: "closed", Effect: corev1.TaintEffectNoSchedule}, isMisled && zone == "rack-0")
				for _, taint := range node.Spec.Taints {
					if isMisled && zone == "rack-1" && strings.HasPrefix(taint.Key, "decant/apart-") {
						r.kube.Taint(node.Name, taint, false)
					}
				}
			}
		})
		prepare(r)
	})
	t.Log(strings.Join(outcome.Trace, "\n"))
	require.Empty(t, outcome.Violations)
	require.Equal(t, upgrade.PhaseAborted, outcome.Status.Phase)
	racks := lists.Map(outcome.Final.Members, func(member check.Member) string { return member.Rack })
	assert.ElementsMatch(t, []string{"rack-0", "rack-1", "rack-2"}, racks)
	return outcome
}

func disksDeletedOfBroker0(outcome Outcome) int {
	return len(lists.Filter(outcome.Writes, func(write string) bool { return write == "delete claim streaming/datadir-broker-0" }))
}

func TestReturnThatMissesItsRackIsRepeated(t *testing.T) {
	assert.Equal(t, 1+3, disksDeletedOfBroker0(abortWithFailingReturns(t, 2, func(*run) {})))
}

func TestThreeFailedReturnsEndTheUpgradeAndACleanupFinishes(t *testing.T) {
	var failed Outcome
	outcome := abortWithFailingReturns(t, 3, func(r *run) {
		r.afterUpgrade = func() {
			failed = r.outcome
			r.person.planCleanup()
		}
	})
	assert.Equal(t, upgrade.PhaseFailed, failed.Status.Phase)
	assert.Regexp(t, "decant cleanup upgrade.*rack rack-0 is one broker short, and streaming/broker-0 did not start there in 3 tries", failed.Status.Message)
	assert.Equal(t, 1+3, disksDeletedOfBroker0(failed))
	assert.Equal(t, 1+4, disksDeletedOfBroker0(outcome))
	assert.Equal(t, sortedLoads(outcome.Initial), sortedLoads(outcome.Final))
}

func TestChainGivesWayToAQuota(t *testing.T) {
	scenario := threeZones(brokers.Kafka, 3)
	initial := scenario.Brokers
	outcome := runWith(t, scenario, func(r *run) {
		r.timeline.Every(10*time.Millisecond, func() {
			// The quota is enough for a surge broker and one replacement. It limits only the adding of machines.
			r.cloud.Refusal = ""
			if len(r.existingMachines()) >= initial+2 && r.latestAttempt != nil && r.latestAttempt.Activity == "AddMachine" {
				r.cloud.Refusal = "the quota is used up"
			}
		})
	})
	require.Empty(t, outcome.Violations, strings.Join(outcome.Trace, "\n"))
	assert.Equal(t, upgrade.PhaseSucceeded, outcome.Status.Phase)
	assert.False(t, outcome.BrokerChangedZone)
	assert.Contains(t, strings.Join(outcome.Status.Notes, "\n"), "get their own surge brokers")
}

func TestCanaryEndsItsChainBeforeTheApproval(t *testing.T) {
	scenario := threeZones(brokers.Kafka, 3)
	scenario.Request.Canary = 2
	outcome := runToSuccess(t, scenario)
	require.True(t, outcome.BrokerChangedZone)
	assert.InEpsilon(t, outcome.BytesMoved, plannedBytes(t, scenario), 0.01)
	requireInOrder(t, outcome.Trace, "remove the chain", "approves")
	assert.NotContains(t, strings.Join(outcome.Trace, "\n"), "Seize")
}

func plannedBytes(t *testing.T, scenario Scenario) int64 {
	scenario.Request.DryRun = true
	return int64(Run(t, scenario).Status.Plan.Bytes)
}

// Redpanda places the replicas itself, and fills the empty broker only while its balancer is held off.
func TestChainOnRedpanda(t *testing.T) {
	for size, limit := range map[int]float64{3: 1.40, 6: 1.25} {
		t.Run(fmt.Sprint(size, " brokers"), func(t *testing.T) {
			t.Parallel()
			scenario := threeZones(brokers.Redpanda, size)
			scenario.Topics = []brokers.Topic{{Name: "orders", Partitions: 24, Replicas: 3, Bytes: 64 << 20}}
			outcome := runToSuccess(t, scenario)
			t.Logf("copied %.3f times the stored bytes", copyFactor(outcome))
			assert.True(t, outcome.BrokerChangedZone)
			assert.LessOrEqual(t, copyFactor(outcome), limit)
		})
	}
}
