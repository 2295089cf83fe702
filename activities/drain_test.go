package activities

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/model"
)

func TestADrainWaitsForThePodThatErasesAVolume(t *testing.T) {
	helper := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "local-path-storage", Name: "helper-pod-delete-pvc-0b3f7a52-6c1d-4e8f-9a27-5d4c3b2a1f00"},
		Spec:       corev1.PodSpec{NodeName: "old-1", RestartPolicy: corev1.RestartPolicyNever},
	}
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "old-1", UID: "ready"}}
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	a, in := newActivities(t, helper, node), DrainTarget{Machine: model.MachineOf(node)}
	require.True(t, runAsOwner(t, a.AcquireLocks, LockTargets{Nodes: []string{node.Name}}).Done)
	require.True(t, runAsOwner(t, a.Cordon, in.Machine).Done)
	require.Contains(t, runAsOwner(t, a.Drain, in).Wait.WaitingFor, helper.Name+" to finish")
	require.NoError(t, a.Kube.DeletePod(t.Context(), helper))
	require.True(t, runAsOwner(t, a.Drain, in).Done)
}
