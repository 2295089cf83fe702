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
	nextNodeIDsAnnotation   = "strimzi.io/next-node-ids"
	removeNodeIDsAnnotation = "strimzi.io/remove-node-ids"
)

const namespace = "streaming"

var (
	us = kube.Owner{Upgrade: "ours", Run: "run-1"}
	// sameID is an upgrade with the same id, on another Temporal server.
	sameID  = kube.Owner{Upgrade: "ours", Run: "run-2"}
	kind    = strimzi.Kind{}
	cluster = model.ClusterRef{Namespace: namespace, Name: "broker", System: "kafka", ID: "cluster-1"}
)

func newClient(objects ...runtime.Object) (*kube.Client, *fake.Clientset) {
	api := fake.NewSimpleClientset(objects...)
	return kubetest.New(api), api
}

var succession = model.Successors{Cluster: cluster, Pool: "brokers", NewIDs: map[int32]int32{0: 3}}

// poolFixture is a KafkaNodePool with the node ids 0 to 2. The test acts as its operator.
type poolFixture struct {
	*kube.Client
	t        *testing.T
	custom   *dynamicfake.FakeDynamicClient
	resource schema.GroupVersionResource
}

func strimziPod() *corev1.Pod {
	return &corev1.Pod{Spec: corev1.PodSpec{NodeName: "old-0"}, ObjectMeta: metav1.ObjectMeta{
		Namespace: namespace, Name: "events-brokers-0", UID: "recorded",
		Labels:          map[string]string{"strimzi.io/kind": "Kafka", "strimzi.io/cluster": "events", "strimzi.io/name": "events-kafka", "strimzi.io/pool-name": "brokers"},
		OwnerReferences: []metav1.OwnerReference{{Kind: "StrimziPodSet", Name: "events-brokers", Controller: new(true)}},
	}}
}

func newPoolFixture(t *testing.T, version string) poolFixture {
	return newPoolFixtureWith(t, version, strimziPod())
}

func newPoolFixtureWith(t *testing.T, version string, objects ...runtime.Object) poolFixture {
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
			"labels": map[string]any{"strimzi.io/cluster": "events"}, "annotations": map[string]any{nextNodeIDsAnnotation: "[0-9]"},
		},
	}}, &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": group.String(), "kind": "Kafka", "metadata": map[string]any{"namespace": namespace, "name": "events"},
	}})
	custom.PrependReactor("*", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		return action.GetResource().Version != version, nil, apierrors.NewNotFound(action.GetResource().GroupResource(), "")
	})
	client, _ := newClient(objects...)
	return poolFixture{client.WithCustom(custom), t, custom, group.WithResource("kafkanodepools")}
}

func (r poolFixture) read() *unstructured.Unstructured {
	pool, err := r.custom.Resource(r.resource).Namespace(namespace).Get(r.t.Context(), "brokers", metav1.GetOptions{})
	require.NoError(r.t, err)
	return pool
}

func (r poolFixture) set(value any, path ...string) {
	pool := r.read()
	require.NoError(r.t, unstructured.SetNestedField(pool.Object, value, path...))
	require.NoError(r.t, r.custom.Tracker().Update(r.resource, pool, namespace))
}

func (r poolFixture) setStatusIDs(ids ...int64) {
	var list []any
	for _, id := range ids {
		list = append(list, id)
	}
	r.set(list, "status", "nodeIds")
}

// requireSpec checks the replicas and the two annotations that the operator would read.
func (r poolFixture) requireSpec(replicas int64, next, remove string) {
	r.t.Helper()
	pool := r.read()
	got, _, _ := unstructured.NestedInt64(pool.Object, "spec", "replicas")
	require.Equal(r.t, []any{replicas, next, remove}, []any{got, pool.GetAnnotations()[nextNodeIDsAnnotation], pool.GetAnnotations()[removeNodeIDsAnnotation]})
}

func (r poolFixture) requireDone(wait workload.Wait, err error) {
	r.t.Helper()
	require.NoError(r.t, err)
	require.Zero(r.t, wait)
}

func (r poolFixture) requirePending(wait workload.Wait, err error) {
	r.t.Helper()
	require.NoError(r.t, err)
	require.Contains(r.t, wait.Pending, "Strimzi operator")
}

func (r poolFixture) requireInterference(_ workload.Wait, err error) {
	r.t.Helper()
	require.ErrorAs(r.t, err, new(*kube.InterferenceError))
}

func (r poolFixture) add() (workload.Wait, error) {
	return kind.AddSuccessors(r.t.Context(), r.as(us), succession)
}

func (r poolFixture) as(owner kube.Owner) workload.Access {
	return workload.Access{Kube: r.Client, Owner: owner}
}

func member(id int32) model.Member {
	return model.Member{Cluster: cluster, Pool: "brokers", Position: id}
}

func (r poolFixture) release() (workload.Wait, error) {
	return kind.Release(r.t.Context(), r.as(us), cluster, "brokers")
}

func (r poolFixture) remove(id int32) (workload.Wait, error) {
	return kind.RemoveMember(r.t.Context(), r.as(us), member(id))
}

func (r poolFixture) restore(id int32) (workload.Wait, error) {
	return kind.RestoreMember(r.t.Context(), r.as(us), member(id))
}

func TestAReplacementIsSafeToRepeatAndRestoresTheAnnotations(t *testing.T) {
	for _, version := range []string{"v1", "v1beta2"} {
		r := newPoolFixture(t, version)
		r.requireDone(r.add())
		r.requireDone(r.add())
		r.requireSpec(4, "[3]", "")
		r.requirePending(r.remove(0))
		r.requirePending(r.release())
		r.requireSpec(4, "[3]", "")

		r.setStatusIDs(0, 1, 2, 3)
		r.requireDone(r.remove(0))
		r.requireDone(r.remove(0))
		r.requireDone(r.add())
		r.requirePending(r.release())
		r.requireSpec(3, "[0-9]", "[0]")

		r.setStatusIDs(1, 2, 3)
		r.requireDone(kind.Release(t.Context(), r.as(sameID), cluster, "brokers"))
		r.requireSpec(3, "[0-9]", "[0]")
		r.requireDone(r.release())
		assert.Equal(t, map[string]string{nextNodeIDsAnnotation: "[0-9]"}, r.read().GetAnnotations())
		r.requireInterference(r.add())
	}
}

func TestReplicasAndIDsChangeInOneConditionalWrite(t *testing.T) {
	r := newPoolFixture(t, "v1")
	r.requireDone(r.add())
	actions := slices.DeleteFunc(r.custom.Actions(), func(action clienttesting.Action) bool { return action.GetVerb() == "list" })
	require.Len(t, actions, 2)
	patch := string(actions[1].(clienttesting.PatchAction).GetPatch())
	for _, part := range []string{`"resourceVersion":"41"`, `"strimzi.io/next-node-ids":"[3]"`, `"replicas":4`} {
		assert.Contains(t, patch, part)
	}
}

func TestOnlyABrokerWithASuccessorIsRemoved(t *testing.T) {
	r := newPoolFixture(t, "v1")
	r.requireInterference(r.remove(0))
	r.requireDone(r.add())
	r.setStatusIDs(0, 1, 2, 3)
	r.requireInterference(r.remove(1))
	r.requireDone(r.remove(0))
	r.setStatusIDs(1, 2, 3)
	r.requireInterference(r.remove(3))
}

func TestARemovalIsUndoneWhetherOrNotTheOperatorHasActed(t *testing.T) {
	for _, acted := range []bool{false, true} {
		r := newPoolFixture(t, "v1")
		r.requireDone(r.restore(0))
		r.requireDone(r.add())
		r.setStatusIDs(0, 1, 2, 3)
		r.requireDone(r.remove(0))
		if acted {
			r.setStatusIDs(1, 2, 3)
		}
		r.requirePending(r.restore(0))
		r.requireSpec(4, "[0]", "")

		// The ids look right, but the operator may still be acting on the removal.
		r.setStatusIDs(0, 1, 2, 3)
		r.set(int64(1), "metadata", "generation")
		r.requirePending(r.restore(0))
		r.requirePending(r.release())
		r.set(int64(1), "status", "observedGeneration")
		r.requireDone(r.restore(0))
	}
}

func TestASuccessorThatNeverStartedIsRemovedByItsID(t *testing.T) {
	r := newPoolFixture(t, "v1")
	r.requireDone(r.add())
	r.requireDone(r.remove(3))
	r.requireDone(r.add())
	r.requireSpec(3, "[0-9]", "[3]")
}

func TestAPoolThatSomebodyElseChangedIsLeftToThem(t *testing.T) {
	for name, c := range map[string]struct {
		interfere func(poolFixture)
		replicas  int64
		next      string
	}{
		"the replicas changed":          {func(r poolFixture) { r.set(int64(5), "spec", "replicas") }, 5, "[0-9]"},
		"the annotation changed":        {func(r poolFixture) { r.set("[8]", "metadata", "annotations", nextNodeIDsAnnotation) }, 4, "[8]"},
		"the operator chose another id": {func(r poolFixture) { r.setStatusIDs(0, 1, 2, 4) }, 4, "[0-9]"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newPoolFixture(t, "v1")
			r.requireDone(r.add())
			c.interfere(r)
			r.requireInterference(r.remove(0))
			r.requireDone(r.restore(0))
			r.requireDone(r.release())
			r.requireSpec(c.replicas, c.next, "")
		})
	}
}

func TestRestoreMemberNamesTheReplicaCountThatItWaitsFor(t *testing.T) {
	r := newPoolFixture(t, "v1")
	r.requireDone(r.add())
	r.setStatusIDs(0, 1, 2, 3)
	r.requireDone(r.remove(0))
	r.setStatusIDs(1, 2, 3)
	r.set(int64(5), "spec", "replicas")
	_, err := r.restore(0)
	var interference *kube.InterferenceError
	require.ErrorAs(t, err, &interference)
	assert.Regexp(t, "replicas to 3.*An abort waits", interference.Fix)

	r.set(int64(3), "spec", "replicas")
	r.requirePending(r.restore(0))
	r.requireSpec(4, "[0]", "")
}

func TestTriggeringAReconciliationLeavesNoAnnotation(t *testing.T) {
	r := newPoolFixture(t, "v1")
	require.NoError(t, kind.AfterDiskDeleted(t.Context(), r.as(us), member(0)))
	assert.Contains(t, string(r.custom.Actions()[1].(clienttesting.PatchAction).GetPatch()), "decant/prompt")
	assert.Equal(t, map[string]string{nextNodeIDsAnnotation: "[0-9]"}, r.read().GetAnnotations())
}

func TestStrimzisResourcesAreReadOnlyBesideItsPods(t *testing.T) {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "old-0"}}
	for _, scope := range []kube.Scope{{}, {Node: "old-0"}, {Namespace: namespace}} {
		without := newPoolFixtureWith(t, "v1", node, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "other"}, Spec: corev1.PodSpec{NodeName: "old-0"}})
		_, err := without.Read(t.Context(), scope)
		require.NoError(t, err)
		assert.Empty(t, without.custom.Actions())

		r := newPoolFixtureWith(t, "v1beta2", node, strimziPod())
		objects, err := r.Read(t.Context(), scope)
		require.NoError(t, err)
		name, _ := objects.WorkloadAnnotations(strimziPod())
		assert.Equal(t, "KafkaNodePool streaming/brokers", name)

		r.custom.PrependReactor("list", "*", func(clienttesting.Action) (bool, runtime.Object, error) {
			return true, nil, apierrors.NewForbidden(r.resource.GroupResource(), "", assert.AnError)
		})
		_, err = r.Read(t.Context(), scope)
		assert.Equal(t, scope.Namespace != "", err != nil, "only a read of that one namespace fails")
	}
}

func TestLeftoversCoverANamespaceWithoutStatefulSets(t *testing.T) {
	r := newPoolFixture(t, "v1")
	require.NoError(t, r.LockCluster(t.Context(), us, cluster))
	r.requireDone(r.add())
	runs, err := r.Leftovers(t.Context())
	require.NoError(t, err)
	require.Len(t, runs, 1)
	assert.Equal(t, []model.ClusterRef{cluster}, runs[0].Locks)
	assert.Equal(t, []string{"streaming/events-brokers-3"}, runs[0].SurgeBrokers)
}

func TestATemporaryPoolIsDeletedOnlyOnceTheOperatorShowsItEmpty(t *testing.T) {
	for _, version := range []string{"v1", "v1beta2"} {
		r, ctx := newPoolFixture(t, version), t.Context()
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
		r.requireDone(kind.PrepareSurge(ctx, r.as(us), model.Surge{Cluster: cluster, Pool: "surge", CopyOf: "brokers"}))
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

func TestADryRunNamesDrainCleanerOnlyIfNothingElseRefuses(t *testing.T) {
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
		"only Drain Cleaner refuses":            {own: cleaner, other: conflict, says: "rolled", drainCleaner: true},
		"Drain Cleaner hides another webhook":   {own: cleaner, other: freeze, says: "not today"},
		"Drain Cleaner hides the PDB":           {own: cleaner, other: apierrors.NewTooManyRequests("Cannot evict pod.", 10), says: "Cannot evict"},
		"another webhook answers first":         {own: freeze, says: "not today"},
		"two PDBs":                              {own: internal("This pod has more than one PodDisruptionBudget"), says: "more than one"},
		"an old release, and the PDB allows it": {own: cleaner, other: cleaner, allowed: 1, says: "rolled", drainCleaner: true},
		"an old release, and the PDB refuses":   {own: cleaner, other: cleaner, says: "PodDisruptionBudget events-kafka"},
	} {
		client, api := newClient(&policyv1.PodDisruptionBudget{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "events-kafka"},
			Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}}, Status: policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: c.allowed},
		})
		api.PrependReactor("create", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
			options := action.(clienttesting.CreateAction).GetObject().(*policyv1.Eviction).DeleteOptions
			assert.Equal(t, []string{metav1.DryRunAll}, options.DryRun, name)
			return true, nil, map[bool]error{true: c.own, false: c.other}[*options.Preconditions.UID == "recorded"]
		})
		refusal, err := client.DryRunEvict(t.Context(), strimziPod())
		require.NoError(t, err, name)
		assert.Contains(t, refusal.Message, c.says, name)
		assert.Equal(t, c.drainCleaner, refusal.Interceptor != "", name)
	}
}

func TestRestoreRemovedSkipsABrokerWhosePVCWasDeletedSinceItWasRead(t *testing.T) {
	pool := &strimzi.NodePool{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "brokers"}}
	pool.Spec.Replicas, pool.Spec.Storage.Type, pool.Status.NodeIDs = 1, "persistent-claim", []int32{1}
	us.Annotate(&pool.ObjectMeta)
	pool.Annotations["decant/node-ids"] = `{"cluster":"streaming/broker","ids":[1],"successors":{"0":1}}`
	pvc := corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "data-" + pool.PodName(0), UID: "recorded"}}
	for _, live := range [][]runtime.Object{{&pvc}, nil} {
		r := newPoolFixtureWith(t, "v1", live...)
		_, _ = kind.RestoreRemoved(t.Context(), r.as(us), inventory.Objects{PVCs: []corev1.PersistentVolumeClaim{pvc}, Custom: []metav1.Object{pool}}, cluster)
		require.Equal(t, live != nil, len(r.custom.Actions()) > 0, "whether the pool was accessed")
	}
}
