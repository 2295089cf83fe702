package kube_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/plan"
)

func TestANewPodIsKeptOutOnlyByItsOwnSeparation(t *testing.T) {
	ctx, owner, cluster := t.Context(), kube.Owner{Upgrade: "test", Run: "first"}, plan.ClusterRef{Namespace: "streaming", Name: "broker"}
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "streaming", Name: "broker-1"}}
	client, _ := newClient(pod, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "peer"}}, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "spare"}},
		&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "theirs"}, Spec: corev1.NodeSpec{Taints: []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}}})
	require.NoError(t, client.LockCluster(ctx, owner, cluster))
	wanted := func() error { return nil }
	late, own := plan.Separation{Cluster: cluster, Pods: []string{"broker-0"}}, plan.Separation{Cluster: cluster, Pods: []string{"broker-1"}}
	require.NoError(t, client.TaintApart(ctx, owner, late, []string{"peer", "spare"}, wanted))
	require.NoError(t, client.TaintApart(ctx, owner, own, []string{"peer"}, wanted))
	nodes, err := client.Nodes(ctx)
	require.NoError(t, err)

	require.NoError(t, client.ExemptFromOtherSeparations(ctx, owner, own, nodes, pod))

	pod, err = client.Pod(ctx, pod.Namespace, pod.Name)
	require.NoError(t, err)
	closed := map[string]int{}
	for _, node := range nodes {
		for _, taint := range node.Spec.Taints {
			if !plan.Tolerates(&pod.Spec, taint) {
				closed[node.Name]++
			}
		}
	}
	assert.Equal(t, map[string]int{"peer": 1, "theirs": 1}, closed)
}

func TestALateAttemptTaintsNoNode(t *testing.T) {
	ctx, owner, cluster := t.Context(), kube.Owner{Upgrade: "test", Run: "first"}, plan.ClusterRef{Namespace: "streaming", Name: "broker"}
	client, _ := newClient(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "peer"}})
	require.NoError(t, client.LockCluster(ctx, owner, cluster))

	err := client.TaintApart(ctx, owner, plan.Separation{Cluster: cluster, Pods: []string{"broker-0"}}, []string{"peer"}, func() error { return assert.AnError })

	require.ErrorIs(t, err, assert.AnError)
	node, err := client.Node(ctx, "peer")
	require.NoError(t, err)
	assert.Empty(t, node.Spec.Taints)
}
