package drain

import (
	"path"
	"slices"
	"strings"
	"unicode"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
)

var (
	// dataEndings end a word that says data, as in pgdata.
	dataEndings = []string{"data", "datadir", "datalog", "storage"}
	// databaseEndings say so only in the last word, as in Prometheus' prometheus-k8s-db and not in mongodb-config.
	databaseEndings = []string{"db", "database"}
	// databases keep their data in /var/lib/NAME, whatever the volume is called.
	databases = []string{"cassandra", "clickhouse", "elasticsearch", "etcd", "mysql", "pgsql", "postgresql", "rabbitmq", "redis"}
	// temporaryWords in a volume's name outrank those that say data, as in CloudNativePG's scratch-data.
	temporaryWords = []string{"scratch", "tmp", "temp"}
	// scratchWords say that a directory is filled again at each start.
	scratchWords = append([]string{
		"bin", "cache", "cert", "certs", "conf", "config", "configs", "etc", "log", "logs", "plugin", "plugins", "run", "socket", "sockets", "tls", "tools",
	}, temporaryWords...)
	// proxies are the containers of service meshes, which keep only what their control plane sends, even in a volume called istio-data.
	proxies = []string{"istio-proxy", "linkerd-proxy", "consul-dataplane", "kuma-sidecar", "envoy"}
)

// EmptyDirHoldsData tells a volume that goes with its pod and holds data from one that is scratch space.
func EmptyDirHoldsData(pod *corev1.Pod, volume string) bool {
	all := writers(pod, volume)
	mounts := slices.DeleteFunc(slices.Clone(all), func(m mount) bool { return slices.Contains(proxies, m.container.Name) })
	anyMount := func(is func(path string) bool) bool {
		return slices.ContainsFunc(mounts, func(m mount) bool { return is(m.MountPath) })
	}
	onlySidecars := len(all) > 0 && !slices.ContainsFunc(mounts, func(m mount) bool { return !isSidecar(m.container) })
	switch {
	case forwardsMetrics(pod) || len(all) > 0 && len(mounts) == 0:
		return false
	case saysData(volume) && !says(volume, temporaryWords), anyMount(saysData):
		return true
	case hasPVC(pod) || onlySidecars:
		return false
	case anyMount(isDatabaseDir), inventory.WorkloadOf(pod).Kind == inventory.KindBarePod: // no next pod fills a bare pod's again
		return true
	case inventory.IsInterchangeable(pod) || inventory.IsDaemon(pod):
		return false
	}
	// A pod that has an identity and no PVC keeps its state somewhere, so only what is known to be scratch passes.
	return !says(volume, scratchWords) && anyMount(func(path string) bool { return !isScratchPath(path) })
}

// forwardsMetrics is true of the collector that GKE runs on every node, whose volume "storage" only buffers what it sends on.
func forwardsMetrics(pod *corev1.Pod) bool {
	return inventory.IsDaemon(pod) && strings.HasSuffix(pod.Namespace, "gmp-system")
}

// isScratchPath does not take /var/lib/app/log for one: a log under a program's own directory may be what it stores.
func isScratchPath(mountPath string) bool {
	return under(mountPath, "/tmp", "/var/tmp", "/run", "/var/run", "/var/cache", "/var/log", "/etc", "/home")
}

func isDatabaseDir(mountPath string) bool {
	return slices.ContainsFunc(databases, func(name string) bool { return under(mountPath, "/var/lib/"+name) })
}

func isSidecar(container *corev1.Container) bool {
	return isNativeSidecar(container) || says(container.Name, []string{"sidecar", "exporter", "reloader"})
}

func hasPVC(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool { return volume.PersistentVolumeClaim != nil })
}

func saysData(text string) bool {
	endsIn := func(word string, endings []string) bool {
		return word != "metadata" && slices.ContainsFunc(endings, func(ending string) bool { return strings.HasSuffix(word, ending) })
	}
	words := wordsOf(text)
	return slices.ContainsFunc(words, func(word string) bool { return endsIn(word, dataEndings) }) || len(words) > 0 && endsIn(words[len(words)-1], databaseEndings)
}

func says(text string, words []string) bool {
	return slices.ContainsFunc(wordsOf(text), func(word string) bool { return slices.Contains(words, word) })
}

// wordsOf splits at digits too, for names such as data0.
func wordsOf(text string) []string {
	return strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return !unicode.IsLetter(r) })
}

// under reports whether a path is one of the directories, or below one.
func under(name string, dirs ...string) bool {
	name = path.Clean(name)
	return slices.ContainsFunc(dirs, func(dir string) bool { return name == dir || strings.HasPrefix(name, dir+"/") })
}
