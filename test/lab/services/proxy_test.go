package services

import (
	"io"
	"log/slog"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/decant/decant/test/lab/loopback"
)

func TestServiceForwardsOnlyToItsReadyPods(t *testing.T) {
	network, err := loopback.Reserve()
	require.NoError(t, err)
	defer network.Release()
	factory := informers.NewSharedInformerFactory(fake.NewClientset(), 0)
	proxy, err := NewProxy(factory, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	defer proxy.Close()

	// The test fills the caches itself, so that it knows what the proxy has seen.
	pods, services := factory.Core().V1().Pods().Informer().GetStore(), factory.Core().V1().Services().Informer().GetStore()
	web := map[string]string{"app": "web"}
	for name, change := range map[string]func(*corev1.Pod){
		"first":       func(*corev1.Pod) {},
		"second":      func(*corev1.Pod) {},
		"unready":     func(pod *corev1.Pod) { pod.Status.Conditions[0].Status = corev1.ConditionFalse },
		"terminating": func(pod *corev1.Pod) { pod.DeletionTimestamp = new(metav1.Now()) },
		"unselected":  func(pod *corev1.Pod) { pod.Labels = nil },
		"elsewhere":   func(pod *corev1.Pod) { pod.Namespace = "other" },
	} {
		ip := network.PodIP("space", name)
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "space", Name: name, Labels: web},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Ports: []corev1.ContainerPort{{Name: "http", ContainerPort: serveName(t, ip, name)}}}}},
			Status:     corev1.PodStatus{PodIP: ip, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
		}
		change(pod)
		require.NoError(t, pods.Add(pod))
	}
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "space", Name: "web"}, Spec: corev1.ServiceSpec{
		ClusterIP: network.Host(), Selector: web, Ports: []corev1.ServicePort{{
			Protocol: corev1.ProtocolTCP, Port: 18080, TargetPort: intstr.FromString("http"),
		}},
	}}
	require.NoError(t, services.Add(service))
	proxy.syncListeners()

	answers := map[string]bool{}
	for range 100 {
		conn, err := net.Dial("tcp", address(network.Host(), 18080))
		require.NoError(t, err)
		require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
		answer, err := io.ReadAll(conn)
		require.NoError(t, err)
		require.NoError(t, conn.Close())
		answers[string(answer)] = true
	}
	assert.Equal(t, map[string]bool{"first": true, "second": true}, answers)

	require.NoError(t, services.Delete(service))
	proxy.syncListeners()
	_, err = net.Dial("tcp", address(network.Host(), 18080))
	assert.Error(t, err)
}

// serveName listens on a free port, and writes the name to each connection.
func serveName(t *testing.T, ip, name string) (port int32) {
	listener, err := net.Listen("tcp", address(ip, 0))
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = io.WriteString(conn, name)
			_ = conn.Close()
		}
	}()
	return int32(listener.Addr().(*net.TCPAddr).Port)
}
