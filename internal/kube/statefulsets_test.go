package kube_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/kube"
)

func newSet(replicas int32) *appsv1.StatefulSet {
	return &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "broker"}, Spec: appsv1.StatefulSetSpec{Replicas: &replicas}}
}

func readSet(t *testing.T, client *kube.Client) *appsv1.StatefulSet {
	t.Helper()
	set, err := client.StatefulSet(t.Context(), namespace, "broker")
	require.NoError(t, err)
	return set
}

func TestScaleIsSafeToRepeatAndRemembersTheFirstCount(t *testing.T) {
	client, _ := newClient(newSet(3))
	for _, step := range [][2]int32{{3, 5}, {3, 5}, {5, 4}, {5, 4}, {4, 3}, {4, 3}} {
		require.NoError(t, client.Scale(t.Context(), us, namespace, "broker", step[0], step[1]))
		require.NoError(t, client.RemoveSurgeRecords(t.Context(), them, namespace))
		set := readSet(t, client)
		record, _ := kube.SurgeRecordOf(us, set)
		assert.Equal(t, kube.SurgeRecord{Before: 3, Current: step[1], Highest: 5}, record)
		assert.Equal(t, step[1], *set.Spec.Replicas)
	}
	require.NoError(t, client.RemoveSurgeRecords(t.Context(), us, namespace))
	assert.Empty(t, readSet(t, client).Annotations)
}

func TestScaleLeavesSomebodyElsesCount(t *testing.T) {
	for name, c := range map[string]struct {
		surged           bool
		theirs, from, to int32
	}{
		"raised before the surge":             {false, 6, 3, 4},
		"raised to the very count of a surge": {false, 4, 3, 4},
		"raised during the surge":             {true, 5, 4, 3},
		"lowered during the surge":            {true, 3, 4, 3},
	} {
		client, api := newClient(newSet(3))
		if c.surged {
			require.NoError(t, client.Scale(t.Context(), us, namespace, "broker", 3, 4))
		}
		set := readSet(t, client)
		set.Spec.Replicas = &c.theirs
		_, err := api.AppsV1().StatefulSets(namespace).Update(t.Context(), set, metav1.UpdateOptions{})
		require.NoError(t, err)

		assert.ErrorAs(t, client.Scale(t.Context(), us, namespace, "broker", c.from, c.to), new(*kube.InterferenceError), name)
		assert.Equal(t, c.theirs, *readSet(t, client).Spec.Replicas, name)
	}
}

func TestScaleBackUndoesOnlyOurOwnScalingDown(t *testing.T) {
	client, _ := newClient(newSet(3))
	require.ErrorAs(t, client.UndoScaleDown(t.Context(), us, namespace, "broker", 3), new(*kube.InterferenceError), "it never had that pod")
	require.NoError(t, client.Scale(t.Context(), us, namespace, "broker", 3, 1))
	require.ErrorAs(t, client.UndoScaleDown(t.Context(), them, namespace, "broker", 1), new(*kube.InterferenceError))
	for _, step := range [][2]int32{{1, 2}, {2, 3}, {2, 3}, {1, 3}} {
		require.NoError(t, client.UndoScaleDown(t.Context(), us, namespace, "broker", step[0]))
		assert.Equal(t, step[1], *readSet(t, client).Spec.Replicas)
	}
}
