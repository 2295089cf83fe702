package kube

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/telemetry"
)

// Reach is how Decant connects to a pod.
type Reach string

// The ways to reach a pod.
const (
	ReachAuto        Reach = "auto" // direct from inside the Kubernetes cluster, port-forward from outside
	ReachDirect      Reach = "direct"
	ReachPortForward Reach = "port-forward"
)

// Dial connects to a port of a pod. It does not use DNS, so a stale record cannot lead it to another pod.
func (c *Client) Dial(ctx context.Context, pod *corev1.Pod, port int) (net.Conn, error) {
	if pod.Status.PodIP == "" {
		return nil, fmt.Errorf("pod %s is not running", inventory.NameOf(pod))
	}
	if c.reach == ReachDirect {
		return new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(pod.Status.PodIP, strconv.Itoa(port)))
	}

	pending := telemetry.Request{System: "kubernetes", Operation: "port-forward", Target: inventory.NameOf(pod)}.Start(ctx)
	conn, err := c.portForwardWithContext(ctx, pod, port)
	if err != nil {
		err = fmt.Errorf("port-forward to %s: %w", inventory.NameOf(pod), err)
	}
	pending.End(0, err)
	return conn, err
}

// portForwardWithContext is like portForward, but with cancellation, which client-go's port-forward lacks.
func (c *Client) portForwardWithContext(ctx context.Context, pod *corev1.Pod, port int) (net.Conn, error) {
	type dialled struct {
		conn net.Conn
		err  error
	}
	results := make(chan dialled)
	go func() {
		conn, err := c.portForward(pod, port)
		select {
		case results <- dialled{conn, err}:
		case <-ctx.Done():
			if err == nil {
				_ = conn.Close()
			}
		}
	}()
	select {
	case result := <-results:
		return result.conn, result.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// portForward opens a tunnel to the pod. Unlike `kubectl port-forward`, it does not listen on a local port, because
// other users of the machine could reach the broker through that port.
func (c *Client) portForward(pod *corev1.Pod, port int) (net.Conn, error) {
	url := c.api.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("portforward").URL()
	overWebsocket, err := portforward.NewSPDYOverWebsocketDialerForStreaming(url, c.config)
	if err != nil {
		return nil, err
	}
	transport, upgrader, err := spdy.RoundTripperFor(c.config)
	if err != nil {
		return nil, err
	}
	overSPDY := spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, url)
	tunnel, _, err := portforward.NewFallbackDialerForStreaming(overWebsocket, overSPDY, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	}).Dial(portforward.PortForwardProtocolV1Name)
	if err != nil {
		return nil, err
	}

	openStream := func(streamType string) (httpstream.Stream, error) {
		headers := http.Header{}
		headers.Set(corev1.StreamType, streamType)
		headers.Set(corev1.PortHeader, strconv.Itoa(port))
		headers.Set(corev1.PortForwardRequestIDHeader, "0")
		stream, err := tunnel.CreateStream(headers)
		if err != nil {
			_ = tunnel.Close()
		}
		return stream, err
	}
	errorStream, err := openStream(corev1.StreamTypeError)
	if err != nil {
		return nil, err
	}
	data, err := openStream(corev1.StreamTypeData)
	if err != nil {
		return nil, err
	}
	return wrapInPipe(tunnel, data, errorStream), nil
}

// wrapInPipe returns a net.Conn that exchanges data with the tunnel through a net.Pipe. The pipe adds the deadlines
// that a tunnel's stream lacks.
func wrapInPipe(tunnel httpstream.Connection, data, errorStream httpstream.Stream) net.Conn {
	callerEnd, tunnelEnd := net.Pipe()
	go func() {
		_, _ = io.Copy(data, tunnelEnd)
		_ = data.Reset()
		_ = tunnel.Close()
	}()
	go func() {
		_, _ = io.Copy(tunnelEnd, data)
		_ = tunnelEnd.Close()
	}()
	go func() {
		if message, _ := io.ReadAll(errorStream); len(message) > 0 {
			_ = tunnelEnd.Close()
		}
	}()
	return callerEnd
}
