package plan_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/internal/workload/strimzi"
	"github.com/decant/decant/upgrade"
)

// kill takes node old-i and its broker down, as Kafka shows that: fenced, out of sync, and at no address.
func kill(w *plantest.World, i int) {
	broker := &w.Cluster.State.Brokers[i]
	pod := w.PodNamed(broker.Pod)
	w.Node(pod.Spec.NodeName).Status.Conditions[0].Status, pod.Status.Conditions = corev1.ConditionUnknown, nil
	delete(w.Cluster.Identities, broker.Pod)
	broker.Alive, broker.Pod = false, ""
	for i, partition := range w.Cluster.State.Partitions {
		if slices.Contains(partition.Replicas, broker.ID) {
			w.Cluster.State.Partitions[i].Lagging = append(partition.Lagging, broker.ID)
		}
	}
	w.Cluster.State.Unhealthy = []string{"brokers down"}
}

func rebuilding(w *plantest.World) *plantest.World {
	w.Request.Disk = upgrade.DiskRebuild
	w.Rebuilds = model.RebuildsOf(w.Request, plantest.Noon)
	return w
}

// withDeadNode has old-0 dead by its provider's word, and a request to rebuild.
func withDeadNode() *plantest.World {
	w := rebuilding(plantest.ThreeBrokers())
	kill(w, 0)
	w.MachineStates = map[string]observed.MachineState{"old-0": {Provider: "cloud", State: "off"}}
	return w
}

func addPartition(w *plantest.World, topic string, minInSync int, replicas ...int32) {
	added := plantest.Partition(topic, 1, replicas...)
	added.MinInSync = minInSync
	w.Cluster.State.Partitions = append(w.Cluster.State.Partitions, added)
}

func TestWhatBlocksTheRebuildOfALiveNode(t *testing.T) {
	for name, s := range map[string]plantest.Case{
		"nothing, with no room to move":  {func(w *plantest.World) { w.Nodes = w.Nodes[:3] }, "", ""},
		"an only copy":                   {func(w *plantest.World) { addPartition(w, "solo", 1, 10) }, upgrade.ReasonOnlyCopy, "solo/0"},
		"an only copy, outage or not":    {func(w *plantest.World) { addPartition(w, "solo", 1, 10); w.Request.AllowOutage = []string{"*"} }, upgrade.ReasonOnlyCopy, "solo/0"},
		"too few copies for writes":      {func(w *plantest.World) { addPartition(w, "pair", 2, 10, 11) }, upgrade.ReasonOutage, "pair/0"},
		"not if that outage is accepted": {func(w *plantest.World) { addPartition(w, "pair", 2, 10, 11); w.Request.AllowOutage = []string{"pair"} }, "", ""},
		"an unhealthy cluster":           {func(w *plantest.World) { w.Cluster.State.Unhealthy = []string{"no leader"} }, upgrade.ReasonUnhealthy, "no leader"},
		"no seed server": {func(w *plantest.World) {
			w.ChangeFirstIdentity(func(i *observed.Identity) { i.FoundsNewCluster = true })
		}, upgrade.ReasonFoundsNewCluster, "found a cluster"},
	} {
		t.Run(name, func(t *testing.T) {
			w := plantest.ThreeBrokers()
			s.Arrange(w)
			s.Check(t, rebuilding(w).Plan("old-0").Blockers)
		})
	}
}

func TestWhatBlocksTheRebuildOfANodeThatIsDown(t *testing.T) {
	for name, s := range map[string]plantest.Case{
		"nothing":        {func(*plantest.World) {}, "", ""},
		"NotReady alone": {func(w *plantest.World) { w.MachineStates = nil }, upgrade.ReasonNodeDown, "does not prove"},
		"a machine that runs": {func(w *plantest.World) {
			w.MachineStates["old-0"] = observed.MachineState{Uncertainty: "it is running"}
		}, upgrade.ReasonNodeDown, "it is running"},
		"not with a person's word":    {func(w *plantest.World) { w.MachineStates["old-0"] = observed.MachineState{DeclaredAt: plantest.Noon} }, "", ""},
		"an only copy":                {func(w *plantest.World) { addPartition(w, "solo", 1, 10) }, upgrade.ReasonOnlyCopy, "solo/0"},
		"the last replica in sync":    {func(w *plantest.World) { w.Cluster.State.Partitions[0].Lagging = []int32{11, 12} }, upgrade.ReasonOnlyCopy, "orders/0"},
		"another copy that is behind": {func(w *plantest.World) { w.Cluster.State.Partitions[0].Lagging = []int32{10, 11} }, upgrade.ReasonOutage, "orders/0"},
		"a voter that is behind": {func(w *plantest.World) {
			w.Cluster.State.Voters = []model.Voter{{ID: 10, Pod: "broker-0"}, {ID: 11, Pod: "broker-1", Leader: true, CaughtUp: true}, {ID: 12, Pod: "broker-2"}}
		}, upgrade.ReasonVoter, "voter 12"},
	} {
		t.Run(name, func(t *testing.T) {
			w := withDeadNode()
			s.Arrange(w)
			s.Check(t, w.Plan("old-0").Blockers)
		})
	}
}

func TestNothingIsRebuiltWhileSeveralBrokersAreDown(t *testing.T) {
	for name, arrange := range map[string]func(*plantest.World){
		"fenced":            func(w *plantest.World) { kill(w, 3) },
		"only its node":     func(w *plantest.World) { w.Node("old-3").Status.Conditions[0].Status = corev1.ConditionUnknown },
		"only its process":  func(w *plantest.World) { w.Cluster.State.Brokers[3].Alive = false },
		"on the same node ": func(w *plantest.World) { w.PodNamed("broker-3").Spec.NodeName = "old-0" },
	} {
		t.Run(name, func(t *testing.T) {
			w := rebuilding(plantest.NewWorld("", "", "", ""))
			kill(w, 0)
			w.MachineStates = map[string]observed.MachineState{"old-0": {DeclaredAt: plantest.Noon}}
			require.Empty(t, w.Plan("old-0").Blockers)
			arrange(w)
			assert.Contains(t, reasonsOf(w.Plan("old-0").Blockers), upgrade.ReasonBrokersDown)
		})
	}
}

func TestADeadBrokerIsKnownByWhomItsClusterMisses(t *testing.T) {
	w := withDeadNode()
	decision := w.DecideFirstNode()
	require.Len(t, decision.Members, 1)
	assert.Equal(t, int32(10), decision.Members[0].ID, "not its ordinal")
	assert.True(t, decision.Down && decision.Members[0].RebuildsBroker())
	assert.Equal(t, upgrade.Bytes(100), w.Plan("old-0").Bytes)

	w.Cluster.State.Brokers, w.Cluster.State.Partitions = w.Cluster.State.Brokers[1:], nil
	assert.True(t, w.DecideFirstNode().Members[0].Unregistered, "a broker that holds nothing is not listed, and is given no id")
}

func TestADeadBrokerIsNotTakenForAnotherThatIsDown(t *testing.T) {
	w := rebuilding(plantest.NewWorld("", "", "", ""))
	kill(w, 3)
	w.MachineStates = map[string]observed.MachineState{"old-3": {DeclaredAt: plantest.Noon}}
	// Broker 13 is empty and so not listed, and broker 12 has crashed on a node that is Ready.
	w.Cluster.State.Brokers = w.Cluster.State.Brokers[:3]
	w.Cluster.State.Brokers[2].Alive, w.Cluster.State.Brokers[2].Pod = false, ""
	decision := w.DecideNode("old-3")
	assert.Empty(t, decision.Members)
	assert.Contains(t, reasonsOf(decision.Blockers), upgrade.ReasonBrokersDown)

	w.RemovePod("broker-2")
	decision = w.DecideNode("old-3")
	assert.Empty(t, decision.Members, "nor for one whose pod is being made anew")
	assert.Contains(t, reasonsOf(decision.Blockers), upgrade.ReasonBrokersDown)
}

func TestWhichAbsentPodsMayBeBrokers(t *testing.T) {
	w := plantest.StrimziWorld()
	w.AddNodePool("lone", "broker", strimzi.PoolStorage{Type: "persistent-claim"})
	lone := w.AddNodePoolPod(w.NodePool("lone"), 7, "new-0")
	assert.Empty(t, observed.AbsentBrokers(w.Snapshot.Objects, w.Cluster))

	for _, pod := range []string{"events-brokers-1", "events-controllers-11", lone} {
		w.RemovePod(pod)
	}
	assert.Equal(t, []string{"events-brokers-1", lone}, observed.AbsentBrokers(w.Snapshot.Objects, w.Cluster), "the other controllers show that theirs is no set of brokers")

	w.PVCs = nil
	assert.Empty(t, observed.AbsentBrokers(w.Snapshot.Objects, w.Cluster), "a pod with no disk has no id")
}

func TestOnlyAMateThatWasStoppedIsExcused(t *testing.T) {
	w := plantest.ThreeBrokers()
	w.Cluster.State.Brokers[1].Alive = false
	w.Cluster.ExpectDown([]model.WaveMember{{Cluster: w.Cluster.Ref.String(), Node: "old-1", Pod: "broker-1", ID: 11}})
	assert.NotEmpty(t, health.OtherBrokerDownBlockers(w.Snapshot, w.Cluster, "old-0"))
	w.Stopped = map[string]bool{"old-1": true}
	assert.Empty(t, health.OtherBrokerDownBlockers(w.Snapshot, w.Cluster, "old-0"))
}

func TestWhereBrokersVoteNoMateIsExcusedBesideARebuild(t *testing.T) {
	for _, c := range []struct {
		vote    bool
		fate    upgrade.Fate
		blocked bool
	}{{true, upgrade.FateRebuild, true}, {true, upgrade.FateMove, false}, {false, upgrade.FateRebuild, false}} {
		w := plantest.ThreeBrokers()
		member := w.RecordFirstMember(t)
		member.DiskAction = c.fate
		if c.vote {
			w.UseRedpandaRules()
		}
		w.Cluster.State.Brokers[0].Alive, w.Cluster.State.Brokers[1].Alive, w.Stopped = false, false, map[string]bool{"old-1": true}
		w.Cluster.ExpectDownWith(member, []model.WaveMember{{Cluster: w.Cluster.Ref.String(), Node: "old-1", Pod: "broker-1", ID: 11}})
		assert.Equal(t, c.blocked, len(health.OtherBrokerDownBlockers(w.Snapshot, w.Cluster, member.Node)) > 0, c)
	}
}

func TestNamingANodeHoldsForOneOutage(t *testing.T) {
	rebuilds, node := model.Rebuilds{Requests: []model.Rebuild{{upgrade.Rebuild{Node: "old-0"}, plantest.Noon}}}, withDeadNode().Node("old-0")
	for after, covered := range map[time.Duration]bool{-time.Hour: true, 50 * time.Second: true, time.Hour: false} {
		node.Status.Conditions[0].LastTransitionTime = metav1.NewTime(plantest.Noon.Add(after))
		assert.Equal(t, covered, health.RebuildApplies(rebuilds, node), after)
	}
}

func TestOnlyARequestRebuilds(t *testing.T) {
	w := withDeadNode()
	w.Request.Disk, w.Rebuilds = upgrade.DiskMove, model.Rebuilds{}
	assert.Contains(t, w.Plan("old-0").Blockers, health.NodeDownBlocker("old-0"))
	assert.Contains(t, w.Plan("old-1").Blockers, health.NodeDownBlocker("old-0"), "it is named wherever it is in the way")
}

func TestANodeThatIsGoneHasOnlyItsDisksSeenTo(t *testing.T) {
	w := withDeadNode()
	w.Nodes, w.PodNamed("broker-0").Spec.NodeName, w.MachineAction = w.Nodes[1:], "", model.MachineReplace
	assert.Equal(t, []upgrade.Blocker{health.NodeDownBlocker("old-0")}, health.DownNodeBlockers(w.Snapshot, w.Cluster))
	w.AddDeletedNodes(model.MachinesNamed("old-0", "never-was")...)
	require.Equal(t, []string{"old-0"}, w.DeletedNodes)
	planned := w.Plan("old-0")
	require.Empty(t, planned.Blockers)
	assert.Equal(t, []upgrade.Step{upgrade.StepInspect, upgrade.StepDeleteClaims, upgrade.StepWaitHealthy}, planned.Nodes[0].Steps)
	assert.Zero(t, planned.Machines.Replacements)
}

func TestBrokersAreRebuiltOneAtATime(t *testing.T) {
	w := rebuilding(plantest.NewWorld("a", "a", "a", "a", "a", "a"))
	w.Request.MaxUnavailable = "3"
	assert.Equal(t, []string{"old-3", "old-4", "old-5"}, plantest.WavesOf(w.Plan("old-3", "old-4", "old-5")))
}

func TestARebuildThatIsAskedForMidway(t *testing.T) {
	decide := func(w *plantest.World, in model.RebuildTarget) model.Wave {
		w.Request.Disk, w.Rebuilds = upgrade.DiskMove, model.Rebuilds{Requests: []model.Rebuild{{upgrade.Rebuild{Node: in.Machine.Node}, plantest.Noon}}}
		in.Clusters = []model.ClusterRef{w.Cluster.Ref}
		return plan.DecideRebuild(w.Request, in, nil, w.Snapshot)
	}
	old := model.Machine{Node: "old-0"}
	assert.Len(t, decide(withDeadNode(), model.RebuildTarget{Machine: old}).Nodes, 1)
	assert.Equal(t, plan.SkipNotDown, decide(plantest.ThreeBrokers(), model.RebuildTarget{Machine: old}).Skipped[0].Skip)
	assert.Equal(t, plan.SkipNoMembers, decide(withDeadNode(), model.RebuildTarget{Machine: model.Machine{Node: "typo"}}).Skipped[0].Skip)

	w := plantest.ThreeBrokers()
	pinned := w.RecordFirstMember(t)
	w.Cluster.State.Brokers[0].Leaving, w.Cluster.Identities = true, nil
	wave := decide(w, model.RebuildTarget{Machine: old, InProgress: true, Members: []model.Member{pinned}})
	require.Empty(t, wave.Blockers, "a live node whose move stands still")
	assert.Equal(t, pinned.PVCs, wave.Nodes[0].Members[0].PVCs)

	w.Node("old-0").Status.Conditions[0].LastTransitionTime = metav1.NewTime(plantest.Noon.Add(time.Second))
	assert.Equal(t, plan.SkipReturned, decide(w, model.RebuildTarget{Machine: old, InProgress: true, Members: []model.Member{pinned}}).Skipped[0].Skip)
}

func TestALiveNodeThatCannotBeRebuiltInItsTurnIsMoved(t *testing.T) {
	w := plantest.ThreeBrokers()
	w.Rebuilds = model.Rebuilds{Requests: []model.Rebuild{{upgrade.Rebuild{Node: "old-0"}, plantest.Noon}}}
	assert.Equal(t, upgrade.FateRebuild, w.DecideFirstNode().Members[0].DiskAction)
	addPartition(w, "solo", 1, 10)
	assert.Equal(t, upgrade.FateMove, w.DecideFirstNode().Members[0].DiskAction)
}

func TestAnEmptiedMachineStaysWhileSeveralOthersAreDown(t *testing.T) {
	w := plantest.ThreeBrokers()
	kill(w, 1)
	assert.Empty(t, health.SeveralNodesDownBlockers(w.Snapshot, w.Cluster, "old-0"))
	kill(w, 2)
	assert.Equal(t, []upgrade.Reason{upgrade.ReasonBrokersDown}, reasonsOf(health.SeveralNodesDownBlockers(w.Snapshot, w.Cluster, "old-0")))
}

func TestAWordCountsOnlyForItsNodeAndForWhatItSays(t *testing.T) {
	w := withDeadNode()
	rebuilds := model.Rebuilds{Requests: []model.Rebuild{{upgrade.Rebuild{Node: "old-1"}, plantest.Noon}, {upgrade.Rebuild{Node: "old-2", Dead: true}, plantest.Noon}}}
	assert.False(t, health.RebuildApplies(rebuilds, w.Node("old-0")))
	assert.Zero(t, rebuilds.DeclaredDeadAt("old-0"))
	assert.Zero(t, rebuilds.DeclaredDeadAt("old-1"))
	assert.Equal(t, plantest.Noon, rebuilds.DeclaredDeadAt("old-2"))
}

func TestARequestToMoveOrKeepRebuildsNoNodeEvenIfItIsGone(t *testing.T) {
	w := withDeadNode()
	w.Nodes = w.Nodes[1:]
	for _, w.Request.Disk = range []upgrade.Disk{upgrade.DiskMove, upgrade.DiskKeep} {
		w.Rebuilds = model.RebuildsOf(w.Request, plantest.Noon)
		assert.Zero(t, w.Rebuilds)
		w.AddDeletedNodes(model.MachinesNamed("old-0")...)
		assert.Empty(t, w.DeletedNodes)
	}
}

func TestADeadBrokerIsNotGuessedAmongSeveralAtItsAddress(t *testing.T) {
	w := withDeadNode()
	w.Cluster.State.Fenced = []observed.Broker{{ID: 7, Pod: "broker-0"}, {ID: 10, Pod: "broker-0"}}
	decision := w.DecideFirstNode()
	assert.Empty(t, decision.Members)
	assert.Contains(t, reasonsOf(decision.Blockers), upgrade.ReasonBrokersDown)
}

func TestAnEarlierPinHoldsOnlyOnThePinnedDisk(t *testing.T) {
	w := plantest.ThreeBrokers()
	w.Rebuilding = &model.RebuildTarget{Members: []model.Member{w.RecordFirstMember(t)}}
	w.FirstPVC().UID = "replacement"
	w.SetFirstBrokerID(13)
	member, blockers := membership.RecordForRebuild(w.Snapshot, w.Cluster, w.PodNamed("broker-0"), w.Node("old-0"))
	require.Empty(t, blockers)
	assert.Equal(t, int32(13), member.ID)
}

func TestAPinnedMemberWhoseStatefulSetIsGoneBlocksItsRebuild(t *testing.T) {
	w := plantest.ThreeBrokers()
	in := model.RebuildTarget{Machine: model.Machine{Node: "old-0"}, InProgress: true, Members: []model.Member{w.RecordFirstMember(t)}, Clusters: []model.ClusterRef{w.Cluster.Ref}}
	w.Rebuilds.Requests = []model.Rebuild{{Rebuild: upgrade.Rebuild{Node: "old-0"}, At: time.Now()}}
	require.Empty(t, plan.DecideRebuild(w.Request, in, nil, w.Snapshot).Blockers)

	w.StatefulSets = nil
	blockers := plan.DecideRebuild(w.Request, in, nil, w.Snapshot).Blockers
	require.NotEmpty(t, blockers)
	assert.Equal(t, upgrade.ReasonLayout, blockers[0].Reason)
}

func TestNoRebuildCostsVotingBrokersTheirMajority(t *testing.T) {
	for _, c := range []struct {
		*plantest.World
		blocked bool
	}{{plantest.ThreeBrokers(), false}, {plantest.NewWorld("", ""), true}} {
		c.UseRedpandaRules()
		c.Cluster.State.Partitions = nil
		assert.Equal(t, c.blocked, slices.Contains(reasonsOf(rebuilding(c.World).DecideFirstNode().Blockers), upgrade.ReasonVoter))
	}
}

func TestNoNodeIsRebuiltWithABrokerOfAClusterThatIsNotLocked(t *testing.T) {
	w := withDeadNode()
	other := w.AddCluster("other", "old", "", "", "")
	w.Rebuilds = model.Rebuilds{Requests: []model.Rebuild{{upgrade.Rebuild{Node: "old-0"}, plantest.Noon}}}
	in, inTheWay := model.RebuildTarget{Machine: model.Machine{Node: "old-0"}, Clusters: []model.ClusterRef{w.Cluster.Ref}}, membership.UnexpectedMemberBlocker(w.PodNamed("other-0"), "old-0")
	assert.Contains(t, plan.DecideRebuild(w.Request, in, nil, w.Snapshot).Blockers, inTheWay)
	in.Clusters = append(in.Clusters, other.Ref)
	assert.NotContains(t, plan.DecideRebuild(w.Request, in, nil, w.Snapshot).Blockers, inTheWay)
}
