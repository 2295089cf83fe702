package statefulset_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/kube/kubetest"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/workload"
	"github.com/decant/decant/internal/workload/statefulset"
)

const namespace = "streaming"

var (
	us      = kube.Owner{Upgrade: "ours", Run: "run-1"}
	them    = kube.Owner{Upgrade: "theirs", Run: "run-3"}
	cluster = model.ClusterRef{Namespace: namespace, Name: "broker", System: "kafka", ID: "cluster-1"}
)

func newClient(objects ...runtime.Object) (*kube.Client, *fake.Clientset) {
	api := fake.NewSimpleClientset(objects...)
	return kubetest.New(api), api
}

const oneAddress = `rpk set redpanda.advertised_kafka_api[0] inside
ADVERTISED_KAFKA_ADDRESSES=()
ADVERTISED_KAFKA_ADDRESSES+=("{${SERVICE_NAME}}")
rpk set outside "${ADVERTISED_KAFKA_ADDRESSES[$POD_ORDINAL]}"`

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: namespace, Name: name} }

// surgeFixture is a locked cluster of one broker.
type surgeFixture struct {
	*kube.Client
	t   *testing.T
	api *fake.Clientset
}

func newSurgeFixture(t *testing.T, objects ...runtime.Object) surgeFixture {
	client, api := newClient(append(objects,
		&appsv1.StatefulSet{ObjectMeta: named("broker"), Spec: appsv1.StatefulSetSpec{Replicas: new(int32(1))}},
		&corev1.Secret{ObjectMeta: named("script"), Data: map[string][]byte{"configurator.sh": []byte(oneAddress)}})...)
	require.NoError(t, client.LockCluster(t.Context(), us, cluster))
	return surgeFixture{client, t, api}
}

func (r surgeFixture) as(owner kube.Owner) workload.Access {
	return workload.Access{Kube: r.Client, Owner: owner}
}

func (r surgeFixture) addService() error {
	return statefulset.AddService(r.t.Context(), r.as(us), cluster, workload.SurgeObject{Kind: "Service", Name: "lb-1", StatefulSet: "broker", Position: 1}, r.API().CoreV1().Services(namespace),
		&corev1.Service{ObjectMeta: named("lb-1")})
}

func (r surgeFixture) addAll() {
	ctx := r.t.Context()
	for range 2 {
		require.NoError(r.t, r.addService())
		require.NoError(r.t, statefulset.ExtendScript(ctx, r.as(us), model.Surge{Cluster: cluster, StatefulSet: "broker", ScriptSecret: "script"}, 2))
		require.NoError(r.t, statefulset.AddConfigMap(ctx, r.as(us), cluster, workload.SurgeObject{Kind: "ConfigMap", Name: "settings", StatefulSet: "copy"}, r.API().CoreV1().ConfigMaps(namespace),
			&corev1.ConfigMap{ObjectMeta: named("settings")}))
		require.NoError(r.t, statefulset.AddStatefulSet(ctx, r.as(us), cluster, workload.SurgeObject{Kind: "StatefulSet", Name: "copy", StatefulSet: "copy"}, r.API().AppsV1().StatefulSets(namespace),
			&appsv1.StatefulSet{ObjectMeta: named("copy"), Spec: appsv1.StatefulSetSpec{Replicas: new(int32(0))}}))
	}
}

// added names the objects of addAll that currently exist.
func (r surgeFixture) added() (names []string) {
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

func TestSurgeObjectsAreRemovedUnlessTheirBrokerStays(t *testing.T) {
	for scaled, expected := range map[string][]string{"": nil, "broker": {"Service lb-1", "Secret script"}, "copy": {"ConfigMap settings", "StatefulSet copy"}} {
		r := newSurgeFixture(t)
		r.addAll()
		require.Len(t, r.added(), 4)
		if set, err := r.StatefulSet(t.Context(), namespace, scaled); err == nil {
			require.NoError(t, r.Scale(t.Context(), us, namespace, scaled, *set.Spec.Replicas, *set.Spec.Replicas+1))
		}
		_, err := workload.RemoveSurgeObjects(t.Context(), r.as(them), cluster)
		require.NoError(t, err)
		require.Len(t, r.added(), 4, "another upgrade removes nothing")
		for range 2 {
			kept, err := workload.RemoveSurgeObjects(t.Context(), r.as(us), cluster)
			require.NoError(t, err)
			assert.ElementsMatch(t, expected, kept)
			assert.Equal(t, expected, r.added())
		}
	}
}

func TestAUsersOwnServiceIsNeitherTakenOverNorDeleted(t *testing.T) {
	r := newSurgeFixture(t, &corev1.Service{ObjectMeta: named("lb-1")})
	require.ErrorAs(t, r.addService(), new(*kube.InterferenceError))
	_, err := workload.RemoveSurgeObjects(t.Context(), r.as(us), cluster)
	require.NoError(t, err)
	assert.Equal(t, []string{"Service lb-1"}, r.added())
}

func TestThePermissionToPatchASecretNamesTheSecret(t *testing.T) {
	assert.Equal(t, []kube.Permission{{Namespace: namespace, Resource: "secrets", Name: "script", Verb: "patch"}}, statefulset.Kind{}.SurgePermissions(model.Surge{Cluster: cluster, ScriptSecret: "script"}))
	assert.Empty(t, statefulset.Kind{}.SurgePermissions(model.Surge{Cluster: cluster}))
}
