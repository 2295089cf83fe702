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
	"github.com/decant/decant/upgrade"
)

func requestRebuild(w *plantest.World) *plantest.World {
	w.Request.Disk = upgrade.DiskRebuild
	w.Rebuilds = model.RebuildsOf(w.Request, plantest.Noon)
	return w
}

// deadNodeWorld has a request to rebuild, and a provider that reports the machine of old-0 as off.
func deadNodeWorld() *plantest.World {
	w := requestRebuild(plantest.ThreeBrokers())
	w.KillNode(0)
	w.MachineStates = map[string]observed.MachineState{"old-0": {Provider: "cloud", State: "off"}}
	return w
}

func addPartition(w *plantest.World, topic string, minInSync int, replicas ...int32) {
	added := plantest.Partition(topic, 1, replicas...)
	added.MinInSync = minInSync
	w.Cluster.State.Partitions = append(w.Cluster.State.Partitions, added)
}

func TestWhatBlocksTheRebuildOfALiveNode(t *testing.T) {
	for name, c := range map[string]plantest.Case{
		"nothing, even without a free node":   {Arrange: func(w *plantest.World) { w.Nodes = w.Nodes[:3] }, WantReason: "", WantText: ""},
		"an only copy":                        {Arrange: func(w *plantest.World) { addPartition(w, "solo", 1, 10) }, WantReason: upgrade.ReasonOnlyCopy, WantText: "solo/0"},
		"an only copy, even with allowOutage": {Arrange: func(w *plantest.World) { addPartition(w, "solo", 1, 10); w.Request.AllowOutage = []string{"*"} }, WantReason: upgrade.ReasonOnlyCopy, WantText: "solo/0"},
		"too few copies for writes":           {Arrange: func(w *plantest.World) { addPartition(w, "pair", 2, 10, 11) }, WantReason: upgrade.ReasonOutage, WantText: "pair/0"},
		"too few copies, with allowOutage":    {Arrange: func(w *plantest.World) { addPartition(w, "pair", 2, 10, 11); w.Request.AllowOutage = []string{"pair"} }, WantReason: "", WantText: ""},
		"an unhealthy cluster":                {Arrange: func(w *plantest.World) { w.Cluster.State.Unhealthy = []string{"no leader"} }, WantReason: upgrade.ReasonUnhealthy, WantText: "no leader"},
		"no seed server": {Arrange: func(w *plantest.World) {
			w.ChangeFirstIdentity(func(i *observed.Identity) { i.FoundsNewCluster = true })
		}, WantReason: upgrade.ReasonFoundsNewCluster, WantText: "start a new cluster"},
	} {
		t.Run(name, func(t *testing.T) {
			w := plantest.ThreeBrokers()
			c.Arrange(w)
			c.Check(t, requestRebuild(w).Plan("old-0").Blockers)
		})
	}
}

func TestWhatBlocksTheRebuildOfANodeThatIsDown(t *testing.T) {
	for name, c := range map[string]plantest.Case{
		"nothing":        {Arrange: func(*plantest.World) {}, WantReason: "", WantText: ""},
		"NotReady alone": {Arrange: func(w *plantest.World) { w.MachineStates = nil }, WantReason: upgrade.ReasonNodeDown, WantText: "does not prove"},
		"a machine that runs": {Arrange: func(w *plantest.World) {
			w.MachineStates["old-0"] = observed.MachineState{Uncertainty: "it is running"}
		}, WantReason: upgrade.ReasonNodeDown, WantText: "it is running"},
		"a person has declared it dead": {Arrange: func(w *plantest.World) { w.MachineStates["old-0"] = observed.MachineState{DeclaredAt: plantest.Noon} }, WantReason: "", WantText: ""},
		"an only copy":                  {Arrange: func(w *plantest.World) { addPartition(w, "solo", 1, 10) }, WantReason: upgrade.ReasonOnlyCopy, WantText: "solo/0"},
		"the last replica in sync":      {Arrange: func(w *plantest.World) { w.Cluster.State.Partitions[0].Lagging = []int32{11, 12} }, WantReason: upgrade.ReasonOnlyCopy, WantText: "orders/0"},
		"another copy that is behind":   {Arrange: func(w *plantest.World) { w.Cluster.State.Partitions[0].Lagging = []int32{10, 11} }, WantReason: upgrade.ReasonOutage, WantText: "orders/0"},
		"a voter that is behind": {Arrange: func(w *plantest.World) {
			w.Cluster.State.Voters = []model.Voter{{ID: 10, Pod: "broker-0"}, {ID: 11, Pod: "broker-1", Leader: true, CaughtUp: true}, {ID: 12, Pod: "broker-2"}}
		}, WantReason: upgrade.ReasonVoter, WantText: "voter 12"},
	} {
		t.Run(name, func(t *testing.T) {
			w := deadNodeWorld()
			c.Arrange(w)
			c.Check(t, w.Plan("old-0").Blockers)
		})
	}
}

func TestNothingIsRebuiltWhileSeveralBrokersAreDown(t *testing.T) {
	for name, arrange := range map[string]func(*plantest.World){
		"fenced":           func(w *plantest.World) { w.KillNode(3) },
		"only its node":    func(w *plantest.World) { w.Node("old-3").Status.Conditions[0].Status = corev1.ConditionUnknown },
		"only its process": func(w *plantest.World) { w.Cluster.State.Brokers[3].Alive = false },
		"on the same node": func(w *plantest.World) { w.PodNamed("broker-3").Spec.NodeName = "old-0" },
	} {
		t.Run(name, func(t *testing.T) {
			w := requestRebuild(plantest.NewWorld("", "", "", ""))
			w.KillNode(0)
			w.MachineStates = map[string]observed.MachineState{"old-0": {DeclaredAt: plantest.Noon}}
			require.Empty(t, w.Plan("old-0").Blockers)
			arrange(w)
			assert.Contains(t, reasonsOf(w.Plan("old-0").Blockers), upgrade.ReasonBrokersDown)
		})
	}
}

func TestADeadBrokerIsIdentifiedAsTheOneThatItsClusterReportsDown(t *testing.T) {
	w := deadNodeWorld()
	decision := w.DecideFirstNode()
	require.Len(t, decision.Members, 1)
	assert.Equal(t, int32(10), decision.Members[0].ID, "the id is not the pod's ordinal")
	assert.True(t, decision.RebuiltWhileDown && decision.Members[0].RebuildsBroker())
	assert.Equal(t, upgrade.Bytes(100), w.Plan("old-0").Bytes)

	w.Cluster.State.Brokers, w.Cluster.State.Partitions = w.Cluster.State.Brokers[1:], nil
	assert.True(t, w.DecideFirstNode().Members[0].IDUnknown, "the cluster does not list an empty broker that is down, so no id is recorded")
}

func TestADeadBrokerIsNotMistakenForAnotherThatIsDown(t *testing.T) {
	w := requestRebuild(plantest.NewWorld("", "", "", ""))
	w.KillNode(3)
	w.MachineStates = map[string]observed.MachineState{"old-3": {DeclaredAt: plantest.Noon}}
	// Broker 13 is empty and so not listed, and broker 12 has crashed on a node that is Ready.
	w.Cluster.State.Brokers = w.Cluster.State.Brokers[:3]
	w.Cluster.State.Brokers[2].Alive, w.Cluster.State.Brokers[2].Pod = false, ""
	decision := w.DecideNode("old-3")
	assert.Empty(t, decision.Members)
	assert.Contains(t, reasonsOf(decision.Blockers), upgrade.ReasonBrokersDown)

	w.RemovePod("broker-2")
	decision = w.DecideNode("old-3")
	assert.Empty(t, decision.Members, "it is not mistaken for a broker whose pod is being recreated")
	assert.Contains(t, reasonsOf(decision.Blockers), upgrade.ReasonBrokersDown)
}

func TestADeadNodeIsNotRebuiltWithoutARequest(t *testing.T) {
	w := deadNodeWorld()
	w.Request.Disk, w.Rebuilds = upgrade.DiskMove, model.Rebuilds{}
	assert.Contains(t, w.Plan("old-0").Blockers, health.NodeDownBlocker("old-0"))
	assert.Contains(t, w.Plan("old-1").Blockers, health.NodeDownBlocker("old-0"), "the dead node also blocks other nodes")
}

func TestADeletedNodeHasOnlyItsPVCsDeleted(t *testing.T) {
	w := deadNodeWorld()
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
	w := requestRebuild(plantest.NewWorld("a", "a", "a", "a", "a", "a"))
	w.Request.MaxUnavailable = "3"
	assert.Equal(t, []string{"old-3", "old-4", "old-5"}, plantest.WavesOf(w.Plan("old-3", "old-4", "old-5")))
}

func TestARebuildThatIsRequestedDuringAnUpgrade(t *testing.T) {
	decide := func(w *plantest.World, in model.RebuildTarget) model.Wave {
		w.Request.Disk, w.Rebuilds = upgrade.DiskMove, model.Rebuilds{Requests: []model.Rebuild{{Rebuild: upgrade.Rebuild{Node: in.Machine.Node}, At: plantest.Noon}}}
		in.Clusters = []model.ClusterRef{w.Cluster.Ref}
		return plan.DecideRebuild(w.Request, in, nil, w.Snapshot)
	}
	old := model.Machine{Node: "old-0"}
	assert.Len(t, decide(deadNodeWorld(), model.RebuildTarget{Machine: old}).Nodes, 1)
	assert.Equal(t, plan.SkipNotDown, decide(plantest.ThreeBrokers(), model.RebuildTarget{Machine: old}).Skipped[0].Skip)
	assert.Equal(t, plan.SkipNoMembers, decide(deadNodeWorld(), model.RebuildTarget{Machine: model.Machine{Node: "typo"}}).Skipped[0].Skip)

	w := plantest.ThreeBrokers()
	recorded := w.RecordFirstMember(t)
	w.Cluster.State.Brokers[0].Leaving, w.Cluster.Identities = true, nil
	wave := decide(w, model.RebuildTarget{Machine: old, InProgress: true, Members: []model.Member{recorded}})
	require.Empty(t, wave.Blockers, "a live node whose move has stalled")
	assert.Equal(t, recorded.PVCs, wave.Nodes[0].Members[0].PVCs)

	w.Node("old-0").Status.Conditions[0].LastTransitionTime = metav1.NewTime(plantest.Noon.Add(time.Second))
	assert.Equal(t, plan.SkipReturned, decide(w, model.RebuildTarget{Machine: old, InProgress: true, Members: []model.Member{recorded}}).Skipped[0].Skip)
}

func TestALiveNodeThatCannotBeRebuiltInItsTurnIsMoved(t *testing.T) {
	w := plantest.ThreeBrokers()
	w.Rebuilds = model.Rebuilds{Requests: []model.Rebuild{{Rebuild: upgrade.Rebuild{Node: "old-0"}, At: plantest.Noon}}}
	assert.Equal(t, upgrade.FateRebuild, w.DecideFirstNode().Members[0].DiskAction)
	addPartition(w, "solo", 1, 10)
	assert.Equal(t, upgrade.FateMove, w.DecideFirstNode().Members[0].DiskAction)
}

func TestARequestToMoveOrKeepRebuildsNoNodeEvenIfItIsGone(t *testing.T) {
	w := deadNodeWorld()
	w.Nodes = w.Nodes[1:]
	for _, w.Request.Disk = range []upgrade.Disk{upgrade.DiskMove, upgrade.DiskKeep} {
		w.Rebuilds = model.RebuildsOf(w.Request, plantest.Noon)
		assert.Zero(t, w.Rebuilds)
		w.AddDeletedNodes(model.MachinesNamed("old-0")...)
		assert.Empty(t, w.DeletedNodes)
	}
}

func TestADeadBrokerIsNotGuessedAmongSeveralAtItsAddress(t *testing.T) {
	w := deadNodeWorld()
	w.Cluster.State.Fenced = []observed.Broker{{ID: 7, Pod: "broker-0"}, {ID: 10, Pod: "broker-0"}}
	decision := w.DecideFirstNode()
	assert.Empty(t, decision.Members)
	assert.Contains(t, reasonsOf(decision.Blockers), upgrade.ReasonBrokersDown)
}

func TestARecordedMemberWhoseStatefulSetIsGoneBlocksItsRebuild(t *testing.T) {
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
		assert.Equal(t, c.blocked, slices.Contains(reasonsOf(requestRebuild(c.World).DecideFirstNode().Blockers), upgrade.ReasonVoter))
	}
}

func TestNoNodeIsRebuiltWithABrokerOfAClusterThatIsNotLocked(t *testing.T) {
	w := deadNodeWorld()
	other := w.AddCluster("other", "old", "", "", "")
	w.Rebuilds = model.Rebuilds{Requests: []model.Rebuild{{Rebuild: upgrade.Rebuild{Node: "old-0"}, At: plantest.Noon}}}
	in, unexpectedMember := model.RebuildTarget{Machine: model.Machine{Node: "old-0"}, Clusters: []model.ClusterRef{w.Cluster.Ref}}, membership.UnexpectedMemberBlocker(w.PodNamed("other-0"), "old-0")
	assert.Contains(t, plan.DecideRebuild(w.Request, in, nil, w.Snapshot).Blockers, unexpectedMember)
	in.Clusters = append(in.Clusters, other.Ref)
	assert.NotContains(t, plan.DecideRebuild(w.Request, in, nil, w.Snapshot).Blockers, unexpectedMember)
}
