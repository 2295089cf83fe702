// Package outside fakes what lies between a Kubernetes cluster and its outside
// clients: a cloud's load balancers, external-dns, and a DNS server.
package outside

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/decant/decant/test/lab/loopback"
	"github.com/decant/decant/test/lab/services"
)

const (
	// provisioningDelay is how long a load balancer takes to get its address. Its DNS record appears after a second
	// delay of the same length.
	provisioningDelay = 2 * time.Second
	syncInterval      = 200 * time.Millisecond
)

// Environment has the load balancers and the DNS server outside one Kubernetes cluster.
type Environment struct {
	// Nameserver is the DNS server's address, as host:port.
	Nameserver string

	client      kubernetes.Interface
	network     *loopback.Network
	services    corelisters.ServiceLister
	pods        corelisters.PodLister
	nodes       corelisters.NodeLister
	log         *slog.Logger
	server      *dns.Server
	requestedAt map[types.UID]time.Time // by Service UID: when the load balancer was first requested

	mu            sync.Mutex
	records       map[record]time.Time // the records of external-dns, each with the time from which it is served
	manualRecords map[string][]string  // by name: the addresses that addRecord has added
}

// New creates an Environment and starts its DNS server. It must be called before the informer factory is started.
func New(client kubernetes.Interface, factory informers.SharedInformerFactory, network *loopback.Network, log *slog.Logger) (*Environment, error) {
	core := factory.Core().V1()
	e := &Environment{
		client: client, network: network, services: core.Services().Lister(), pods: core.Pods().Lister(), nodes: core.Nodes().Lister(), log: log,
		requestedAt: map[types.UID]time.Time{}, manualRecords: map[string][]string{},
	}
	return e, e.serveDNS()
}

// Run provisions load balancers and DNS records until ctx ends.
func (e *Environment) Run(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) { e.sync(ctx, time.Now()) }, syncInterval)
}

func (e *Environment) sync(ctx context.Context, now time.Time) {
	for _, service := range e.allServices() {
		if err := e.provisionLoadBalancer(ctx, service, now); err != nil && ctx.Err() == nil {
			e.log.Warn("cannot provide a load balancer", "service", service.Name, "error", err)
		}
	}
	e.syncRecords(now)
}

// provisionLoadBalancer gives a LoadBalancer Service its address once provisioningDelay has passed. The address depends
// on the Service's UID, so a recreated Service gets a different address.
func (e *Environment) provisionLoadBalancer(ctx context.Context, service *corev1.Service, now time.Time) error {
	if service.Spec.Type != corev1.ServiceTypeLoadBalancer || service.Spec.LoadBalancerClass != nil || len(service.Status.LoadBalancer.Ingress) > 0 {
		return nil
	}
	if _, known := e.requestedAt[service.UID]; !known {
		e.requestedAt[service.UID] = now
	}
	if now.Sub(e.requestedAt[service.UID]) < provisioningDelay {
		return nil
	}
	service = service.DeepCopy()
	service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: e.network.LoadBalancerIP(string(service.UID))}}
	_, err := e.client.CoreV1().Services(service.Namespace).UpdateStatus(ctx, service, metav1.UpdateOptions{})
	return err
}

// Dial connects as a client outside the cluster would. It can reach load balancers and nodes, but not pods or
// ClusterIPs.
func (e *Environment) Dial(ctx context.Context, _, address string) (net.Conn, error) {
	if host, _, _ := net.SplitHostPort(address); net.ParseIP(host) != nil && !e.isReachable(host) {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: fmt.Errorf("no route to %s from outside the cluster", host)}
	}
	return services.Dial(ctx, func(name string) []string {
		return slices.DeleteFunc(e.lookup(name), func(ip string) bool { return !e.isReachable(ip) })
	}, address)
}

func (e *Environment) isReachable(ip string) bool {
	nodes, _ := e.nodes.List(labels.Everything()) // listing a cache cannot fail
	return slices.ContainsFunc(nodes, func(node *corev1.Node) bool { return services.NodeAddress(node) == ip }) ||
		slices.ContainsFunc(e.allServices(), func(s *corev1.Service) bool { return slices.Contains(services.LoadBalancerAddresses(s), ip) })
}

func (e *Environment) allServices() []*corev1.Service {
	all, _ := e.services.List(labels.Everything()) // listing a cache cannot fail
	return all
}
