// Package bitnami provides the objects that Bitnami's Kafka chart 32.4.4 renders, and fakes of its images.
package bitnami

import (
	"crypto/rand"
	"fmt"

	"github.com/twmb/franz-go/pkg/sasl/plain"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/decant/decant/test/lab/kafka"
	"github.com/decant/decant/test/lab/services"
	"github.com/decant/decant/test/lab/spec"
	"github.com/decant/decant/test/lab/statefulset"
)

// The names of the release and its StatefulSets.
const (
	releaseName   = "kafka"
	ControllerSet = releaseName + "-controller"
	BrokerSet     = releaseName + "-broker"
)

const (
	namespace       = statefulset.Namespace
	passwordsSecret = releaseName + "-user-passwords"
	kraftSecret     = releaseName + "-kraft"
	clientUser      = "user1"
	firstBrokerID   = 100
	componentLabel  = "app.kubernetes.io/component"

	clientPort, controllerPort, interBrokerPort, externalPort = 9092, 9093, 9094, 9095
	loadBalancerPort                                          = 9094
)

var (
	instanceLabels = spec.Labels{"app.kubernetes.io/name": "kafka", "app.kubernetes.io/instance": releaseName}
	partOfLabels   = instanceLabels.With("app.kubernetes.io/part-of", "kafka")
	chartLabels    = instanceLabels.Merge(spec.Labels{
		"app.kubernetes.io/managed-by": "Helm", "app.kubernetes.io/version": "4.0.0", "helm.sh/chart": "kafka-32.4.4",
	})
)

// Values are the chart values that the lab varies.
type Values struct {
	Controllers int
	// Brokers is the size of the brokers' own StatefulSet. If it is zero, the controllers are brokers too.
	Brokers int
	// ExternalAccess gives each pod of the brokers' StatefulSet a load balancer, whose address the pod discovers at
	// startup.
	ExternalAccess bool
}

// Release is one installation of the chart.
type Release struct {
	Values
	password string // the client user's password
}

// New returns a release with a random password.
func New(values Values) Release { return Release{Values: values, password: rand.Text()} }

// kafkaSet describes one of the chart's two StatefulSets: the controllers' or the brokers'.
type kafkaSet struct {
	name, component        string
	replicas, minID        int
	isBroker, isController bool
}

func (r Release) controllers() kafkaSet {
	return kafkaSet{name: ControllerSet, component: "controller-eligible", replicas: r.Controllers, isController: true, isBroker: r.Brokers == 0}
}

func (r Release) brokers() kafkaSet {
	return kafkaSet{name: BrokerSet, component: "broker", replicas: r.Brokers, minID: firstBrokerID, isBroker: true}
}

func (s kafkaSet) selector() spec.Labels       { return partOfLabels.With(componentLabel, s.component) }
func (s kafkaSet) headlessServiceName() string { return s.name + "-headless" }

func (s kafkaSet) meta(name string) metav1.ObjectMeta { return meta(name, s.selector()) }

func meta(name string, labels spec.Labels) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: chartLabels.Merge(labels)}
}

func controllerAddress(ordinal int) string {
	return fmt.Sprintf("%s-%d.%s-headless.%s%s:%d", ControllerSet, ordinal, ControllerSet, namespace, services.Domain, controllerPort)
}

func externalServiceName(ordinal int) string {
	return statefulset.PodName(BrokerSet, ordinal) + "-external"
}

// Installation returns what the lab's clients need in order to connect to the release.
func (r Release) Installation() *kafka.Installation {
	installation := &kafka.Installation{Service: releaseName, Port: clientPort, Login: plain.Auth{User: clientUser, Pass: r.password}.AsMechanism()}
	for i := range r.Controllers {
		installation.Voters = append(installation.Voters, kafka.Voter{ID: i, Pod: statefulset.PodName(ControllerSet, i), Address: controllerAddress(i)})
	}
	for i := range r.Brokers {
		installation.FirstBrokerID = firstBrokerID
		if r.ExternalAccess {
			seed := fmt.Sprintf("%s.%s%s:%d", externalServiceName(i), namespace, services.Domain, loadBalancerPort)
			installation.OutsideSeeds = append(installation.OutsideSeeds, seed)
		}
	}
	return installation
}

// Objects returns what the chart renders, in the order in which to create it.
func (r Release) Objects() []runtime.Object {
	releaseMeta := meta(releaseName, spec.Labels{componentLabel: "kafka"})
	objects := append(r.secrets(),
		&corev1.ServiceAccount{ObjectMeta: releaseMeta, AutomountServiceAccountToken: new(false)},
		&corev1.ServiceAccount{ObjectMeta: meta(releaseName+"-provisioning", nil), AutomountServiceAccountToken: new(false)},
		r.service(releaseMeta),
	)
	if r.ExternalAccess {
		objects = append(objects, r.externalAccessObjects(releaseMeta)...)
	}
	for _, set := range []kafkaSet{r.controllers(), r.brokers()} {
		// The chart renders a set's PodDisruptionBudget even if the set has no pods.
		pdb := policyv1.PodDisruptionBudgetSpec{Selector: set.selector().Selector(), MaxUnavailable: new(intstr.FromInt32(1))}
		objects = append(objects, &policyv1.PodDisruptionBudget{ObjectMeta: set.meta(set.name), Spec: pdb})
		if set.replicas > 0 {
			configuration := &corev1.ConfigMap{
				ObjectMeta: set.meta(set.name + "-configuration"),
				Data:       map[string]string{"server.properties": r.serverProperties(set)},
			}
			objects = append(objects, configuration, r.networkPolicy(set), headlessService(set), r.statefulSet(set))
		}
	}
	return objects
}

// newID returns 22 random letters and digits, like the chart's cluster and directory ids.
func newID() string { return rand.Text()[:22] }

func (r Release) secrets() []runtime.Object {
	ids := map[string]string{"cluster-id": newID()}
	for i := range r.Controllers {
		ids[fmt.Sprintf("controller-%d-id", i)] = newID()
	}
	return []runtime.Object{
		&corev1.Secret{ObjectMeta: meta(kraftSecret, nil), StringData: ids},
		&corev1.Secret{ObjectMeta: meta(passwordsSecret, nil), StringData: map[string]string{
			"client-passwords": r.password, "system-user-password": r.password, "inter-broker-password": rand.Text(), "controller-password": rand.Text(),
		}},
	}
}

func (r Release) service(releaseMeta metav1.ObjectMeta) *corev1.Service {
	service := corev1.ServiceSpec{Selector: partOfLabels, Ports: []corev1.ServicePort{spec.ServicePort("tcp-client", clientPort, "client")}}
	if r.Brokers > 0 {
		service.Selector = r.brokers().selector()
	}
	if r.ExternalAccess {
		service.Ports = append(service.Ports, spec.ServicePort("tcp-external", externalPort, "external"))
	}
	return &corev1.Service{ObjectMeta: releaseMeta, Spec: service}
}

func headlessService(set kafkaSet) *corev1.Service {
	service := corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone, PublishNotReadyAddresses: true, Selector: set.selector()}
	if set.isBroker {
		service.Ports = []corev1.ServicePort{
			spec.ServicePort("tcp-interbroker", interBrokerPort, "interbroker"),
			spec.ServicePort("tcp-client", clientPort, "client"),
		}
	}
	if set.isController {
		service.Ports = append(service.Ports, spec.ServicePort("tcp-controller", controllerPort, "controller"))
	}
	return &corev1.Service{ObjectMeta: set.meta(set.headlessServiceName()), Spec: service}
}

// externalAccessObjects returns a LoadBalancer Service for each broker, and the Role and RoleBinding that let the pods
// read those Services. A broker that is added later gets no Service.
func (r Release) externalAccessObjects(releaseMeta metav1.ObjectMeta) []runtime.Object {
	objects := []runtime.Object{
		&rbacv1.Role{
			ObjectMeta: releaseMeta,
			Rules:      []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"services"}, Verbs: []string{"get", "list", "watch"}}},
		},
		&rbacv1.RoleBinding{
			ObjectMeta: releaseMeta, RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: releaseName},
			Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: namespace, Name: releaseName}},
		},
	}
	for i := range r.Brokers {
		pod := statefulset.PodName(BrokerSet, i)
		objects = append(objects, &corev1.Service{
			ObjectMeta: meta(externalServiceName(i), spec.Labels{componentLabel: "kafka", "pod": pod}),
			Spec: corev1.ServiceSpec{
				Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{spec.ServicePort("tcp-kafka", loadBalancerPort, "external")},
				Selector: r.brokers().selector().With(appsv1.StatefulSetPodNameLabel, pod),
			},
		})
	}
	return objects
}

// networkPolicy returns the chart's NetworkPolicy, which the lab does not enforce.
func (r Release) networkPolicy(set kafkaSet) *networkingv1.NetworkPolicy {
	var ports []networkingv1.NetworkPolicyPort
	for _, port := range r.ports(set) {
		ports = append(ports, networkingv1.NetworkPolicyPort{Port: new(intstr.FromInt32(port.ContainerPort))})
	}
	return &networkingv1.NetworkPolicy{ObjectMeta: set.meta(set.name), Spec: networkingv1.NetworkPolicySpec{
		PodSelector: *set.selector().Selector(), PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress},
		Ingress: []networkingv1.NetworkPolicyIngressRule{{Ports: ports}}, Egress: make([]networkingv1.NetworkPolicyEgressRule, 1),
	}}
}
