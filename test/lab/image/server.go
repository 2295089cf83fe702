package image

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/decant/decant/test/lab/kubelet"
	"github.com/decant/decant/test/lab/process"
	"github.com/decant/decant/test/lab/services"
)

const (
	hostsFile = "hosts"
	// dnsRefreshInterval is how long a change in the cluster's DNS takes to reach a pod.
	dnsRefreshInterval = 200 * time.Millisecond
)

// Hostname returns the pod's fully qualified host name, whether or not the cluster's DNS has a record for it.
func (b *Bundle) Hostname() string {
	pod := b.Pod
	name := cmp.Or(pod.Spec.Hostname, pod.Name)
	if pod.Spec.Subdomain == "" {
		return name
	}
	return name + "." + pod.Spec.Subdomain + "." + pod.Namespace + services.Domain
}

// HostsFlag returns the JVM flag that makes Java resolve names only through the file that WriteHosts writes.
func (b *Bundle) HostsFlag() string { return "-Djdk.net.hosts.file=" + b.HostPath(hostsFile) }

// WriteHosts writes the container's hosts file, with these DNS records and the pod's own name.
func (b *Bundle) WriteHosts(dnsRecords map[string][]string) error {
	hostname, err := os.Hostname() // a JVM resolves the host's own name at startup
	if err != nil {
		return err
	}
	hosts := fmt.Appendf(nil, "%s %s\n127.0.0.1 localhost %s\n", b.IP, b.Hostname(), hostname)
	for _, name := range slices.Sorted(maps.Keys(dnsRecords)) {
		for _, ip := range dnsRecords[name] {
			hosts = fmt.Appendln(hosts, ip, name)
		}
	}
	file := b.HostPath(hostsFile)
	if before, _ := os.ReadFile(file); bytes.Equal(before, hosts) { // a missing file counts as changed
		return nil
	}
	// Replace the file atomically, because a JVM may read it at any moment.
	if err := os.WriteFile(file+".next", hosts, 0o600); err != nil {
		return err
	}
	return os.Rename(file+".next", file)
}

// StartServer starts a JVM as the container's server, and keeps its hosts file up to date while it runs.
func (b *Bundle) StartServer(java process.Command, dnsRecords func() map[string][]string) (kubelet.Container, error) {
	if err := b.WriteHosts(dnsRecords()); err != nil {
		return nil, err
	}
	running, err := process.Start(java)
	if err != nil {
		return nil, err
	}
	go wait.Until(func() { _ = b.WriteHosts(dnsRecords()) }, dnsRefreshInterval, running.Done()) // fails only once the pod's directory is gone
	return serverContainer{scriptContainer{running}, b}, nil
}

type serverContainer struct {
	scriptContainer
	bundle *Bundle
}

// Ready runs the container's readiness probe, which must be a TCP probe. A container without a probe is ready at once.
func (s serverContainer) Ready(ctx context.Context) bool {
	probe := s.bundle.Spec.ReadinessProbe
	if probe == nil || probe.TCPSocket == nil {
		return probe == nil
	}
	port := probe.TCPSocket.Port.String()
	for _, declared := range s.bundle.Spec.Ports {
		if declared.Name == port {
			port = fmt.Sprint(declared.ContainerPort)
		}
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(s.bundle.IP, port))
	return err == nil && conn.Close() == nil
}
