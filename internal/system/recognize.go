package system

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/workload/kinds"
)

// Fingerprint recognizes the containers that run a system's server, even if their labels and image names are unusual.
// Each of the server's features that a container has adds to the container's score. No single port, variable or mount
// is enough for a match, because a client or another program can have it too.
type Fingerprint struct {
	// Name is the system's name, as it appears in labels and in the names of images and directories.
	Name string
	// StartCommands are fragments of a command line that starts the server.
	StartCommands []string
	// NonServerCommands are fragments of a command line that starts another program from the server's image.
	NonServerCommands []string
	// ServerImages are the names of the images whose default command starts the server.
	ServerImages []string
	// IsServerVariable reports whether an environment variable is one that only the server has. It is required.
	IsServerVariable func(name string) bool
	// IsServerPort reports whether the server usually listens on a port. It is required.
	IsServerPort func(corev1.ContainerPort) bool
}

// A feature adds weakScore or strongScore, and a command that starts the server adds certainScore. A container matches
// if its total reaches minMatchScore.
const (
	weakScore     = 1
	strongScore   = 2
	minMatchScore = 3
	certainScore  = 100
)

// Matches reports whether the pod runs the server.
func (f Fingerprint) Matches(pod *corev1.Pod) bool {
	_, score := f.bestContainer(pod)
	return score >= minMatchScore
}

// ServerContainer returns the container that most likely runs the server, or the zero value if the pod has no
// container.
func (f Fingerprint) ServerContainer(pod *corev1.Pod) corev1.Container {
	container, _ := f.bestContainer(pod)
	return container
}

func (f Fingerprint) bestContainer(pod *corev1.Pod) (best corev1.Container, bestScore int) {
	bestScore = -1
	for i := range pod.Spec.Containers {
		container := &pod.Spec.Containers[i]
		if score := f.score(pod, container); score > bestScore || score == bestScore && container.Name == f.Name {
			best, bestScore = *container, score
		}
	}
	return best, bestScore
}

func (f Fingerprint) score(pod *corev1.Pod, container *corev1.Container) int {
	command := CommandLine(container)
	image, _ := inventory.ImageOf(*container)
	variableScore, hasPort := 0, slices.ContainsFunc(container.Ports, f.IsServerPort)
	for _, variable := range container.Env {
		variableScore += scoreIf(f.IsServerVariable(variable.Name), strongScore)
	}
	isServerImage, hasPVC := slices.Contains(f.ServerImages, image), len(inventory.PVCNames(pod)) > 0
	score := variableScore + scoreIf(hasPort, strongScore) + scoreIf(f.mountsData(pod, container), strongScore)
	// The name label counts only together with a variable, a port or a mount, because a chart's test and tool pods also
	// have the chart's labels and image.
	score += scoreIf(score > 0 && f.hasNameLabel(pod), weakScore) + scoreIf(hasPVC || kinds.All.IsStateful(pod), weakScore) +
		scoreIf(isServerImage, strongScore) + scoreIf(!isServerImage && slices.Contains(splitWords(image), f.Name), weakScore)
	switch {
	case containsAny(command, f.StartCommands), isServerImage && command == "":
		return certainScore + score
	case score < minMatchScore:
		return score
	case containsAny(command, f.NonServerCommands), !hasPVC && idleCommand.MatchString(command):
		return 0
	case variableScore < minMatchScore && IsAuxiliary(container):
		return 0
	case isServerImage && hasPVC && f.mountsData(pod, container):
		// This is a server, even if its command looks like a client's because it sleeps while it waits for ZooKeeper.
	case variableScore == 0 && !hasPort && actsAsClient(container, command):
		return 0
	}
	return score
}

func scoreIf(hasFeature bool, score int) int {
	if hasFeature {
		return score
	}
	return 0
}

func (f Fingerprint) hasNameLabel(pod *corev1.Pod) bool {
	names := []string{f.Name, "cp-" + f.Name}
	return slices.Contains(names, pod.Labels[NameLabel]) || slices.Contains(names, pod.Labels["app"])
}

// mountsData reports whether the container has a writable disk at a path such as /var/lib/kafka/data or /kafka-logs.
func (f Fingerprint) mountsData(pod *corev1.Pod, container *corev1.Container) bool {
	return slices.ContainsFunc(container.VolumeMounts, func(mount corev1.VolumeMount) bool {
		if !strings.Contains(mount.MountPath, f.Name) || mount.ReadOnly || strings.HasPrefix(mount.MountPath, "/etc/") {
			return false
		}
		isNamedAfterSystem := slices.ContainsFunc(strings.Split(mount.MountPath, "/"), func(part string) bool {
			return part == f.Name || part == f.Name+"-logs" || part == f.Name+"-data"
		})
		return isNamedAfterSystem && len(projections(pod, mount.Name)) == 0
	})
}

// idleCommand matches the command of a pod that exists only for kubectl exec. A broker in a chart's diagnostic mode has
// such a command too, and is told apart by its PVC.
var idleCommand = regexp.MustCompile(`^(\S*sh -\w+ )?(exec )?(\S*sleep \S+|tail -f /dev/null)\s*$`)

// auxiliaryImageWords occur in the image names of programs that run beside brokers and share their labels or ports.
var auxiliaryImageWords = []string{
	"bridge", "center", "connect", "connectors", "console", "cruise", "envoy", "exporter", "kapacitor", "kroxylicious",
	"manager", "mirrormaker", "operator", "proxy", "registry", "rest", "ui",
}

// IsAuxiliary reports whether a container's image is an exporter, a proxy or a similar program.
func IsAuxiliary(container *corev1.Container) bool {
	image, _ := inventory.ImageOf(*container)
	return slices.ContainsFunc(splitWords(image), func(word string) bool { return slices.Contains(auxiliaryImageWords, word) })
}

// clientCommands are fragments of the command lines of client tools, and of scripts that only wait.
var clientCommands = []string{
	"--bootstrap-server", "kafka-console-", "kafka-topics", "perf-test", "zkCli", "zookeeper-shell", "rpk ", "sleep ", "tail -f",
}

const kafkaConnectPort = 8083

func actsAsClient(container *corev1.Container, command string) bool {
	return containsAny(command, clientCommands) ||
		slices.ContainsFunc(container.Env, func(variable corev1.EnvVar) bool { return strings.HasSuffix(variable.Name, "BOOTSTRAP_SERVERS") }) ||
		slices.ContainsFunc(container.Ports, func(port corev1.ContainerPort) bool { return port.ContainerPort == kafkaConnectPort })
}

// IsHTTPPort reports whether a port's name shows that it serves HTTP or gRPC.
func IsHTTPPort(port corev1.ContainerPort) bool {
	return containsAny(port.Name, []string{"http", "web", "grpc", "metrics", "prom", "jmx", "jolokia"})
}

// isTransient reports whether a pod belongs to a Job, or is a finished pod that will not run again with the same data.
// A transient pod is never a member of a cluster.
func isTransient(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	hasFinished := inventory.PodFinished(pod)
	if owner == nil {
		return hasFinished && len(inventory.PVCNames(pod)) == 0
	}
	return owner.Kind == "Job" || owner.Kind == "ReplicaSet" && hasFinished
}

// CommandLine is a container's command and arguments, joined by spaces.
func CommandLine(container *corev1.Container) string {
	return strings.Join(slices.Concat(container.Command, container.Args), " ")
}

func splitWords(name string) []string {
	return strings.FieldsFunc(name, func(r rune) bool { return r == '-' || r == '_' || r == '.' })
}

func containsAny(text string, parts []string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}

// The adapters use the labels and functions below to derive a cluster's name from a single pod. The name therefore does
// not depend on which other pods exist.

// Kubernetes' recommended labels.
const (
	NameLabel      = "app.kubernetes.io/name"
	InstanceLabel  = "app.kubernetes.io/instance"
	ComponentLabel = "app.kubernetes.io/component"
)

// ConfluentTypeLabel says which component of Confluent for Kubernetes a pod runs.
const ConfluentTypeLabel = "platform.confluent.io/type"

// ReleaseOf returns the name of the Helm release, or of the operator's custom resource, that a pod belongs to. It
// returns "" if the pod's labels show neither.
func ReleaseOf(pod *corev1.Pod) string {
	if pod.Labels[ConfluentTypeLabel] != "" {
		return pod.Labels["app"]
	}
	return cmp.Or(pod.Labels["kafka_cr"], pod.Labels[InstanceLabel], pod.Labels["release"])
}

// WorkloadOf returns the name of a pod's workload. It prefers the name of the headless Service, because StatefulSets
// that share a Service form one cluster.
func WorkloadOf(pod *corev1.Pod) string {
	owner := metav1.GetControllerOfNoCopy(pod)
	switch {
	case pod.Spec.Subdomain != "":
		return strings.TrimSuffix(pod.Spec.Subdomain, "-headless")
	case owner == nil:
		return cmp.Or(pod.Labels["app"], pod.Name)
	}
	return strings.TrimSuffix(owner.Name, "-"+pod.Labels["pod-template-hash"])
}
