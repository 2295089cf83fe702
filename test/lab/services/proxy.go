// Package services stands in for kube-proxy: it listens at each Service's ClusterIP, which in the
// lab is a loopback address, and passes each connection on to one of the Service's ready pods.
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

// Proxy serves all the Services of a cluster. It reads the pods themselves, since an EndpointSlice cannot hold their addresses.
type Proxy struct {
	services corelisters.ServiceLister
	pods     corelisters.PodLister
	log      *slog.Logger
	alive    context.Context
	end      context.CancelFunc

	mu        sync.Mutex
	listeners map[string]net.Listener // by address
}

// NewProxy must come before the factory is started.
func NewProxy(factory informers.SharedInformerFactory, log *slog.Logger) (*Proxy, error) {
	services := factory.Core().V1().Services()
	p := &Proxy{services: services.Lister(), pods: factory.Core().V1().Pods().Lister(), log: log, listeners: map[string]net.Listener{}}
	p.alive, p.end = context.WithCancel(context.Background())
	_, err := services.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { p.sync() },
		UpdateFunc: func(_, _ any) { p.sync() },
		DeleteFunc: func(any) { p.sync() },
	})
	return p, err
}

// Close frees the addresses, and cuts the connections.
func (p *Proxy) Close() {
	p.end()
	p.sync()
}

// route is one port of a Service.
type route struct {
	service *corev1.Service
	target  intstr.IntOrString
}

// routes are by address.
func (p *Proxy) routes() map[string]route {
	routes := map[string]route{}
	services, _ := p.services.List(labels.Everything()) // listing a cache cannot fail
	for _, service := range services {
		if p.alive.Err() != nil || len(service.Spec.Selector) == 0 || !net.ParseIP(service.Spec.ClusterIP).IsLoopback() {
			continue
		}
		for _, port := range service.Spec.Ports {
			if port.Protocol == corev1.ProtocolTCP {
				routes[address(service.Spec.ClusterIP, port.Port)] = route{service, port.TargetPort}
			}
		}
	}
	return routes
}

func (p *Proxy) sync() {
	p.mu.Lock()
	defer p.mu.Unlock()
	routes := p.routes()
	for address, listener := range p.listeners {
		if _, wanted := routes[address]; !wanted {
			_ = listener.Close()
			delete(p.listeners, address)
		}
	}
	for address, route := range routes {
		if p.listeners[address] != nil {
			continue
		}
		listener, err := net.Listen("tcp", address)
		if err != nil {
			p.log.Warn("cannot serve a Service's port", "service", route.service.Name, "error", err)
			continue
		}
		p.listeners[address] = listener
		go p.accept(listener)
	}
}

func (p *Proxy) accept(listener net.Listener) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		go p.forward(client.(*net.TCPConn))
	}
}

// forward tries one pod only, as kube-proxy's rules do.
func (p *Proxy) forward(client *net.TCPConn) {
	defer client.Close()
	defer context.AfterFunc(p.alive, func() { _ = client.Close() })()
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
	pods, _ := p.pods.Pods(route.service.Namespace).List(labels.SelectorFromSet(route.service.Spec.Selector))
	for _, pod := range pods {
		if port, declared := portOf(pod, route.target); declared && serves(pod) {
			endpoints = append(endpoints, address(pod.Status.PodIP, port))
		}
	}
	return endpoints
}

func serves(pod *corev1.Pod) bool {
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
