package kube_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/decant/decant/internal/conflicts/autoscaler"
	"github.com/decant/decant/internal/conflicts/karpenter"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
)

func isProtected(node *corev1.Node) bool {
	return node.Annotations[autoscaler.NoScaleDown] == "true" && node.Annotations[karpenter.DoNotDisrupt] == "true"
}

func TestTheLastOfSeveralUpgradesRemovesScaleDownProtection(t *testing.T) {
	ctx := t.Context()
	rapid.Check(t, func(r *rapid.T) {
		before := newNode(machine.Node)
		for _, key := range []string{autoscaler.NoScaleDown, karpenter.DoNotDisrupt} {
			if value := rapid.SampledFrom([]string{"absent", "true", "false", ""}).Draw(r, key); value != "absent" {
				before.Annotations[key] = value
			}
		}
		client, _ := newClient(before)
		owners, protecting := []kube.Owner{us, sameID, them}, map[kube.Owner]bool{}
		for _, owner := range rapid.SliceOfN(rapid.SampledFrom(owners), 1, 10).Draw(r, "owners") {
			own := model.ClusterRef{Namespace: namespace, ID: owner.Run}
			require.NoError(r, client.LockCluster(ctx, owner, own))
			if rapid.Bool().Draw(r, "protects") {
				protecting[owner] = true
				require.NoError(r, client.ProtectFromScaleDown(ctx, owner, own, []string{machine.Node}))
			} else {
				delete(protecting, owner)
				require.NoError(r, client.ReleaseNodes(ctx, owner))
			}
			if node := readNode(t, client, machine.Node); len(protecting) > 0 {
				require.True(r, isProtected(node))
			} else {
				require.Equal(r, before.Annotations, node.Annotations)
			}
		}
	})
}

func TestAProtectionAnnotationThatAPersonChangedIsLeftAlone(t *testing.T) {
	client, api := newClient(newNode(machine.Node))
	do := steps(t, client, us)
	require.NoError(t, do["lock"]())
	node := readNode(t, client, machine.Node)
	node.Annotations[karpenter.DoNotDisrupt] = "false"
	require.NoError(t, api.Tracker().Update(corev1.SchemeGroupVersion.WithResource("nodes"), node, ""))
	for _, step := range []string{"lock", "cordon", "uncordon", "release"} {
		require.NoError(t, do[step]())
	}
	require.Equal(t, map[string]string{"team": "data", karpenter.DoNotDisrupt: "false"}, readNode(t, client, machine.Node).Annotations)
}

func TestThePoolIsProtectedByTheWritesThatLockIt(t *testing.T) {
	client, api := newClient(newNode("a"), newNode("b"), newNode("skipped"), newNode("other"))
	require.NoError(t, client.LockNodes(t.Context(), us, []string{"a", "b"}, []string{"skipped"}))
	verbs := map[string]int{}
	for _, action := range api.Actions() {
		verbs[action.GetVerb()]++
	}
	require.Equal(t, map[string]int{"get": 1, "list": 1, "patch": 3}, verbs)
	for _, name := range []string{"a", "b", "skipped", "other"} {
		require.Equal(t, name != "other", isProtected(readNode(t, client, name)), name)
	}
}

func TestAllowScaleDownRemovesAllProtectionUntilTheNodeIsUncordoned(t *testing.T) {
	client, _ := newClient(newNode(machine.Node))
	ctx, do := t.Context(), steps(t, client, us)
	read := func() *corev1.Node { return readNode(t, client, machine.Node) }
	theirs := func() error { return client.ProtectFromScaleDown(ctx, them, cluster, []string{machine.Node}) }
	require.NoError(t, errors.Join(client.LockCluster(ctx, them, cluster), theirs(), do["lock"](), do["cordon"]()))

	require.NoError(t, errors.Join(client.AllowScaleDown(ctx, us, read()), theirs()))
	require.NotContains(t, read().Annotations, autoscaler.NoScaleDown)
	require.NotContains(t, read().Annotations, karpenter.DoNotDisrupt)

	require.NoError(t, do["uncordon"]())
	require.NoError(t, client.AllowScaleDown(ctx, us, read()), "a late attempt")
	require.True(t, isProtected(read()))
}

func TestNoNodeIsProtectedOnceTheLockIsReleased(t *testing.T) {
	client, api := newClient(newNode(machine.Node))
	require.NoError(t, client.LockCluster(t.Context(), us, cluster))
	require.NoError(t, client.UnlockCluster(t.Context(), us, cluster))
	require.ErrorAs(t, client.ProtectFromScaleDown(t.Context(), us, cluster, []string{machine.Node}), new(*kube.InterferenceError))
	for _, action := range api.Actions() {
		require.NotEqual(t, "patch", action.GetVerb())
	}
}

func TestANewNodeIsProtectedAtOnceAndCountsAsDownOnlyOnceAdded(t *testing.T) {
	client, _ := newClient(newNode("new"))
	ctx := t.Context()
	adopt := func(stage kube.Stage) error {
		return client.AdoptNode(ctx, us, readNode(t, client, "new"), stage)
	}
	down := func() []model.PoolNode {
		targets, err := client.NotReadyNodes(ctx, us)
		require.NoError(t, err)
		return targets
	}
	require.NoError(t, adopt(kube.StageJoining))
	require.True(t, isProtected(readNode(t, client, "new")))
	require.Empty(t, down())
	runs, err := client.Leftovers(ctx)
	require.NoError(t, err)
	require.Equal(t, []string{"new"}, runs[0].Nodes, "a cleanup finds the node")

	require.NoError(t, errors.Join(adopt(kube.StageAdded), adopt(kube.StageJoining)))
	require.Len(t, down(), 1)

	require.NoError(t, client.ReleaseNodes(ctx, us))
	require.Equal(t, newNode("new").Annotations, readNode(t, client, "new").Annotations)
}
