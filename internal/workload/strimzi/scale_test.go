package strimzi_test

import (
	"net/http"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/kube/kubetest"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/workload"
	"github.com/decant/decant/internal/workload/strimzi"
)

const (
	nextNodeIDs   = "strimzi.io/next-node-ids"
	removeNodeIDs = "strimzi.io/remove-node-ids"
)

const namespace = "streaming"

var (
	us = kube.Owner{Upgrade: "ours", Run: "run-1"}
	// namesake is an upgrade of the same id, on another Temporal.
	namesake = kube.Owner{Upgrade: "ours", Run: "run-2"}
	kind     = strimzi.Kind{}
	cluster  = model.ClusterRef{Namespace: namespace, Name: "broker", System: "kafka", ID: "cluster-1"}
)

func newClient(objects ...runtime.Object) (*kube.Client, *fake.Clientset) {
	api := fake.NewSimpleClientset(objects...)
	return kubetest.New(api), api
}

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

func newPoolRig(t *testing.T, version string) poolRig {
	return newPoolRigAmong(t, version, strimziPod())
}

func newPoolRigAmong(t *testing.T, version string, objects ...runtime.Object) poolRig {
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
			"labels": map[string]any{"strimzi.io/cluster": "events"}, "annotations": map[string]any{nextNodeIDs: "[0-9]"},
		},
	}}, &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": group.String(), "kind": "Kafka", "metadata": map[string]any{"namespace": namespace, "name": "events"},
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
	require.Equal(r.t, []any{replicas, next, remove}, []any{got, pool.GetAnnotations()[nextNodeIDs], pool.GetAnnotations()[removeNodeIDs]})
}

func (r poolRig) done(wait workload.Wait, err error) {
	r.t.Helper()
	require.NoError(r.t, err)
	require.Zero(r.t, wait)
}

func (r poolRig) waits(wait workload.Wait, err error) {
	r.t.Helper()
	require.NoError(r.t, err)
	require.Contains(r.t, wait.Pending, "Strimzi operator")
}

func (r poolRig) refuses(_ workload.Wait, err error) {
	r.t.Helper()
	require.ErrorAs(r.t, err, new(*kube.InterferenceError))
}

func (r poolRig) add() (workload.Wait, error) {
	return kind.AddSuccessors(r.t.Context(), r.as(us), succession)
}

func (r poolRig) as(owner kube.Owner) workload.Access {
	return workload.Access{Kube: r.Client, Owner: owner}
}

func member(id int32) model.Member {
	return model.Member{Cluster: cluster, Pool: "brokers", Position: id}
}

func (r poolRig) release() (workload.Wait, error) {
	return kind.Release(r.t.Context(), r.as(us), cluster, "brokers")
}

func (r poolRig) remove(id int32) (workload.Wait, error) {
	return kind.RemoveMember(r.t.Context(), r.as(us), member(id))
}

func (r poolRig) bringBack(id int32) (workload.Wait, error) {
	return kind.RestoreMember(r.t.Context(), r.as(us), member(id))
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
		r.done(kind.Release(t.Context(), r.as(namesake), cluster, "brokers"))
		r.asks(3, "[0-9]", "[0]")
		r.done(r.release())
		assert.Equal(t, map[string]string{nextNodeIDs: "[0-9]"}, r.read().GetAnnotations())
		r.refuses(r.add())
	}
}

func TestReplicasAndIDsChangeInOneConditionalWrite(t *testing.T) {
	r := newPoolRig(t, "v1")
	r.done(r.add())
	actions := slices.DeleteFunc(r.custom.Actions(), func(action clienttesting.Action) bool { return action.GetVerb() == "list" })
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
		"its annotation":                {func(r poolRig) { r.set("[8]", "metadata", "annotations", nextNodeIDs) }, 4, "[8]"},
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
	require.NoError(t, kind.AfterDiskDeleted(t.Context(), r.as(us), member(0)))
	assert.Contains(t, string(r.custom.Actions()[1].(clienttesting.PatchAction).GetPatch()), "decant/prompt")
	assert.Equal(t, map[string]string{nextNodeIDs: "[0-9]"}, r.read().GetAnnotations())
}

func TestStrimzisResourcesAreReadOnlyBesideItsPods(t *testing.T) {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "old-0"}}
	for _, scope := range []kube.Scope{{}, {Node: "old-0"}, {Namespace: namespace}} {
		without := newPoolRigAmong(t, "v1", node, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "other"}, Spec: corev1.PodSpec{NodeName: "old-0"}})
		_, err := without.Read(t.Context(), scope)
		require.NoError(t, err)
		assert.Empty(t, without.custom.Actions())

		r := newPoolRigAmong(t, "v1beta2", node, strimziPod())
		objects, err := r.Read(t.Context(), scope)
		require.NoError(t, err)
		name, _ := objects.WorkloadAnnotations(strimziPod())
		assert.Equal(t, "KafkaNodePool streaming/brokers", name)

		r.custom.PrependReactor("list", "*", func(clienttesting.Action) (bool, runtime.Object, error) {
			return true, nil, apierrors.NewForbidden(r.resource.GroupResource(), "", assert.AnError)
		})
		_, err = r.Read(t.Context(), scope)
		assert.Equal(t, scope.Namespace != "", err != nil, "only a step on that cluster may not go on without them")
	}
}

func TestRemainsCoverANamespaceWithoutStatefulSets(t *testing.T) {
	r := newPoolRig(t, "v1")
	require.NoError(t, r.LockCluster(t.Context(), us, cluster))
	r.done(r.add())
	runs, err := r.Leftovers(t.Context())
	require.NoError(t, err)
	require.Len(t, runs, 1)
	assert.Equal(t, []model.ClusterRef{cluster}, runs[0].Locks)
	assert.Equal(t, []string{"streaming/events-brokers-3"}, runs[0].SurgeBrokers)
}

func TestATemporaryPoolIsDeletedOnlyOnceTheOperatorShowsItEmpty(t *testing.T) {
	for _, version := range []string{"v1", "v1beta2"} {
		r, ctx := newPoolRig(t, version), t.Context()
		pools := r.custom.Resource(r.resource).Namespace(namespace)
		change := func(name string, value any, path ...string) {
			pool, err := pools.Get(ctx, name, metav1.GetOptions{})
			require.NoError(t, err)
			require.NoError(t, unstructured.SetNestedField(pool.Object, value, path...))
			_, err = pools.Update(ctx, pool, metav1.UpdateOptions{})
			require.NoError(t, err)
		}
		change("brokers", map[string]any{"volumes": []any{map[string]any{"size": "1Ti", "deleteClaim": true}}}, "spec", "storage")
		require.NoError(t, r.LockCluster(ctx, us, cluster))
		r.done(kind.PrepareMembers(ctx, r.as(us), model.Surge{Cluster: cluster, Pool: "surge", CopyOf: "brokers"}))
		pool, err := pools.Get(ctx, "surge", metav1.GetOptions{})
		require.NoError(t, err)
		assert.Equal(t, map[string]any{"replicas": int64(0), "roles": []any{"broker"}, "storage": map[string]any{"volumes": []any{map[string]any{"size": "1Ti"}}}}, pool.Object["spec"])

		change("surge", []any{int64(3)}, "status", "nodeIds")
		kept, err := workload.RemoveSurgeObjects(ctx, r.as(us), cluster)
		require.NoError(t, err)
		assert.Equal(t, []string{"KafkaNodePool surge"}, kept)

		change("surge", []any{}, "status", "nodeIds")
		kept, err = workload.RemoveSurgeObjects(ctx, r.as(us), cluster)
		require.NoError(t, err)
		assert.Empty(t, kept)
		_, err = pools.Get(ctx, "surge", metav1.GetOptions{})
		assert.Error(t, err)
	}
}

func TestATrialBlamesDrainCleanerOnlyIfNothingElseObjects(t *testing.T) {
	internal := func(message string) error {
		return &apierrors.StatusError{ErrStatus: metav1.Status{Code: http.StatusInternalServerError, Message: message}}
	}
	cleaner := internal(`admission webhook "strimzi-drain-cleaner.strimzi.io" denied the request: The pod will be rolled by the Strimzi Cluster Operator`)
	conflict := apierrors.NewConflict(schema.GroupResource{}, "", assert.AnError)
	freeze := internal(`admission webhook "freeze.example.com" denied the request: not today`)
	for name, c := range map[string]struct {
		// own is the answer for the pod's own UID, and other that for any other.
		own, other   error
		allowed      int32
		says         string
		drainCleaner bool
	}{
		"it alone objects":                {own: cleaner, other: conflict, says: "rolled", drainCleaner: true},
		"it hides another webhook":        {own: cleaner, other: freeze, says: "not today"},
		"it hides the budget":             {own: cleaner, other: apierrors.NewTooManyRequests("Cannot evict pod.", 10), says: "Cannot evict"},
		"another webhook answers first":   {own: freeze, says: "not today"},
		"two budgets":                     {own: internal("This pod has more than one PodDisruptionBudget"), says: "more than one"},
		"an old release, and room":        {own: cleaner, other: cleaner, allowed: 1, says: "rolled", drainCleaner: true},
		"an old release, and no room now": {own: cleaner, other: cleaner, says: "budget events-kafka"},
	} {
		client, api := newClient(&policyv1.PodDisruptionBudget{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "events-kafka"},
			Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}}, Status: policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: c.allowed},
		})
		api.PrependReactor("create", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
			options := action.(clienttesting.CreateAction).GetObject().(*policyv1.Eviction).DeleteOptions
			assert.Equal(t, []string{metav1.DryRunAll}, options.DryRun, name)
			return true, nil, map[bool]error{true: c.own, false: c.other}[*options.Preconditions.UID == "pinned"]
		})
		refusal, err := client.TryEvict(t.Context(), strimziPod())
		require.NoError(t, err, name)
		assert.Contains(t, refusal.Message, c.says, name)
		assert.Equal(t, c.drainCleaner, refusal.Interceptor != "", name)
	}
}

func TestACleanupReturnsNoBrokerWhoseClaimHasGoneSinceItWasRead(t *testing.T) {
	pool := &strimzi.NodePool{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "brokers"}}
	pool.Spec.Replicas, pool.Spec.Storage.Type, pool.Status.NodeIDs = 1, "persistent-claim", []int32{1}
	us.Annotate(&pool.ObjectMeta)
	pool.Annotations["decant/node-ids"] = `{"cluster":"streaming/broker","ids":[1],"successors":{"0":1}}`
	pvc := corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "data-" + pool.PodName(0), UID: "recorded"}}
	for _, live := range [][]runtime.Object{{&pvc}, nil} {
		r := newPoolRigAmong(t, "v1", live...)
		_, _ = kind.RestoreRemoved(t.Context(), r.as(us), inventory.Objects{PVCs: []corev1.PersistentVolumeClaim{pvc}, Custom: []metav1.Object{pool}}, cluster)
		require.Equal(t, live != nil, len(r.custom.Actions()) > 0, "whether it turns to the pool")
	}
}
