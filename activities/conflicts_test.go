package activities

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/testsuite"
	"go.temporal.io/sdk/worker"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/decant/decant/internal/conflicts/autoscaler"
	"github.com/decant/decant/internal/kube/kubetest"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/upgrade"
)

var testOwner = Owner{Upgrade: "ours", Run: "run-1"}

// newActivities uses a fake Kubernetes that has the given objects and the node old-0, which is not Ready.
func newActivities(t *testing.T, objects ...runtime.Object) *Activities {
	client := kubetest.New(fake.NewSimpleClientset(append(objects, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "old-0", UID: "recorded"}})...))
	catalog, err := system.NewCatalog(client, nil, nil)
	require.NoError(t, err)
	return &Activities{Kube: client, Catalog: catalog, Clock: &skippingClock{now: time.Unix(1e9, 0)}, PollInterval: time.Second, StallAfter: time.Minute}
}

func runAsOwner[In, Out any](t *testing.T, step func(context.Context, Call, In) (Outcome[Out], error), in In) (outcome Outcome[Out]) {
	t.Helper()
	environment := new(testsuite.WorkflowTestSuite).NewTestActivityEnvironment()
	environment.SetWorkerOptions(worker.Options{Interceptors: []interceptor.WorkerInterceptor{&fakeTemporal{}}})
	environment.RegisterActivityWithOptions(step, activity.RegisterOptions{Name: "step"})
	result, err := environment.ExecuteActivity("step", Call{Owner: testOwner}, in)
	require.NoError(t, err)
	require.NoError(t, result.Get(&outcome))
	return outcome
}

func redpandaResource(pause model.OperatorPause) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": pause.APIVersion, "kind": "Redpanda", "metadata": map[string]any{"namespace": pause.Cluster.Namespace, "name": pause.Name},
	}}
}

func isProtected(t *testing.T, a *Activities) bool {
	node, err := a.Kube.Node(t.Context(), "old-0")
	require.NoError(t, err)
	return node.Annotations[autoscaler.NoScaleDown] == "true"
}

func TestAnOfferedMachineMayBeScaledDownUnlessADiskMustSurvive(t *testing.T) {
	pvc := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "streaming", Name: "data"}, Spec: corev1.PersistentVolumeClaimSpec{VolumeName: "disk"}}
	volume := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "disk"}, Spec: corev1.PersistentVolumeSpec{
		PersistentVolumeSource: corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: "/mnt"}},
		ClaimRef:               &corev1.ObjectReference{Namespace: pvc.Namespace, Name: pvc.Name},
		NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchFields: []corev1.NodeSelectorRequirement{{Key: "metadata.name", Operator: corev1.NodeSelectorOpIn, Values: []string{"old-0"}}},
		}}}},
	}}
	for stays, objects := range map[bool][]runtime.Object{false: nil, true: {pvc, volume}} {
		a, machine := newActivities(t, objects...), model.Machine{Node: "old-0", UID: "recorded"}
		require.True(t, runAsOwner(t, a.AcquireLocks, LockTargets{Nodes: []string{machine.Node}}).Done)
		require.True(t, runAsOwner(t, a.Cordon, machine).Done)
		require.True(t, isProtected(t, a))
		require.True(t, runAsOwner(t, a.HandOverMachine, DrainTarget{Machine: machine, Allow: model.Allowances{DiskSurvives: true}}).Done)
		require.Equal(t, stays, isProtected(t, a))
	}
}

func TestANewMachineIsProtectedFromScaleDownBeforeItIsUsable(t *testing.T) {
	a := newActivities(t)
	a.StallAfter = 0
	outcome := runAsOwner(t, a.AwaitMachine, NewMachine{Name: "old-0"})
	require.Equal(t, upgrade.ReasonMachine, outcome.Wait.Blockers[0].Reason)
	require.True(t, isProtected(t, a))
}

func TestAnOperatorStaysPausedIfItWouldRemoveASurgeBroker(t *testing.T) {
	cluster := model.ClusterRef{Namespace: "streaming", Name: "broker", ID: "id"}
	pause := model.OperatorPause{Cluster: cluster, APIVersion: "cluster.redpanda.com/v1alpha2", Name: "broker", Replicas: map[string]int32{"broker": 3}}
	for replicas, managed := range map[int32]string{3: "true", 4: "false"} {
		a := newActivities(t, &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: "streaming", Name: "broker"}, Spec: appsv1.StatefulSetSpec{Replicas: &replicas}})
		resource := redpandaResource(pause)
		resource.SetAnnotations(map[string]string{"cluster.redpanda.com/managed": "true"})
		a.Kube.WithCustom(dynamicfake.NewSimpleDynamicClient(runtime.NewScheme(), resource))

		require.True(t, runAsOwner(t, a.AcquireLocks, LockTargets{Clusters: []model.ClusterRef{cluster}, Conflicts: model.Conflicts{ProtectedNodes: []string{"old-0"}, Pauses: []model.OperatorPause{pause}}}).Done)
		require.True(t, isProtected(t, a))
		require.True(t, runAsOwner(t, a.ReleaseLocks, []model.ClusterRef{cluster}).Done)
		require.False(t, isProtected(t, a))

		redpandas := schema.GroupVersionResource{Group: "cluster.redpanda.com", Version: "v1alpha2", Resource: "redpandas"}
		resource, err := a.Kube.Custom().Resource(redpandas).Namespace("streaming").Get(t.Context(), "broker", metav1.GetOptions{})
		require.NoError(t, err)
		require.Equal(t, managed, resource.GetAnnotations()["cluster.redpanda.com/managed"])
		require.NotContains(t, resource.GetAnnotations(), "operator.redpanda.com/pause-pvc-unbinder")
	}
}
