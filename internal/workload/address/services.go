package address

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const podNameLabel = appsv1.StatefulSetPodNameLabel

// notCopied matches the labels and annotations that tools and controllers put on a Service. Helm, Argo CD or Flux could
// prune a copy that had theirs. The rest describe the state of one particular load balancer.
var notCopied = regexp.MustCompile(`^(app\.kubernetes\.io/(instance|managed-by)|cloud\.google\.com/neg-status|metallb\.(io|universe\.tf)/ip-allocated-from-pool)$|` +
	`^(decant|kubectl\.kubernetes\.io|service\.kubernetes\.io|field\.cattle\.io|argocd\.argoproj\.io|(meta\.)?helm\.sh|[a-z.]+\.fluxcd\.io)/`)

// brokerService is a Service that selects only one broker.
type brokerService struct {
	Pod
	service *corev1.Service
}

// ServicesFor returns the Services that a new pod needs, modelled on the per-pod Services of the existing brokers. Some
// of them may exist already.
func (s Set) ServicesFor(pod Pod) ([]corev1.Service, []Gap) {
	var services []corev1.Service
	var gaps []Gap
	for _, series := range s.serviceSeries() {
		name, _ := extrapolate(samplesOf(series, func(m brokerService) string { return m.service.Name }), pod)
		i := slices.IndexFunc(s.Services, func(service corev1.Service) bool { return service.Name == name })
		selector, _ := extrapolateMap(series, pod, func(service *corev1.Service) map[string]string { return service.Spec.Selector })
		switch service, differing := extrapolateService(series, pod); {
		case i >= 0 && maps.Equal(s.Services[i].Spec.Selector, selector):
			services = append(services, s.Services[i])
		case i >= 0:
			gaps = append(gaps, Gap{
				Message: fmt.Sprintf("the surge broker %s needs a Service like %s, and the name %s belongs to a Service that does not select it",
					pod.Name, series[0].service.Name, name),
				Fix: fmt.Sprintf("Delete or rename Service %s, or give it the selector %s.", name, metav1.FormatLabelSelector(&metav1.LabelSelector{MatchLabels: selector})),
			})
		case differing != "":
			gaps = append(gaps, Gap{
				Message: fmt.Sprintf("each broker has a Service like %s with a %s of its own, and Decant cannot choose one for the surge broker %s",
					series[0].service.Name, differing, pod.Name),
				Fix: fmt.Sprintf("Create the surge broker's Service yourself: add a %s to `%s`, and run it. "+
					"Decant then uses that Service, and does not delete it afterwards.", differing, createCommand(service)),
			})
		default:
			services = append(services, service)
		}
	}
	return services, gaps
}

// serviceSeries groups the per-pod Services into series whose names follow one pattern. It leaves out a Service that
// only one of several brokers has.
func (s Set) serviceSeries() [][]brokerService {
	var all [][]brokerService
	for _, broker := range s.Brokers {
		for _, service := range s.servicesOf(broker) {
			own := brokerService{broker.Pod, service}
			i := slices.IndexFunc(all, func(series []brokerService) bool {
				_, continues := extrapolate(samplesOf(append(slices.Clone(series), own), func(m brokerService) string { return m.service.Name }), own.Pod)
				return continues && series[len(series)-1].Name != broker.Name
			})
			if i < 0 {
				i, all = len(all), append(all, nil)
			}
			all[i] = append(all[i], own)
		}
	}
	return slices.DeleteFunc(all, func(series []brokerService) bool { return len(series) < min(2, len(s.Brokers)) })
}

func samplesOf(series []brokerService, value func(brokerService) string) []sample {
	samples := make([]sample, len(series))
	for i, m := range series {
		samples[i] = sample{m.Pod, value(m)}
	}
	return samples
}

// extrapolateService builds the pod's Service in a series. It leaves out any field whose values follow no pattern, and
// names the first such field.
func extrapolateService(series []brokerService, pod Pod) (service corev1.Service, differing string) {
	first := series[0].service
	note := func(field string) {
		if differing == "" {
			differing = field
		}
	}
	service = corev1.Service{Spec: *first.Spec.DeepCopy()}
	service.Namespace = first.Namespace
	service.Name, _ = extrapolate(samplesOf(series, func(m brokerService) string { return m.service.Name }), pod)
	service.Labels, _ = extrapolateMap(series, pod, func(s *corev1.Service) map[string]string { return copyableMetadata(s.Labels) })
	var key string
	service.Annotations, key = extrapolateMap(series, pod, func(s *corev1.Service) map[string]string { return copyableMetadata(s.Annotations) })
	if key != "" {
		note("value of the annotation " + key)
	}
	spec := &service.Spec
	spec.Selector, key = extrapolateMap(series, pod, func(s *corev1.Service) map[string]string { return s.Spec.Selector })
	if key != "" {
		note("value of " + key + " in spec.selector")
	}
	if spec.ClusterIP != corev1.ClusterIPNone {
		spec.ClusterIP, spec.ClusterIPs = "", nil
	}
	spec.HealthCheckNodePort = 0
	// Brokers may share a fixed address and differ by port.
	if !allEqual(samplesOf(series, func(m brokerService) string { return m.service.Spec.LoadBalancerIP })) || len(series) == 1 && spec.LoadBalancerIP != "" {
		spec.LoadBalancerIP = ""
		note("spec.loadBalancerIP")
	}
	if !allEqual(samplesOf(series, func(m brokerService) string { return strings.Join(m.service.Spec.ExternalIPs, ",") })) {
		spec.ExternalIPs = nil
		note("spec.externalIPs")
	}
	if slices.ContainsFunc(series, func(m brokerService) bool { return len(m.service.Spec.Ports) != len(spec.Ports) }) {
		return service, "list of ports"
	}
	for i := range spec.Ports {
		if !extrapolatePort(&spec.Ports[i], series, i, pod) {
			note("port")
		}
	}
	return service, differing
}

func extrapolatePort(port *corev1.ServicePort, series []brokerService, index int, pod Pod) bool {
	number := func(of func(corev1.ServicePort) int32) (int32, bool) {
		text, ok := extrapolate(samplesOf(series, func(m brokerService) string { return fmt.Sprint(of(m.service.Spec.Ports[index])) }), pod)
		value, _ := strconv.ParseInt(text, 10, 32)
		return int32(value), ok
	}
	var portHasPattern, targetHasPattern bool
	port.Port, portHasPattern = number(func(p corev1.ServicePort) int32 { return p.Port })
	port.TargetPort.IntVal, targetHasPattern = number(func(p corev1.ServicePort) int32 { return p.TargetPort.IntVal })
	// Let Kubernetes allocate the node port, unless the brokers' node ports rise with their ordinals, which shows that
	// somebody chose them.
	port.NodePort, _ = number(func(p corev1.ServicePort) int32 { return p.NodePort })
	if len(series) == 1 || series[0].service.Spec.Type != corev1.ServiceTypeNodePort {
		port.NodePort = 0
	}
	return portHasPattern && targetHasPattern
}

// extrapolateMap extrapolates each value of a map. It also returns the first key whose values follow no pattern.
func extrapolateMap(series []brokerService, pod Pod, of func(*corev1.Service) map[string]string) (values map[string]string, differing string) {
	values = map[string]string{}
	for _, key := range slices.Backward(slices.Sorted(maps.Keys(of(series[0].service)))) {
		if value, ok := extrapolate(samplesOf(series, func(m brokerService) string { return of(m.service)[key] }), pod); ok {
			values[key] = value
		} else {
			differing = key
		}
	}
	return values, differing
}

func copyableMetadata(metadata map[string]string) map[string]string {
	kept := maps.Clone(metadata)
	maps.DeleteFunc(kept, func(key, _ string) bool { return notCopied.MatchString(key) })
	return kept
}

// createCommand returns a shell command that creates the Service.
func createCommand(service corev1.Service) string {
	manifest, _ := json.Marshal(map[string]any{"apiVersion": "v1", "kind": "Service", "metadata": service.ObjectMeta, "spec": service.Spec}) // API objects always encode
	return fmt.Sprintf("printf %%s '%s' | kubectl create -f -", strings.ReplaceAll(string(manifest), "'", `'\''`))
}
