package strimzi_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/drain"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/internal/workload"
	"github.com/decant/decant/internal/workload/address"
	"github.com/decant/decant/internal/workload/strimzi"
	"github.com/decant/decant/upgrade"
)

// addSuccessor adds broker 13 on the free node, as an upgrade of old-0 would.
func addSuccessor(w *plantest.World) {
	plantest.AddNodePoolBroker(w, 13, "new-0", "")
	w.BrokerPool().Annotations[nextNodeIDsAnnotation] = "[13]"
	recordChange(w, `"ids":[0,1,2,13],"successors":{"0":13},"changed":[13]`)
}

// recordChange stores what the upgrade has asked of the pool of brokers, in the format of released versions.
func recordChange(w *plantest.World, fields string) {
	w.Annotate(&w.BrokerPool().ObjectMeta, "decant/node-ids", `{"cluster":"streaming/events","annotation":"strimzi.io/next-node-ids",`+fields+`}`)
}

func targetsOf(plan upgrade.Plan) (targets []string) {
	for _, node := range plan.Nodes {
		targets = append(targets, node.Broker.Heir)
	}
	return targets
}

func TestAPoolsBrokersAreReplacedAndEachByteMovesOnce(t *testing.T) {
	for name, c := range map[string]struct {
		racks        []string
		action       model.MachineAction
		replacements int
	}{
		"one free node serves every broker":          {nil, model.MachineReboot, 0},
		"each broker moves to a replacement machine": {nil, model.MachineReplace, 3},
		"each broker stays in its rack":              {[]string{"a", "b", "c"}, model.MachineReplace, 3},
	} {
		t.Run(name, func(t *testing.T) {
			w := plantest.StrimziWorld(c.racks...)
			w.MachineAction = c.action
			plan := w.Plan(w.OldNodes()...)
			require.Empty(t, plan.Blockers)
			require.Equal(t, []string{"old-0", "old-1", "old-2"}, plantest.WavesOf(plan), "no wave restores replica placement")
			require.Equal(t, []string{"events-brokers-13", "events-brokers-14", "events-brokers-15"}, targetsOf(plan))
			require.Equal(t, upgrade.Bytes(300), plan.Bytes)
			require.Equal(t, upgrade.Machines{Replacements: c.replacements}, plan.Machines)

			node := plan.Nodes[0]
			require.Equal(t, upgrade.FateReplace, node.Broker.Fate)
			require.Equal(t, []string{"data-0-events-brokers-0", "data-1-events-brokers-0"}, node.Broker.DeletesClaims)
			require.Equal(t, upgrade.FateRebuild, node.Others[0].Fate)
			require.Equal(t, []string{"data-events-controllers-10"}, node.Others[0].DeletesClaims)
			require.Contains(t, plan.Notes[0], "ends with its 3 replicas")
		})
	}
}

func TestAWaveHasAsManySuccessorsAsThereAreMachines(t *testing.T) {
	for name, c := range map[string]struct {
		arrange func(*plantest.World)
		want    map[int32]int32
	}{
		"one free node":   {func(*plantest.World) {}, map[int32]int32{3: 13}},
		"two free nodes":  {func(w *plantest.World) { w.AddNode("new-1", "") }, map[int32]int32{3: 13, 4: 14}},
		"replacements":    {func(w *plantest.World) { w.MachineAction = model.MachineReplace }, map[int32]int32{3: 13, 4: 14}},
		"a bounded surge": {func(w *plantest.World) { w.MachineAction, w.Request.Surge = model.MachineReplace, "1" }, map[int32]int32{3: 13}},
	} {
		w := plantest.StrimziWorld("", "", "", "", "")
		w.Request.MaxUnavailable = "2"
		c.arrange(w)
		wave := w.NextWave("old-3", "old-4")
		require.Empty(t, wave.Blockers, name)
		require.Equal(t, []model.Successors{{Cluster: w.Cluster.Ref, Pool: "brokers", NewIDs: c.want}}, wave.Successors, name)
		require.Zero(t, wave.MachinesToAdd+len(wave.Surges), name)
	}
}

func TestWhichIDASuccessorGets(t *testing.T) {
	declare := func(ids string) func(*plantest.World) {
		return func(w *plantest.World) { w.BrokerPool().Annotations[nextNodeIDsAnnotation] = ids }
	}
	for name, c := range map[string]struct {
		arrange func(*plantest.World)
		want    int32
	}{
		"the highest node id plus one":         {func(*plantest.World) {}, 13},
		"within the pool's own range":          {declare("[0-9]"), 3},
		"an id that no other pool has":         {declare("[10, 12 - 11, 20]"), 20},
		"the range is used up":                 {declare("[0-2]"), 13},
		"the range is malformed":               {declare("3-9"), 13},
		"not the id of a leftover PVC":         {func(w *plantest.World) { w.AddPVC("data-1-events-brokers-13", plantest.LocalVolume("gone")) }, 14},
		"the id that an earlier attempt added": {func(w *plantest.World) { addSuccessor(w) }, 13},
		"the range that Decant has overwritten": {func(w *plantest.World) {
			declare("[77]")(w)
			recordChange(w, `"ids":[0,1,2],"changed":[77],"earlier":"[5-9]","successors":{"5":2}`)
		}, 6},
	} {
		w := plantest.StrimziWorld()
		c.arrange(w)
		wave := w.NextWave("old-0")
		require.Empty(t, wave.Blockers, name)
		require.Equal(t, map[int32]int32{0: c.want}, wave.Successors[0].NewIDs, name)
	}
}

func TestTheSuccessorIsTheTargetEvenIfAnotherBrokerIsEmpty(t *testing.T) {
	w := plantest.StrimziWorld("", "", "", "")
	require.Equal(t, []string{"events-brokers-13"}, targetsOf(w.Plan("old-0")))
}

func TestWhatBlocksAMoveUnderStrimzi(t *testing.T) {
	annotate := func(key string) func(*plantest.World) {
		return func(w *plantest.World) { w.Kafka().Annotations = map[string]string{key: "True"} }
	}
	argo := func(w *plantest.World) { w.BrokerPool().Annotations["argocd.argoproj.io/tracking-id"] = "x" }
	noFreeNode := func(w *plantest.World) { w.Node("new-0").Spec.Unschedulable = true }
	overrides := func(ids ...int32) func(*plantest.World) {
		return func(w *plantest.World) {
			listener := strimzi.KafkaListener{Name: "outside"}
			for _, id := range ids {
				listener.Configuration.Brokers = append(listener.Configuration.Brokers, strimzi.BrokerOverride{Broker: id})
			}
			w.Kafka().Spec.Kafka.Listeners = []strimzi.KafkaListener{listener}
		}
	}
	const surge, nowhere = upgrade.ReasonSurge, upgrade.ReasonNowhereToSchedule
	for name, s := range map[string]plantest.Case{
		"paused":              {Arrange: annotate("strimzi.io/pause-reconciliation"), WantReason: upgrade.ReasonRival, WantText: "paused"},
		"no scale-down check": {Arrange: annotate("strimzi.io/skip-broker-scaledown-check"), WantReason: surge, WantText: "not to check"},
		"autoRebalance":       {Arrange: func(w *plantest.World) { w.Kafka().Spec.CruiseControl.AutoRebalance = make([]struct{}, 1) }, WantReason: upgrade.ReasonRival, WantText: "Cruise Control"},
		"deleteClaim":         {Arrange: func(w *plantest.World) { w.BrokerPool().Spec.Storage.Volumes[1].DeleteClaim = true }, WantReason: surge, WantText: "before the stopped broker is proven empty"},
		"a PVC still has delete-claim": {Arrange: func(w *plantest.World) {
			w.PVC(plantest.Namespace, "data-1-events-brokers-0").Annotations = map[string]string{"strimzi.io/delete-claim": "true"}
		}, WantReason: surge, WantText: "before the stopped broker is proven empty"},
		"deleteClaim on controllers":              {Arrange: func(w *plantest.World) { w.NodePool("controllers").Spec.Storage.DeleteClaim = true }},
		"GitOps owns the pool":                    {Arrange: argo, WantReason: surge, WantText: "Argo CD manages this KafkaNodePool"},
		"GitOps owns the pool and is paused":      {Arrange: func(w *plantest.World) { argo(w); w.Request.ReplicasOwnerPaused = true }},
		"somebody is scaling the pool":            {Arrange: func(w *plantest.World) { w.BrokerPool().Spec.Replicas = 2 }, WantReason: surge, WantText: "being scaled"},
		"surge is never":                          {Arrange: func(w *plantest.World) { w.Request.Surge = upgrade.Never }, WantReason: surge, WantText: "the surge setting does not allow"},
		"no free node":                            {Arrange: noFreeNode, WantReason: nowhere, WantText: "1 more machine"},
		"no free node, but a replacement machine": {Arrange: func(w *plantest.World) { noFreeNode(w); w.MachineAction = model.MachineReplace }},
		"no free node, and a lazy replacement": {Arrange: func(w *plantest.World) {
			noFreeNode(w)
			w.MachineAction, w.Request.Strategy = model.MachineReplace, upgrade.StrategyLazy
		}, WantReason: nowhere, WantText: "1 more machine"},
		"a partition fits on no disk":   {Arrange: func(w *plantest.World) { w.Cluster.State.Partitions[0].Bytes = 950 }, WantReason: upgrade.ReasonDiskSpace, WantText: "orders"},
		"a listener knows the old id":   {Arrange: overrides(0, 1, 2), WantReason: surge, WantText: "none for its successor, broker 13"},
		"a listener knows both ids":     {Arrange: overrides(0, 1, 2, 13)},
		"no pool":                       {Arrange: func(w *plantest.World) { w.RemoveNodePools("brokers") }, WantReason: upgrade.ReasonLayout, WantText: "no KafkaNodePool"},
		"the pool has other ids":        {Arrange: func(w *plantest.World) { w.BrokerPool().Status.NodeIDs[0] = 7 }, WantReason: upgrade.ReasonIdentity, WantText: "not its node id"},
		"a controller that has no vote": {Arrange: func(w *plantest.World) { w.Cluster.State.Voters[0].Pod = "" }, WantReason: upgrade.ReasonVoter, WantText: "no voter at its address"},
		"a PVC that the pool does not declare": {Arrange: func(w *plantest.World) {
			plantest.Mount(w.PodNamed("events-controllers-10"), "extra", w.AddPVC("extra", plantest.LocalVolume("old-0")))
		}, WantReason: upgrade.ReasonVolume, WantText: "does not declare"},
		"a combined node": {Arrange: func(w *plantest.World) {
			w.RemovePod("events-controllers-10")
			w.PVCs = slices.DeleteFunc(w.PVCs, func(pvc corev1.PersistentVolumeClaim) bool { return pvc.Name == "data-events-controllers-10" })
			w.Cluster.State.Voters[0].Pod = "events-brokers-0"
		}},
		"controllers tolerate a cordon": {Arrange: func(w *plantest.World) {
			w.Kafka().Spec.Kafka.Template.Pod = &strimzi.PodTemplate{Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}}}
		}, WantReason: upgrade.ReasonLayout, WantText: "StrimziPodSet streaming/events-controllers tolerate"},
		"a PVC whose pod is missing": {Arrange: func(w *plantest.World) {
			w.RemovePod("events-controllers-10")
			w.Request.AllowLocalDataLoss = true
		}, WantReason: upgrade.ReasonLocalData, WantText: "PVC of Strimzi cluster events"},
	} {
		t.Run(name, func(t *testing.T) {
			w := plantest.StrimziWorld()
			s.Arrange(w)
			s.Check(t, w.Plan("old-0").Blockers)
		})
	}
}

func TestKeepingDisksNeedsNoPoolAndHandlesASharedPDB(t *testing.T) {
	w := plantest.StrimziWorld()
	w.RemoveNodePools("brokers", "controllers")
	w.Request.Disk, w.Kafka().Annotations = upgrade.DiskKeep, map[string]string{"strimzi.io/pause-reconciliation": "true"}
	w.PDBs = []policyv1.PodDisruptionBudget{{
		ObjectMeta: plantest.ObjectMeta(plantest.Namespace, "events-kafka"), Status: policyv1.PodDisruptionBudgetStatus{ExpectedPods: 6, DesiredHealthy: 5},
		Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"strimzi.io/name": "events-kafka"}}},
	}}
	node := w.DecideFirstNode()
	require.Empty(t, node.Blockers)
	require.Len(t, node.MembersWith(upgrade.FateKeep), 2)
	require.Equal(t, []bool{false, true}, []bool{node.Members[0].BypassesPDB, node.Members[1].BypassesPDB})
	require.Len(t, w.NodeLocalPodsOn(w.Node("old-0")), 2)
}

func TestAControllerIsKnownByItsLabelsAlone(t *testing.T) {
	w := plantest.StrimziWorld()
	w.Cluster.State, w.Cluster.Pods = observed.Cluster{}, nil
	require.Equal(t, []observed.LocalMember{{Cluster: w.Cluster, Pod: w.PodNamed("events-controllers-10")}}, w.LocalMembersOn(w.Node("old-0")))

	toDrain := drain.PlanFor(w.Snapshot, w.Node("old-0"), []*corev1.Pod{w.PodNamed("events-brokers-0")}, model.Allowances{DiskSurvives: true, LocalData: true})
	require.Empty(t, toDrain.Evict)
	plantest.Case{WantReason: upgrade.ReasonLayout, WantText: "events-controllers-10"}.Check(t, toDrain.Blockers)
}

func TestAStrimziPodsAnnotationsAreItsPoolsAndThenItsClusters(t *testing.T) {
	w := plantest.StrimziWorld()
	w.Kafka().Annotations, w.BrokerPool().Annotations = map[string]string{"a": "cluster", "b": "cluster"}, map[string]string{"a": "pool"}
	pod := w.PodNamed("events-brokers-0")
	require.True(t, w.Kinds.IsStateful(pod))
	name, annotations := w.WorkloadAnnotations(pod)
	require.Equal(t, "KafkaNodePool streaming/brokers", name)
	require.Equal(t, map[string]string{"a": "pool", "b": "cluster"}, annotations)

	w.RemoveNodePools("brokers", "controllers")
	name, annotations = w.WorkloadAnnotations(pod)
	require.Equal(t, "Kafka streaming/events", name)
	require.Equal(t, w.Kafka().Annotations, annotations)

	pod.Labels[strimzi.KindLabel] = "KafkaConnect"
	require.False(t, w.Kinds.IsStateful(pod))
}

func TestWhatAnInterruptedReplacementLeavesToRemove(t *testing.T) {
	w := plantest.StrimziWorld()
	addSuccessor(w)
	decide := func() plan.SurgeRemoval {
		surplus := strimzi.Kind{}.FindSurplus(w.Objects, workload.Access{Owner: kube.Owner(w.Run)}, w.Cluster.Ref)
		return plan.DecideSurgeRemoval(w.Snapshot, w.Cluster, surplus[0], true)
	}
	toRemove := decide().Members
	require.Len(t, toRemove, 1)
	require.Equal(t, []any{"brokers", int32(13), int32(13), false, 2}, []any{toRemove[0].Pool, toRemove[0].Position, toRemove[0].ID, toRemove[0].IDUnknown, len(toRemove[0].PVCs)})
	require.Empty(t, strimzi.RemovedFromPool(w.Snapshot, w.Cluster.Ref, w.BrokerPool()))

	// The old broker is out of the pool, and has both its PVCs.
	recordChange(w, `"ids":[1,2,13],"successors":{"0":13},"changed":[13]`)
	w.RemovePod("events-brokers-0")
	delete(w.Cluster.Identities, "events-brokers-0")
	w.Cluster.State.Brokers, w.Cluster.State.Partitions[0].Replicas = w.Cluster.State.Brokers[1:], []int32{13, 1, 2}
	require.Equal(t, "events-brokers-0", strimzi.RemovedFromPool(w.Snapshot, w.Cluster.Ref, w.BrokerPool())[0].Pod)

	// With one PVC deleted the broker cannot be restored, so its other PVC must be deleted too.
	w.PVCs = w.PVCs[1:]
	require.Empty(t, strimzi.RemovedFromPool(w.Snapshot, w.Cluster.Ref, w.BrokerPool()))
	toRemove = decide().Members
	require.True(t, toRemove[0].IDUnknown)
	require.Equal(t, "data-1-events-brokers-0", toRemove[0].PVCs[0].Name)

	w.PVCs = w.PVCs[1:]
	require.Equal(t, plan.SurgeRemoval{}, decide())
}

func TestABrokerIsOutOfItsPoolOnlyOnceTheStatusSaysSo(t *testing.T) {
	for name, c := range map[string]struct {
		replicas int
		ids      []int32
		out      bool
	}{
		"dropped":            {3, []int32{1, 2, 13}, true},
		"not dropped yet":    {3, []int32{0, 1, 2, 13}, false},
		"being restored":     {4, []int32{1, 2, 13}, false},
		"the status is gone": {0, nil, false},
	} {
		w := plantest.StrimziWorld()
		w.BrokerPool().Spec.Replicas, w.BrokerPool().Status.NodeIDs = c.replicas, c.ids
		require.Equal(t, c.out, strimzi.Kind{}.HasDropped(w.Objects, model.Member{Cluster: w.Cluster.Ref, Pool: "brokers"}), name)
	}
}
func TestABrokerThatLeftItsPoolAndLostAPVCCannotBeRestored(t *testing.T) {
	w := plantest.StrimziWorld()
	addSuccessor(w)
	member := model.Member{Cluster: w.Cluster.Ref, Pool: "brokers", Pod: "events-brokers-0"}
	pool := w.BrokerPool()
	pool.Spec.Replicas, pool.Status.NodeIDs = 3, []int32{1, 2, 13}
	require.False(t, strimzi.IsUnrestorable(w.Objects, member))

	w.PVCs = slices.DeleteFunc(w.PVCs, func(pvc corev1.PersistentVolumeClaim) bool { return pvc.Name == "data-0-events-brokers-0" })
	member.PVCs = w.PVCsCreatedFor(w.WorkloadsIn(plantest.Namespace)[0], member.Pod)
	require.True(t, strimzi.IsUnrestorable(w.Objects, member), "although every PVC that a cleanup recorded exists")

	pool.Status.NodeIDs = []int32{0, 1, 2, 13}
	require.False(t, strimzi.IsUnrestorable(w.Objects, member), "a removal that the operator has not carried out can be cancelled")
}

func TestStrimzisDualRoleNodesGetATemporaryPoolOfBrokers(t *testing.T) {
	w := plantest.StrimziWorld()
	w.BrokerPool().Spec.Roles = []string{"broker", "controller"}
	w.RemoveNodePools("controllers")
	w.Pods, w.Cluster.State.Voters = w.Pods[:0], nil
	w.PVCs, w.Volumes, w.Cluster.Pods, w.Cluster.State.Brokers = nil, nil, nil, nil
	w.BrokerPool().Spec.Replicas, w.BrokerPool().Status.NodeIDs = 0, nil
	for i, node := range w.OldNodes() {
		plantest.AddNodePoolBroker(w, int32(i), node, "")
		w.Cluster.State.Voters = append(w.Cluster.State.Voters, model.Voter{ID: int32(i), Pod: w.Cluster.Pods[i], CaughtUp: true, Leader: i == 2})
	}
	require.Empty(t, w.Plan(w.OldNodes()...).Blockers)
	wave := w.NextWave(w.OldNodes()...)
	assert.Equal(t, upgrade.FateMove, wave.Nodes[0].Members[0].DiskAction)
	assert.Equal(t, []model.Surge{{
		Cluster: w.Cluster.Ref, Pool: "brokers-surge", CopyOf: "brokers", ModelPod: "events-brokers-0", ModelNode: "old-0",
		Pods: []string{"events-brokers-surge-3"}, IDs: []int32{3}, Brokers: 1, MachinesNeeded: 1,
	}}, wave.Surges)

	w.Kafka().Annotations = map[string]string{"strimzi.io/skip-broker-scaledown-check": "true"}
	plantest.Case{WantReason: upgrade.ReasonSurge, WantText: "not to check a scale-down"}.Check(t, w.Plan("old-0").Blockers)
}

func TestAStrimziBrokerThatKeepsItsIDMustNotAdvertiseItsOldMachine(t *testing.T) {
	w := plantest.StrimziWorld()
	listener := strimzi.KafkaListener{Name: "external", Type: "nodeport"}
	listener.Configuration.Brokers = []strimzi.BrokerOverride{{Broker: 0, AdvertisedHost: "10.0.0.1"}}
	w.Kafka().Spec.Kafka.Listeners, w.Request.Disk = []strimzi.KafkaListener{listener}, upgrade.DiskRebuild
	plantest.Case{WantReason: upgrade.ReasonAddress, WantText: "annotate --overwrite kafka events decant/reachable=events-brokers-0`"}.Check(t, w.Plan("old-0").Blockers)
	assert.Empty(t, w.Plan("old-1").Blockers)
	w.Kafka().Annotations = map[string]string{address.ReachableAnnotation: "events-brokers-0"}
	assert.Empty(t, w.Plan("old-0").Blockers)
}
