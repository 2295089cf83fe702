package plan

import (
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/wording"
)

var (
	// temporalImages are the images that run only Temporal's server. They are matched as suffixes, so that a mirrored
	// image matches too.
	temporalImages = []string{"temporalio/server", "temporalio/auto-setup"}
	// databaseImages are the last path segments of the usual images of the databases that Temporal supports.
	databaseImages = []string{
		"postgres", "postgresql", "postgresql-repmgr", "crunchy-postgres", "mysql", "percona-server", "percona-xtradb-cluster", "cassandra",
	}
)

// temporalNotes returns at most four warnings if Temporal or its database runs on the nodes to upgrade. The warnings
// are not blockers, because a pod does not show whether it belongs to the Temporal server that runs this upgrade.
func temporalNotes(objects inventory.Objects, nodes sets.Set[string]) []string {
	var serverNamespaces, servers, ephemeralServers []string
	for pod := range objects.AllPods {
		isDevelopment := isDevelopmentServer(pod)
		if inventory.PodFinished(pod) || !isDevelopment && !isTemporalServer(pod) {
			continue
		}
		if !isDevelopment {
			serverNamespaces = lists.AppendNew(serverNamespaces, pod.Namespace)
		}
		switch {
		case !nodes.Has(pod.Spec.NodeName):
		case isDevelopment && (!savesStateToFile(pod) || !hasOnlyNetworkPVCs(objects, pod)):
			ephemeralServers = append(ephemeralServers, podAndNode(pod))
		default:
			servers = append(servers, podAndNode(pod))
		}
	}
	onNetworkDisk, onLocalDisk := likelyTemporalDatabases(objects, serverNamespaces, nodes)

	var notes []string
	note := func(pods []string, format string) {
		if len(pods) > 0 {
			notes = append(notes, fmt.Sprintf(format, wording.Enumerate(pods)))
		}
	}
	note(ephemeralServers, "Temporal's development server runs on these nodes, with its state in memory or on the node: %s. "+
		"If that server runs this upgrade, evicting it ends the upgrade halfway. Move it to another node before you start, or use --local.")
	note(onLocalDisk, "A database that may be Temporal's keeps its data on these nodes: %s. If that Temporal runs this upgrade and no database "+
		"replica takes over, the eviction stops the upgrade, the node stays cordoned, and the upgrade's history is lost with the disk. "+
		"Move the database first, or use --local.")
	note(servers, "Temporal itself runs on these nodes: %s. If that Temporal runs this upgrade, the upgrade stalls while one of its services "+
		"has no pod, and Decant cannot add or uncordon a node meanwhile. Make sure that Temporal's pods fit on nodes outside this upgrade.")
	note(onNetworkDisk, "A database that may be Temporal's runs on these nodes, on a network disk: %s. If that Temporal runs this upgrade, "+
		"the upgrade stalls until the pod is back. Make sure that the pod fits on a node in its zone outside this upgrade.")
	return notes
}

// likelyTemporalDatabases lists the database pods on the nodes that may be Temporal's, split by the kind of their
// disks. It has to guess, because the database's address is in a file that Decant does not read. A database counts if
// it is in one of serverNamespaces, or has "temporal" in its name or namespace.
func likelyTemporalDatabases(objects inventory.Objects, serverNamespaces []string, nodes sets.Set[string]) (onNetworkDisk, onLocalDisk []string) {
	for pod := range objects.AllPods {
		mayBelongToTemporal := slices.Contains(serverNamespaces, pod.Namespace) ||
			len(serverNamespaces) > 0 && strings.Contains(inventory.NameOf(pod), "temporal")
		switch {
		case !nodes.Has(pod.Spec.NodeName) || !mayBelongToTemporal || !isDatabase(pod):
		case hasOnlyNetworkPVCs(objects, pod):
			onNetworkDisk = append(onNetworkDisk, podAndNode(pod))
		default:
			onLocalDisk = append(onLocalDisk, podAndNode(pod))
		}
	}
	return onNetworkDisk, onLocalDisk
}

// isTemporalServer recognizes a server pod by its image, or by the labels that the official chart and the
// temporal-operator set. The web UI, the tools and an application's workers can have those labels too. A match by
// labels therefore also needs the environment variable SERVICES to name the pod's component, which is true only of a
// server.
func isTemporalServer(pod *corev1.Pod) bool {
	services := corev1.EnvVar{Name: "SERVICES", Value: pod.Labels["app.kubernetes.io/component"]}
	return slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool {
		return pod.Labels["app.kubernetes.io/part-of"] == "temporal" && slices.Contains(c.Env, services) || hasImage(c, temporalImages...)
	})
}

// isDevelopmentServer reports whether the pod runs `temporal server start-dev`. The image does not show that, because
// the same image also serves as Temporal's command-line tool.
func isDevelopmentServer(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool {
		line := strings.Join(commandWords(c), " ")
		return strings.Contains(line, "temporal server start-dev") || hasImage(c, "temporalio/temporal") && strings.Contains(line, "server start-dev")
	})
}

func savesStateToFile(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool {
		return slices.ContainsFunc(commandWords(c), func(word string) bool { return word == "-f" || strings.HasPrefix(word, "--db-filename") })
	})
}

// isDatabase reports whether the pod runs a database. A Job does not count, because Jobs use the same images for
// backups and schema changes.
func isDatabase(pod *corev1.Pod) bool {
	if inventory.PodFinished(pod) || inventory.HasControllerKind(pod, "Job") {
		return false
	}
	return slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool {
		return hasImage(c, databaseImages...) || strings.HasPrefix(path.Base(c.Image), "spilo-")
	})
}

// hasOnlyNetworkPVCs reports whether the pod has PVCs, and can take all of them to another node.
func hasOnlyNetworkPVCs(objects inventory.Objects, pod *corev1.Pod) bool {
	pvcs := inventory.PVCNames(pod)
	return len(pvcs) > 0 && lists.All(pvcs, func(name string) bool {
		return objects.KindOf(objects.VolumeBehind(pod, name)) == inventory.VolumeNetwork
	})
}

// hasImage reports whether the container runs one of the named images, from any registry and at any tag or digest.
func hasImage(c corev1.Container, names ...string) bool {
	reference, _, _ := strings.Cut(c.Image, "@")
	folder, last := path.Split(reference)
	last, _, _ = strings.Cut(last, ":")
	return slices.ContainsFunc(names, func(name string) bool { return strings.HasSuffix("/"+folder+last, "/"+name) })
}

// commandWords splits a container's command and arguments into words, including the text of a shell script.
func commandWords(c corev1.Container) []string {
	return strings.Fields(strings.Join(slices.Concat(c.Command, c.Args), " "))
}

func podAndNode(pod *corev1.Pod) string { return inventory.NameOf(pod) + " on " + pod.Spec.NodeName }
