package conflicts_test

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/decant/decant/internal/conflicts"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube/kubetest"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/upgrade"
)

// onChart makes the cluster look like an installation of Redpanda's Helm chart.
func onChart(w *plantest.World) {
	w.UseRedpandaRules()
	w.Cluster.Ref.System = "redpanda"
	for _, name := range w.Cluster.Pods {
		w.PodNamed(name).Labels["app.kubernetes.io/instance"] = "broker"
	}
}

// underOperator is onChart with a Redpanda resource as the StatefulSet's owner.
func underOperator(w *plantest.World) {
	onChart(w)
	w.FirstStatefulSet().OwnerReferences = []metav1.OwnerReference{{APIVersion: "cluster.redpanda.com/v1alpha2", Kind: "Redpanda", Name: "broker", Controller: new(true)}}
	w.FirstStatefulSet().Labels = map[string]string{"helm.toolkit.fluxcd.io/name": "broker"}
}

func runOperator(w *plantest.World, tag string, flags ...string) {
	w.AddPod("operator", "old-1", "ReplicaSet").Spec.Containers[0] = corev1.Container{Image: "mirror:5000/redpanda-operator:" + tag, Args: flags}
}

func runSidecar(w *plantest.World, flags ...string) {
	spec := &w.PodNamed("broker-1").Spec
	spec.Containers = append(spec.Containers, corev1.Container{Image: "redpanda-operator:v26.2.1", Args: append([]string{"supervisor", "--", "/redpanda-operator", "sidecar"}, flags...)})
}

func TestWhichOfTheOperatorsControllersBlock(t *testing.T) {
	const unbind, decommission, conflict = "--unbind-pvcs-after=60s", "--additional-controllers=decommission", upgrade.ReasonRival
	operator := func(base func(*plantest.World), tag string, flags ...string) func(*plantest.World) {
		return func(w *plantest.World) { base(w); runOperator(w, tag, flags...) }
	}
	sidecar := func(base func(*plantest.World), flags ...string) func(*plantest.World) {
		return func(w *plantest.World) { base(w); runSidecar(w, flags...) }
	}
	managed, helm, kafka := underOperator, onChart, func(*plantest.World) {}
	kept := func(w *plantest.World) { underOperator(w); w.KeepDisks() }
	onNetwork := func(w *plantest.World) { underOperator(w); w.SetFirstPersistentVolume(plantest.NetworkVolume()) }
	plantest.CheckPlans(t, map[string]plantest.Case{
		"the reconciler is paused for the surge": {Arrange: operator(managed, "v26.2.1")},
		"an owner of another kind cannot be paused": {Arrange: func(w *plantest.World) {
			underOperator(w)
			w.FirstStatefulSet().OwnerReferences[0].Kind = "StretchCluster"
		}, WantReason: upgrade.ReasonSurge, WantText: "StretchCluster broker"},

		"a decommissioner":                               {Arrange: operator(managed, "v26.2.1", decommission), WantReason: conflict, WantText: "decommissioner cannot be paused"},
		"a decommissioner enabled through all":           {Arrange: operator(managed, "v26.2.1", "--additional-controllers", "nodeWatcher,all"), WantReason: conflict, WantText: "pod streaming/operator"},
		"a decommissioner when nothing is scaled":        {Arrange: operator(kept, "v26.2.1", decommission)},
		"a decommissioner for another namespace":         {Arrange: operator(managed, "v26.2.1", decommission, "--namespace=other")},
		"a decommissioner whose namespace is a variable": {Arrange: operator(managed, "v26.2.1", decommission, "--namespace=$(POD_NAMESPACE)"), WantReason: conflict, WantText: "decommissioner"},
		"a decommissioner that ignores Helm clusters":    {Arrange: operator(helm, "v26.2.1", decommission)},
		"an older decommissioner on a Helm cluster":      {Arrange: operator(helm, "v26.1.10", decommission), WantReason: conflict, WantText: "decommissioner"},
		"the legacy decommissioner on a Helm cluster":    {Arrange: operator(helm, "v26.2.1", "--additional-controllers=legacy-decommission"), WantReason: conflict, WantText: "decommissioner"},
		"a decommissioner does not act on Kafka":         {Arrange: operator(kafka, "v26.1.10", decommission)},
		"a decommissioner in a sidecar":                  {Arrange: sidecar(helm, "--run-decommissioner", "--decommission-vote-count=2"), WantReason: conflict, WantText: "sidecars of streaming/broker"},
		"a decommissioner that is turned off":            {Arrange: sidecar(helm, "--run-decommissioner=false")},

		"an unbinder that is paused":              {Arrange: operator(kept, "v26.2.1@sha256:0a", unbind)},
		"an unbinder that is too old to pause":    {Arrange: operator(kept, "v26.1.10", unbind), WantReason: conflict, WantText: `the tag "v26.1.10"`},
		"an unbinder of unknown version":          {Arrange: operator(kept, "latest", unbind), WantReason: conflict, WantText: `the tag "latest"`},
		"an unbinder that is turned off":          {Arrange: operator(kept, "v26.1.10", "--unbind-pvcs-after=0s")},
		"an unbinder without a Redpanda resource": {Arrange: operator(helm, "v26.2.1", unbind), WantReason: conflict, WantText: "no Redpanda resource"},
		"an unbinder acts on Kafka's PVCs too":    {Arrange: operator(kafka, "v26.2.1", unbind), WantReason: conflict, WantText: "no Redpanda resource"},
		"an unbinder that selects other pods":     {Arrange: operator(kafka, "v26.2.1", unbind, "--unbinder-label-selector=app=other")},
		"an unbinder in a sidecar":                {Arrange: sidecar(kept, "--run-pvc-unbinder"), WantReason: conflict, WantText: "in a sidecar it cannot be paused"},
		"an unbinder in a Helm cluster's sidecar": {Arrange: sidecar(helm, "--run-pvc-unbinder"), WantReason: conflict, WantText: "PVC unbinder"},
		"an unbinder when no PVC is local":        {Arrange: sidecar(onNetwork, "--run-pvc-unbinder")},
	})
}

func TestThePlanPausesAnOperatorAndNotesThatItsPodIsMissing(t *testing.T) {
	w := plantest.ThreeBrokers()
	withoutOperator := plan.Decide(w.Request, []string{"old-0"}, w.Snapshot)
	require.Empty(t, withoutOperator.Conflicts.Pauses)
	require.Empty(t, withoutOperator.Plan.Rivals)

	underOperator(w)
	decision := plan.Decide(w.Request, []string{"old-0"}, w.Snapshot)
	require.Equal(t, []model.OperatorPause{{Cluster: w.Cluster.Ref, APIVersion: "cluster.redpanda.com/v1alpha2", Name: "broker", Replicas: map[string]int32{"broker": 3}}}, decision.Conflicts.Pauses)
	require.Equal(t, "Redpanda streaming/broker", decision.Plan.Rivals[0].Subject)
	require.Regexp(t, "leaves it paused.*cannot read its flags", strings.Join(decision.Plan.Notes, " "))
	require.Empty(t, plan.Decide(w.Request, []string{"new-0"}, w.Snapshot).Conflicts, "the cluster is not locked")
}

func TestADecommissionerStartedAfterThePlanBlocksTheWave(t *testing.T) {
	w := plantest.ThreeBrokers()
	underOperator(w)
	require.Empty(t, conflicts.BlockersFor(w.Snapshot, w.Request, w.NextWave("old-0")))
	w.FirstStatefulSet().Spec.Template.Spec.Containers = []corev1.Container{{Args: []string{"--run-decommissioner"}}}
	plantest.Case{WantReason: upgrade.ReasonRival, WantText: "decommissioner"}.Check(t, conflicts.BlockersFor(w.Snapshot, w.Request, w.NextWave("old-0")))
}

func TestReasonsToStayPaused(t *testing.T) {
	w := plantest.ThreeBrokers()
	pause := model.OperatorPause{Cluster: w.Cluster.Ref, APIVersion: "cluster.redpanda.com/v1alpha2", Replicas: map[string]int32{"broker": 3}}
	require.Empty(t, conflicts.ReasonsToStayPaused(w.Objects, pause))
	for _, replicas := range []int32{4, 0} {
		w.FirstStatefulSet().Spec.Replicas = &replicas
		require.Len(t, conflicts.ReasonsToStayPaused(w.Objects, pause), 1)
		require.Contains(t, conflicts.ReasonsToStayPaused(w.Objects, pause)[managedKey], fmt.Sprintf("has %d replicas where it had 3", replicas))
	}
	w.PodNamed("broker-0").Spec.NodeName = ""
	require.Contains(t, conflicts.ReasonsToStayPaused(w.Objects, pause)[pauseUnbinder], "pod broker-0")
	w.FirstPVC().Spec.VolumeName = ""
	require.NotContains(t, conflicts.ReasonsToStayPaused(w.Objects, pause), pauseUnbinder, "an unbound PVC has no data to lose")
}

func TestOnlyBrokerNodesAndAFewFreeNodesAreProtectedOutsideThePool(t *testing.T) {
	w := plantest.NewWorld("a", "b", "c")
	w.AddNode("elsewhere", "b")
	w.AddNode("cordoned", "a").Spec.Unschedulable = true
	for i := range 100 {
		w.AddNode(fmt.Sprintf("free-%d", i), "a")
	}
	protected := func() []string { return plan.Decide(w.Request, []string{"old-0"}, w.Snapshot).Conflicts.ProtectedNodes }
	require.Equal(t, []string{"old-1", "old-2", "new-0", "free-0"}, protected())
	w.KeepDisks()
	require.Equal(t, []string{"old-1", "old-2"}, protected())
}

func TestANodeThatIsBeingRemovedBlocksUnlessThatIsTheTrigger(t *testing.T) {
	for remover, arrange := range map[string]func(*corev1.Node){
		"the cluster autoscaler": func(node *corev1.Node) {
			node.Spec.Taints = []corev1.Taint{{Key: inventory.AutoscalerTaint, Effect: corev1.TaintEffectNoSchedule}}
		},
		"Karpenter": func(node *corev1.Node) {
			node.Labels["karpenter.sh/nodepool"], node.DeletionTimestamp = "default", &metav1.Time{}
		},
	} {
		for _, node := range []string{"old-0", "old-1"} {
			w := plantest.ThreeBrokers()
			arrange(w.Node(node))
			plantest.Case{WantReason: upgrade.ReasonRival, WantText: node + ": " + remover + " is already removing"}.Check(t, w.Plan("old-0").Blockers)
			require.Len(t, w.Plan("old-0").Rivals, 1)

			w.Request.Trigger = upgrade.TriggerDrain
			require.Empty(t, w.Plan("old-0").Blockers)
			require.Contains(t, strings.Join(w.Plan("old-0").Notes, " "), "already being removed by "+remover)
		}
	}
}

func TestThePlanWarnsWhereKarpenterIgnoresDoNotDisrupt(t *testing.T) {
	w := plantest.ThreeBrokers()
	notes := func() string { return strings.Join(w.Plan("old-0").Notes, " ") }
	w.Node("old-0").Labels["karpenter.sh/nodepool"], w.Node("new-0").Labels["karpenter.sh/nodepool"] = "brokers", "brokers"
	require.NotContains(t, notes(), "Karpenter")

	soon := time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	w.NodeLimits = map[string]observed.NodeLimits{
		"old-0": {Expires: soon.Add(time.Hour), GracePeriod: time.Hour}, "new-0": {Expires: soon}, "unrelated": {Expires: soon.Add(-time.Hour)},
	}
	require.Contains(t, notes(), "The first to expire is new-0, at 2026-03-01T12:00:00Z")
	require.Contains(t, notes(), "terminationGracePeriod is set for old-0.")

	require.NotContains(t, notes(), "node repair")
	w.AddPod("karpenter", "old-2", "ReplicaSet").Spec.Containers[0].Env = []corev1.EnvVar{{Name: "FEATURE_GATES", Value: "SpotToSpotConsolidation=false,NodeRepair=true"}}
	require.Contains(t, notes(), "node repair is on, in pod streaming/karpenter")

	w.NodeLimitsErr = errors.New("forbidden")
	require.Regexp(t, "cannot tell whether expireAfter.*forbidden", notes())
}

func TestKarpentersLimitsAreReadFromItsNodeClaims(t *testing.T) {
	created := time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)
	read := func(spec map[string]any) (s observed.Snapshot) {
		nodeClaim := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "spec": maps.Clone(spec), "status": map[string]any{"nodeName": "old-0"}}}
		nodeClaim.SetName("default-x7k2p")
		nodeClaim.SetCreationTimestamp(metav1.NewTime(created))
		s.Nodes = []corev1.Node{{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"karpenter.sh/nodepool": "default"}}}}
		conflicts.ReadAutoscalerState(t.Context(), kubetest.New(fake.NewSimpleClientset()).WithCustom(dynamicfake.NewSimpleDynamicClient(runtime.NewScheme(), nodeClaim)), &s)
		return s
	}
	limits := read(map[string]any{"expireAfter": "720h", "terminationGracePeriod": "1h30m"}).NodeLimits["old-0"]
	require.Equal(t, created.AddDate(0, 0, 30), limits.Expires.UTC())
	require.Equal(t, 90*time.Minute, limits.GracePeriod)
	never := read(map[string]any{"expireAfter": "Never"})
	require.NoError(t, never.NodeLimitsErr)
	require.Equal(t, map[string]observed.NodeLimits{"old-0": {}}, never.NodeLimits)
	require.ErrorContains(t, read(map[string]any{"expireAfter": "soon"}).NodeLimitsErr, "expireAfter of NodeClaim default-x7k2p")
}
