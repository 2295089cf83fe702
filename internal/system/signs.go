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

// Signs are what shows that a container runs a system's server, whatever its pod's labels and its image's name.
// No single port, variable or mount is enough, since clients and other programs share each of them.
type Signs struct {
	// Word is the system's name, as it appears in labels and in the names of images and directories.
	Word string
	// Starts are the parts of a command line that start the server.
	Starts []string
	// Others are the parts of a command line that start another program of the same image.
	Others []string
	// Images are the names of those that start the server unless they are given a command.
	Images []string
	// Setting reports whether an environment variable configures the server and no client.
	Setting func(name string) bool
	// Port reports whether a port is one that the server usually listens on.
	Port func(corev1.ContainerPort) bool
}

// The weights of the signs. A container needs enough.
const (
	weak    = 1
	strong  = 2
	enough  = 3
	certain = 100
)

// Match reports whether the pod runs the server.
func (s Signs) Match(pod *corev1.Pod) bool {
	_, weight := s.likeliest(pod)
	return weight >= enough
}

// Server is the container that is likeliest to run the server. It is empty if the pod has no container.
func (s Signs) Server(pod *corev1.Pod) corev1.Container {
	container, _ := s.likeliest(pod)
	return container
}

func (s Signs) likeliest(pod *corev1.Pod) (best corev1.Container, most int) {
	most = -1
	for i := range pod.Spec.Containers {
		container := &pod.Spec.Containers[i]
		if weight := s.weigh(pod, container); weight > most || weight == most && container.Name == s.Word {
			best, most = *container, weight
		}
	}
	return best, most
}

func (s Signs) weigh(pod *corev1.Pod, container *corev1.Container) int {
	command, image := CommandLine(container), imageName(container.Image)
	settings, ported := 0, slices.ContainsFunc(container.Ports, s.Port)
	for _, variable := range container.Env {
		settings += count(s.Setting(variable.Name), strong)
	}
	official, claims := slices.Contains(s.Images, image), len(inventory.PVCNames(pod)) > 0
	weight := settings + count(ported, strong) + count(s.mountsData(pod, container), strong)
	// A chart's tests and tools have its labels and its image, so those two are not enough together.
	weight += count(weight > 0 && s.labelled(pod), weak) + count(claims || inventory.IsStateful(pod), weak) +
		count(official, strong) + count(!official && slices.Contains(words(image), s.Word), weak)
	switch {
	case containsAny(command, s.Starts), official && command == "":
		return certain + weight
	case weight < enough:
		return weight
	case containsAny(command, s.Others), !claims && idle.MatchString(command):
		return 0
	case settings < enough && IsCompanion(container):
		return 0
	case official && claims && s.mountsData(pod, container): // its command may well sleep while it waits for ZooKeeper
	case settings == 0 && !ported && actsAsClient(container, command):
		return 0
	}
	return weight
}

func count(present bool, weight int) int {
	if present {
		return weight
	}
	return 0
}

func (s Signs) labelled(pod *corev1.Pod) bool {
	names := []string{s.Word, "cp-" + s.Word}
	return slices.Contains(names, pod.Labels[NameLabel]) || slices.Contains(names, pod.Labels["app"])
}

// mountsData looks for a writable disk at a path such as /var/lib/kafka/data or /kafka-logs.
func (s Signs) mountsData(pod *corev1.Pod, container *corev1.Container) bool {
	return slices.ContainsFunc(container.VolumeMounts, func(mount corev1.VolumeMount) bool {
		if !strings.Contains(mount.MountPath, s.Word) || mount.ReadOnly || strings.HasPrefix(mount.MountPath, "/etc/") {
			return false
		}
		named := slices.ContainsFunc(strings.Split(mount.MountPath, "/"), func(part string) bool {
			return part == s.Word || part == s.Word+"-logs" || part == s.Word+"-data"
		})
		return named && len(projections(volumeNamed(pod, mount.Name))) == 0
	})
}

// idle matches the command of a pod that people exec into. A broker in a chart's diagnostic mode has one too, but also has its PVC.
var idle = regexp.MustCompile(`^(\S*sh -\w+ )?(exec )?(\S*sleep \S+|tail -f /dev/null)\s*$`)

// companions are words in the images of programs that run beside brokers, and that share their labels or ports.
var companions = []string{
	"bridge", "center", "connect", "connectors", "console", "cruise", "envoy", "exporter", "kapacitor", "kroxylicious",
	"manager", "mirrormaker", "operator", "proxy", "registry", "rest", "ui",
}

// IsCompanion reports whether a container's image is that of an exporter, a proxy or the like.
func IsCompanion(container *corev1.Container) bool {
	return slices.ContainsFunc(words(imageName(container.Image)), func(word string) bool { return slices.Contains(companions, word) })
}

// clientCommands are parts of the command lines of tools, and of scripts that only wait.
var clientCommands = []string{"--bootstrap-server", "kafka-console-", "kafka-topics", "perf-test", "zkCli", "zookeeper-shell", "rpk ", "sleep ", "tail -f"}

// restPort is where Kafka Connect listens.
const restPort = 8083

func actsAsClient(container *corev1.Container, command string) bool {
	return containsAny(command, clientCommands) ||
		slices.ContainsFunc(container.Env, func(variable corev1.EnvVar) bool { return strings.HasSuffix(variable.Name, "BOOTSTRAP_SERVERS") }) ||
		slices.ContainsFunc(container.Ports, func(port corev1.ContainerPort) bool { return port.ContainerPort == restPort })
}

// ServesWeb reports whether a port's name says that it speaks HTTP or gRPC, whatever its number.
func ServesWeb(port corev1.ContainerPort) bool {
	return containsAny(port.Name, []string{"http", "web", "grpc", "metrics", "prom", "jmx", "jolokia"})
}

// transient is true of a Job's pod, and of one that has ended and that a ReplicaSet has replaced. Neither is a member of anything.
func transient(pod *corev1.Pod) bool {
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

func words(name string) []string {
	return strings.FieldsFunc(name, func(r rune) bool { return r == '-' || r == '_' || r == '.' })
}

func containsAny(text string, parts []string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}
