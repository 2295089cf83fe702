package kube_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
)

func TestALateAttemptMarksNoNode(t *testing.T) {
	ctx, owner, cluster := t.Context(), kube.Owner{Upgrade: "test", Run: "first"}, model.ClusterRef{Namespace: "streaming", Name: "broker"}
	client, _ := newClient(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "peer"}})
	require.NoError(t, client.LockCluster(ctx, owner, cluster))
	nodes, late := []string{"peer"}, func() error { return assert.AnError }

	require.ErrorIs(t, client.TaintForSeparation(ctx, owner, model.Separation{Cluster: cluster, Pods: []string{"broker-0"}}, nodes, late), assert.AnError)
	require.ErrorIs(t, client.LockNodes(ctx, owner, nil, nodes, late), assert.AnError)
	require.ErrorIs(t, client.FenceNodeWrites(ctx, nodes, late), assert.AnError)

	node := readNode(t, client, "peer")
	assert.Empty(t, node.Spec.Taints)
	assert.Empty(t, node.Annotations)
}
