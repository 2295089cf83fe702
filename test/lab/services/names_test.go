package services

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
)

func TestPodHasDNSNameOnlyAsEndpointOfItsHeadlessService(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*corev1.Service, *corev1.Pod)
		named  bool
	}{
		"as a StatefulSet creates it":     {func(*corev1.Service, *corev1.Pod) {}, true},
		"subdomain names another Service": {func(s *corev1.Service, _ *corev1.Pod) { s.Name = "other" }, false},
		"pod is not selected":             {func(_ *corev1.Service, p *corev1.Pod) { p.Labels = nil }, false},
		"pod is not ready":                {func(s *corev1.Service, _ *corev1.Pod) { s.Spec.PublishNotReadyAddresses = false }, false},
	} {
		factory := informers.NewSharedInformerFactory(fake.NewClientset(), 0)
		proxy, err := NewProxy(factory, slog.New(slog.DiscardHandler))
		require.NoError(t, err)
		meta := metav1.ObjectMeta{Namespace: "space", Name: "web", Labels: map[string]string{"app": "web"}}
		service := &corev1.Service{
			ObjectMeta: meta,
			Spec:       corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone, Selector: meta.Labels, PublishNotReadyAddresses: true},
		}
		pod := &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{Hostname: "web-0", Subdomain: "web"}, Status: corev1.PodStatus{PodIP: "127.0.0.9"}}
		c.change(service, pod)
		require.NoError(t, factory.Core().V1().Services().Informer().GetStore().Add(service))
		require.NoError(t, factory.Core().V1().Pods().Informer().GetStore().Add(pod))
		for _, form := range []string{"web-0.web", "web-0.web.space", "web-0.web.space.svc", "web-0.web.space.svc.cluster.local"} {
			assert.Equal(t, c.named, len(proxy.DNSRecords("space")[form]) == 1, "%s: %s", name, form)
		}
	}
}
