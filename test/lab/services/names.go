package services

import (
	"context"
	"math/rand/v2"
	"net"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Domain is the suffix of every Service's DNS name.
const Domain = ".svc.cluster.local"

// DNSRecords returns the DNS names of the namespace's Services and pods, each with its addresses. It includes every
// short form that a pod in the namespace could resolve through its search path. A pod has a record of its own only if
// its subdomain is the name of a headless Service, and the pod is an endpoint of that Service.
func (p *Proxy) DNSRecords(namespace string) map[string][]string {
	names := map[string][]string{}
	services, _ := p.services.Services(namespace).List(labels.Everything()) // listing a cache cannot fail
	add := func(name, ip string) {
		for _, suffix := range []string{"", "." + namespace, "." + namespace + ".svc", "." + namespace + Domain} {
			names[name+suffix] = append(names[name+suffix], ip)
			slices.Sort(names[name+suffix])
		}
	}
	for _, service := range services {
		if net.ParseIP(service.Spec.ClusterIP).IsLoopback() {
			add(service.Name, service.Spec.ClusterIP)
		}
		if service.Spec.ClusterIP != corev1.ClusterIPNone {
			continue
		}
		for _, pod := range ServingPods(p.pods, service) {
			add(service.Name, pod.Status.PodIP)
			if pod.Spec.Subdomain == service.Name && pod.Spec.Hostname != "" {
				add(pod.Spec.Hostname+"."+service.Name, pod.Status.PodIP)
			}
		}
	}
	return names
}

// Dial connects to a loopback address, or to a name that lookup resolves. It never uses the host's resolver.
func Dial(ctx context.Context, lookup func(name string) []string, address string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	ips := lookup(strings.TrimSuffix(host, "."))
	if net.ParseIP(host).IsLoopback() {
		ips = []string{host}
	}
	if len(ips) == 0 {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: &net.DNSError{Err: "no such host", Name: host, IsNotFound: true}}
	}
	return new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(ips[rand.N(len(ips))], port))
}
