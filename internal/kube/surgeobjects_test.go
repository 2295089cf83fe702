package kube_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
)

const oneAddress = `rpk set redpanda.advertised_kafka_api[0] inside
ADVERTISED_KAFKA_ADDRESSES=()
ADVERTISED_KAFKA_ADDRESSES+=("{${SERVICE_NAME}}")
rpk set outside "${ADVERTISED_KAFKA_ADDRESSES[$POD_ORDINAL]}"`

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: namespace, Name: name} }

// surgeRig is a locked cluster of one broker.
type surgeRig struct {
	*kube.Client
	t   *testing.T
	api *fake.Clientset
}

func newSurgeRig(t *testing.T, objects ...runtime.Object) surgeRig {
	client, api := newClient(append(objects,
		&appsv1.StatefulSet{ObjectMeta: named("broker"), Spec: appsv1.StatefulSetSpec{Replicas: new(int32(1))}},
		&corev1.Secret{ObjectMeta: named("script"), Data: map[string][]byte{"configurator.sh": []byte(oneAddress)}})...)
	require.NoError(t, client.LockCluster(t.Context(), us, cluster))
	return surgeRig{client, t, api}
}

func (r surgeRig) addService() error {
	return r.AddService(r.t.Context(), us, cluster, kube.NeededBy{StatefulSet: "broker", Position: 1}, &corev1.Service{ObjectMeta: named("lb-1")})
}

func (r surgeRig) addAll() {
	ctx := r.t.Context()
	for range 2 {
		require.NoError(r.t, r.addService())
		require.NoError(r.t, r.ExtendScript(ctx, us, cluster, kube.NeededBy{StatefulSet: "broker"}, "script", 2))
		require.NoError(r.t, r.AddConfigMap(ctx, us, cluster, kube.NeededBy{StatefulSet: "copy"}, &corev1.ConfigMap{ObjectMeta: named("settings")}))
		require.NoError(r.t, r.AddStatefulSet(ctx, us, cluster, &appsv1.StatefulSet{ObjectMeta: named("copy"), Spec: appsv1.StatefulSetSpec{Replicas: new(int32(0))}}))
	}
}

// added names what exists of that.
func (r surgeRig) added() (names []string) {
	ctx, core := r.t.Context(), r.api.CoreV1()
	if _, err := core.Services(namespace).Get(ctx, "lb-1", metav1.GetOptions{}); err == nil {
		names = append(names, "Service lb-1")
	}
	if script, _ := r.Secret(ctx, namespace, "script"); string(script["configurator.sh"]) != oneAddress {
		names = append(names, "Secret script")
	}
	if _, err := r.ConfigMap(ctx, namespace, "settings"); err == nil {
		names = append(names, "ConfigMap settings")
	}
	if _, err := r.StatefulSet(ctx, namespace, "copy"); err == nil {
		names = append(names, "StatefulSet copy")
	}
	return names
}

func TestWhatWasAddedForASurgeGoesUnlessItsBrokerStays(t *testing.T) {
	for scaled, expected := range map[string][]string{"": nil, "broker": {"Service lb-1", "Secret script"}, "copy": {"ConfigMap settings", "StatefulSet copy"}} {
		r := newSurgeRig(t)
		r.addAll()
		require.Len(t, r.added(), 4)
		if set, err := r.StatefulSet(t.Context(), namespace, scaled); err == nil {
			require.NoError(t, r.Scale(t.Context(), us, namespace, scaled, *set.Spec.Replicas, *set.Spec.Replicas+1))
		}
		_, err := r.RemoveSurgeObjects(t.Context(), them, cluster)
		require.NoError(t, err)
		require.Len(t, r.added(), 4, "another upgrade removes nothing")
		for range 2 {
			kept, err := r.RemoveSurgeObjects(t.Context(), us, cluster)
			require.NoError(t, err)
			assert.ElementsMatch(t, expected, kept)
			assert.Equal(t, expected, r.added())
		}
	}
}

func TestAUsersOwnServiceIsNeitherTakenOverNorDeleted(t *testing.T) {
	r := newSurgeRig(t, &corev1.Service{ObjectMeta: named("lb-1")})
	require.ErrorAs(t, r.addService(), new(*kube.InterferenceError))
	_, err := r.RemoveSurgeObjects(t.Context(), us, cluster)
	require.NoError(t, err)
	assert.Equal(t, []string{"Service lb-1"}, r.added())
}

func TestTheRightToWriteASecretIsAskedForByName(t *testing.T) {
	assert.Equal(t, []kube.Permission{{Namespace: namespace, Resource: "secrets", Name: "script", Verb: "patch"}}, kube.SurgeNeeds([]model.Surge{{Cluster: cluster, ScriptSecret: "script"}}))
	assert.Empty(t, kube.SurgeNeeds([]model.Surge{{Cluster: cluster}}))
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
		require.NoError(t, r.AddBrokerPool(ctx, us, cluster, "surge", "brokers"))
		pool, err := pools.Get(ctx, "surge", metav1.GetOptions{})
		require.NoError(t, err)
		assert.Equal(t, map[string]any{"replicas": int64(0), "roles": []any{"broker"}, "storage": map[string]any{"volumes": []any{map[string]any{"size": "1Ti"}}}}, pool.Object["spec"])

		change("surge", []any{int64(3)}, "status", "nodeIds")
		kept, err := r.RemoveSurgeObjects(ctx, us, cluster)
		require.NoError(t, err)
		assert.Equal(t, []string{"KafkaNodePool surge"}, kept)

		change("surge", []any{}, "status", "nodeIds")
		kept, err = r.RemoveSurgeObjects(ctx, us, cluster)
		require.NoError(t, err)
		assert.Empty(t, kept)
		_, err = pools.Get(ctx, "surge", metav1.GetOptions{})
		assert.Error(t, err)
	}
}
