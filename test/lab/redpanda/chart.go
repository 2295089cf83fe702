package redpanda

import (
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/decant/decant/test/lab/outside"
	"github.com/decant/decant/test/lab/spec"
)

const (
	chartName      = "redpanda-26.2.1"
	pdbLabel       = "redpanda.com/poddisruptionbudget"
	componentLabel = "app.kubernetes.io/component"
	usersSecret    = "redpanda-users"
)

// api is one of a broker's APIs. Each API has two listeners. The chart calls the listener for clients inside Kubernetes
// "internal", and the listener for outside clients "default".
type api struct {
	name, externalName string // the names of the two container ports
	port, externalPort int32
	advertisedPort     int32
}

var (
	adminAPI  = api{"admin", "admin-default", AdminPort, 9645, 31644}
	kafkaAPI  = api{"kafka", "kafka-default", 9093, 9094, 31092}
	proxyAPI  = api{"http", "http-default", 8082, 8083, 30082}
	schemaAPI = api{"schemaregistry", "schema-default", 8081, 8084, 30081}
	apis      = []api{adminAPI, kafkaAPI, proxyAPI, schemaAPI}
)

// Chart returns new copies of the objects that `helm install` creates from chart 26.2.1, with their namespace set.
// Instead of cert-manager's resources, it returns the Secrets that cert-manager would create from them.
func (s *Simulator) Chart() (statefulSet *appsv1.StatefulSet, others []runtime.Object) {
	o := s.options
	pdb := policyv1.PodDisruptionBudgetSpec{MaxUnavailable: new(intstr.FromInt32(1)), Selector: o.releaseLabels().With(pdbLabel, o.Release).Selector()}
	others = []runtime.Object{
		&corev1.ServiceAccount{ObjectMeta: o.objectMeta(o.Release), AutomountServiceAccountToken: new(false)},
		&policyv1.PodDisruptionBudget{ObjectMeta: o.objectMeta(o.Release), Spec: pdb},
		&corev1.ConfigMap{ObjectMeta: o.objectMeta(o.Release), Data: o.baseConfig()},
		&corev1.ConfigMap{ObjectMeta: o.objectMeta(o.Release + "-rpk"), Data: map[string]string{"profile": o.outsideRpkProfile()}},
		o.headlessService(),
	}
	return o.statefulSet(), slices.Concat(others, o.externalServices(), o.roles(), s.secrets())
}

func (o Options) releaseLabels() spec.Labels {
	return spec.Labels{"app.kubernetes.io/name": "redpanda", "app.kubernetes.io/instance": o.Release}
}

func (o Options) chartLabels() spec.Labels {
	return o.releaseLabels().Merge(spec.Labels{componentLabel: "redpanda", "app.kubernetes.io/managed-by": "Helm", "helm.sh/chart": chartName})
}

func (o Options) objectMeta(name string) metav1.ObjectMeta {
	annotations := map[string]string{"meta.helm.sh/release-name": o.Release, "meta.helm.sh/release-namespace": o.Namespace}
	return metav1.ObjectMeta{Name: name, Namespace: o.Namespace, Labels: o.chartLabels(), Annotations: annotations}
}

func (o Options) headlessService() *corev1.Service {
	service := &corev1.Service{ObjectMeta: o.objectMeta(o.Release), Spec: corev1.ServiceSpec{
		ClusterIP: corev1.ClusterIPNone, PublishNotReadyAddresses: true, Selector: o.releaseLabels(),
		Ports: spec.ServicePortsFor(slices.DeleteFunc(containerPorts(), func(port corev1.ContainerPort) bool {
			return slices.ContainsFunc(apis, func(a api) bool { return a.externalName == port.Name })
		})...),
	}}
	service.Labels["monitoring.redpanda.com/enabled"] = "false"
	return service
}

// advertisedPort returns the port that an API advertises to outside clients. A Helm release outside the lab's usual
// Namespace uses different ports, because two releases cannot share a node port.
func (o Options) advertisedPort(a api) int32 {
	if o.Namespace != Namespace {
		return a.advertisedPort + 100
	}
	return a.advertisedPort
}

// outsideHost returns the host name that a pod advertises to outside clients. Without a LoadBalancerDomain it is the
// bare pod name.
func (o Options) outsideHost(pod string) string {
	if o.LoadBalancerDomain == "" {
		return pod
	}
	return pod + "." + o.LoadBalancerDomain
}

// externalServices returns the Services for outside clients. With a LoadBalancerDomain, each initial pod has its own
// LoadBalancer Service. Otherwise all pods share one NodePort Service.
func (o Options) externalServices() (services []runtime.Object) {
	newService := func(name string, kind corev1.ServiceType) *corev1.Service {
		service := &corev1.Service{ObjectMeta: o.objectMeta(name), Spec: corev1.ServiceSpec{
			Type: kind, ExternalTrafficPolicy: corev1.ServiceExternalTrafficPolicyLocal, PublishNotReadyAddresses: true, Selector: o.releaseLabels(),
		}}
		for _, a := range apis {
			port := spec.ServicePort(a.externalName, o.advertisedPort(a), strconv.Itoa(int(a.externalPort)))
			if kind == corev1.ServiceTypeNodePort {
				port.Port, port.NodePort = a.externalPort, port.Port
			}
			service.Spec.Ports = append(service.Spec.Ports, port)
		}
		services = append(services, service)
		return service
	}
	if o.LoadBalancerDomain == "" {
		newService(o.Release+"-external", corev1.ServiceTypeNodePort)
		return services
	}
	for _, pod := range o.initialPods() {
		service := newService("lb-"+pod, corev1.ServiceTypeLoadBalancer)
		service.Labels["repdanda.com/type"] = "loadbalancer" // the chart's own spelling
		service.Annotations[outside.HostnameAnnotation], service.Spec.Selector[appsv1.StatefulSetPodNameLabel] = o.outsideHost(pod), pod
	}
	return services
}

func (o Options) roles() (objects []runtime.Object) {
	grant := func(suffix string, rule rbacv1.PolicyRule) {
		name := o.Release + suffix
		objects = append(objects, &rbacv1.Role{ObjectMeta: o.objectMeta(name), Rules: []rbacv1.PolicyRule{rule}}, &rbacv1.RoleBinding{
			ObjectMeta: o.objectMeta(name), RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: name},
			Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: o.Namespace, Name: o.Release}},
		})
	}
	grant("-sidecar", rbacv1.PolicyRule{
		APIGroups: []string{"coordination.k8s.io"},
		Resources: []string{"leases"},
		Verbs:     []string{"create", "delete", "get", "list", "patch", "update", "watch"},
	})
	grant("-rpk-debug-bundle", rbacv1.PolicyRule{APIGroups: []string{""}, Verbs: []string{"get", "list"}, Resources: []string{
		"configmaps", "endpoints", "events", "limitranges", "persistentvolumeclaims", "pods", "pods/log",
		"replicationcontrollers", "resourcequotas", "serviceaccounts", "services",
	}})
	return objects
}

// mountedCertificates names the certificates in each pod. The chart derives a Secret, a volume and a directory from
// each name.
func (o Options) mountedCertificates() []string {
	switch o.TLS {
	case TLSOff:
		return nil
	case TLSMutual:
		return []string{"default", "external", "default-client"}
	default:
		return []string{"default", "external"}
	}
}

func (o Options) certificateSecret(name string) string { return o.Release + "-" + name + "-cert" }
func (o Options) bootstrapSecret() string              { return o.Release + "-bootstrap-user" }
func certificateDir(name string) string                { return "/etc/tls/certs/" + name }

// HookScript is the placeholder content of the scripts of the postStart and preStop hooks.
const HookScript = "# The lab's simulator does the work of this hook.\n"

func (s *Simulator) secrets() (secrets []runtime.Object) {
	o, c := s.options, s.certificates
	add := func(name string, kind corev1.SecretType, data map[string][]byte) {
		secret := corev1.Secret{ObjectMeta: o.objectMeta(name), Type: kind, Data: data}
		secrets = append(secrets, secret.DeepCopy())
	}
	addPair := func(name string, pair, root *keyPair) {
		add(name, corev1.SecretTypeTLS, map[string][]byte{"tls.crt": pair.certPEM, "tls.key": pair.keyPEM, "ca.crt": root.certPEM})
	}
	add(o.Release+"-configurator", corev1.SecretTypeOpaque, map[string][]byte{"configurator.sh": []byte(o.configuratorScript())})
	add(o.Release+"-sts-lifecycle", corev1.SecretTypeOpaque, map[string][]byte{
		"common.sh": {}, "postStart.sh": []byte(HookScript), "preStop.sh": []byte(HookScript),
	})
	if o.TLS != TLSOff {
		addPair(o.Release+"-default-root-certificate", c.root, c.root)
		addPair(o.certificateSecret("default"), c.server, c.root)
		addPair(o.Release+"-external-root-certificate", c.externalRoot, c.externalRoot)
		addPair(o.certificateSecret("external"), c.external, c.externalRoot)
	}
	if o.TLS == TLSMutual {
		addPair(o.certificateSecret("default-client"), c.client, c.root)
	}
	if o.SASL {
		add(o.bootstrapSecret(), corev1.SecretTypeOpaque, map[string][]byte{"password": []byte(s.password)})
		add(usersSecret, corev1.SecretTypeOpaque, map[string][]byte{"users.txt": {}})
	}
	return secrets
}
