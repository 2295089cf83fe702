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
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/scheduling"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

const fitFix = "Add a node that it fits, or change the pod template so that it fits one."

// candidate is a machine on which a new pod might run, as it will be by then.
type candidate struct {
	node    *corev1.Node
	changes scheduling.Changes
}

// checkScheduling finds a machine for each new pod. The members of one node are placed one after another, since they compete for room.
func (r *rehearsal) checkScheduling(context.Context) error {
	placed := map[string][]*corev1.Pod{}
	for _, pod := range r.newPods {
		home := r.Snapshot.Node(pod.node.Machine.Node)
		if home != nil && pod.node.Down {
			r.checkSelectors(pod, home)
		}
		if home == nil || pod.node.Down || r.bypassesCordon(pod) {
			continue
		}
		for _, pvc := range pod.NewPVCs {
			if provisioner := scheduling.UnprovenProvisioner(r.Snapshot.Objects, pvc); provisioner != "" {
				r.block(upgrade.ReasonVolume, pod.subject, fmt.Sprintf("the PVC of %s needs the provisioner %s, and nothing shows that it runs: it has made no volume", pod.role, provisioner),
					"Install it, and let it provision one volume. Or name another StorageClass in the template.")
			}
		}
		var neighbours []*corev1.Pod
		if pod.adds == 0 {
			neighbours = placed[home.Name]
		}
		if host, misfits := r.place(pod, home, neighbours); host == "" {
			r.block(upgrade.ReasonNowhereToSchedule, pod.subject, pod.role+" would fit no machine. "+strings.Join(misfits, ". "), fitFix)
		} else if pod.adds == 0 {
			scheduled := *pod.Pod
			scheduled.Spec.NodeName = host
			placed[home.Name] = append(neighbours, &scheduled)
		}
		if labels := slices.Sorted(maps.Keys(pod.Pod.Spec.NodeSelector)); pod.getsMachine && r.Request.Strategy == upgrade.StrategyLazy && len(labels) > 0 {
			r.note("With strategy: lazy, no new machine can be checked before the old one goes. The pods in %s need machines with the labels %s.", pod.Pod.Namespace, wording.Enumerate(labels))
		}
	}
	return nil
}

// checkSelectors is all that is asked for a member on a node that is down. No machine need have room for it yet, since its Pending pod
// may be what brings one. But its disk is kept if its next pod would not even select a machine like the one that it had.
func (r *rehearsal) checkSelectors(pod *newPod, home *corev1.Node) {
	if why := scheduling.WhyNoNodeSelected(r.Snapshot.Objects, home, pod.NextPod); why != "" {
		r.block(upgrade.ReasonNowhereToSchedule, pod.subject, pod.role+" would fit no machine. On "+home.Name+": "+why, fitFix)
	}
}

// bypassesCordon blocks a member whose next pod would start again on the node that is being emptied. A webhook may have added the toleration.
func (r *rehearsal) bypassesCordon(pod *newPod) bool {
	switch {
	case pod.Pod.Spec.NodeName != "":
		r.block(upgrade.ReasonLayout, pod.subject, "the template of "+pod.role+" sets nodeName, so neither a cordon nor the scheduler has any say", "Remove nodeName from the pod template.")
	case pod.adds == 0 && inventory.Tolerates(&pod.Pod.Spec, inventory.CordonTaint):
		r.block(upgrade.ReasonLayout, pod.subject, pod.role+" would tolerate a cordon, so it could start again on the node that is being emptied",
			"Narrow the tolerations in the pod template, or in the webhook that adds them.")
	default:
		return false
	}
	return true
}

// place names the first machine that a pod fits. If there is none, it says why for the likeliest few.
func (r *rehearsal) place(pod *newPod, home *corev1.Node, neighbours []*corev1.Pod) (host string, misfits []string) {
	const maxShown = 3
	others := 0
	for machine := range r.candidates(pod, home) {
		machine.changes.Arriving, machine.changes.AllowPreemption = slices.Concat(machine.changes.Arriving, neighbours), true
		why := scheduling.WhyUnschedulable(r.Snapshot.Objects, machine.node, pod.NextPod, machine.changes)
		if why == "" {
			room, constraint := scheduling.TopologySpreadRoom(r.Snapshot.Objects, machine.node, pod.Pod, machine.changes)
			if room > 0 {
				return machine.node.Name, nil
			}
			why = constraint + ", has no room for it"
		}
		if len(misfits) < maxShown {
			misfits = append(misfits, "On "+machine.node.Name+": "+why)
		} else {
			others++
		}
	}
	if others > 0 {
		misfits = append(misfits, fmt.Sprintf("It fits none of %s either", wording.Count(others, "more node")))
	}
	if len(misfits) == 0 {
		misfits = []string{"Every other node is closed, is in another rack, or runs a broker of its cluster"}
	}
	return "", misfits
}

// candidates yields the machine that the upgrade brings or gives back, and then the nodes that are there now.
func (r *rehearsal) candidates(pod *newPod, home *corev1.Node) iter.Seq[candidate] {
	var changes scheduling.Changes
	if pod.adds == 0 {
		changes.Leaving = func(other *corev1.Pod) bool { return other.Spec.NodeName == home.Name && !inventory.IsDaemon(other) }
	}
	keepsLocalDisk := pod.adds == 0 && !pod.member.ChangesMachine()
	return func(yield func(candidate) bool) {
		if upgraded, comes := r.upgraded(pod, home, changes); comes && !yield(upgraded) || keepsLocalDisk {
			return
		}
		taken := antiaffinity.NodesOfPeers(r.Snapshot, pod.member)
		for i := range r.Snapshot.Nodes {
			node := &r.Snapshot.Nodes[i]
			// Under the early cordon no node that waits takes a pod, and another upgrade may close its own at any moment.
			if node == home || taken[node.Name] || !pod.member.InRack(node) || node.Spec.Unschedulable || r.Snapshot.Locks[node.Name] != "" {
				continue
			}
			if !yield(candidate{inventory.WithoutTaints(node, "decant/"), changes}) {
				return
			}
		}
	}
}

// upgraded is the machine that takes the place of a pod's old one, if one is still to come. Nothing is known of a new machine but that it is like the old one.
func (r *rehearsal) upgraded(pod *newPod, home *corev1.Node, changes scheduling.Changes) (machine candidate, comes bool) {
	reboots, survives := pod.node.Action == model.MachineReboot, model.AllowancesOf(r.Request, pod.node.Action).DiskSurvives
	switch {
	case pod.getsMachine:
		machine.node, machine.changes = scheduling.NewMachineLike(r.Snapshot.Objects, home)
		machine.changes.Leaving = changes.Leaving
	case pod.adds > 0 || pod.node.Action == model.MachineReplace:
		return machine, false
	default:
		machine = candidate{inventory.AsSchedulable(home), changes}
		// Decant lifts no cordon but its own, and lets a pod through one only to its disk.
		machine.node.Spec.Unschedulable = reboots && pod.member.ChangesMachine() && kube.ExternalCordon(home).Cordoned
	}
	if live := r.Snapshot.Pod(pod.Pod.Namespace, pod.member.Pod); !reboots && !survives || r.Request.Trigger != "" {
		// A taint that came after the pod is a person's or a drain's, and goes with the old machine or with that drain.
		machine.node.Spec.Taints = slices.DeleteFunc(machine.node.Spec.Taints, func(taint corev1.Taint) bool { return live == nil || !inventory.Tolerates(&live.Spec, taint) })
	}
	for _, member := range pod.node.Members {
		for _, volume := range r.Snapshot.VolumesOf(member) {
			if member.DiskAction != upgrade.FateKeep && r.comesBack(volume, pod) {
				machine.changes.FreedVolumes = append(machine.changes.FreedVolumes, volume)
			}
		}
		for _, volume := range r.Snapshot.EphemeralVolumesOf(member) { // these go with the pod, under any disk mode
			if r.comesBack(volume, pod) && !slices.Contains(machine.changes.FreedVolumes, volume) {
				machine.changes.FreedVolumes = append(machine.changes.FreedVolumes, volume)
			}
		}
	}
	return machine, true
}

// comesBack reports whether the upgraded machine will offer the room of an old volume again. One that was made by hand
// does so only if a person is in the loop, or an eager provider's machine is checked before anything is lost.
func (r *rehearsal) comesBack(volume *corev1.PersistentVolume, pod *newPod) bool {
	provisioned := metav1.HasAnnotation(volume.ObjectMeta, "pv.kubernetes.io/provisioned-by")
	switch pod.node.Action {
	case model.MachineReboot:
		return provisioned && volume.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain
	case model.MachineReplace:
		return provisioned || r.Request.Strategy == upgrade.StrategyEager
	default:
		return true
	}
}

// WhyUnschedulableOnNewMachine says why one of some brokers could not run on a machine that was added for them, or returns "".
// It judges the machine and its daemons alone, since other pods may come and go before the broker does.
func WhyUnschedulableOnNewMachine(ctx context.Context, setting Environment, node *corev1.Node, brokers []model.Member) (string, error) {
	r := &rehearsal{Environment: setting}
	for _, member := range brokers {
		if next, known := scheduling.ReplacementPod(r.Snapshot.Objects, member); known {
			r.newPods = append(r.newPods, &newPod{NextPod: next, member: member})
		}
	}
	if err := r.checkAdmission(ctx); err != nil {
		return "", err
	}
	for _, pod := range r.newPods {
		if affinity := pod.Pod.Spec.Affinity; affinity != nil {
			affinity.PodAffinity = nil
		}
		onlyDaemons := scheduling.Changes{Leaving: func(other *corev1.Pod) bool { return !inventory.IsDaemon(other) }}
		if why := scheduling.WhyUnschedulable(r.Snapshot.Objects, inventory.WithoutTaints(node, "decant/"), pod.NextPod, onlyDaemons); why != "" {
			return fmt.Sprintf("the next pod of %s would not fit it: %s", pod.member, why), nil
		}
	}
	return "", nil
}
