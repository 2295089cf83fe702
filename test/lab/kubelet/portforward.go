package kubelet

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
)

// portForward serves a port-forward request. It supports only SPDY, because the API server translates its clients'
// WebSockets to SPDY.
func (k *Kubelet) portForward(w http.ResponseWriter, r *http.Request, pod *corev1.Pod) {
	if _, err := httpstream.Handshake(r, w, []string{"portforward.k8s.io"}); err != nil {
		return // Handshake has answered
	}
	session := &forwardSession{kubelet: k, pod: pod, unpaired: map[string]incomingStream{}}
	connection := spdy.NewResponseUpgrader().UpgradeResponse(w, r, session.accept)
	if connection == nil {
		return // UpgradeResponse has answered
	}
	defer connection.Close()
	select {
	case <-connection.CloseChan():
	case <-r.Context().Done():
	}
}

// forwardSession is one client's tunnel to one pod. Each forwarded connection
// is a pair of streams with one request id: one for data and one for an error.
type forwardSession struct {
	kubelet *Kubelet
	pod     *corev1.Pod

	mu       sync.Mutex
	unpaired map[string]incomingStream
}

type incomingStream struct {
	httpstream.Stream
	accepted <-chan struct{}
}

func (s *forwardSession) accept(stream httpstream.Stream, accepted <-chan struct{}) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	id := stream.Headers().Get(corev1.PortForwardRequestIDHeader)
	data := incomingStream{stream, accepted}
	errorStream, paired := s.unpaired[id]
	if !paired {
		s.unpaired[id] = data
		return nil
	}
	delete(s.unpaired, id)
	if data.Headers().Get(corev1.StreamType) == corev1.StreamTypeError {
		data, errorStream = errorStream, data
	}
	go func() {
		<-data.accepted
		<-errorStream.accepted
		defer data.Close()
		defer errorStream.Close()
		port := data.Headers().Get(corev1.PortHeader)
		if err := s.forward(data, port); err != nil {
			fmt.Fprintf(errorStream, "error forwarding port %s to pod %s: %v", port, s.pod.Name, err)
			// Discard what the client sends, because unread data would block every other stream of the tunnel.
			go io.Copy(io.Discard, data) //nolint:errcheck // ends when the client drops the stream
		}
	}()
	return nil
}

func (s *forwardSession) forward(stream httpstream.Stream, port string) error {
	// Fail if the tunnel's pod is gone. In the lab, a new pod with the same name has the same address, but a real
	// tunnel would never reach that new pod.
	if _, running := s.kubelet.podWorkers.Load(s.pod.UID); !running {
		return fmt.Errorf("failed to find sandbox %q", s.pod.UID)
	}
	conn, err := net.Dial("tcp", net.JoinHostPort(s.kubelet.Network.PodIP(s.pod.Namespace, s.pod.Name), port))
	if err != nil {
		return err
	}
	defer conn.Close()
	go func() {
		_, _ = io.Copy(conn, stream) // a failure here also ends the copy below
		_ = conn.(*net.TCPConn).CloseWrite()
		_, _ = io.Copy(io.Discard, stream)
	}()
	_, err = io.Copy(stream, conn)
	return err
}
