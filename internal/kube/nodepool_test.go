package kube_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
)

var succession = model.Successors{Cluster: cluster, Pool: "brokers", NewIDs: map[int32]int32{0: 3}}

// poolRig is a pool of the ids 0 to 2. The test plays its operator.
type poolRig struct {
	*kube.Client
	t        *testing.T
	custom   *dynamicfake.FakeDynamicClient
	resource schema.GroupVersionResource
}

func strimziPod() *corev1.Pod {
	return &corev1.Pod{Spec: corev1.PodSpec{NodeName: "old-0"}, ObjectMeta: metav1.ObjectMeta{
		Namespace: namespace, Name: "events-brokers-0", UID: "pinned",
		Labels:          map[string]string{"strimzi.io/kind": "Kafka", "strimzi.io/cluster": "events", "strimzi.io/name": "events-kafka", "strimzi.io/pool-name": "brokers"},
		OwnerReferences: []metav1.OwnerReference{{Kind: "StrimziPodSet", Name: "events-brokers", Controller: new(true)}},
	}}
}

func newPoolRig(t *testing.T, version string, objects ...runtime.Object) poolRig {
	group := schema.GroupVersion{Group: "kafka.strimzi.io", Version: version}
	lists := map[schema.GroupVersionResource]string{}
	for _, version := range []string{"v1", "v1beta2"} {
		served := schema.GroupVersion{Group: group.Group, Version: version}
		lists[served.WithResource("kafkas")], lists[served.WithResource("kafkanodepools")] = "KafkaList", "KafkaNodePoolList"
	}
	custom := dynamicfake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), lists, &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": group.String(), "kind": "KafkaNodePool", "spec": map[string]any{"replicas": int64(3)},
		"status": map[string]any{"nodeIds": []any{int64(0), int64(1), int64(2)}},
		"metadata": map[string]any{
			"namespace": namespace, "name": "brokers", "resourceVersion": "41",
			"labels": map[string]any{"strimzi.io/cluster": "events"}, "annotations": map[string]any{inventory.NextNodeIDs: "[0-9]"},
		},
	}})
	custom.PrependReactor("*", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		return action.GetResource().Version != version, nil, apierrors.NewNotFound(action.GetResource().GroupResource(), "")
	})
	client, _ := newClient(objects...)
	return poolRig{client.WithCustom(custom), t, custom, group.WithResource("kafkanodepools")}
}

func (r poolRig) read() *unstructured.Unstructured {
	pool, err := r.custom.Resource(r.resource).Namespace(namespace).Get(r.t.Context(), "brokers", metav1.GetOptions{})
	require.NoError(r.t, err)
	return pool
}

func (r poolRig) set(value any, path ...string) {
	pool := r.read()
	require.NoError(r.t, unstructured.SetNestedField(pool.Object, value, path...))
	require.NoError(r.t, r.custom.Tracker().Update(r.resource, pool, namespace))
}

func (r poolRig) operate(ids ...int64) {
	var list []any
	for _, id := range ids {
		list = append(list, id)
	}
	r.set(list, "status", "nodeIds")
}

// asks requires what the operator would read.
func (r poolRig) asks(replicas int64, next, remove string) {
	r.t.Helper()
	pool := r.read()
	got, _, _ := unstructured.NestedInt64(pool.Object, "spec", "replicas")
	require.Equal(r.t, []any{replicas, next, remove}, []any{got, pool.GetAnnotations()[inventory.NextNodeIDs], pool.GetAnnotations()[inventory.RemoveNodeIDs]})
}

func (r poolRig) done(pending string, err error) {
	r.t.Helper()
	require.NoError(r.t, err)
	require.Empty(r.t, pending)
}

func (r poolRig) waits(pending string, err error) {
	r.t.Helper()
	require.NoError(r.t, err)
	require.Contains(r.t, pending, "Strimzi operator")
}

func (r poolRig) refuses(_ string, err error) {
	r.t.Helper()
	require.ErrorAs(r.t, err, new(*kube.InterferenceError))
}

func (r poolRig) add() (string, error) { return r.AddSuccessors(r.t.Context(), us, succession) }

func (r poolRig) release() (string, error) {
	return r.ReleasePool(r.t.Context(), us, namespace, "brokers")
}

func (r poolRig) remove(id int32) (string, error) {
	return r.RemoveFromPool(r.t.Context(), us, namespace, "brokers", id)
}

func (r poolRig) bringBack(id int32) (string, error) {
	return r.ReturnToPool(r.t.Context(), us, namespace, "brokers", id)
}

func TestASuccessionIsSafeToRepeatAndRestoresTheAnnotations(t *testing.T) {
	for _, version := range []string{"v1", "v1beta2"} {
		r := newPoolRig(t, version)
		r.done(r.add())
		r.done(r.add())
		r.asks(4, "[3]", "")
		r.waits(r.remove(0))
		r.waits(r.release())
		r.asks(4, "[3]", "")

		r.operate(0, 1, 2, 3)
		r.done(r.remove(0))
		r.done(r.remove(0))
		r.done(r.add())
		r.waits(r.release())
		r.asks(3, "[0-9]", "[0]")

		r.operate(1, 2, 3)
		r.done(r.ReleasePool(t.Context(), namesake, namespace, "brokers"))
		r.asks(3, "[0-9]", "[0]")
		r.done(r.release())
		assert.Equal(t, map[string]string{inventory.NextNodeIDs: "[0-9]"}, r.read().GetAnnotations())
		r.refuses(r.add())
	}
}

func TestReplicasAndIDsChangeInOneConditionalWrite(t *testing.T) {
	r := newPoolRig(t, "v1")
	r.done(r.add())
	actions := r.custom.Actions()
	require.Len(t, actions, 2)
	patch := string(actions[1].(clienttesting.PatchAction).GetPatch())
	for _, part := range []string{`"resourceVersion":"41"`, `"strimzi.io/next-node-ids":"[3]"`, `"replicas":4`} {
		assert.Contains(t, patch, part)
	}
}

func TestOnlyABrokerWithAStandInIsRemoved(t *testing.T) {
	r := newPoolRig(t, "v1")
	r.refuses(r.remove(0))
	r.done(r.add())
	r.operate(0, 1, 2, 3)
	r.refuses(r.remove(1))
	r.done(r.remove(0))
	r.operate(1, 2, 3)
	r.refuses(r.remove(3))
}

func TestARemovalIsUndoneWhetherOrNotTheOperatorHasActed(t *testing.T) {
	for _, acted := range []bool{false, true} {
		r := newPoolRig(t, "v1")
		r.done(r.bringBack(0))
		r.done(r.add())
		r.operate(0, 1, 2, 3)
		r.done(r.remove(0))
		if acted {
			r.operate(1, 2, 3)
		}
		r.waits(r.bringBack(0))
		r.asks(4, "[0]", "")

		// The ids look right, but the operator may still be acting on the removal.
		r.operate(0, 1, 2, 3)
		r.set(int64(1), "metadata", "generation")
		r.waits(r.bringBack(0))
		r.waits(r.release())
		r.set(int64(1), "status", "observedGeneration")
		r.done(r.bringBack(0))
	}
}

func TestASuccessorThatNeverCameIsCalledOffByItsID(t *testing.T) {
	r := newPoolRig(t, "v1")
	r.done(r.add())
	r.done(r.remove(3))
	r.done(r.add())
	r.asks(3, "[0-9]", "[3]")
}

func TestAPoolThatSomebodyElseChangedIsLeftToThem(t *testing.T) {
	for name, c := range map[string]struct {
		meddle   func(poolRig)
		replicas int64
		next     string
	}{
		"its replicas":                  {func(r poolRig) { r.set(int64(5), "spec", "replicas") }, 5, "[0-9]"},
		"its annotation":                {func(r poolRig) { r.set("[8]", "metadata", "annotations", inventory.NextNodeIDs) }, 4, "[8]"},
		"the operator chose another id": {func(r poolRig) { r.operate(0, 1, 2, 4) }, 4, "[0-9]"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newPoolRig(t, "v1")
			r.done(r.add())
			c.meddle(r)
			r.refuses(r.remove(0))
			r.done(r.bringBack(0))
			r.done(r.release())
			r.asks(c.replicas, c.next, "")
		})
	}
}

func TestAReturnSaysWhatReplicasItWaitsFor(t *testing.T) {
	r := newPoolRig(t, "v1")
	r.done(r.add())
	r.operate(0, 1, 2, 3)
	r.done(r.remove(0))
	r.operate(1, 2, 3)
	r.set(int64(5), "spec", "replicas")
	_, err := r.bringBack(0)
	var interference *kube.InterferenceError
	require.ErrorAs(t, err, &interference)
	assert.Regexp(t, "replicas to 3.*An abort waits", interference.Fix)

	r.set(int64(3), "spec", "replicas")
	r.waits(r.bringBack(0))
	r.asks(4, "[0]", "")
}

func TestAPromptChangesThePoolAndLeavesNothing(t *testing.T) {
	r := newPoolRig(t, "v1")
	require.NoError(t, r.PromptOperator(t.Context(), namespace, "brokers"))
	assert.Contains(t, string(r.custom.Actions()[1].(clienttesting.PatchAction).GetPatch()), "decant/prompt")
	assert.Equal(t, map[string]string{inventory.NextNodeIDs: "[0-9]"}, r.read().GetAnnotations())
}

func TestStrimzisResourcesAreReadOnlyBesideItsPods(t *testing.T) {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "old-0"}}
	for _, scope := range []kube.Scope{{}, {Node: "old-0"}, {Namespace: namespace}} {
		without := newPoolRig(t, "v1", node, newPod("other"))
		_, err := without.Read(t.Context(), scope)
		require.NoError(t, err)
		assert.Empty(t, without.custom.Actions())

		r := newPoolRig(t, "v1beta2", node, strimziPod())
		objects, err := r.Read(t.Context(), scope)
		require.NoError(t, err)
		name, _ := objects.SetAnnotations(strimziPod())
		assert.Equal(t, "KafkaNodePool streaming/brokers", name)

		r.custom.PrependReactor("list", "*", func(clienttesting.Action) (bool, runtime.Object, error) {
			return true, nil, apierrors.NewForbidden(r.resource.GroupResource(), "", assert.AnError)
		})
		_, err = r.Read(t.Context(), scope)
		assert.Equal(t, scope.Namespace != "", err != nil, "only a step on that cluster may not go on without them")
	}
}

func TestRemainsCoverANamespaceWithoutStatefulSets(t *testing.T) {
	r := newPoolRig(t, "v1", strimziPod())
	require.NoError(t, r.LockCluster(t.Context(), us, cluster))
	r.done(r.add())
	runs, err := r.Leftovers(t.Context())
	require.NoError(t, err)
	require.Len(t, runs, 1)
	assert.Equal(t, []model.ClusterRef{cluster}, runs[0].Locks)
	assert.Equal(t, []string{"streaming/events-brokers-3"}, runs[0].SurgeBrokers)
}
