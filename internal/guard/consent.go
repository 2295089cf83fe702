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
	OnDrain      = "decant/on-drain"
	OnDrainUntil = "decant/on-drain-until"
)

// Consent is what a cluster's annotations allow a drain to start. At most one field is set, and with none the cluster has not opted in.
type Consent struct {
	Disk upgrade.Disk
	// Lapsed says why an annotation counts for nothing now.
	Lapsed string
	// Fault says why an annotation cannot be followed, so that the members must stay where they are.
	Fault string
}

// Stands reports whether the guard is to hold the cluster's members.
func (c Consent) Stands() bool { return c.Disk != "" || c.Fault != "" }

// ConsentOf reads the annotations of all the sets that run a cluster's pods.
func ConsentOf(o inventory.Objects, found *observed.DiscoveredCluster, closure inventory.ExternalCordon, now time.Time) Consent {
	var consent Consent
	for _, name := range found.Pods {
		set, annotations := o.WorkloadAnnotations(o.Pod(found.Ref.Namespace, name))
		switch own := ConsentIn(set, annotations, closure, now); {
		case own.Fault != "":
			return own
		case own.Disk != "" && consent.Disk != "" && own.Disk != consent.Disk:
			return Consent{Fault: fmt.Sprintf("the sets of %s differ in %s: one says move and another keep", found.Ref, OnDrain)}
		case own.Disk != "" || consent.Disk == "" && own.Lapsed != "":
			consent = own
		}
	}
	return consent
}

func ConsentIn(set string, annotations map[string]string, closure inventory.ExternalCordon, now time.Time) Consent {
	mode, annotated := annotations[OnDrain]
	text, expires := annotations[OnDrainUntil]
	until, err := time.Parse(time.RFC3339, text)
	switch disk := upgrade.Disk(mode); {
	case !annotated:
		return Consent{}
	case disk != upgrade.DiskMove && disk != upgrade.DiskKeep:
		return Consent{Fault: fmt.Sprintf("%s on %s is %q, which is neither move nor keep", OnDrain, set, mode)}
	case expires && err != nil:
		return Consent{Fault: fmt.Sprintf("%s on %s is %q, which is not a time such as 2030-01-31T18:00:00Z", OnDrainUntil, set, text)}
	case expires && !now.Before(until):
		return Consent{Lapsed: fmt.Sprintf("%s on %s expired at %s", OnDrain, set, text)}
	case disk == upgrade.DiskMove && !expires && closure.RemovalTaint == "":
		return Consent{Lapsed: fmt.Sprintf("%s: move on %s needs %s, or a taint which proves that the machine is going away", OnDrain, set, OnDrainUntil)}
	default:
		return Consent{Disk: disk}
	}
}

// ConsentFor answers the drain of a member's node. It is one answer for all the members there, whatever their
// clusters, since one that was let go alone would be stranded by the cordon and so block the others' upgrade.
func ConsentFor(s observed.Snapshot, pod *corev1.Pod, node *corev1.Node, closure inventory.ExternalCordon, now time.Time) Consent {
	residents := s.LocalMembersOn(node)
	if !slices.ContainsFunc(residents, func(r observed.LocalMember) bool { return inventory.NameOf(r.Pod) == inventory.NameOf(pod) }) {
		return Consent{}
	}
	var answer Consent
	var silent, lapsed string
	for _, resident := range residents {
		switch own := ConsentOf(s.Objects, resident.Cluster, closure, now); {
		case own.Fault != "":
			return own
		case own.Disk == "":
			silent, lapsed = resident.Cluster.Ref.String(), cmp.Or(own.Lapsed, lapsed)
		case answer.Disk != "" && own.Disk != answer.Disk:
			return Consent{Fault: fmt.Sprintf("the clusters on %s differ in %s: one says move and another keep", node.Name, OnDrain)}
		default:
			answer = own
		}
	}
	switch {
	case answer.Disk == "":
		return Consent{Lapsed: lapsed}
	case answer.Disk == upgrade.DiskMove && silent != "":
		return Consent{Fault: fmt.Sprintf("emptying %s would also delete a disk of %s, which has no %s: move in force", node.Name, silent, OnDrain)}
	case answer.Disk == upgrade.DiskKeep && closure.RemovalTaint != "" && len(s.PVCsOn(node)) > 0:
		return Consent{Fault: fmt.Sprintf("%s is keep, but the taint %s says that %s is going away with its disks", OnDrain, closure.RemovalTaint, node.Name)}
	}
	return answer
}
