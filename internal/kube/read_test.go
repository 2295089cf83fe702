package kube_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"github.com/decant/decant/internal/kube"
)

func TestCSICapacityIsReadOnlyForAPlanWithLocalCSIVolumes(t *testing.T) {
	for name, c := range map[string]struct {
		key   string
		scope kube.Scope
		read  int
	}{
		"a plan":          {"topology.topolvm.io/node", kube.Scope{ForPlanning: true}, 1},
		"any other step":  {"topology.topolvm.io/node", kube.Scope{}, 0},
		"a network class": {corev1.LabelTopologyZone, kube.Scope{ForPlanning: true}, 0},
	} {
		volume := &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{}},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchExpressions: []corev1.NodeSelectorRequirement{{Key: c.key, Operator: corev1.NodeSelectorOpIn, Values: []string{"a"}}},
			}}}},
		}}
		client, _ := newClient(volume, &storagev1.CSINode{}, &storagev1.CSIStorageCapacity{ObjectMeta: metav1.ObjectMeta{Namespace: "topolvm-system"}})
		objects, err := client.Read(t.Context(), c.scope)
		require.NoError(t, err)
		assert.Len(t, objects.CSINodes, c.read, name)
		assert.Len(t, objects.Capacities, c.read, name)
	}
}

func TestReplicasInALongListShareTheirEqualParts(t *testing.T) {
	pod := func(name, value string) *corev1.Pod {
		return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Env: []corev1.EnvVar{{Name: "MODE", Value: value}}}}}}
	}
	stored := []corev1.Pod{*pod("a", "fast"), *pod("b", "fast"), *pod("c", "slow")}
	client, api := newClient()
	api.PrependReactor("list", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
		if action.(clienttesting.ListActionImpl).ListOptions.Continue != "" {
			return true, &corev1.PodList{}, nil
		}
		return true, (&corev1.PodList{ListMeta: metav1.ListMeta{Continue: "more"}, Items: stored}).DeepCopy(), nil
	})
	pods, err := client.Pods(t.Context(), "shop")
	require.NoError(t, err)
	require.Equal(t, stored, pods)
	assert.Same(t, &pods[0].Spec.Containers[0].Env[0], &pods[1].Spec.Containers[0].Env[0])
}

func TestReadAroundTakesOnlyStatelessPodsFromTheCache(t *testing.T) {
	pod := func(namespace, name, node string) corev1.Pod {
		return corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Spec: corev1.PodSpec{NodeName: node}}
	}
	web, staleDatabase, database, broker := pod("shop", "web", "old-0"), pod("data", "db", "old-0"), pod("data", "db", "old-1"), pod("streaming", "broker-0", "old-0")
	client, api := newClient(&web, &database, &broker)
	api.PrependReactor("list", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
		if action.GetNamespace() != "" {
			return false, nil, nil
		}
		assert.Equal(t, "0", action.(clienttesting.ListActionImpl).ListOptions.ResourceVersion)
		return true, &corev1.PodList{Items: []corev1.Pod{staleDatabase, web}}, nil
	})
	objects, err := client.ReadForNode(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "old-0"}}, func(pod *corev1.Pod) bool { return pod.Name == "db" }, "streaming")
	require.NoError(t, err)
	assert.ElementsMatch(t, []corev1.Pod{web, database, broker}, objects.Pods)
}
