package redpanda

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
)

// AdminURL returns the base URL of a pod's Admin API, for use with Client.
func (s *Simulator) AdminURL(pod string) string {
	scheme := "https"
	if s.options.TLS == TLSOff {
		scheme = "http"
	}
	return fmt.Sprintf("%s://%s:%d", scheme, s.options.podHost(pod), AdminPort)
}

// Client returns an HTTP client for the Admin API. It resolves the pods' DNS names, trusts the brokers' certificate,
// and has a client certificate. It sends no password.
func (s *Simulator) Client() *http.Client {
	return &http.Client{Transport: &http.Transport{
		DialContext:       s.dialPod,
		TLSClientConfig:   s.clientTLS(),
		DisableKeepAlives: true, // a restarted broker has the same name but a new listener
	}}
}

func (s *Simulator) dialPod(ctx context.Context, network, address string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	pod, _, _ := strings.Cut(host, ".")
	s.mu.Lock()
	b := s.brokers[pod]
	s.mu.Unlock()
	if b == nil {
		return nil, &net.DNSError{Err: "no such host", Name: host, IsNotFound: true}
	}
	return new(net.Dialer).DialContext(ctx, network, net.JoinHostPort(b.pod.IP, port))
}
