package address

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// sample is one pod's value of some setting, such as its Service's name or its port.
type sample struct {
	Pod
	value string
}

const podPlaceholder = "\x00"

var (
	digitsOrOther = regexp.MustCompile(`\d+|\D+`)
	ipAddress     = regexp.MustCompile(`\d+\.\d+\.\d+\.\d+|[0-9a-f]*::[0-9a-f]+`)
)

// extrapolate predicts another pod's value from the samples, and reports whether the samples follow a pattern. They do
// if they differ only in the pod's name, and in numbers that rise in step with the ordinal. Different IP addresses
// never count as a pattern, because the next address may belong to anybody.
func extrapolate(samples []sample, pod Pod) (string, bool) {
	first := samples[0]
	var parts [][]string
	for _, s := range samples {
		if ipAddress.MatchString(s.value) && s.value != first.value {
			return "", false
		}
		parts = append(parts, digitsOrOther.FindAllString(withPodPlaceholder(s.value, s.Name), -1))
	}
	if slices.ContainsFunc(parts, func(p []string) bool { return len(p) != len(parts[0]) }) {
		return "", false
	}
	var value strings.Builder
	for i, part := range parts[0] {
		if !slices.ContainsFunc(parts, func(p []string) bool { return p[i] != part }) {
			value.WriteString(part)
			continue
		}
		base, _ := strconv.Atoi(part) // the loop below rejects a part that is not a number
		numberFor := func(ordinal int32) string { return fmt.Sprintf("%0*d", len(part), base+int(ordinal-first.Ordinal)) }
		for j, s := range samples {
			if parts[j][i] != numberFor(s.Ordinal) {
				return "", false
			}
		}
		value.WriteString(numberFor(pod.Ordinal))
	}
	return strings.ReplaceAll(value.String(), podPlaceholder, pod.Name), true
}

// withPodPlaceholder replaces the pod's name in a value with podPlaceholder. It matches whole ordinals: broker-1 does
// not match broker-10.
func withPodPlaceholder(value, pod string) string {
	return regexp.MustCompile(regexp.QuoteMeta(pod)+`(\D|$)`).ReplaceAllString(value, podPlaceholder+"$1")
}

func valuesOf(samples []sample) []string {
	values := make([]string, len(samples))
	for i, s := range samples {
		values[i] = s.value
	}
	return values
}

func allEqual(samples []sample) bool { return len(slices.Compact(valuesOf(samples))) == 1 }

// keyNotToCopy matches the labels and annotations that a new Service must not get. Some mark a Service as owned by Helm,
// Argo CD or Flux, which could then prune the new Service. The rest describe the state of one particular load balancer.
var keyNotToCopy = regexp.MustCompile(`^(app\.kubernetes\.io/(instance|managed-by)|cloud\.google\.com/neg-status|` +
	`metallb\.(io|universe\.tf)/ip-allocated-from-pool)$|` +
	`^(decant|kubectl\.kubernetes\.io|service\.kubernetes\.io|field\.cattle\.io|argocd\.argoproj\.io|(meta\.)?helm\.sh|[a-z.]+\.fluxcd\.io)/`)

// brokerService is a Service that selects only one broker.
type brokerService struct {
	Pod
	service *corev1.Service
}

// ServicesFor returns the Services that a new pod needs, modelled on the per-pod Services of the existing brokers. A
// returned Service has a UID if it exists already.
func (s Set) ServicesFor(pod Pod) (services []corev1.Service, problems []Problem) {
	for _, series := range s.serviceSeries() {
		service, fieldWithoutPattern := extrapolateService(series, pod)
		name, selector := service.Name, service.Spec.Selector
		switch i := slices.IndexFunc(s.Services, func(existing corev1.Service) bool { return existing.Name == name }); {
		case i >= 0 && maps.Equal(s.Services[i].Spec.Selector, selector):
			services = append(services, s.Services[i])
		case i >= 0:
			problems = append(problems, Problem{
				Message: fmt.Sprintf("the surge broker %s needs a Service like %s, and the name %s belongs to a Service that does not select it",
					pod.Name, series[0].service.Name, name),
				Fix: fmt.Sprintf("Delete or rename Service %s, or give it the selector %s.",
					name, metav1.FormatLabelSelector(&metav1.LabelSelector{MatchLabels: selector})),
			})
		case fieldWithoutPattern != "":
			problems = append(problems, Problem{
				Message: fmt.Sprintf("each broker has a Service like %s with a %s of its own, and Decant cannot choose one for the surge broker %s",
					series[0].service.Name, fieldWithoutPattern, pod.Name),
				Fix: fmt.Sprintf("Create the surge broker's Service yourself: add a %s to `%s`, and run it. "+
					"Decant then uses that Service, and does not delete it afterwards.", fieldWithoutPattern, createCommand(service)),
			})
		default:
			services = append(services, service)
		}
	}
	return services, problems
}

// serviceSeries groups the per-pod Services into series. A series has at most one Service for each broker, and the
// Services' names follow one pattern. If there are several brokers, a series with only one Service is left out.
func (s Set) serviceSeries() (all [][]brokerService) {
	for _, broker := range s.Brokers {
		for _, service := range s.perPodServicesOf(broker) {
			own := brokerService{broker.Pod, service}
			i := slices.IndexFunc(all, func(series []brokerService) bool {
				_, continues := extrapolate(samplesOf(append(slices.Clone(series), own), (*corev1.Service).GetName), own.Pod)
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

func samplesOf(series []brokerService, valueOf func(*corev1.Service) string) []sample {
	samples := make([]sample, len(series))
	for i, entry := range series {
		samples[i] = sample{entry.Pod, valueOf(entry.service)}
	}
	return samples
}

// extrapolateService builds a new pod's Service, modelled on a series of the existing brokers' Services. It leaves out
// any field whose values follow no pattern, and returns the name of the first such field.
func extrapolateService(series []brokerService, pod Pod) (service corev1.Service, fieldWithoutPattern string) {
	first := series[0].service
	noteNoPattern := func(field string) { fieldWithoutPattern = cmp.Or(fieldWithoutPattern, field) }
	service = corev1.Service{Spec: *first.Spec.DeepCopy()}
	service.Namespace = first.Namespace
	service.Name, _ = extrapolate(samplesOf(series, (*corev1.Service).GetName), pod)
	service.Labels, _ = extrapolateMap(series, pod, func(s *corev1.Service) map[string]string { return copyableMetadata(s.Labels) })
	var key string
	service.Annotations, key = extrapolateMap(series, pod, func(s *corev1.Service) map[string]string { return copyableMetadata(s.Annotations) })
	if key != "" {
		noteNoPattern("value of the annotation " + key)
	}
	spec := &service.Spec
	spec.Selector, key = extrapolateMap(series, pod, func(s *corev1.Service) map[string]string { return s.Spec.Selector })
	if key != "" {
		noteNoPattern("value of " + key + " in spec.selector")
	}
	if spec.ClusterIP != corev1.ClusterIPNone {
		spec.ClusterIP, spec.ClusterIPs = "", nil
	}
	spec.HealthCheckNodePort = 0
	// Keep a fixed IP address only if the brokers' Services share it, which they can if their ports differ.
	loadBalancerIPs := samplesOf(series, func(s *corev1.Service) string { return s.Spec.LoadBalancerIP })
	if !allEqual(loadBalancerIPs) || len(series) == 1 && spec.LoadBalancerIP != "" {
		spec.LoadBalancerIP = ""
		noteNoPattern("spec.loadBalancerIP")
	}
	if !allEqual(samplesOf(series, func(s *corev1.Service) string { return strings.Join(s.Spec.ExternalIPs, ",") })) {
		spec.ExternalIPs = nil
		noteNoPattern("spec.externalIPs")
	}
	if slices.ContainsFunc(series, func(entry brokerService) bool { return len(entry.service.Spec.Ports) != len(spec.Ports) }) {
		return service, "list of ports"
	}
	for i := range spec.Ports {
		if !extrapolatePort(&spec.Ports[i], series, i, pod) {
			noteNoPattern("port")
		}
	}
	return service, fieldWithoutPattern
}

// extrapolatePort sets the numbers of port, which is Spec.Ports[index] of the new Service. It reports whether the
// series' port and target port follow a pattern.
func extrapolatePort(port *corev1.ServicePort, series []brokerService, index int, pod Pod) bool {
	extrapolateNumber := func(numberOf func(corev1.ServicePort) int32) (int32, bool) {
		text, ok := extrapolate(samplesOf(series, func(s *corev1.Service) string { return fmt.Sprint(numberOf(s.Spec.Ports[index])) }), pod)
		value, _ := strconv.ParseInt(text, 10, 32)
		return int32(value), ok
	}
	var portHasPattern, targetHasPattern bool
	port.Port, portHasPattern = extrapolateNumber(func(p corev1.ServicePort) int32 { return p.Port })
	port.TargetPort.IntVal, targetHasPattern = extrapolateNumber(func(p corev1.ServicePort) int32 { return p.TargetPort.IntVal })
	// If the brokers' node ports rise with their ordinals, somebody chose them, so continue the pattern. Otherwise let
	// Kubernetes allocate the node port.
	port.NodePort, _ = extrapolateNumber(func(p corev1.ServicePort) int32 { return p.NodePort })
	if len(series) == 1 || series[0].service.Spec.Type != corev1.ServiceTypeNodePort {
		port.NodePort = 0
	}
	return portHasPattern && targetHasPattern
}

// extrapolateMap extrapolates each value of a map. It also returns the first key whose values follow no pattern.
func extrapolateMap(series []brokerService, pod Pod,
	mapOf func(*corev1.Service) map[string]string) (values map[string]string, keyWithoutPattern string) {
	values = map[string]string{}
	for _, key := range slices.Backward(slices.Sorted(maps.Keys(mapOf(series[0].service)))) {
		if value, ok := extrapolate(samplesOf(series, func(s *corev1.Service) string { return mapOf(s)[key] }), pod); ok {
			values[key] = value
		} else {
			keyWithoutPattern = key
		}
	}
	return values, keyWithoutPattern
}

func copyableMetadata(metadata map[string]string) map[string]string {
	kept := maps.Clone(metadata)
	maps.DeleteFunc(kept, func(key, _ string) bool { return keyNotToCopy.MatchString(key) })
	return kept
}

// createCommand returns a shell command that creates the Service.
func createCommand(service corev1.Service) string {
	// API objects always encode.
	manifest, _ := json.Marshal(map[string]any{"apiVersion": "v1", "kind": "Service", "metadata": service.ObjectMeta, "spec": service.Spec})
	return fmt.Sprintf("printf %%s '%s' | kubectl create -f -", strings.ReplaceAll(string(manifest), "'", `'\''`))
}
