package guard

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/upgrade"
)

// The annotations by which a cluster opts in to the guard.
const (
	onDrainAnnotation      = "decant/on-drain"
	onDrainUntilAnnotation = "decant/on-drain-until"
)

// optIn is what the on-drain annotations ask for. At most one field is set, and none is set without the annotations.
type optIn struct {
	// disk is the disk mode of the upgrade that a drain starts.
	disk upgrade.Disk
	// ignoredBecause says why the annotations do not apply now. Evictions are then allowed with a warning.
	ignoredBecause string
	// invalidBecause says why the annotations cannot be followed. Evictions are then refused, and no upgrade starts.
	invalidBecause string
}

// refusesEvictions reports whether the guard refuses the evictions of the cluster's members.
func (o optIn) refusesEvictions() bool { return o.disk != "" || o.invalidBecause != "" }

func ignoredOptIn(format string, args ...any) optIn {
	return optIn{ignoredBecause: fmt.Sprintf(format, args...)}
}

func invalidOptIn(format string, args ...any) optIn {
	return optIn{invalidBecause: fmt.Sprintf(format, args...)}
}

// parseOptIn returns the opt-in in the annotations of one workload.
func parseOptIn(workload string, annotations map[string]string, cordon inventory.ExternalCordon, now time.Time) optIn {
	mode, annotated := annotations[onDrainAnnotation]
	untilText, expires := annotations[onDrainUntilAnnotation]
	until, err := time.Parse(time.RFC3339, untilText)
	switch disk := upgrade.Disk(mode); {
	case !annotated:
		return optIn{}
	case disk != upgrade.DiskMove && disk != upgrade.DiskKeep:
		return invalidOptIn("the annotation %s on %s is %q. Set it to move or keep", onDrainAnnotation, workload, mode)
	case expires && err != nil:
		return invalidOptIn("the annotation %s on %s is %q. Set it to a time such as 2030-01-31T18:00:00Z",
			onDrainUntilAnnotation, workload, untilText)
	case expires && !now.Before(until):
		return ignoredOptIn("the annotation %s on %s expired at %s", onDrainAnnotation, workload, untilText)
	case disk == upgrade.DiskMove && !expires && cordon.RemovalTaint == "":
		return ignoredOptIn("the annotation %s=move on %s also needs %s, or a taint on the node which proves that its machine is being removed",
			onDrainAnnotation, workload, onDrainUntilAnnotation)
	default:
		return optIn{disk: disk}
	}
}

// clusterOptIn combines the opt-ins of all the workloads that run a cluster's pods. One workload's opt-in is enough for
// the whole cluster.
func clusterOptIn(objects inventory.Objects, cluster *observed.DiscoveredCluster, cordon inventory.ExternalCordon, now time.Time) optIn {
	var combined optIn
	for _, name := range cluster.Pods {
		workload, annotations := objects.WorkloadAnnotations(objects.Pod(cluster.Ref.Namespace, name))
		switch current := parseOptIn(workload, annotations, cordon, now); {
		case current.invalidBecause != "":
			return current
		case current.disk != "" && combined.disk != "" && current.disk != combined.disk:
			return invalidOptIn("the workloads of cluster %s differ in the annotation %s. Set all of them to move, or all to keep",
				cluster.Ref, onDrainAnnotation)
		case current.disk != "" || combined.disk == "" && current.ignoredBecause != "":
			combined = current
		}
	}
	return combined
}

// nodeOptIn combines the opt-ins of all the clusters with a member on the node. It returns the zero optIn if the pod is
// not one of those members.
//
// All the members on a node get the same opt-in. Otherwise one member could be evicted alone, could not return to the
// cordoned node, and would block the upgrade of the other members.
func nodeOptIn(snapshot observed.Snapshot, pod *corev1.Pod, node *corev1.Node, cordon inventory.ExternalCordon, now time.Time) optIn {
	members := snapshot.LocalMembersOn(node)
	if !slices.ContainsFunc(members, func(member observed.LocalMember) bool { return inventory.NameOf(member.Pod) == inventory.NameOf(pod) }) {
		return optIn{}
	}
	var combined optIn
	var clusterWithoutOptIn, ignoredBecause string
	for _, member := range members {
		switch current := clusterOptIn(snapshot.Objects, member.Cluster, cordon, now); {
		case current.invalidBecause != "":
			return current
		case current.disk == "":
			clusterWithoutOptIn, ignoredBecause = member.Cluster.Ref.String(), cmp.Or(current.ignoredBecause, ignoredBecause)
		case combined.disk != "" && current.disk != combined.disk:
			return invalidOptIn("the clusters on node %s differ in the annotation %s. Set all of them to move, or all to keep",
				node.Name, onDrainAnnotation)
		default:
			combined = current
		}
	}
	switch {
	case combined.disk == "":
		return optIn{ignoredBecause: ignoredBecause}
	case combined.disk == upgrade.DiskMove && clusterWithoutOptIn != "":
		return invalidOptIn("emptying node %s would also delete a disk of %s, which has not opted in. "+
			"To allow that, give that cluster %s=move and a future %s", node.Name, clusterWithoutOptIn, onDrainAnnotation, onDrainUntilAnnotation)
	case combined.disk == upgrade.DiskKeep && cordon.RemovalTaint != "" && len(snapshot.PVCsOn(node)) > 0:
		return invalidOptIn("the annotation %s is keep, but the taint %s shows that node %s is being removed with its disks. "+
			"To move the data off, set it to move", onDrainAnnotation, cordon.RemovalTaint, node.Name)
	}
	return combined
}
