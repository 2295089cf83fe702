package preflight

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/antiaffinity"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/scheduling"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

const fitFix = "Add a node that the pod fits, or change the pod template so that the pod fits an existing node."

// candidate is a node on which a new pod might run, with the changes that will have happened by then.
type candidate struct {
	node    *corev1.Node
	changes scheduling.Changes
}

// checkScheduling blocks if a new pod would fit no node. The next pods of one node's members compete for room, so each
// is checked with the earlier ones already placed.
func (r *rehearsal) checkScheduling(context.Context) error {
	placedByOldNode := map[string][]*corev1.Pod{}
	for _, pod := range r.newPods {
		oldNode := r.Snapshot.Node(pod.nodeDecision.Machine.Node)
		if oldNode != nil && pod.nodeDecision.RebuiltWhileDown {
			r.checkNodeSelection(pod, oldNode)
		}
		if oldNode == nil || pod.nodeDecision.RebuiltWhileDown || r.blockIfCordonIsBypassed(pod) {
			continue
		}
		for _, pvc := range pod.NewPVCs {
			if provisioner := scheduling.UnprovenProvisioner(r.Snapshot.Objects, pvc); provisioner != "" {
				r.block(upgrade.ReasonVolume, pod.subject,
					fmt.Sprintf("the PVC of %s needs the provisioner %s, which has created no volume and so may not be running", pod.description, provisioner),
					"Install the provisioner, and let it provision one volume. Or name another StorageClass in the template.")
			}
		}
		var placedEarlier []*corev1.Pod
		if pod.addedCount == 0 {
			placedEarlier = placedByOldNode[oldNode.Name]
		}
		if host, reasons := r.findNode(pod, oldNode, placedEarlier); host == "" {
			r.block(upgrade.ReasonNowhereToSchedule, pod.subject, pod.description+" would fit no machine. "+strings.Join(reasons, ". "), fitFix)
		} else if pod.addedCount == 0 {
			scheduled := *pod.Pod
			scheduled.Spec.NodeName = host
			placedByOldNode[oldNode.Name] = append(placedEarlier, &scheduled)
		}
		labels := slices.Sorted(maps.Keys(pod.Pod.Spec.NodeSelector))
		if pod.getsNewMachine && r.Request.Strategy == upgrade.StrategyLazy && len(labels) > 0 {
			r.note("With strategy: lazy, no new machine can be checked before the old machine is removed. "+
				"The pods in %s need machines with the labels %s.", pod.Pod.Namespace, wording.Enumerate(labels))
		}
	}
	return nil
}

// checkNodeSelection is the only scheduling check for a member whose node is down. It blocks, so that the member's disk
// is not deleted, if the next pod's nodeSelector and node affinity match neither the old node nor any other. It does
// not require a node with room, because an autoscaler may not add a machine until the pod is Pending.
func (r *rehearsal) checkNodeSelection(pod *newPod, oldNode *corev1.Node) {
	isSelected := func(node *corev1.Node) bool {
		return scheduling.WhyNotSelected(r.Snapshot.Objects, node, pod.Pod) == ""
	}
	if why := scheduling.WhyNotSelected(r.Snapshot.Objects, oldNode, pod.Pod); why != "" && len(r.Snapshot.NodesWhere(isSelected)) == 0 {
		r.block(upgrade.ReasonNowhereToSchedule, pod.subject, pod.description+" would fit no machine. On "+oldNode.Name+": "+why, fitFix)
	}
}

// blockIfCordonIsBypassed adds a blocker, and returns true, if a new pod could be placed on the node that is being
// emptied although that node is cordoned. It checks the pod as admission has changed it, because a webhook may add a
// toleration of the cordon.
func (r *rehearsal) blockIfCordonIsBypassed(pod *newPod) (blocked bool) {
	switch {
	case pod.Pod.Spec.NodeName != "":
		r.block(upgrade.ReasonLayout, pod.subject, "the template of "+pod.description+" sets nodeName, so the pod bypasses the scheduler and any cordon",
			"Remove nodeName from the pod template.")
	case pod.addedCount == 0 && inventory.Tolerates(&pod.Pod.Spec, inventory.CordonTaint):
		r.block(upgrade.ReasonLayout, pod.subject, pod.description+" would tolerate a cordon, so it could start again on the node that is being emptied",
			"Narrow the tolerations in the pod template, or in the webhook that adds them.")
	default:
		return false
	}
	return true
}

// findNode names the first candidate that a pod fits. If there is none, it returns why the pod does not fit the first
// few candidates. placedEarlier are the next pods of the old node's other members, which compete for room.
func (r *rehearsal) findNode(pod *newPod, oldNode *corev1.Node, placedEarlier []*corev1.Pod) (host string, reasons []string) {
	for machine := range r.candidateNodes(pod, oldNode) {
		machine.changes.Arriving, machine.changes.AllowPreemption = slices.Concat(machine.changes.Arriving, placedEarlier), true
		why := scheduling.WhyUnschedulable(r.Snapshot.Objects, machine.node, pod.NextPod, machine.changes)
		if why == "" {
			room, constraint := scheduling.PodsAllowedBySpread(r.Snapshot.Objects, machine.node, pod.Pod, machine.changes)
			if room > 0 {
				return machine.node.Name, nil
			}
			why = constraint + ", allows no more pods there"
		}
		reasons = append(reasons, "On "+machine.node.Name+": "+why)
	}
	const maxShown = 3
	if len(reasons) > maxShown {
		reasons = append(reasons[:maxShown], fmt.Sprintf("It fits none of %s either", wording.Count(len(reasons)-maxShown, "more node")))
	}
	if len(reasons) == 0 {
		reasons = []string{"Every other node is cordoned or locked, is in another rack, or runs a broker of its cluster"}
	}
	return "", reasons
}

// candidateNodes yields the nodes on which a new pod might run: first the machine that will take the old node's place,
// and then the other existing nodes.
func (r *rehearsal) candidateNodes(pod *newPod, oldNode *corev1.Node) iter.Seq[candidate] {
	var changes scheduling.Changes
	// Until the surge broker runs, a pod that changes racks stays in the count of its old rack in the surge broker's
	// place. A topology spread constraint would otherwise see a rack that is one pod short.
	standsInForSurge := pod.member.ChangesRack && model.SurgeOf(r.Surges, pod.member.Cluster).Brokers > 0
	if pod.addedCount == 0 && !standsInForSurge {
		changes.Leaving = func(other *corev1.Pod) bool { return other.Spec.NodeName == oldNode.Name && !inventory.IsDaemon(other) }
	}
	keepsLocalDisk := pod.addedCount == 0 && !pod.member.MayChangeMachine()
	return func(yield func(candidate) bool) {
		if upgraded, expected := r.upgradedMachine(pod, oldNode, changes); expected && !yield(upgraded) {
			return
		}
		if keepsLocalDisk {
			return
		}
		peerNodes := antiaffinity.NodesOfPeers(r.Snapshot, pod.member)
		for i := range r.Snapshot.Nodes {
			node := &r.Snapshot.Nodes[i]
			// Skip cordoned nodes, including those that the early cordon has closed ahead of their turn. Skip the nodes
			// that an upgrade has locked too, because that upgrade may cordon them at any moment.
			if node == oldNode || peerNodes[node.Name] || !pod.member.InRack(node) || node.Spec.Unschedulable || r.Snapshot.Locks[node.Name] != "" {
				continue
			}
			if !yield(candidate{inventory.WithoutTaints(node, "decant/"), changes}) {
				return
			}
		}
	}
}

// upgradedMachine predicts the machine that will take the place of the pod's old node: a new machine, which is assumed
// to be like the old one, or the same machine after its upgrade. expected is false if no such machine is still to come.
func (r *rehearsal) upgradedMachine(pod *newPod, oldNode *corev1.Node, changes scheduling.Changes) (machine candidate, expected bool) {
	reboots, diskSurvives := pod.nodeDecision.Action == model.MachineReboot, model.AllowancesOf(r.Request, pod.nodeDecision.Action).DiskSurvives
	replaced := slices.Concat(lists.Map(pod.nodeDecision.Members, r.Snapshot.VolumesDeletedWith)...)
	switch {
	case pod.member.ChangesRack:
		like := r.Snapshot.Node(pod.nodeDecision.RackChange.Like.Node)
		if like == nil || r.MachinesAdded {
			return machine, false
		}
		machine.node, machine.changes = scheduling.NewMachineLike(r.Snapshot.Objects, like)
		machine.changes.Leaving, replaced = changes.Leaving, lists.Map(r.Snapshot.PVCsOn(like), r.Snapshot.VolumeOf)
	case pod.getsNewMachine:
		machine.node, machine.changes = scheduling.NewMachineLike(r.Snapshot.Objects, oldNode)
		machine.changes.Leaving = changes.Leaving
	case pod.addedCount > 0 || pod.nodeDecision.Action == model.MachineReplace:
		return machine, false
	default:
		machine = candidate{inventory.AsSchedulable(oldNode), changes}
		// After a reboot the node stays cordoned if somebody else cordoned it, because Decant lifts only its own
		// cordon. That does not matter to a pod that returns to its own disk, because Decant lets such a pod tolerate
		// the cordon.
		machine.node.Spec.Unschedulable = reboots && pod.member.MayChangeMachine() && kube.ExternalCordon(oldNode).Cordoned
	}
	live := r.Snapshot.Pod(pod.Pod.Namespace, pod.member.Pod)
	if !reboots && !diskSurvives || r.Request.Trigger != "" {
		// A taint that the live pod does not tolerate was added after the pod was scheduled, by a person or by somebody
		// else's drain. Such a taint disappears with the old machine, or when that drain ends.
		machine.node.Spec.Taints = slices.DeleteFunc(machine.node.Spec.Taints, func(taint corev1.Taint) bool {
			return live == nil || !inventory.Tolerates(&live.Spec, taint)
		})
	}
	machine.changes.FreedVolumes = lists.Filter(replaced, func(volume *corev1.PersistentVolume) bool { return r.willHaveFreeVolumeFor(volume, pod) })
	return machine, true
}

// willHaveFreeVolumeFor reports whether the upgraded machine will have a free volume in place of an old volume that the
// upgrade deletes. If the old volume was created by hand, Decant expects a new one in only two cases: a person upgrades
// the machine, or the machine is replaced under the eager strategy, which checks the new machine before any disk is
// deleted.
func (r *rehearsal) willHaveFreeVolumeFor(volume *corev1.PersistentVolume, pod *newPod) bool {
	provisioned := metav1.HasAnnotation(volume.ObjectMeta, "pv.kubernetes.io/provisioned-by")
	switch pod.nodeDecision.Action {
	case model.MachineReboot:
		return provisioned && volume.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain
	case model.MachineReplace:
		return provisioned || r.Request.Strategy == upgrade.StrategyEager
	default:
		return true
	}
}

// WhyUnschedulableOnNewMachine says why one of the brokers could not run on a machine that was added for them, or
// returns "". Of the pods on the machine, it considers only DaemonSet and static pods, because other pods may come and
// go before the broker arrives.
func WhyUnschedulableOnNewMachine(ctx context.Context, environment Environment, node *corev1.Node, brokers []model.Member) (string, error) {
	r := &rehearsal{Environment: environment}
	for _, member := range brokers {
		if next, known := scheduling.ReplacementPod(r.Snapshot.Objects, member); known {
			r.newPods = append(r.newPods, &newPod{NextPod: next, member: member})
		}
	}
	if err := r.dryRunCreations(ctx); err != nil {
		return "", err
	}
	for _, pod := range r.newPods {
		if affinity := pod.Pod.Spec.Affinity; affinity != nil {
			affinity.PodAffinity = nil
		}
		onlyDaemons := scheduling.Changes{Leaving: func(other *corev1.Pod) bool { return !inventory.IsDaemon(other) }}
		if why := scheduling.WhyUnschedulable(r.Snapshot.Objects, inventory.WithoutTaints(node, "decant/"), pod.NextPod, onlyDaemons); why != "" {
			return fmt.Sprintf("the next pod of %s would not fit the machine: %s", pod.member, why), nil
		}
	}
	return "", nil
}
