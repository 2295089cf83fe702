package drain

import (
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
)

var (
	// socketDirs are in memory, or hold only sockets and the mounts of other pods' volumes.
	socketDirs = []string{"/dev", "/proc", "/run", "/sys", "/var/run", "/var/lib/kubelet/plugins", "/var/lib/kubelet/plugins_registry", "/var/lib/kubelet/device-plugins"}
	// systemDirs are what a new machine has again, from its image or from the first start of its daemons.
	systemDirs = []string{
		"/bin", "/boot", "/etc", "/lib", "/lib64", "/sbin", "/tmp", "/usr", "/var/cache", "/var/lock", "/var/tmp",
		"/home/kubernetes", "/srv/kubernetes", "/var/lib/rancher/k3s/agent", "/var/lib/rancher/rke2/agent",
	}
	// systemNames are directories of the system wherever they are, since installers move them to a larger disk.
	systemNames = []string{"kubelet", "containerd", "containers", "docker", "crio"}
	// agents keep under /var or /opt what is about this node alone: its addresses, its mounts, or how far its logs have been read.
	agents = []string{
		"antrea", "calico", "cilium", "cni", "cni-kindnet", "flannel", "kube-proxy", "kube-router", "multus", "openvswitch", "weave", "azure-network",
		"dbus", "iscsi", "systemd", "efs", "microsoft",
		"alloy", "datadog-agent", "elastic-agent", "elastic-agent-managed", "filebeat", "filebeat-data", "fluent-bit", "fluentd", "google-fluentbit", "otelcol", "promtail", "vector",
	}
	// dataNames make a directory data even among the system's, as in /usr/share/elasticsearch/data.
	dataNames = []string{"data", "storage", "volumes"}
	disk      = regexp.MustCompile(`^/dev/((sd|vd|xvd|nvme|md|dm-)\w+|(mapper|md|disk/by-\w+)/.+)$`)
)

// HostPathHoldsData reports whether a pod may keep data of its own in a hostPath volume. What is not known to be something else is data.
// holdsVolumes says of a directory whether PersistentVolumes are made in it, which are judged by their PVCs.
func HostPathHoldsData(pod *corev1.Pod, volume corev1.Volume, holdsVolumes func(dir string) bool) bool {
	dir, kind := path.Clean(volume.HostPath.Path), corev1.HostPathUnset
	if volume.HostPath.Type != nil {
		kind = *volume.HostPath.Type
	}
	switch mounts := writers(pod, volume.Name); {
	case len(mounts) == 0 || kind == corev1.HostPathSocket || kind == corev1.HostPathCharDev:
		return false
	case kind == corev1.HostPathBlockDev || disk.MatchString(dir) && dir != "/dev/mapper/control":
		return true
	case under(dir, socketDirs...) || slices.Contains([]string{".sock", ".socket"}, path.Ext(dir)):
		return false
	case !inventory.IsDaemon(pod) && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed: // `kubectl debug` leaves pods that mount /
		return true
	default:
		return !isLogs(dir) && !isSystems(dir) && !provisions(mounts) && !holdsVolumes(dir)
	}
}

func isLogs(dir string) bool {
	return hasSegment(dir, []string{"log", "logs"}) || path.Ext(dir) == ".log"
}

func isSystems(dir string) bool {
	if hasSegment(dir, agents) && under(dir, "/var", "/opt") {
		return true
	}
	whole := slices.Contains([]string{"/", "/opt", "/var", "/var/lib"}, dir)
	return whole || (under(dir, systemDirs...) || hasSegment(dir, systemNames)) && !hasSegment(dir, dataNames)
}

// provisions is true of the directory in which a static provisioner looks for disks, even while it has found none.
func provisions(mounts []mount) bool {
	return !slices.ContainsFunc(mounts, func(m mount) bool {
		watches := m.MountPropagation != nil && *m.MountPropagation == corev1.MountPropagationHostToContainer
		return !watches || !says(m.container.Name, []string{"provisioner"})
	})
}

func hasSegment(dir string, names []string) bool {
	return slices.ContainsFunc(strings.Split(dir, "/"), func(segment string) bool { return slices.Contains(names, segment) })
}
