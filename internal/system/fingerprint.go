package system

import (
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
)

// Fingerprint are what shows that a container runs a system's server, whatever its pod's labels and its image's name.
// No single port, variable or mount is enough, since clients and other programs share each of them.
type Fingerprint struct {
	// Name is the system's name, as it appears in labels and in the names of images and directories.
	Name string
	// StartCommands are the parts of a command line that start the server.
	StartCommands []string
	// OtherCommands are the parts of a command line that start another program of the same image.
	OtherCommands []string
	// Images are the names of those that start the server unless they are given a command.
	Images []string
	// IsServerVariable reports whether an environment variable configures the server and no client.
	IsServerVariable func(name string) bool
	// IsServerPort reports whether a port is one that the server usually listens on.
	IsServerPort func(corev1.ContainerPort) bool
}

// The weights of the signs. A container needs enough.
const (
	weakScore    = 1
	strongScore  = 2
	matchScore   = 3
	certainScore = 100
)

// Matches reports whether the pod runs the server.
func (s Fingerprint) Matches(pod *corev1.Pod) bool {
	_, score := s.bestContainer(pod)
	return score >= matchScore
}

// ServerContainer is the container that is likeliest to run the server. It is empty if the pod has no container.
func (s Fingerprint) ServerContainer(pod *corev1.Pod) corev1.Container {
	container, _ := s.bestContainer(pod)
	return container
}

func (s Fingerprint) bestContainer(pod *corev1.Pod) (best corev1.Container, bestScore int) {
	bestScore = -1
	for i := range pod.Spec.Containers {
		container := &pod.Spec.Containers[i]
		if score := s.score(pod, container); score > bestScore || score == bestScore && container.Name == s.Name {
			best, bestScore = *container, score
		}
	}
	return best, bestScore
}

func (s Fingerprint) score(pod *corev1.Pod, container *corev1.Container) int {
	command, image := CommandLine(container), imageName(container.Image)
	variableScore, hasPort := 0, slices.ContainsFunc(container.Ports, s.IsServerPort)
	for _, variable := range container.Env {
		variableScore += scoreIf(s.IsServerVariable(variable.Name), strongScore)
	}
	isOfficialImage, hasPVC := slices.Contains(s.Images, image), len(inventory.PVCNames(pod)) > 0
	score := variableScore + scoreIf(hasPort, strongScore) + scoreIf(s.mountsData(pod, container), strongScore)
	// A chart's tests and tools have its labels and its image, so those two are not enough together.
	score += scoreIf(score > 0 && s.hasNameLabel(pod), weakScore) + scoreIf(hasPVC || inventory.IsStateful(pod), weakScore) +
		scoreIf(isOfficialImage, strongScore) + scoreIf(!isOfficialImage && slices.Contains(splitWords(image), s.Name), weakScore)
	switch {
	case containsAny(command, s.StartCommands), isOfficialImage && command == "":
		return certainScore + score
	case score < matchScore:
		return score
	case containsAny(command, s.OtherCommands), !hasPVC && idleCommand.MatchString(command):
		return 0
	case variableScore < matchScore && IsAuxiliary(container):
		return 0
	case isOfficialImage && hasPVC && s.mountsData(pod, container): // its command may well sleep while it waits for ZooKeeper
	case variableScore == 0 && !hasPort && actsAsClient(container, command):
		return 0
	}
	return score
}

func scoreIf(present bool, score int) int {
	if present {
		return score
	}
	return 0
}

func (s Fingerprint) hasNameLabel(pod *corev1.Pod) bool {
	names := []string{s.Name, "cp-" + s.Name}
	return slices.Contains(names, pod.Labels[NameLabel]) || slices.Contains(names, pod.Labels["app"])
}

// mountsData looks for a writable disk at a path such as /var/lib/kafka/data or /kafka-logs.
func (s Fingerprint) mountsData(pod *corev1.Pod, container *corev1.Container) bool {
	return slices.ContainsFunc(container.VolumeMounts, func(mount corev1.VolumeMount) bool {
		if !strings.Contains(mount.MountPath, s.Name) || mount.ReadOnly || strings.HasPrefix(mount.MountPath, "/etc/") {
			return false
		}
		named := slices.ContainsFunc(strings.Split(mount.MountPath, "/"), func(part string) bool {
			return part == s.Name || part == s.Name+"-logs" || part == s.Name+"-data"
		})
		return named && len(projections(volumeNamed(pod, mount.Name))) == 0
	})
}

// idleCommand matches the command of a pod that people exec into. A broker in a chart's diagnostic mode has one too, but also has its PVC.
var idleCommand = regexp.MustCompile(`^(\S*sh -\w+ )?(exec )?(\S*sleep \S+|tail -f /dev/null)\s*$`)

// auxiliaryImageWords are words in the images of programs that run beside brokers, and that share their labels or ports.
var auxiliaryImageWords = []string{
	"bridge", "center", "connect", "connectors", "console", "cruise", "envoy", "exporter", "kapacitor", "kroxylicious",
	"manager", "mirrormaker", "operator", "proxy", "registry", "rest", "ui",
}

// IsAuxiliary reports whether a container's image is that of an exporter, a proxy or the like.
func IsAuxiliary(container *corev1.Container) bool {
	return slices.ContainsFunc(splitWords(imageName(container.Image)), func(word string) bool { return slices.Contains(auxiliaryImageWords, word) })
}

// clientCommands are parts of the command lines of tools, and of scripts that only wait.
var clientCommands = []string{"--bootstrap-server", "kafka-console-", "kafka-topics", "perf-test", "zkCli", "zookeeper-shell", "rpk ", "sleep ", "tail -f"}

// kafkaConnectPort is where Kafka Connect listens.
const kafkaConnectPort = 8083

func actsAsClient(container *corev1.Container, command string) bool {
	return containsAny(command, clientCommands) ||
		slices.ContainsFunc(container.Env, func(variable corev1.EnvVar) bool { return strings.HasSuffix(variable.Name, "BOOTSTRAP_SERVERS") }) ||
		slices.ContainsFunc(container.Ports, func(port corev1.ContainerPort) bool { return port.ContainerPort == kafkaConnectPort })
}

// IsHTTPPort reports whether a port's name says that it speaks HTTP or gRPC, whatever its number.
func IsHTTPPort(port corev1.ContainerPort) bool {
	return containsAny(port.Name, []string{"http", "web", "grpc", "metrics", "prom", "jmx", "jolokia"})
}

// isTransient is true of a Job's pod, and of one that has ended and that a ReplicaSet has replaced. Neither is a member of anything.
func isTransient(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	ended := inventory.PodFinished(pod)
	if owner == nil {
		return ended && len(inventory.PVCNames(pod)) == 0
	}
	return owner.Kind == "Job" || owner.Kind == "ReplicaSet" && ended
}

// CommandLine is a container's command and arguments, joined by spaces.
func CommandLine(container *corev1.Container) string {
	return strings.Join(slices.Concat(container.Command, container.Args), " ")
}

// imageName drops the registry, the folders, the tag and the digest, all of which a mirror may change.
func imageName(image string) string {
	image, _, _ = strings.Cut(image, "@")
	name, _, _ := strings.Cut(path.Base(image), ":")
	return name
}

func splitWords(name string) []string {
	return strings.FieldsFunc(name, func(r rune) bool { return r == '-' || r == '_' || r == '.' })
}

func containsAny(text string, parts []string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}
