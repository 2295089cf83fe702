package tap

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"github.com/decant/decant/test/lab/kafka"
)

// portForward serves a port-forward request itself, instead of passing it to the API server, so that the tap can read
// the tunnel's traffic. The tunnel carries one connection. Only SPDY is supported; a client falls back to SPDY when its
// WebSocket upgrade is refused.
func (t *Tap) portForward(w http.ResponseWriter, r *http.Request) {
	if _, err := httpstream.Handshake(r, w, []string{"portforward.k8s.io"}); err != nil {
		return // Handshake has answered
	}
	data := make(chan httpstream.Stream, 1)
	tunnel := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, accepted <-chan struct{}) error {
		if stream.Headers().Get(corev1.StreamType) == corev1.StreamTypeData {
			go func() {
				<-accepted
				data <- stream
			}()
		}
		return nil
	})
	if tunnel == nil {
		return // UpgradeResponse has answered
	}
	defer tunnel.Close()
	select {
	case stream := <-data:
		t.forward(r, stream)
		_ = stream.Close()
		_, _ = io.Copy(io.Discard, stream) // wait until the client has read everything and disconnects
	case <-tunnel.CloseChan():
	}
}

func (t *Tap) forward(r *http.Request, client httpstream.Stream) {
	port := client.Headers().Get(corev1.PortHeader)
	server, err := t.dial(r, port)
	if err != nil {
		return // the client sees its connection close
	}
	defer server.Close()
	if port == strconv.Itoa(kafka.ClientPort) || port == strconv.Itoa(kafka.ControllerPort) {
		t.proxyKafka(client, server)
		return
	}
	t.podConnections.Store(server.LocalAddr().String(), true)
	defer t.podConnections.Delete(server.LocalAddr().String())
	go func() {
		_, _ = io.Copy(server, client) // a failure here also ends the copy below
		_ = server.(*net.TCPConn).CloseWrite()
	}()
	_, _ = io.Copy(client, server)
}

func (t *Tap) dial(r *http.Request, port string) (net.Conn, error) {
	pod, err := t.lab.Client.CoreV1().Pods(r.PathValue("namespace")).Get(r.Context(), r.PathValue("pod"), metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	if pod.Status.PodIP == "" {
		return nil, fmt.Errorf("pod %s has no address", pod.Name)
	}
	return net.Dial("tcp", net.JoinHostPort(pod.Status.PodIP, port))
}
