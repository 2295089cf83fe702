// Package address works out how clients outside Kubernetes reach each broker of a StatefulSet. It
// says which Services a further broker needs, and where an address is the user's to supply.
// All of it is pure functions.
package address

import (
	"cmp"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/decant/decant/internal/lists"
)

// Listener is an address that a broker advertises to its clients.
type Listener struct {
	Name, Host string
	Port       int32
}

// Pod names one pod of a StatefulSet, which may not exist yet.
type Pod struct {
	Name    string
	Ordinal int32
}

// Broker is a pod that exists.
type Broker struct {
	Pod
	Object *corev1.Pod
	// Node is nil if the pod has none.
	Node *corev1.Node
	// Advertised is empty if the broker was not asked.
	Advertised []Listener
}

// Set is the brokers of one StatefulSet, and what stands around them.
type Set struct {
	Brokers []Broker
	// Services are all those of the namespace.
	Services []corev1.Service
	// Configuration is the text from which a pod takes its settings: its variables, commands and scripts.
	// An address that is written out in it does not follow the pod, and no further pod has one.
	Configuration string
	// SecretKeys has the sorted keys of each Secret that the pods mount.
	SecretKeys map[string][]string
}

// Gap is something that only the user can supply.
type Gap struct {
	Message, Fix string
	// PreventsStart is true if the pod cannot start without it, so that nobody's word that clients can do without closes the gap.
	PreventsStart bool
}

// isInside reports whether a listener's address is the pod's own in the cluster's network, which every pod has.
func isInside(pod *corev1.Pod, host string) bool {
	if ip := net.ParseIP(host); ip != nil {
		return host == pod.Status.PodIP && !pod.Spec.HostNetwork || ip.IsUnspecified() || host == "127.0.0.1"
	}
	return host == "" || host == "localhost" || isClusterName(host, cmp.Or(pod.Spec.Hostname, pod.Name)+"."+pod.Spec.Subdomain, pod.Namespace)
}

// isClusterName reports whether a host is the name, with or without its namespace and the cluster's domain.
func isClusterName(host, name, namespace string) bool {
	host = strings.TrimSuffix(host, ".")
	return host == name || host == name+"."+namespace || strings.HasPrefix(host+".", name+"."+namespace+".svc.")
}

// outside lists the broker's listeners that clients outside the cluster's network may use. No DNS has a bare pod name.
func (b Broker) outside() []Listener {
	return slices.DeleteFunc(slices.Clone(b.Advertised), func(l Listener) bool { return isInside(b.Object, l.Host) || l.Host == b.Name })
}

// UnusedListeners names the broker's listeners that advertise a bare pod name.
func (b Broker) UnusedListeners() []string {
	var names []string
	for _, listener := range b.Advertised {
		if listener.Host == b.Name {
			names = append(names, listener.Name)
		}
	}
	return names
}

func (b Broker) isOnHost(host string) bool {
	return b.Node != nil && (host == b.Node.Name || host == b.Object.Status.HostIP ||
		slices.ContainsFunc(b.Node.Status.Addresses, func(a corev1.NodeAddress) bool { return a.Address == host }))
}

func selects(service *corev1.Service, pod *corev1.Pod) bool {
	return len(service.Spec.Selector) > 0 && labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(pod.Labels))
}

// servicesOf lists the Services that select the broker and no other.
func (s Set) servicesOf(broker Broker) []*corev1.Service {
	var own []*corev1.Service
	for i := range s.Services {
		service := &s.Services[i]
		shared := slices.ContainsFunc(s.Brokers, func(other Broker) bool { return other.Name != broker.Name && selects(service, other.Object) })
		// With a single broker, only the selector tells a Service for that pod from one for all.
		byName := len(s.Brokers) > 1 || service.Spec.Selector[podNameLabel] != ""
		if selects(service, broker.Object) && !shared && byName {
			own = append(own, service)
		}
	}
	return own
}

// leadsTo reports whether a host is one of the Service's own addresses or names.
func leadsTo(host string, service *corev1.Service) bool {
	return host == service.Spec.ClusterIP || isClusterName(host, service.Name, service.Namespace) ||
		slices.Contains(slices.Concat(Ingress(service), DNSNames(service), service.Spec.ExternalIPs), strings.TrimSuffix(host, "."))
}

// Ingress lists the addresses and host names of a Service's load balancer.
func Ingress(service *corev1.Service) []string {
	var addresses []string
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		addresses = append(addresses, cmp.Or(ingress.IP, ingress.Hostname))
	}
	return addresses
}

// DNSNames lists the records that external-dns keeps for a Service.
func DNSNames(service *corev1.Service) []string {
	var names []string
	for _, key := range []string{"external-dns.alpha.kubernetes.io/hostname", "external-dns.kubernetes.io/hostname"} {
		for _, name := range strings.FieldsFunc(service.Annotations[key], func(r rune) bool { return r == ',' || r == ' ' }) {
			names = append(names, strings.TrimSuffix(name, "."))
		}
	}
	return names
}

// spellsOut reports whether the configuration holds a host or a port as a whole word.
func (s Set) spellsOut(value string) bool {
	return regexp.MustCompile(`(^|[^\w.-])` + regexp.QuoteMeta(value) + `($|[^\w.-])`).MatchString(s.Configuration)
}

// ReachableAnnotation is the annotation on a workload by which a person confirms, for a list of
// pods, that clients outside reach each at its advertised address on whichever node it runs.
const ReachableAnnotation = "decant/reachable"

// IsConfirmed reports whether a person has confirmed that clients reach a pod.
func IsConfirmed(object metav1.Object, pod string) bool {
	return slices.Contains(confirmations(object), pod)
}

func confirmations(object metav1.Object) []string {
	return strings.Fields(strings.ReplaceAll(object.GetAnnotations()[ReachableAnnotation], ",", " "))
}

// ConfirmCommand is the command that confirms the pods, beside those that are confirmed already.
func ConfirmCommand(kind string, object metav1.Object, pods ...string) string {
	pods = lists.AppendNew(confirmations(object), pods...)
	return fmt.Sprintf("kubectl -n %s annotate --overwrite %s %s %s=%s", object.GetNamespace(), kind, object.GetName(), ReachableAnnotation, strings.Join(pods, ","))
}
