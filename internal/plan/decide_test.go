package plan_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/upgrade"
)

func TestThePlanForABrokerOnALocalDisk(t *testing.T) {
	w := plantest.ThreeBrokers()
	w.AddPod("app", "old-0", "ReplicaSet")
	plan := w.Plan("old-0")
	require.Empty(t, plan.Blockers)
	require.Equal(t, upgrade.NodePlan{
		Name: "old-0", Evictions: 1,
		Broker: &upgrade.BrokerPlan{
			Cluster: "streaming/broker", System: "kafka", Pod: "broker-0", ID: new(int32(10)),
			Fate: upgrade.FateMove, Heir: "broker-3", Replicas: 1, Bytes: 100, DeletesClaims: []string{"datadir-broker-0"}, SurgeBrokers: 1,
		},
		Steps: []upgrade.Step{
			"inspect", "cordon", "make room", "decommission", "wait for partition movement",
			"delete PVC", "drain", "upgrade the machine", "uncordon", "wait until healthy",
		},
	}, plan.Nodes[0])
}

func TestANetworkDiskIsKept(t *testing.T) {
	w := plantest.ThreeBrokers()
	w.SetFirstPersistentVolume(plantest.NetworkVolume())
	decision := w.DecideFirstNode()
	require.Empty(t, decision.Blockers)
	require.True(t, decision.Plan.Broker.KeepsDisk)
	require.Empty(t, decision.Members[0].PVCs)
	require.Equal(t, []upgrade.Step{"inspect", "cordon", "drain", "stop, keeping the disk", "upgrade the machine", "uncordon", "wait until healthy"}, decision.Plan.Steps)
}

func TestANodeWithoutBrokersIsOnlyDrainedAndNeedsNoUncordonOnceRemoved(t *testing.T) {
	w := plantest.ThreeBrokers()
	w.Cluster.Err = errors.New("a cluster elsewhere is down")
	decision := w.DecideNode("new-0")
	require.Empty(t, decision.Blockers)
	require.Equal(t, []upgrade.Step{"inspect", "cordon", "drain", "upgrade the machine", "uncordon"}, decision.Plan.Steps)

	w.MachineAction = model.MachineReplace
	require.NotContains(t, w.DecideNode("new-0").Plan.Steps, upgrade.StepUncordon)
}

func TestWhatBlocksANode(t *testing.T) {
	onNetworkDisk := func(change func(*observed.Partition)) func(*plantest.World) {
		return func(w *plantest.World) {
			w.SetFirstPersistentVolume(plantest.NetworkVolume())
			change(&w.Cluster.State.Partitions[0])
		}
	}
	plantest.CheckPlans(t, map[string]plantest.Case{
		"the node is not Ready":                  {Arrange: func(w *plantest.World) { w.Node("old-0").Status.Conditions[0].Status = corev1.ConditionUnknown }, WantReason: upgrade.ReasonNodeDown, WantText: "not Ready"},
		"another upgrade has locked the node":    {Arrange: func(w *plantest.World) { w.Locks = map[string]string{"old-0": "first"} }, WantReason: upgrade.ReasonInProgress, WantText: "upgrade first"},
		"another upgrade has locked the cluster": {Arrange: func(w *plantest.World) { w.Locks = map[string]string{"streaming/broker": "first"} }, WantReason: upgrade.ReasonInProgress, WantText: "upgrade first"},
		"the cluster does not answer":            {Arrange: func(w *plantest.World) { w.Cluster.Err = errors.New("refused") }, WantReason: upgrade.ReasonUnreachable, WantText: "refused"},
		"replicas are behind":                    {Arrange: func(w *plantest.World) { w.Cluster.State.Unhealthy = []string{"2 behind"} }, WantReason: upgrade.ReasonUnhealthy, WantText: "2 behind"},
		"a peer is not Ready":                    {Arrange: func(w *plantest.World) { w.PodNamed("broker-1").Status.Conditions = nil }, WantReason: upgrade.ReasonUnhealthy, WantText: "broker-1 is not Ready"},
		"a peer is Ready but fenced":             {Arrange: func(w *plantest.World) { w.Cluster.State.Brokers[1].Alive = false }, WantReason: upgrade.ReasonUnhealthy, WantText: "broker-1 is not a live member"},
		"a peer is being decommissioned":         {Arrange: func(w *plantest.World) { w.Cluster.State.Brokers[1].Leaving = true }, WantReason: upgrade.ReasonUnhealthy, WantText: "broker 11"},
		"it would start a new cluster": {Arrange: func(w *plantest.World) {
			w.ChangeFirstIdentity(func(i *observed.Identity) { i.FoundsNewCluster = true })
		}, WantReason: upgrade.ReasonFoundsNewCluster, WantText: "seed server"},
		"a bare pod is beside it":     {Arrange: func(w *plantest.World) { w.AddPod("debug", "old-0", "") }, WantReason: upgrade.ReasonBarePod, WantText: "debug"},
		"the bare pod is allowed":     {Arrange: func(w *plantest.World) { w.AddPod("debug", "old-0", ""); w.Request.AllowBarePods = true }},
		"two clusters share the node": {Arrange: func(w *plantest.World) { w.AddCluster("logs", "old", "", "", "") }},
		"brokers tolerate a cordon": {Arrange: func(w *plantest.World) {
			w.FirstStatefulSet().Spec.Template.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		}, WantReason: upgrade.ReasonLayout, WantText: "tolerate a cordon"},
		"a restart would stop writes":   {Arrange: onNetworkDisk(func(p *observed.Partition) { p.MinInSync = 3 }), WantReason: upgrade.ReasonOutage, WantText: "orders"},
		"a restart takes the only copy": {Arrange: onNetworkDisk(func(p *observed.Partition) { p.Replicas, p.MinInSync = []int32{10}, 0 }), WantReason: upgrade.ReasonOutage, WantText: "orders"},
		"a restart would come mid-move": {Arrange: onNetworkDisk(func(p *observed.Partition) { p.Moving = true }), WantReason: upgrade.ReasonUnhealthy, WantText: "orders"},
	})
}

func TestABrokerThatIsDownBelongsToTheNodeOfItsDisk(t *testing.T) {
	w := plantest.ThreeBrokers()
	w.Request.AllowLocalDataLoss = true
	w.PodNamed("broker-0").Spec.NodeName, w.PodNamed("broker-0").Status.Conditions = "", nil
	decision := w.DecideFirstNode()
	require.NotNil(t, decision.Plan.Broker)
	require.NotEmpty(t, decision.Blockers)
}

func TestANodeThatHasVanishedIsSkipped(t *testing.T) {
	w := plantest.ThreeBrokers()
	w.Nodes = w.Nodes[1:]
	require.Equal(t, model.SkipNodeGone, w.DecideFirstNode().Skip)

	w = plantest.ThreeBrokers()
	require.Equal(t, model.SkipNodeGone, plan.DecideNode(w.Request, "old-0", w.Snapshot).Skip, "a new node of the same name is not locked by the upgrade")
}

func TestAVoterBlocksItsNodeUnlessTheQuorumCanDoWithoutIt(t *testing.T) {
	const voter = upgrade.ReasonVoter
	three := func(w *plantest.World) { w.AddControllers("old-0", "old-1", "old-2") }
	plantest.CheckPlans(t, map[string]plantest.Case{
		"one of three":             {Arrange: three},
		"the only one":             {Arrange: func(w *plantest.World) { w.AddControllers("old-0") }, WantReason: voter, WantText: "lose its majority"},
		"one of two":               {Arrange: func(w *plantest.World) { w.AddControllers("old-0", "old-1") }, WantReason: voter, WantText: "lose its majority"},
		"on another node":          {Arrange: func(w *plantest.World) { w.AddControllers("old-1") }},
		"another is behind":        {Arrange: func(w *plantest.World) { three(w); w.Cluster.State.Voters[2].CaughtUp = false }, WantReason: upgrade.ReasonUnhealthy, WantText: "controller-2 is down or behind"},
		"two of five are here":     {Arrange: func(w *plantest.World) { w.AddControllers("old-0", "old-0", "old-1", "old-2", "old-2") }, WantReason: voter, WantText: "only one at a time"},
		"down, with its disk here": {Arrange: func(w *plantest.World) { three(w); w.PodNamed("controller-0").Spec.NodeName = "" }, WantReason: upgrade.ReasonLayout, WantText: "controller-0"},
		"the only one, combined with the broker": {Arrange: func(w *plantest.World) {
			w.Cluster.State.Voters = []model.Voter{{ID: 10, Pod: "broker-0", Leader: true, CaughtUp: true}}
		}, WantReason: voter, WantText: "lose its majority"},
	})
}

func TestAMemberThatItsSystemCannotReplaceMustKeepItsDisk(t *testing.T) {
	const want = "back on an empty disk"
	brokers := func(w *plantest.World) { w.Cluster.CannotReplaceBrokers = true }
	voters := func(w *plantest.World) { w.Cluster.CannotReplaceVoters = true }
	controllers := func(w *plantest.World) { w.AddControllers("old-0", "old-1", "old-2") }
	plantest.CheckPlans(t, map[string]plantest.Case{
		"a broker":             {Arrange: brokers, WantReason: upgrade.ReasonLayout, WantText: want},
		"a voter":              {Arrange: func(w *plantest.World) { voters(w); controllers(w) }, WantReason: upgrade.ReasonLayout, WantText: want},
		"no voter on the node": {Arrange: voters},
		"the disks are kept":   {Arrange: func(w *plantest.World) { brokers(w); voters(w); controllers(w); w.KeepDisks() }},
	})
}

func TestAPossibleVoterBlocksItsNodeWhileItsClusterIsUnreachable(t *testing.T) {
	for _, runsOn := range []string{"new-0", ""} {
		w := plantest.ThreeBrokers()
		w.AddControllers("new-0")
		w.PodNamed("controller-0").Spec.NodeName = runsOn
		w.Cluster.State, w.Cluster.Err = observed.Cluster{}, errors.New("refused")
		plantest.Case{WantReason: upgrade.ReasonUnreachable}.Check(t, w.DecideNode("new-0").Blockers)
	}
}

func TestNodesWithoutBrokersGoFirstAndTheOthersByClusterAndRack(t *testing.T) {
	w := plantest.NewWorld("b", "a", "c", "b")
	w.MachineAction = model.MachineReplace
	w.Cluster.State.Partitions = append(w.Cluster.State.Partitions, plantest.Partition("wide", 1, 10, 11, 12, 13))
	audit := w.AddCluster("audit", "other", "", "", "")
	w.AddNode("apps-0", "a")

	decision := plan.Decide(w.Request, []string{"old-3", "old-1", "other-0", "old-0", "apps-0"}, w.Snapshot)
	require.Empty(t, decision.Plan.Blockers)
	require.Equal(t, []model.PoolNode{{Name: "apps-0", Rack: "a"}}, decision.WithoutBrokers)
	require.Equal(t, []model.Group{
		{Clusters: []model.ClusterRef{audit.Ref}, Nodes: []string{"other-0"}},
		{Clusters: []model.ClusterRef{w.Cluster.Ref}, Nodes: []string{"old-3", "old-1", "old-0"}},
	}, decision.Groups)
	require.Equal(t, []string{"apps-0", "other-0", "", "old-1", "", "old-3", "old-0", ""}, plantest.WavesOf(decision.Plan))
	var surges []int
	for _, node := range decision.Plan.Nodes[1:] {
		surges = append(surges, node.Broker.SurgeBrokers)
	}
	require.Equal(t, []int{1, 1, 1, 0}, surges, "one surge broker serves a whole rack")
}

func TestTheFingerprintDependsOnNodeUIDsAndNotOnTheirOrder(t *testing.T) {
	w := plantest.ThreeBrokers()
	fingerprint := func(nodes ...string) string {
		machines, first, _ := strings.Cut(plan.Decide(w.Request, nodes, w.Snapshot).Plan.Fingerprint, "/")
		require.Equal(t, nodes[0], first)
		return machines
	}
	before := fingerprint("old-0", "old-1")
	require.Equal(t, before, fingerprint("old-1", "old-0"))
	w.Node("old-1").UID = "another-node"
	require.NotEqual(t, before, fingerprint("old-0", "old-1"))
}

func TestThePlanCountsTheMachinesToAddInEveryRack(t *testing.T) {
	w := plantest.NewWorld("a", "b", "c")
	w.MachineAction = model.MachineReboot
	plan := w.Plan(w.OldNodes()...)
	require.Len(t, plan.Blockers, 2)
	require.Equal(t, 2, plan.Machines.SurgeToAdd)
}

func TestAStatefulSetWithoutAPDBLosesOneNodeAtATime(t *testing.T) {
	w := poolWithoutBrokers("a", "a")
	w.KeepDisks()
	w.Request.MaxUnavailable = "2"
	require.Equal(t, 2, w.Plan(w.OldNodes()...).Waves[0].AtOnce)
	for _, node := range w.OldNodes() {
		pod := w.AddAppPod("StatefulSet", "db", node)
		plantest.Mount(pod, "data", w.AddAppPVC("data-"+pod.Name, plantest.LocalVolume(node)))
	}
	decision := plan.Decide(w.Request, w.OldNodes(), w.Snapshot)
	require.Contains(t, strings.Join(decision.Plan.Notes, " "), "It has no PodDisruptionBudget, so its nodes are upgraded one at a time")
	require.Equal(t, 1, decision.Plan.Waves[0].AtOnce)
	require.False(t, decision.MaxUnavailable.Allows(decision.WithoutBrokers[1], decision.WithoutBrokers[:1]))
}

func TestABlockedPlanStillShowsDiskDeletionAndVoters(t *testing.T) {
	w := plantest.ThreeBrokers()
	w.AddControllers("old-0", "old-1", "old-2")
	w.Cluster.Controllers, w.Cluster.Err = []string{"controller-0"}, errors.New("no answer")
	plan := w.Plan("old-0")
	require.True(t, plan.Blocked())
	require.Contains(t, plan.PointOfNoReturn, "would then be deleted")
	require.Equal(t, "broker-0", plan.Nodes[0].Broker.Pod)
	require.True(t, plan.Nodes[0].Others[0].Voter)
}
