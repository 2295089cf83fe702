package plan

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/upgrade"
)

// onChart makes the cluster one of Redpanda's Helm chart.
func (w *world) onChart() {
	w.asRedpanda()
	w.found.Ref.System = "redpanda"
	for _, name := range w.found.Pods {
		w.pod(name).Labels["app.kubernetes.io/instance"] = "broker"
	}
}

// underOperator also gives it a Redpanda resource.
func (w *world) underOperator() {
	w.onChart()
	w.set().OwnerReferences = []metav1.OwnerReference{{APIVersion: "cluster.redpanda.com/v1alpha2", Kind: "Redpanda", Name: "broker", Controller: new(true)}}
	w.set().Labels = map[string]string{"helm.toolkit.fluxcd.io/name": "broker"}
}

func (w *world) runOperator(tag string, flags ...string) {
	w.addPod("operator", "old-1", "ReplicaSet").Spec.Containers[0] = corev1.Container{Image: "mirror:5000/redpanda-operator:" + tag, Args: flags}
}

func (w *world) runSidecar(flags ...string) {
	spec := &w.pod("broker-1").Spec
	spec.Containers = append(spec.Containers, corev1.Container{Image: "redpanda-operator:v26.2.1", Args: append([]string{"supervisor", "--", "/redpanda-operator", "sidecar"}, flags...)})
}

func TestWhichOfTheOperatorsControllersBlock(t *testing.T) {
	const unbind, decommission, rival = "--unbind-pvcs-after=60s", "--additional-controllers=decommission", upgrade.ReasonRival
	operator := func(base func(*world), tag string, flags ...string) func(*world) {
		return func(w *world) { base(w); w.runOperator(tag, flags...) }
	}
	sidecar := func(base func(*world), flags ...string) func(*world) {
		return func(w *world) { base(w); w.runSidecar(flags...) }
	}
	managed, helm, kafka := (*world).underOperator, (*world).onChart, func(*world) {}
	kept := func(w *world) { w.underOperator(); w.keepDisks() }
	onNetwork := func(w *world) { w.underOperator(); w.storeOn(networkVolume()) }
	checkPlans(t, map[string]situation{
		"the reconciler is paused for the surge": {arrange: operator(managed, "v26.2.1")},
		"another kind of owner is not": {func(w *world) {
			w.underOperator()
			w.set().OwnerReferences[0].Kind = "StretchCluster"
		}, upgrade.ReasonSurge, "StretchCluster broker"},

		"a decommissioner":                      {operator(managed, "v26.2.1", decommission), rival, "decommissioner heeds no pause"},
		"one among all":                         {operator(managed, "v26.2.1", "--additional-controllers", "nodeWatcher,all"), rival, "pod streaming/operator"},
		"one where nothing is scaled":           {arrange: operator(kept, "v26.2.1", decommission)},
		"one for another namespace":             {arrange: operator(managed, "v26.2.1", decommission, "--namespace=other")},
		"one whose namespace is a variable":     {operator(managed, "v26.2.1", decommission, "--namespace=$(POD_NAMESPACE)"), rival, "decommissioner"},
		"one that leaves Helm's clusters alone": {arrange: operator(helm, "v26.2.1", decommission)},
		"an older one that does not":            {operator(helm, "v26.1.10", decommission), rival, "decommissioner"},
		"nor does the legacy one":               {operator(helm, "v26.2.1", "--additional-controllers=legacy-decommission"), rival, "decommissioner"},
		"none acts on Kafka":                    {arrange: operator(kafka, "v26.1.10", decommission)},
		"one in a sidecar":                      {sidecar(helm, "--run-decommissioner", "--decommission-vote-count=2"), rival, "sidecars of streaming/broker"},
		"one that is switched off":              {arrange: sidecar(helm, "--run-decommissioner=false")},

		"an unbinder that is paused":      {arrange: operator(kept, "v26.2.1@sha256:0a", unbind)},
		"one from before the pause":       {operator(kept, "v26.1.10", unbind), rival, `the tag "v26.1.10"`},
		"one of unknown age":              {operator(kept, "latest", unbind), rival, `the tag "latest"`},
		"one that is off":                 {arrange: operator(kept, "v26.1.10", "--unbind-pvcs-after=0s")},
		"one with nothing to pause":       {operator(helm, "v26.2.1", unbind), rival, "no Redpanda resource"},
		"one takes Kafka's claims too":    {operator(kafka, "v26.2.1", unbind), rival, "no Redpanda resource"},
		"unless it selects other pods":    {arrange: operator(kafka, "v26.2.1", unbind, "--unbinder-label-selector=app=other")},
		"an unbinder in a sidecar":        {sidecar(kept, "--run-pvc-unbinder"), rival, "in a sidecar it heeds no pause"},
		"one of a cluster with no owner":  {sidecar(helm, "--run-pvc-unbinder"), rival, "PVC unbinder"},
		"one that finds no claim to take": {arrange: sidecar(onNetwork, "--run-pvc-unbinder")},
	})
}

func TestThePlanPausesAnOperatorAndSaysWhatItCannotSee(t *testing.T) {
	w := threeBrokers()
	plain := Decide(w.request, []string{"old-0"}, w.Snapshot)
	require.Empty(t, plain.Rivals.Pauses)
	require.Empty(t, plain.Plan.Rivals)

	w.underOperator()
	decision := Decide(w.request, []string{"old-0"}, w.Snapshot)
	require.Equal(t, []Pause{{Cluster: w.found.Ref, APIVersion: "cluster.redpanda.com/v1alpha2", Name: "broker", Replicas: map[string]int32{"broker": 3}}}, decision.Rivals.Pauses)
	require.Equal(t, "Redpanda streaming/broker", decision.Plan.Rivals[0].Subject)
	require.Regexp(t, "leaves it paused.*cannot read its flags", strings.Join(decision.Plan.Notes, " "))
	require.Empty(t, Decide(w.request, []string{"new-0"}, w.Snapshot).Rivals, "the cluster is not locked")
}

func TestADecommissionerThatCameSinceThePlanBlocksTheWave(t *testing.T) {
	w := threeBrokers()
	w.underOperator()
	require.Empty(t, w.RivalsOf(w.request, w.nextWave("old-0")))
	w.set().Spec.Template.Spec.Containers = []corev1.Container{{Args: []string{"--run-decommissioner"}}}
	situation{reason: upgrade.ReasonRival, says: "decommissioner"}.check(t, w.RivalsOf(w.request, w.nextWave("old-0")))
}

func TestWhatIsNotSafeToUnpause(t *testing.T) {
	w := threeBrokers()
	pause := Pause{Cluster: w.found.Ref, APIVersion: "cluster.redpanda.com/v1alpha2", Replicas: map[string]int32{"broker": 3}}
	require.Empty(t, w.Unsettled(pause))
	for _, replicas := range []int32{4, 0} {
		w.set().Spec.Replicas = &replicas
		require.Len(t, w.Unsettled(pause), 1)
		require.Contains(t, w.Unsettled(pause)[Managed], fmt.Sprintf("has %d replicas where it had 3", replicas))
	}
	w.pod("broker-0").Spec.NodeName = ""
	require.Contains(t, w.Unsettled(pause)[PauseUnbinder], "pod broker-0")
	w.claim().Spec.VolumeName = ""
	require.NotContains(t, w.Unsettled(pause), PauseUnbinder, "a blank claim holds nothing")
}

func TestOnlyHostsAndAFewSparesAreShieldedBesideThePool(t *testing.T) {
	w := newWorld("a", "b", "c")
	w.addNode("elsewhere", "b")
	w.addNode("closed", "a").Spec.Unschedulable = true
	for i := range 100 {
		w.addNode(fmt.Sprintf("free-%d", i), "a")
	}
	shield := func() []string { return Decide(w.request, []string{"old-0"}, w.Snapshot).Rivals.Shield }
	require.Equal(t, []string{"old-1", "old-2", "new-0", "free-0"}, shield())
	w.keepDisks()
	require.Equal(t, []string{"old-1", "old-2"}, shield())
}

func TestANodeThatIsBeingRemovedBlocksUnlessThatIsTheTrigger(t *testing.T) {
	for remover, arrange := range map[string]func(*corev1.Node){
		"the cluster autoscaler": func(node *corev1.Node) {
			node.Spec.Taints = []corev1.Taint{{Key: autoscalerTaint, Effect: corev1.TaintEffectNoSchedule}}
		},
		"Karpenter": func(node *corev1.Node) {
			node.Labels[karpenterPool], node.DeletionTimestamp = "default", &metav1.Time{}
		},
	} {
		for _, node := range []string{"old-0", "old-1"} {
			w := threeBrokers()
			arrange(w.Node(node))
			situation{reason: upgrade.ReasonRival, says: node + ": " + remover + " is already removing"}.check(t, w.plan("old-0").Blockers)
			require.Len(t, w.plan("old-0").Rivals, 1)

			w.request.Trigger = upgrade.TriggerDrain
			require.Empty(t, w.plan("old-0").Blockers)
			require.Contains(t, strings.Join(w.plan("old-0").Notes, " "), "already being removed by "+remover)
		}
	}
}

func TestThePlanWarnsWhereKarpenterIsNotHeldOff(t *testing.T) {
	w := threeBrokers()
	notes := func() string { return strings.Join(w.plan("old-0").Notes, " ") }
	w.Node("old-0").Labels[karpenterPool], w.Node("new-0").Labels[karpenterPool] = "brokers", "brokers"
	require.NotContains(t, notes(), "Karpenter")

	soon := time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	w.Rivals.Karpenter.Terms = map[string]NodeTerms{
		"old-0": {Expires: soon.Add(time.Hour), GracePeriod: time.Hour}, "new-0": {Expires: soon}, "unrelated": {Expires: soon.Add(-time.Hour)},
	}
	require.Contains(t, notes(), "The first to expire is new-0, at 2026-03-01T12:00:00Z")
	require.Contains(t, notes(), "terminationGracePeriod is set for old-0.")

	require.NotContains(t, notes(), "node repair")
	w.addPod("karpenter", "old-2", "ReplicaSet").Spec.Containers[0].Env = []corev1.EnvVar{{Name: "FEATURE_GATES", Value: "SpotToSpotConsolidation=false,NodeRepair=true"}}
	require.Contains(t, notes(), "node repair is on, in pod streaming/karpenter")

	w.Rivals.Karpenter = Karpenter{Err: errors.New("forbidden")}
	require.Regexp(t, "cannot tell whether expireAfter.*forbidden", notes())
}
