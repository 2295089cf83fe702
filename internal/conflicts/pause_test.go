package conflicts_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/decant/decant/internal/conflicts"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/kube/kubetest"
	"github.com/decant/decant/internal/model"
)

const (
	managedKey    = "cluster.redpanda.com/managed"
	pauseUnbinder = "operator.redpanda.com/pause-pvc-unbinder"
)

const namespace = "streaming"

var (
	us      = kube.Owner{Upgrade: "ours", Run: "run-1"}
	cluster = model.ClusterRef{Namespace: namespace, Name: "broker", System: "redpanda", ID: "id"}
)

var pause = model.OperatorPause{Cluster: cluster, APIVersion: "cluster.redpanda.com/v1alpha2", Name: "broker", Replicas: map[string]int32{"broker": 3}}

// pauseFixture is a locked cluster whose Redpanda resource has just been paused.
type pauseFixture struct {
	*kube.Client
	t         *testing.T
	custom    *dynamicfake.FakeDynamicClient
	resources dynamic.ResourceInterface
}

func newPauseFixture(t *testing.T, annotations map[string]string) pauseFixture {
	resource := &unstructured.Unstructured{Object: map[string]any{"apiVersion": pause.APIVersion, "kind": "Redpanda", "metadata": map[string]any{"namespace": namespace, "name": pause.Name}}}
	resource.SetAnnotations(annotations)
	resource.SetFinalizers([]string{"operator.redpanda.com/finalizer"})
	client := kubetest.New(fake.NewSimpleClientset())
	custom := dynamicfake.NewSimpleDynamicClient(runtime.NewScheme(), resource)
	o := pauseFixture{client.WithCustom(custom), t, custom, custom.Resource(schema.GroupVersionResource{Group: "cluster.redpanda.com", Version: "v1alpha2", Resource: "redpandas"}).Namespace(namespace)}
	require.NoError(t, o.LockCluster(t.Context(), us, cluster))
	for range 2 {
		require.NoError(t, conflicts.Pause(t.Context(), o.Client, us, cluster, []model.OperatorPause{pause}))
	}
	return o
}

func (o pauseFixture) read() *unstructured.Unstructured {
	resource, err := o.resources.Get(o.t.Context(), pause.Name, metav1.GetOptions{})
	require.NoError(o.t, err)
	return resource
}

func (o pauseFixture) change(field string, value any, path ...string) {
	resource := o.read()
	require.NoError(o.t, unstructured.SetNestedField(resource.Object, value, append([]string{"metadata", field}, path...)...))
	_, err := o.resources.Update(o.t.Context(), resource, metav1.UpdateOptions{})
	require.NoError(o.t, err)
}

// resume ends the pause in the way a cleanup does, starting from the record in the lock.
func (o pauseFixture) resume(reasons map[string]string) string {
	pauses, err := conflicts.RecordedPauses(o.t.Context(), o.Client, us, cluster)
	require.NoError(o.t, err)
	require.Equal(o.t, []model.OperatorPause{pause}, pauses)
	left, err := conflicts.Resume(o.t.Context(), o.Client, us, pauses[0], reasons)
	require.NoError(o.t, err)
	return left
}

func TestResumeRestoresTheEarlierAnnotations(t *testing.T) {
	for _, before := range []map[string]string{{"team": "data"}, {managedKey: "true"}, {managedKey: "false", pauseUnbinder: "true"}} {
		o := newPauseFixture(t, before)
		require.Subset(t, o.read().GetAnnotations(), map[string]string{managedKey: "false", pauseUnbinder: "true"})
		require.Empty(t, o.resume(nil))
		require.NoError(t, o.UnlockCluster(t.Context(), us, cluster))
		require.ErrorAs(t, conflicts.Pause(t.Context(), o.Client, us, cluster, []model.OperatorPause{pause}), new(*kube.InterferenceError), "a late attempt")
		require.Equal(t, before, o.read().GetAnnotations())
	}
}

func TestAResourceIsPatchedOnlyAsItWasRead(t *testing.T) {
	o := newPauseFixture(t, nil)
	o.change("resourceVersion", "7")
	o.resume(nil)
	actions := o.custom.Actions()
	require.Contains(t, string(actions[len(actions)-1].(clienttesting.PatchAction).GetPatch()), `"resourceVersion":"7"`)
}

func TestCheckPausedWaitsForTheOperatorAndNoticesAnEndedPause(t *testing.T) {
	o := newPauseFixture(t, nil)
	blocker, err := conflicts.CheckPaused(t.Context(), o.Client, pause)
	require.NoError(t, err)
	require.Contains(t, blocker.Message, "operator.redpanda.com/finalizer")

	o.change("finalizers", []any{})
	blocker, err = conflicts.CheckPaused(t.Context(), o.Client, pause)
	require.NoError(t, err)
	require.Nil(t, blocker)

	o.change("annotations", "true", managedKey)
	require.NoError(t, conflicts.Pause(t.Context(), o.Client, us, cluster, []model.OperatorPause{pause}))
	_, err = conflicts.CheckPaused(t.Context(), o.Client, pause)
	require.ErrorContains(t, err, "somebody changed the annotation "+managedKey)
	require.Empty(t, o.resume(map[string]string{managedKey: "it would scale"}))
	require.Equal(t, map[string]string{managedKey: "true"}, o.read().GetAnnotations())
}

func TestAnOperatorThatWouldUndoTheResultStaysPausedAndSaysWhy(t *testing.T) {
	o := newPauseFixture(t, map[string]string{managedKey: "true"})
	left := o.resume(map[string]string{managedKey: "it would scale"})
	require.Contains(t, left, "Upgrade ours left cluster.redpanda.com/managed set: it would scale")
	o.resume(nil)
	require.Equal(t, map[string]string{managedKey: "false", "decant/left-paused": left}, o.read().GetAnnotations())
}

func TestOnlyAPauseNeedsPermissionOnItsResource(t *testing.T) {
	require.Empty(t, conflicts.PermissionsToPause(nil))
	require.Contains(t, conflicts.PermissionsToPause([]model.OperatorPause{pause}), kube.Permission{Namespace: namespace, Group: "cluster.redpanda.com", Resource: "redpandas", Name: "broker", Verb: "patch"})
}
