package outside

import (
	"context"
	"io"
	"log/slog"
	"net"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/decant/decant/test/lab/loopback"
	"github.com/decant/decant/test/lab/services"
)

const timeout, tick = time.Minute, 10 * time.Millisecond

// newEnvironment returns an environment with the nodes a and b. The pod web runs on node a, and writes "hello" to each
// connection on port 18080.
func newEnvironment(t *testing.T, service corev1.ServiceSpec) *Environment {
	network, err := loopback.Reserve()
	require.NoError(t, err)
	t.Cleanup(network.Release)
	web := map[string]string{"app": "web"}
	service.ClusterIP, service.Selector, service.PublishNotReadyAddresses = network.Host(), web, true
	service.Ports = []corev1.ServicePort{{Protocol: corev1.ProtocolTCP, Port: 18081, NodePort: 31081, TargetPort: intstr.FromInt(18080)}}
	objects := []runtime.Object{
		&corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Namespace: "space", Name: "web", Annotations: map[string]string{HostnameAnnotation: "web.example.com"}},
			Spec:       service,
		},
		&corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "space", Name: "web", Labels: web}, Spec: corev1.PodSpec{NodeName: "a"},
			Status: corev1.PodStatus{PodIP: network.PodIP("space", "web"), HostIP: network.NodeIP("a")},
		},
	}
	for _, name := range []string{"a", "b"} {
		objects = append(objects, &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Address: network.NodeIP(name)}}},
		})
	}
	listener, err := net.Listen("tcp", network.PodIP("space", "web")+":18080")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = io.WriteString(conn, "hello")
			_ = conn.Close()
		}
	}()

	client, log := fake.NewClientset(objects...), slog.New(slog.DiscardHandler)
	factory := informers.NewSharedInformerFactory(client, 0)
	proxy, err := services.NewProxy(factory, log)
	require.NoError(t, err)
	t.Cleanup(proxy.Close)
	environment, err := New(client, factory, network, log)
	require.NoError(t, err)
	t.Cleanup(environment.Close)
	factory.Start(t.Context().Done())
	factory.WaitForCacheSync(t.Context().Done())
	return environment
}

func (e *Environment) reachesPod(ctx context.Context, address string) bool {
	conn, err := e.Dial(ctx, "tcp", address)
	if err != nil {
		return false
	}
	defer conn.Close()
	greeting, _ := io.ReadAll(conn)
	return string(greeting) == "hello"
}

func (e *Environment) queryDNS(t *testing.T, name string) *dns.Msg {
	reply, _, err := (&dns.Client{Timeout: timeout}).Exchange(new(dns.Msg).SetQuestion(name, dns.TypeA), e.Nameserver)
	require.NoError(t, err)
	return reply
}

func TestLoadBalancerAndRecordAppearAfterDelayAndAreDeletedWithService(t *testing.T) {
	t.Parallel()
	e := newEnvironment(t, corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer})
	e.sync(t.Context(), time.Now())
	service, err := e.client.CoreV1().Services("space").Get(t.Context(), "web", metav1.GetOptions{})
	require.NoError(t, err)
	assert.Empty(t, service.Status.LoadBalancer.Ingress)
	assert.Equal(t, dns.RcodeNameError, e.queryDNS(t, "web.example.com.").Rcode)

	go e.Run(t.Context())
	require.Eventually(t, func() bool { return e.reachesPod(t.Context(), "web.example.com:18081") }, timeout, tick)
	assert.Equal(t, e.network.LoadBalancerIP(""), e.queryDNS(t, "web.example.com.").Answer[0].(*dns.A).A.String())
	assert.False(t, e.reachesPod(t.Context(), e.network.Host()+":18081"), "a ClusterIP is out of reach")
	assert.False(t, e.reachesPod(t.Context(), e.network.PodIP("space", "web")+":18080"), "and so is a pod")

	require.NoError(t, e.client.CoreV1().Services("space").Delete(t.Context(), "web", metav1.DeleteOptions{}))
	assert.Eventually(t, func() bool { return len(e.lookup("web.example.com")) == 0 }, timeout, tick)
}

func TestLocalNodePortReachesOnlyPodsOnItsNode(t *testing.T) {
	t.Parallel()
	for policy, crosses := range map[corev1.ServiceExternalTrafficPolicy]bool{corev1.ServiceExternalTrafficPolicyLocal: false, corev1.ServiceExternalTrafficPolicyCluster: true} {
		e := newEnvironment(t, corev1.ServiceSpec{Type: corev1.ServiceTypeNodePort, ExternalTrafficPolicy: policy})
		e.addRecord("b.example.com", e.network.NodeIP("b"))
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			conn, err := e.Dial(t.Context(), "tcp", "b.example.com:31081")
			require.NoError(c, err)
			require.NoError(c, conn.Close())
			assert.True(c, e.reachesPod(t.Context(), e.network.NodeIP("a")+":31081"))
		}, timeout, tick)
		assert.Equal(t, crosses, e.reachesPod(t.Context(), "b.example.com:31081"), policy)
	}
}
