package antiaffinity_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/antiaffinity"
	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/upgrade"
)

func removeAntiAffinity(w *plantest.World) {
	for i := range w.Pods {
		w.Pods[i].Spec.Affinity = nil
	}
}

func removeFreeNode(w *plantest.World) {
	w.Nodes = slices.DeleteFunc(w.Nodes, func(node corev1.Node) bool { return node.Name == "new-0" })
}

// Without anti-affinity the scheduler would accept another broker's node, but one machine would then have two replicas.
func TestAnotherBrokersNodeDoesNotCountAsFree(t *testing.T) {
	w := plantest.ThreeBrokers()
	w.MachineAction = model.MachineReboot
	removeAntiAffinity(w)
	require.Empty(t, w.Plan("old-0").Blockers)
	removeFreeNode(w)
	plantest.Case{WantReason: upgrade.ReasonNowhereToSchedule, WantText: "1 more machine"}.Check(t, w.Plan("old-0").Blockers)
}

func TestTheNodeOfABrokerThatIsBetweenPodsIsAvoided(t *testing.T) {
	w := plantest.ThreeBrokers()
	w.RemovePod("broker-1")
	w.Cluster.Pods = []string{"broker-0", "broker-2"}
	separation := model.Separation{Cluster: w.Cluster.Ref, Pods: []string{"broker-0"}, AvoidBrokers: true}
	assert.Equal(t, []string{"old-1", "old-2"}, antiaffinity.NodesToAvoid(w.Snapshot, separation, w.Cluster))
}

func TestWhichMembersNeedASeparation(t *testing.T) {
	term := func(w *plantest.World) *corev1.PodAffinityTerm {
		return &w.PodNamed("broker-0").Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0]
	}
	onlyOwnTerm := func(change func(*corev1.PodAffinityTerm)) func(*plantest.World) {
		return func(w *plantest.World) {
			change(term(w))
			w.PodNamed("broker-1").Spec.Affinity, w.PodNamed("broker-2").Spec.Affinity = nil, nil
		}
	}
	for name, c := range map[string]struct {
		arrange func(*plantest.World)
		needs   bool
	}{
		"required anti-affinity":            {func(*plantest.World) {}, false},
		"none":                              {removeAntiAffinity, true},
		"the pod template no longer has it": {func(w *plantest.World) { w.FirstStatefulSet().Spec.Template.Spec.Affinity = nil }, true},
		"only its own pod has one":          {onlyOwnTerm(func(*corev1.PodAffinityTerm) {}), false},
		"it is about another namespace":     {onlyOwnTerm(func(term *corev1.PodAffinityTerm) { term.Namespaces = []string{"other"} }), true},
		"no node has its topology key":      {onlyOwnTerm(func(term *corev1.PodAffinityTerm) { term.TopologyKey = "rack" }), true},
		"a second pool, which it does not select": {func(w *plantest.World) {
			w.AddSecondStatefulSet(1)
			w.Request.Retire = upgrade.False
		}, true},
		"the disk is kept": {func(w *plantest.World) {
			removeAntiAffinity(w)
			w.KeepDisks()
		}, false},
		"a network disk": {func(w *plantest.World) {
			removeAntiAffinity(w)
			w.SetFirstPersistentVolume(plantest.NetworkVolume())
		}, true},
	} {
		t.Run(name, func(t *testing.T) {
			w := plantest.ThreeBrokers()
			c.arrange(w)
			decision := w.DecideFirstNode()
			require.Empty(t, decision.Blockers)
			assert.Equal(t, c.needs, len(decision.Separations()) > 0)
		})
	}
}

func TestOtherPodsAreDrainedBeforeTheNodesThatCouldTakeThemAreTainted(t *testing.T) {
	w := plantest.ThreeBrokers()
	w.AddPod("web", "old-0", "ReplicaSet")
	require.False(t, w.DecideFirstNode().DrainsFirst)
	removeAntiAffinity(w)
	steps := w.DecideFirstNode().Plan.Steps
	assert.Less(t, slices.Index(steps, upgrade.StepDrain), slices.Index(steps, upgrade.StepDeleteClaims))
}

func TestSurgeBrokersAreAddedOneByOne(t *testing.T) {
	w := plantest.ThreeBrokers()
	w.AddNode("new-1", "")
	w.Request.MaxUnavailable = "2"
	require.Len(t, w.NextWave(w.OldNodes()...).Surges, 1)

	removeAntiAffinity(w)
	surges := w.NextWave(w.OldNodes()...).Surges
	require.Len(t, surges, 2)
	for i, pod := range []string{"broker-3", "broker-4"} {
		assert.Equal(t, []any{int32(3 + i), 1, []string{pod}}, []any{surges[i].ReplicasBefore, surges[i].Brokers, surges[i].Separation.Pods})
	}
	assert.Equal(t, 1, w.Plan(w.OldNodes()...).Waves[0].AtOnce)
}

func TestStrimzisNewBrokersAreAddedOneByOne(t *testing.T) {
	w := plantest.StrimziWorld("", "", "", "", "")
	w.AddNode("new-1", "")
	w.Request.MaxUnavailable = "2"
	removeAntiAffinity(w)
	additions := w.NextWave("old-3", "old-4").Successors
	require.Len(t, additions, 2)
	for i, addition := range additions {
		require.Len(t, addition.NewIDs, 1)
		assert.Equal(t, []string{w.BrokerPool().PodName(addition.NewIDs[int32(3+i)])}, addition.Separation.Pods)
	}
}

func TestAVoterAvoidsVotersAndABrokerAvoidsBrokers(t *testing.T) {
	w := plantest.StrimziWorld("", "", "", "")
	removeAntiAffinity(w)
	w.Request.Disk = upgrade.DiskRebuild
	w.PodNamed("events-brokers-1").Spec.NodeName = "" // the pod has no node yet, and returns to its disk
	decision := model.NodeDecision{}
	for _, name := range []string{"events-brokers-0", "events-controllers-10"} {
		member, blockers := membership.Record(w.Snapshot, w.Cluster, w.PodNamed(name))
		require.Empty(t, blockers)
		decision.Members = append(decision.Members, member)
	}
	separations := decision.Separations()
	require.Len(t, separations, 2)
	assert.Equal(t, []string{"old-1", "old-2", "old-3"}, antiaffinity.NodesToAvoid(w.Snapshot, separations[0], w.Cluster))
	assert.Equal(t, []string{"old-1", "old-2"}, antiaffinity.NodesToAvoid(w.Snapshot, separations[1], w.Cluster))
}

func TestASeparationLastsUntilTheNewPodHasItsNode(t *testing.T) {
	w := plantest.ThreeBrokers()
	removeAntiAffinity(w)
	separation, pod := w.DecideFirstNode().Separations()[0], w.PodNamed("broker-0")
	w.Node("old-0").Spec.Unschedulable = true
	assert.False(t, antiaffinity.AllScheduled(w.Objects, separation), "the old pod")
	pod.UID = "next"
	w.Node("old-0").Spec.Unschedulable = false
	assert.False(t, antiaffinity.AllScheduled(w.Objects, separation), "a restart on the old disk")
	w.FirstPVC().UID, pod.Spec.NodeName = "new-pvc", ""
	assert.False(t, antiaffinity.AllScheduled(w.Objects, separation), "a pending pod")
	pod.Spec.NodeName = "old-0"
	assert.True(t, antiaffinity.AllScheduled(w.Objects, separation))
}

func TestOtherRacksAreAvoidedWhileTheTemplateSelectsNoNode(t *testing.T) {
	w := plantest.NewWorld("a", "b", "c")
	w.AddNode("free-b", "b")
	member := w.RecordFirstMember(t)
	member.DiskAction = upgrade.FateMove
	avoided := func() []string {
		return antiaffinity.NodesToAvoid(w.Snapshot, model.Reservations([]model.Member{member}, nil)[0], w.Cluster)
	}
	nowhere := map[string]string{"disk-generation": "2"}
	w.FirstStatefulSet().Spec.Template.Spec.NodeSelector = nowhere
	assert.Contains(t, avoided(), "free-b", "the member's pod has the earlier template")
	w.PodNamed("broker-0").Spec.NodeSelector = nowhere
	assert.Contains(t, avoided(), "free-b", "the change may be undone, as the other pods show")
	w.PodNamed("broker-1").Spec.NodeSelector, w.PodNamed("broker-2").Spec.NodeSelector = nowhere, nowhere
	assert.Empty(t, avoided(), "no pod of the workload selects the node")
}
