// Package services fakes kube-proxy and Kubernetes' DNS. The proxy listens at each Service's ClusterIP, load balancer
// address and node ports, all of which are on loopback addresses in the lab. It passes each connection on to one of the
// Service's pods.
package services

import (
	"context"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
)

// Proxy serves all the Services of a Kubernetes cluster. It finds endpoints by reading the pods, because an
// EndpointSlice cannot contain loopback addresses.
type Proxy struct {
	services corelisters.ServiceLister
	pods     corelisters.PodLister
	nodes    corelisters.NodeLister
	log      *slog.Logger
	ctx      context.Context
	cancel   context.CancelFunc

	mu         sync.Mutex
	closeFuncs map[string]func() // by address: a function that closes the listener and its connections
}

// NewProxy returns a proxy that uses the factory's informers. Call it before the factory is started.
func NewProxy(factory informers.SharedInformerFactory, log *slog.Logger) (*Proxy, error) {
	services := factory.Core().V1().Services()
	nodes := factory.Core().V1().Nodes()
	p := &Proxy{services: services.Lister(), pods: factory.Core().V1().Pods().Lister(), nodes: nodes.Lister(), log: log, closeFuncs: map[string]func(){}}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	_, err := services.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { p.syncListeners() },
		UpdateFunc: func(_, _ any) { p.syncListeners() },
		DeleteFunc: func(any) { p.syncListeners() },
	})
	if err != nil {
		return nil, err
	}
	_, err = nodes.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(any) { p.syncListeners() }, DeleteFunc: func(any) { p.syncListeners() }})
	return p, err
}

// Close closes all listeners and connections.
func (p *Proxy) Close() {
	p.cancel()
	p.syncListeners()
}

// route is one port of a Service.
type route struct {
	service    *corev1.Service
	targetPort intstr.IntOrString
	node       string // if set, connections go only to the pods on this node
}

// routes returns the route for each address on which the proxy should listen.
func (p *Proxy) routes() map[string]route {
	routes := map[string]route{}
	services, _ := p.services.List(labels.Everything()) // listing a cache cannot fail
	for _, service := range services {
		if p.ctx.Err() != nil || len(service.Spec.Selector) == 0 || !net.ParseIP(service.Spec.ClusterIP).IsLoopback() {
			continue
		}
		for _, port := range service.Spec.Ports {
			if port.Protocol == corev1.ProtocolTCP {
				p.addRoutes(routes, service, port)
			}
		}
	}
	return routes
}

func (p *Proxy) addRoutes(routes map[string]route, service *corev1.Service, port corev1.ServicePort) {
	anyPod := route{service: service, targetPort: port.TargetPort}
	for _, ip := range append(LoadBalancerAddresses(service), service.Spec.ClusterIP) {
		routes[address(ip, port.Port)] = anyPod
	}
	if port.NodePort == 0 {
		return
	}
	nodes, _ := p.nodes.List(labels.Everything())
	for _, node := range nodes {
		fromNode := anyPod
		if service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal {
			fromNode.node = node.Name
		}
		if ip := NodeAddress(node); ip != "" {
			routes[address(ip, port.NodePort)] = fromNode
		}
	}
}

// LoadBalancerAddresses returns the loopback addresses of a Service's load balancer.
func LoadBalancerAddresses(service *corev1.Service) (addresses []string) {
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		if net.ParseIP(ingress.IP).IsLoopback() {
			addresses = append(addresses, ingress.IP)
		}
	}
	return addresses
}

// NodeAddress returns a node's loopback address, or "" if it has none.
func NodeAddress(node *corev1.Node) string {
	for _, address := range node.Status.Addresses {
		if net.ParseIP(address.Address).IsLoopback() {
			return address.Address
		}
	}
	return ""
}

func (p *Proxy) syncListeners() {
	p.mu.Lock()
	defer p.mu.Unlock()
	routes := p.routes()
	for address, stop := range p.closeFuncs {
		if _, wanted := routes[address]; !wanted {
			stop()
			delete(p.closeFuncs, address)
		}
	}
	for address, route := range routes {
		if p.closeFuncs[address] != nil {
			continue
		}
		listener, err := net.Listen("tcp", address)
		if err != nil {
			p.log.Warn("cannot serve a Service's port", "service", route.service.Name, "error", err)
			continue
		}
		ctx, disconnect := context.WithCancel(p.ctx)
		p.closeFuncs[address] = func() {
			_ = listener.Close()
			disconnect()
		}
		go p.accept(ctx, listener)
	}
}

func (p *Proxy) accept(ctx context.Context, listener net.Listener) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		go p.forward(ctx, client.(*net.TCPConn))
	}
}

// forward passes a connection to one random endpoint. Like kube-proxy, it does not try another endpoint if it cannot
// connect to the first.
func (p *Proxy) forward(ctx context.Context, client *net.TCPConn) {
	defer client.Close()
	defer context.AfterFunc(ctx, func() { _ = client.Close() })()
	endpoints := p.endpoints(client.LocalAddr().String())
	if len(endpoints) == 0 {
		return
	}
	server, err := net.Dial("tcp", endpoints[rand.N(len(endpoints))])
	if err != nil {
		return
	}
	defer server.Close()
	go func() {
		_, _ = io.Copy(server, client) // a failure here also ends the copy below
		_ = server.(*net.TCPConn).CloseWrite()
	}()
	_, _ = io.Copy(client, server)
}

func (p *Proxy) endpoints(serviceAddress string) (endpoints []string) {
	route, found := p.routes()[serviceAddress]
	if !found {
		return nil
	}
	for _, pod := range ServingPods(p.pods, route.service) {
		if port, declared := portOf(pod, route.targetPort); declared && (route.node == "" || route.node == pod.Spec.NodeName) {
			endpoints = append(endpoints, address(pod.Status.PodIP, port))
		}
	}
	return endpoints
}

// ServingPods returns the pods that are a Service's endpoints.
func ServingPods(lister corelisters.PodLister, service *corev1.Service) []*corev1.Pod {
	if len(service.Spec.Selector) == 0 {
		return nil
	}
	pods, _ := lister.Pods(service.Namespace).List(labels.SelectorFromSet(service.Spec.Selector))
	return slices.DeleteFunc(pods, func(pod *corev1.Pod) bool {
		return pod.Status.PodIP == "" || !service.Spec.PublishNotReadyAddresses && !isReady(pod)
	})
}

func isReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func portOf(pod *corev1.Pod, target intstr.IntOrString) (port int32, declared bool) {
	if target.Type == intstr.Int {
		return target.IntVal, true
	}
	for _, container := range pod.Spec.Containers {
		for _, port := range container.Ports {
			if port.Name == target.StrVal {
				return port.ContainerPort, true
			}
		}
	}
	return 0, false
}

func address(host string, port int32) string { return net.JoinHostPort(host, strconv.Itoa(int(port))) }
