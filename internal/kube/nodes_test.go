package kube_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clienttesting "k8s.io/client-go/testing"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
)

var (
	machine   = model.Machine{Node: "old-0", UID: "recorded"}
	userTaint = corev1.Taint{Key: "dedicated", Effect: corev1.TaintEffectNoSchedule}
)

func newNode(name string) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: machine.UID, ResourceVersion: "41", Annotations: map[string]string{"team": "data"}},
		Spec:       corev1.NodeSpec{Taints: []corev1.Taint{userTaint}},
	}
}

func errOf(_ bool, err error) error { return err }

func readNode(t *testing.T, client *kube.Client, name string) *corev1.Node {
	t.Helper()
	node, err := client.Node(t.Context(), name)
	require.NoError(t, err)
	return node
}

func TestReleaseRemovesOnlyDecantsOwnCordon(t *testing.T) {
	for _, cordoned := range []bool{false, true} {
		before := newNode(machine.Node)
		before.Spec.Unschedulable = cordoned
		client, _ := newClient(before)
		for range 2 {
			require.NoError(t, client.LockNodes(t.Context(), us, []string{machine.Node}, nil))
			require.NoError(t, errOf(client.Cordon(t.Context(), us, machine)))
		}
		assert.True(t, readNode(t, client, machine.Node).Spec.Unschedulable)

		require.NoError(t, client.ReleaseNodes(t.Context(), us))
		require.ErrorAs(t, errOf(client.Cordon(t.Context(), us, machine)), new(*kube.InterferenceError), "a late attempt")
		after := readNode(t, client, machine.Node)
		assert.Equal(t, before.Spec, after.Spec)
		assert.Equal(t, before.Annotations, after.Annotations)
	}
}

func TestAnotherUpgradeCanNeitherLockNorReleaseALockedNode(t *testing.T) {
	client, _ := newClient(newNode(machine.Node))
	require.NoError(t, client.LockNodes(t.Context(), us, []string{machine.Node}, nil))
	require.NoError(t, errOf(client.Cordon(t.Context(), us, machine)))
	for _, other := range []kube.Owner{them, sameID} {
		var locked *kube.LockedError
		require.ErrorAs(t, client.LockNodes(t.Context(), other, []string{machine.Node}, nil), &locked)
		assert.Equal(t, us.Upgrade, locked.Holder)
		require.NoError(t, client.ReleaseNodes(t.Context(), other))
		assert.NoError(t, kube.RequireCordon(us, machine, readNode(t, client, machine.Node)))
	}
}

func TestNodeLockIsConditionalOnTheVersionRead(t *testing.T) {
	client, api := newClient(newNode(machine.Node))
	require.NoError(t, client.LockNodes(t.Context(), us, []string{machine.Node}, nil))
	assert.Contains(t, string(api.Actions()[1].(clienttesting.PatchAction).GetPatch()), `"resourceVersion":"41"`)
}

func TestInterferenceWithTheCordonIsNoticed(t *testing.T) {
	client, _ := newClient(newNode(machine.Node))
	interference := new(*kube.InterferenceError)
	require.NoError(t, client.LockNodes(t.Context(), us, []string{machine.Node}, nil))
	replaced := model.Machine{Node: machine.Node, UID: "predecessor"}
	exists, err := client.Cordon(t.Context(), us, replaced)
	require.NoError(t, err)
	require.False(t, exists, "a node with another UID is another machine")
	require.ErrorAs(t, kube.RequireCordon(us, machine, readNode(t, client, machine.Node)), interference, "not cordoned")

	require.NoError(t, errOf(client.Cordon(t.Context(), us, machine)))
	node := readNode(t, client, machine.Node)
	assert.ErrorAs(t, kube.RequireCordon(us, replaced, node), interference)
	assert.ErrorAs(t, kube.RequireCordon(them, machine, node), interference)
	assert.ErrorAs(t, kube.RequireCordon(us, machine, nil), interference)
	node.Spec.Unschedulable = false
	assert.ErrorContains(t, kube.RequireCordon(us, machine, node), "uncordoned")
}

func TestAvoidTaintsArePreferNoScheduleAndSeparateForEachOwner(t *testing.T) {
	client, _ := newClient(newNode("locked"), newNode("next"), newNode("free"))
	added := func() map[string]int {
		counts := map[string]int{}
		for _, name := range []string{"locked", "next", "free"} {
			taints := readNode(t, client, name).Spec.Taints
			assert.Equal(t, userTaint, taints[0])
			for _, taint := range taints[1:] {
				assert.Equal(t, corev1.TaintEffectPreferNoSchedule, taint.Effect)
				counts[name]++
			}
		}
		return counts
	}
	require.NoError(t, client.LockNodes(t.Context(), us, []string{"locked"}, nil))
	require.NoError(t, client.LockNodes(t.Context(), sameID, []string{"next"}, nil))
	for _, owner := range []kube.Owner{us, us, sameID} {
		require.NoError(t, client.SetAvoidTaints(t.Context(), owner, []string{"next", "deleted"}))
	}
	assert.Equal(t, map[string]int{"locked": 1, "next": 2}, added())

	require.NoError(t, client.SetAvoidTaints(t.Context(), us, []string{"free"}))
	assert.Equal(t, map[string]int{"locked": 1, "next": 1, "free": 1}, added())

	require.NoError(t, client.SetAvoidTaints(t.Context(), us, nil, "locked"))
	require.NoError(t, client.Uncordon(t.Context(), us, "locked"))
	assert.Equal(t, map[string]int{"locked": 1, "next": 1}, added(), "a node of another rack is still avoided once it is upgraded")

	require.NoError(t, client.ReleaseNodes(t.Context(), us))
	require.NoError(t, client.SetAvoidTaints(t.Context(), us, nil), "a late attempt")
	assert.Equal(t, map[string]int{"next": 1}, added())
	assert.False(t, us.HasLocked(readNode(t, client, "locked")))
}
