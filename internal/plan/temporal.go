package plan

import (
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/wording"
)

var (
	// temporalImages run nothing but Temporal's server. A mirror keeps the end of the name.
	temporalImages = []string{"temporalio/server", "temporalio/auto-setup"}
	// databaseImages are the last segments of the usual images of the stores that Temporal supports.
	databaseImages = []string{"postgres", "postgresql", "postgresql-repmgr", "crunchy-postgres", "mysql", "percona-server", "percona-xtradb-cluster", "cassandra"}
)

// TemporalNotes warns where Temporal itself runs on the nodes to be upgraded. It gives at most four notes, however large the pool.
// They block nothing, since a pod does not show whether it is of the Temporal that runs this upgrade.
func TemporalNotes(o inventory.Objects, upgraded sets.Set[string]) []string {
	var namespaces, servers, forgetful []string
	for pod := range o.AllPods {
		development := isDevelopmentServer(pod)
		if inventory.PodFinished(pod) || !development && !isTemporalServer(pod) {
			continue
		}
		if !development {
			namespaces = lists.AppendNew(namespaces, pod.Namespace)
		}
		switch {
		case !upgraded.Has(pod.Spec.NodeName):
		case development && (!savesToFile(pod) || !onNetworkDisks(o, pod)):
			forgetful = append(forgetful, whereIs(pod))
		default:
			servers = append(servers, whereIs(pod))
		}
	}
	mobile, tied := databasesOf(o, namespaces, upgraded)

	var notes []string
	note := func(pods []string, format string) {
		if len(pods) > 0 {
			notes = append(notes, fmt.Sprintf(format, wording.Enumerate(pods)))
		}
	}
	note(forgetful, "Temporal's development server runs on these nodes, with its state in memory or on the node: %s. If it runs this upgrade, its eviction "+
		"ends the upgrade half done, and what `decant cleanup` then lists has to be undone. Move it to another node before you start, or use --local.")
	note(tied, "What may be Temporal's database keeps its data on these nodes: %s. If that Temporal runs this upgrade, and no replica takes over, "+
		"the upgrade stops at that eviction with nobody left to lift the cordon, and its history is lost with the disk. Move the database first, or use --local.")
	note(servers, "Temporal itself runs on these nodes: %s. If it runs this upgrade, the upgrade stands still whenever one of its services has no pod, and then resumes. "+
		"Make sure that its pods fit on nodes outside this upgrade, since Decant cannot add or uncordon a node meanwhile.")
	note(mobile, "What may be Temporal's database runs on these nodes, on a network disk: %s. If that Temporal runs this upgrade, the upgrade stands still until "+
		"the pod is back. Make sure that it fits on a node of its zone outside this upgrade.")
	return notes
}

// databasesOf guesses, since the address of Temporal's store is in a file: it takes those beside its servers, and those that are named for it.
func databasesOf(o inventory.Objects, namespaces []string, upgraded sets.Set[string]) (mobile, tied []string) {
	for pod := range o.AllPods {
		related := slices.Contains(namespaces, pod.Namespace) || len(namespaces) > 0 && strings.Contains(inventory.NameOf(pod), "temporal")
		switch {
		case !upgraded.Has(pod.Spec.NodeName) || !related || !isDatabase(pod):
		case onNetworkDisks(o, pod):
			mobile = append(mobile, whereIs(pod))
		default:
			tied = append(tied, whereIs(pod))
		}
	}
	return mobile, tied
}

// isTemporalServer knows the pods of the official chart and of the temporal-operator under any image. Both label them
// alike, and name the component in SERVICES too, which tells them from the web UI, the tools and an application's workers.
func isTemporalServer(pod *corev1.Pod) bool {
	services := corev1.EnvVar{Name: "SERVICES", Value: pod.Labels["app.kubernetes.io/component"]}
	return slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool {
		return pod.Labels["app.kubernetes.io/part-of"] == "temporal" && slices.Contains(c.Env, services) || hasImage(c, temporalImages...)
	})
}

// isDevelopmentServer goes by the command, since the same image is Temporal's command line.
func isDevelopmentServer(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool {
		line := strings.Join(wordsOf(c), " ")
		return strings.Contains(line, "temporal server start-dev") || hasImage(c, "temporalio/temporal") && strings.Contains(line, "server start-dev")
	})
}

func savesToFile(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool {
		return slices.ContainsFunc(wordsOf(c), func(word string) bool { return word == "-f" || strings.HasPrefix(word, "--db-filename") })
	})
}

// isDatabase leaves out the pods of Jobs, which use the same images for backups and schemas.
func isDatabase(pod *corev1.Pod) bool {
	if owner := metav1.GetControllerOf(pod); inventory.PodFinished(pod) || owner != nil && owner.Kind == "Job" {
		return false
	}
	return slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool {
		return hasImage(c, databaseImages...) || strings.HasPrefix(path.Base(c.Image), "spilo-")
	})
}

// onNetworkDisks reports whether the pod has claims, and can take them all to another node.
func onNetworkDisks(o inventory.Objects, pod *corev1.Pod) bool {
	pvcs := inventory.PVCNames(pod)
	return len(pvcs) > 0 && !slices.ContainsFunc(pvcs, func(name string) bool { return o.KindOf(o.VolumeBehind(pod, name)) != inventory.VolumeNetwork })
}

// hasImage ignores the registry, the tag and the digest.
func hasImage(c corev1.Container, names ...string) bool {
	reference, _, _ := strings.Cut(c.Image, "@")
	folder, last := path.Split(reference)
	last, _, _ = strings.Cut(last, ":")
	return slices.ContainsFunc(names, func(name string) bool { return strings.HasSuffix("/"+folder+last, "/"+name) })
}

// wordsOf splits a shell's script too.
func wordsOf(c corev1.Container) []string {
	return strings.Fields(strings.Join(slices.Concat(c.Command, c.Args), " "))
}

func whereIs(pod *corev1.Pod) string { return inventory.NameOf(pod) + " on " + pod.Spec.NodeName }
