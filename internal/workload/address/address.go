// Package address works out how clients outside Kubernetes reach each broker of a StatefulSet. It says which Services a
// new broker needs, and which addresses only the user can supply. It makes no requests.
package address

import (
	"cmp"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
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

// Broker is a broker's pod that exists.
type Broker struct {
	Pod
	PodObject *corev1.Pod
	// Node is nil if the pod is not scheduled.
	Node *corev1.Node
	// Advertised are the broker's advertised listeners. The list is empty if Decant has not asked the broker for them.
	Advertised []Listener
}

// Set is the brokers of one StatefulSet, and the objects that determine their addresses.
type Set struct {
	Brokers []Broker
	// Services are all the Services in the namespace.
	Services []corev1.Service
	// Configuration is the text from which a pod takes its settings: its variables, commands and scripts. An address
	// that appears literally in this text is hard-coded: it does not follow its pod to another node, and a new pod does
	// not get such an address by itself.
	Configuration string
	// SecretKeys has the sorted keys of each Secret that the pods mount.
	SecretKeys map[string][]string
}

// Problem is a reason why clients could not reach a broker. Only the user can fix it.
type Problem struct {
	Message, Fix string
	// PreventsStart is true if the pod cannot even start. Such a problem blocks even if ReachableAnnotation lists the
	// pod.
	PreventsStart bool
}

// isInternal reports whether a host is the pod's own address inside the Kubernetes network. A new pod gets such an
// address automatically.
func isInternal(pod *corev1.Pod, host string) bool {
	if ip := net.ParseIP(host); ip != nil {
		return host == pod.Status.PodIP && !pod.Spec.HostNetwork || ip.IsUnspecified() || host == "127.0.0.1"
	}
	return host == "" || host == "localhost" || isKubernetesDNSName(host, cmp.Or(pod.Spec.Hostname, pod.Name)+"."+pod.Spec.Subdomain, pod.Namespace)
}

// isKubernetesDNSName reports whether host is name, with or without the namespace and the Kubernetes cluster's domain.
func isKubernetesDNSName(host, name, namespace string) bool {
	host = strings.TrimSuffix(host, ".")
	return host == name || host == name+"."+namespace || strings.HasPrefix(host+".", name+"."+namespace+".svc.")
}

// outsideListeners lists the broker's listeners that clients outside the Kubernetes network may use. It leaves out a
// listener that advertises a bare pod name, which no DNS server resolves.
func (b Broker) outsideListeners() []Listener {
	return slices.DeleteFunc(slices.Clone(b.Advertised), func(l Listener) bool { return isInternal(b.PodObject, l.Host) || l.Host == b.Name })
}

// UnresolvableListeners names the broker's listeners that advertise a bare pod name, which no client can resolve.
func (b Broker) UnresolvableListeners() (names []string) {
	for _, listener := range b.Advertised {
		if listener.Host == b.Name {
			names = append(names, listener.Name)
		}
	}
	return names
}

func (b Broker) isNodeAddress(host string) bool {
	return b.Node != nil && (host == b.Node.Name || host == b.PodObject.Status.HostIP ||
		slices.ContainsFunc(b.Node.Status.Addresses, func(a corev1.NodeAddress) bool { return a.Address == host }))
}

func selects(service *corev1.Service, pod *corev1.Pod) bool {
	return len(service.Spec.Selector) > 0 && labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(pod.Labels))
}

// perPodServicesOf lists the Services that select the broker and no other broker.
func (s Set) perPodServicesOf(broker Broker) (own []*corev1.Service) {
	for i := range s.Services {
		service := &s.Services[i]
		shared := slices.ContainsFunc(s.Brokers, func(other Broker) bool { return other.Name != broker.Name && selects(service, other.PodObject) })
		// With a single broker, a shared Service also selects only that broker. So require a selector on the pod's
		// name.
		mayBePerPod := len(s.Brokers) > 1 || service.Spec.Selector[appsv1.StatefulSetPodNameLabel] != ""
		if selects(service, broker.PodObject) && !shared && mayBePerPod {
			own = append(own, service)
		}
	}
	return own
}

// isAddressOf reports whether a host is one of the Service's own addresses or names.
func isAddressOf(host string, service *corev1.Service) bool {
	return host == service.Spec.ClusterIP || isKubernetesDNSName(host, service.Name, service.Namespace) ||
		slices.Contains(slices.Concat(LoadBalancerAddresses(service), DNSNames(service), service.Spec.ExternalIPs), strings.TrimSuffix(host, "."))
}

// LoadBalancerAddresses lists the addresses and host names of a Service's load balancer.
func LoadBalancerAddresses(service *corev1.Service) (addresses []string) {
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		addresses = append(addresses, cmp.Or(ingress.IP, ingress.Hostname))
	}
	return addresses
}

// DNSNames lists the names of the DNS records that external-dns manages for a Service.
func DNSNames(service *corev1.Service) (names []string) {
	for _, key := range []string{"external-dns.alpha.kubernetes.io/hostname", "external-dns.kubernetes.io/hostname"} {
		for _, name := range strings.FieldsFunc(service.Annotations[key], func(r rune) bool { return r == ',' || r == ' ' }) {
			names = append(names, strings.TrimSuffix(name, "."))
		}
	}
	return names
}

// configurationContains reports whether the configuration contains a host or a port as a whole word.
func (s Set) configurationContains(value string) bool {
	return regexp.MustCompile(`(^|[^\w.-])` + regexp.QuoteMeta(value) + `($|[^\w.-])`).MatchString(s.Configuration)
}

// ReachableAnnotation is set by a person, on a StatefulSet or an operator's resource. It lists the pods that outside
// clients can reach at their advertised addresses, whichever node the pods run on. It can also list Services whose load
// balancers the person has checked.
const ReachableAnnotation = "decant/reachable"

// IsConfirmed reports whether the object's ReachableAnnotation lists the pod.
func IsConfirmed(object metav1.Object, pod string) bool {
	return slices.Contains(confirmations(object), pod)
}

func confirmations(object metav1.Object) []string {
	return strings.Fields(strings.ReplaceAll(object.GetAnnotations()[ReachableAnnotation], ",", " "))
}

// ConfirmCommand returns the kubectl command that adds the pods to the object's ReachableAnnotation.
func ConfirmCommand(kind string, object metav1.Object, pods ...string) string {
	pods = lists.AppendNew(confirmations(object), pods...)
	return fmt.Sprintf("kubectl -n %s annotate --overwrite %s %s %s=%s",
		object.GetNamespace(), kind, object.GetName(), ReachableAnnotation, strings.Join(pods, ","))
}
