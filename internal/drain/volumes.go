package drain

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
)

// mount is a place at which a long-running container can write to a volume.
type mount struct {
	corev1.VolumeMount
	container *corev1.Container
}

// writableMounts lists where a pod's containers can write to a volume. It leaves out ordinary init containers, because
// the next pod's init containers write the same files again.
func writableMounts(pod *corev1.Pod, volume string) []mount {
	var mounts []mount
	add := func(container *corev1.Container) {
		for _, m := range container.VolumeMounts {
			if m.Name == volume && !m.ReadOnly {
				mounts = append(mounts, mount{m, container})
			}
		}
		for _, device := range container.VolumeDevices {
			if device.Name == volume {
				mounts = append(mounts, mount{corev1.VolumeMount{MountPath: device.DevicePath}, container})
			}
		}
	}
	for i := range pod.Spec.Containers {
		add(&pod.Spec.Containers[i])
	}
	for i := range pod.Spec.InitContainers {
		if container := &pod.Spec.InitContainers[i]; isNativeSidecar(container) {
			add(container)
		}
	}
	return mounts
}

func isNativeSidecar(container *corev1.Container) bool {
	return ptr.Deref(container.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways
}

var (
	// dataEndings are the endings of a word that suggests data, as in pgdata.
	dataEndings = []string{"data", "datadir", "datalog", "storage"}
	// databaseEndings count only at the end of a volume's name or path, as in prometheus-k8s-db but not in
	// mongodb-config.
	databaseEndings = []string{"db", "database"}
	// databaseNames are the databases that keep their data in /var/lib/NAME, whatever the volume is called.
	databaseNames = []string{"cassandra", "clickhouse", "elasticsearch", "etcd", "mysql", "pgsql", "postgresql", "rabbitmq", "redis"}
	// neverDataWords keep a volume's name from suggesting data, whatever else the name contains, as in CloudNativePG's
	// scratch-data.
	neverDataWords = []string{"scratch", "tmp", "temp"}
	// regeneratedWords in a volume's name suggest that the pod fills the volume again at each start.
	regeneratedWords = append([]string{
		"bin", "cache", "cert", "certs", "conf", "config", "configs", "etc", "log", "logs", "plugin", "plugins", "run", "socket", "sockets", "tls", "tools",
	}, neverDataWords...)
	// proxyNames are the containers of service meshes. They store only what their control plane sends, even in a volume
	// called istio-data.
	proxyNames = []string{"istio-proxy", "linkerd-proxy", "consul-dataplane", "kuma-sidecar", "envoy"}
)

// emptyDirContainsData guesses whether an emptyDir or an ephemeral volume contains data, and not just scratch files.
func emptyDirContainsData(pod *corev1.Pod, volume string) bool {
	allMounts := writableMounts(pod, volume)
	nonProxyMounts := lists.Filter(allMounts, func(m mount) bool { return !slices.Contains(proxyNames, m.container.Name) })
	anyMount := func(is func(path string) bool) bool {
		return slices.ContainsFunc(nonProxyMounts, func(m mount) bool { return is(m.MountPath) })
	}
	onlySidecarsWrite := len(allMounts) > 0 && lists.All(nonProxyMounts, func(m mount) bool { return isSidecar(m.container) })
	switch {
	case isGKEMetricsCollector(pod) || len(allMounts) > 0 && len(nonProxyMounts) == 0:
		return false
	case suggestsData(volume) && !hasWord(volume, neverDataWords), anyMount(suggestsData):
		return true
	case hasPVC(pod) || onlySidecarsWrite:
		return false
	case anyMount(isDatabaseDir), inventory.WorkloadNameOf(pod).Kind == inventory.KindBarePod:
		// No controller recreates a bare pod, so nothing would fill its volume again.
		return true
	case inventory.IsInterchangeable(pod) || inventory.IsDaemon(pod):
		return false
	}
	// A pod with a stable identity and no PVC must keep its state somewhere, so a volume counts as data unless it is
	// known to be scratch space.
	return !hasWord(volume, regeneratedWords) && anyMount(func(path string) bool { return !isScratchPath(path) })
}

// isGKEMetricsCollector recognizes the metrics collector that GKE runs on every node. Its volume is called "storage",
// but only buffers metrics until they are sent.
func isGKEMetricsCollector(pod *corev1.Pod) bool {
	return inventory.IsDaemon(pod) && strings.HasSuffix(pod.Namespace, "gmp-system")
}

// isScratchPath reports whether a path is known to be scratch space. A path such as /var/lib/app/log does not count,
// because a log in a program's own directory may be the program's data.
func isScratchPath(mountPath string) bool {
	return isUnder(mountPath, "/tmp", "/var/tmp", "/run", "/var/run", "/var/cache", "/var/log", "/etc", "/home")
}

func isDatabaseDir(mountPath string) bool {
	return slices.ContainsFunc(databaseNames, func(name string) bool { return isUnder(mountPath, "/var/lib/"+name) })
}

func isSidecar(container *corev1.Container) bool {
	return isNativeSidecar(container) || hasWord(container.Name, []string{"sidecar", "exporter", "reloader"})
}

func hasPVC(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool { return volume.PersistentVolumeClaim != nil })
}

func suggestsData(text string) bool {
	endsIn := func(word string, endings []string) bool {
		return word != "metadata" && slices.ContainsFunc(endings, func(ending string) bool { return strings.HasSuffix(word, ending) })
	}
	words := wordsOf(text)
	return slices.ContainsFunc(words, func(word string) bool { return endsIn(word, dataEndings) }) ||
		len(words) > 0 && endsIn(words[len(words)-1], databaseEndings)
}

func hasWord(text string, words []string) bool {
	return slices.ContainsFunc(wordsOf(text), func(word string) bool { return slices.Contains(words, word) })
}

// wordsOf splits a name into lower-case words. It splits at digits too, for names such as data0.
func wordsOf(text string) []string {
	return strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return !unicode.IsLetter(r) })
}

// isUnder reports whether a path is one of dirs, or is inside one of dirs.
func isUnder(name string, dirs ...string) bool {
	name = path.Clean(name)
	return slices.ContainsFunc(dirs, func(dir string) bool { return name == dir || strings.HasPrefix(name, dir+"/") })
}

var (
	// runtimeDirs are in memory, or contain only sockets and the mounts of other pods' volumes.
	runtimeDirs = []string{
		"/dev", "/proc", "/run", "/sys", "/var/run",
		"/var/lib/kubelet/plugins", "/var/lib/kubelet/plugins_registry", "/var/lib/kubelet/device-plugins",
	}
	// systemDirs are restored on a new machine, by its image or by the first start of its daemons.
	systemDirs = []string{
		"/bin", "/boot", "/etc", "/lib", "/lib64", "/sbin", "/tmp", "/usr", "/var/cache", "/var/lock", "/var/tmp",
		"/home/kubernetes", "/srv/kubernetes", "/var/lib/rancher/k3s/agent", "/var/lib/rancher/rke2/agent",
	}
	// A path that contains one of relocatableSystemNames is a system directory, wherever it is. Installers often move
	// these directories to a larger disk.
	relocatableSystemNames = []string{"kubelet", "containerd", "containers", "docker", "crio"}
	// agentNames are programs that run on every node. Their directories under /var or /opt contain only state about
	// that node, such as its addresses, its mounts, or how far its logs have been read.
	agentNames = []string{
		"antrea", "calico", "cilium", "cni", "cni-kindnet", "flannel", "kube-proxy", "kube-router", "multus", "openvswitch", "weave", "azure-network",
		"dbus", "iscsi", "systemd", "efs", "microsoft",
		"alloy", "datadog-agent", "elastic-agent", "elastic-agent-managed", "filebeat", "filebeat-data",
		"fluent-bit", "fluentd", "google-fluentbit", "otelcol", "promtail", "vector",
	}
	// dataNames make a directory count as data even inside a system directory, as in /usr/share/elasticsearch/data.
	dataNames   = []string{"data", "storage", "volumes"}
	blockDevice = regexp.MustCompile(`^/dev/((sd|vd|xvd|nvme|md|dm-)\w+|(mapper|md|disk/by-\w+)/.+)$`)
)

// hostPathContainsData guesses whether a pod keeps its own data in a hostPath volume. A path counts as data unless it
// is known to be something else. One example is a directory of PersistentVolumes, which are reported through their PVCs
// instead.
func hostPathContainsData(pod *corev1.Pod, volume corev1.Volume, containsPVs func(dir string) bool) bool {
	dir, kind := path.Clean(volume.HostPath.Path), ptr.Deref(volume.HostPath.Type, corev1.HostPathUnset)
	switch mounts := writableMounts(pod, volume.Name); {
	case len(mounts) == 0 || kind == corev1.HostPathSocket || kind == corev1.HostPathCharDev:
		return false
	case kind == corev1.HostPathBlockDev || blockDevice.MatchString(dir) && dir != "/dev/mapper/control":
		return true
	case isUnder(dir, runtimeDirs...) || slices.Contains([]string{".sock", ".socket"}, path.Ext(dir)):
		return false
	case !inventory.IsDaemon(pod) && !inventory.PodFinished(pod):
		// Only daemons and finished pods get the more lenient test below. Finished pods get it because `kubectl debug`
		// leaves some that mount the host's root.
		return true
	default:
		return !isLogPath(dir) && !isSystemPath(dir) && !isProvisionerDir(mounts) && !containsPVs(dir)
	}
}

func isLogPath(dir string) bool {
	return hasSegment(dir, []string{"log", "logs"}) || path.Ext(dir) == ".log"
}

func isSystemPath(dir string) bool {
	if hasSegment(dir, agentNames) && isUnder(dir, "/var", "/opt") {
		return true
	}
	isParentOfSystemDirs := slices.Contains([]string{"/", "/opt", "/var", "/var/lib"}, dir)
	return isParentOfSystemDirs || (isUnder(dir, systemDirs...) || hasSegment(dir, relocatableSystemNames)) && !hasSegment(dir, dataNames)
}

// isProvisionerDir reports whether the mounts are those of a static provisioner that watches a directory for disks,
// even if it has found none yet.
func isProvisionerDir(mounts []mount) bool {
	return lists.All(mounts, func(m mount) bool {
		seesNewMounts := ptr.Deref(m.MountPropagation, "") == corev1.MountPropagationHostToContainer
		return seesNewMounts && hasWord(m.container.Name, []string{"provisioner"})
	})
}

func hasSegment(dir string, names []string) bool {
	return slices.ContainsFunc(strings.Split(dir, "/"), func(segment string) bool { return slices.Contains(names, segment) })
}
