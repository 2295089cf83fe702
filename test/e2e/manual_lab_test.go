package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/test/lab/audit"
)

// manualLab is a lab without Decant, in which the test itself does what an upgrade would do.
type manualLab struct {
	*lab.Lab
	t *testing.T
}

func (b manualLab) await(what string, condition func(context.Context) bool) {
	b.t.Helper()
	waitFor(b.t.Context(), b.t, what, condition)
}

func (b manualLab) scale(set string, replicas int) {
	b.t.Helper()
	patch := fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, replicas)
	_, err := b.Client.AppsV1().StatefulSets(lab.Namespace).Patch(b.t.Context(), set, types.MergePatchType, patch, metav1.PatchOptions{})
	require.NoError(b.t, err)
}

func (b manualLab) replicasOf(set string) int32 {
	b.t.Helper()
	scale, err := b.Client.AppsV1().StatefulSets(lab.Namespace).GetScale(b.t.Context(), set, metav1.GetOptions{})
	require.NoError(b.t, err)
	return scale.Spec.Replicas
}

func (b manualLab) awaitReplicas(set string, replicas int32) {
	b.t.Helper()
	b.await(fmt.Sprintf("%d replicas of %s", replicas, set), func(context.Context) bool { return b.replicasOf(set) == replicas })
}

func (b manualLab) podNamed(name string) *corev1.Pod {
	b.t.Helper()
	pod, err := b.Client.CoreV1().Pods(lab.Namespace).Get(b.t.Context(), name, metav1.GetOptions{})
	require.NoError(b.t, err)
	return pod
}

func (b manualLab) awaitLog(pod, text string) {
	b.t.Helper()
	b.await(fmt.Sprintf("%q in the log of %s", text, pod), func(ctx context.Context) bool {
		container := "kafka"
		if b.Redpanda != nil {
			container = "redpanda"
		}
		log, err := b.Client.CoreV1().Pods(lab.Namespace).GetLogs(pod, &corev1.PodLogOptions{Container: container}).DoRaw(ctx)
		return err == nil && strings.Contains(string(log), text)
	})
}

// copyService creates a copy of a Service, without the addresses and node ports that Kubernetes assigned to the
// original.
func (b manualLab) copyService(from, name string, change func(*corev1.Service)) {
	b.t.Helper()
	services := b.Client.CoreV1().Services(lab.Namespace)
	model, err := services.Get(b.t.Context(), from, metav1.GetOptions{})
	require.NoError(b.t, err)
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.ServiceSpec{Type: model.Spec.Type, Selector: model.Spec.Selector, Ports: model.Spec.Ports, PublishNotReadyAddresses: model.Spec.PublishNotReadyAddresses},
	}
	for i := range service.Spec.Ports {
		service.Spec.Ports[i].NodePort = 0
	}
	change(service)
	_, err = services.Create(b.t.Context(), service, metav1.CreateOptions{})
	require.NoError(b.t, err)
}

func (b manualLab) awaitViolation(rule audit.Rule) (report audit.Report) {
	b.t.Helper()
	b.await("a violation of "+string(rule), func(context.Context) bool {
		report = auditOf(b.t, b.Lab)
		return report.Violated(rule)
	})
	return report
}
