package plan

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/upgrade"
)

// mostAutoSurge bounds the search: one broker like the leaving one is enough unless its disk is nearly full.
const mostAutoSurge = 3

// Surge is the temporary brokers to add before a broker is emptied.
type Surge struct {
	Brokers int `json:"brokers"`
	// Machines counts those that the provider must add for them.
	Machines int `json:"machines"`
	// From is the StatefulSet's replicas before these are added.
	From int32 `json:"from"`
}

// decideRoom finds where the broker's replicas and its replacement can go.
func (d *NodeDecision) decideRoom(request upgrade.Request, resident Resident, excluded []string, s Snapshot) {
	cluster, pod := resident.Cluster.State, resident.Pod
	set := s.statefulSetOf(pod)
	leaving, _ := cluster.Broker(d.Member.ID)
	spares := d.spareNodes(resident, excluded, s)

	needed, shortfall := surgeNeeded(cluster, leaving, s.MinFreePercent)
	already := s.Surged[NameOf(set)]
	allowed, fixed := request.Surge.Count()
	switch {
	case needed > mostAutoSurge:
		d.Blockers = append(d.Blockers, shortfall.Blockers(NameOf(pod), "Surge brokers would not help. Bring every broker up, free some disk, or add larger brokers.")...)
		return
	case needed > 0 && request.Surge == upgrade.Never:
		d.Blockers = append(d.Blockers, shortfall.Blockers(NameOf(pod), "Set surge to auto, so that Decant adds a temporary broker, or add a broker yourself.")...)
		return
	case fixed && needed > allowed-already:
		d.Blockers = append(d.Blockers, shortfall.Blockers(NameOf(pod), fmt.Sprintf("Raise surge to %d.", needed+already))...)
		return
	case fixed:
		needed = allowed - already
	}

	if needed > 0 {
		d.Surge = Surge{Brokers: needed, From: *set.Spec.Replicas, Machines: max(0, needed-spares)}
		d.Plan.Broker.SurgeBrokers, d.Plan.Broker.SurgeMachines = d.Surge.Brokers, d.Surge.Machines
		d.checkSurge(request, set, cluster.KeepsEmptyMembers, s)
		d.Notes = append(d.Notes, fmt.Sprintf("Surge broker %s will lead partitions. If clients reach each broker through its own Service or address, give it one first.", PodName(set, d.Surge.From)))
	}
	if spares <= needed && s.MachineAction == MachineExternal {
		d.Notes = append(d.Notes, fmt.Sprintf("After %s is drained, %s has nowhere to run until that node comes back or 1 new machine arrives.", d.Plan.Name, pod.Name))
	}
}

// surgeNeeded counts the brokers like the leaving one that its replicas need, and says what falls short
// without them, or in spite of them if no number is enough.
func surgeNeeded(cluster Cluster, leaving Broker, minFreePercent int) (int, Shortfall) {
	_, without := Evacuate(cluster, leaving.ID, minFreePercent)
	cluster.Brokers = slices.Clone(cluster.Brokers)
	needed := 0
	for shortfall := without; shortfall.Any(); needed++ {
		if needed == mostAutoSurge {
			return needed + 1, shortfall
		}
		blank := Broker{ID: math.MaxInt32 - int32(needed), Rack: leaving.Rack, Alive: true}
		if leaving.Disk != nil {
			blank.Disk = &Disk{Free: leaving.Disk.Total, Total: leaving.Disk.Total}
		}
		cluster.Brokers = append(cluster.Brokers, blank)
		_, shortfall = Evacuate(cluster, leaving.ID, minFreePercent)
	}
	return needed, without
}

// spareNodes counts the nodes of the broker's rack that could take one more broker,
// and notes those of other racks as nodes to avoid.
func (d *NodeDecision) spareNodes(resident Resident, excluded []string, s Snapshot) int {
	// The live pod may tolerate the cordon, and a new one will not.
	fresh := resident.Pod.DeepCopy()
	fresh.Spec.Tolerations = s.statefulSetOf(resident.Pod).Spec.Template.Spec.Tolerations
	rackKey := rackLabel(resident.Cluster, s)
	spares := 0
	for _, node := range s.placesFor(fresh) {
		_, held := s.Locks[node.Name]
		switch {
		case held || slices.Contains(excluded, node.Name):
		case rackKey == "" || node.Labels[rackKey] == d.Machine.Labels[rackKey]:
			spares++
		default:
			d.Avoid = append(d.Avoid, node.Name)
		}
	}
	return spares
}

// rackLabel finds the node label from which brokers take their rack. It is "" for a cluster with one rack.
func rackLabel(found *Found, s Snapshot) string {
	racks, matches, placed := map[string]bool{}, map[string]int{}, 0
	for _, broker := range found.State.Brokers {
		racks[broker.Rack] = true
		pod := s.Pod(found.Ref.Namespace, broker.Pod)
		if pod == nil || s.Node(pod.Spec.NodeName) == nil {
			continue
		}
		placed++
		for key, value := range s.Node(pod.Spec.NodeName).Labels {
			if value == broker.Rack {
				matches[key]++
			}
		}
	}
	if len(racks) < 2 {
		return ""
	}
	for _, key := range slices.Sorted(maps.Keys(matches)) {
		if matches[key] == placed && matches[corev1.LabelTopologyZone] < placed {
			return key
		}
	}
	return corev1.LabelTopologyZone
}

// checkSurge blocks a surge that could not be added, or not be taken away safely.
func (d *NodeDecision) checkSurge(request upgrade.Request, set *appsv1.StatefulSet, keepsEmptyMembers bool, s Snapshot) {
	subject := NameOf(set)
	if d.Surge.Machines > 0 && s.MachineAction != MachineReplace {
		where := ""
		if d.Plan.Broker.Rack != "" {
			where = " in rack " + d.Plan.Broker.Rack
		}
		d.block(upgrade.ReasonNowhereToSchedule, subject,
			fmt.Sprintf("%d more machine(s)%s must arrive before the upgrade starts, for the surge broker that takes over the replicas", d.Surge.Machines, where),
			"Add nodes on which the broker's pod can be scheduled, or name a provider that replaces machines.")
	}
	if owner := replicasOwner(set); owner != "" && !request.ReplicasOwnerPaused {
		d.block(upgrade.ReasonSurge, subject, owner+" manages this StatefulSet and would undo a surge, taking a broker away with its data",
			"Pause its reconciliation for the length of the upgrade, then set replicasOwnerPaused.")
	}
	if policy := set.Spec.PersistentVolumeClaimRetentionPolicy; keepsEmptyMembers && policy != nil && policy.WhenScaled == appsv1.DeletePersistentVolumeClaimRetentionPolicyType {
		d.block(upgrade.ReasonSurge, subject, "Kubernetes would delete the surge broker's claim on scaling down, before the stopped broker is proven empty",
			"Set persistentVolumeClaimRetentionPolicy.whenScaled to Retain.")
	}
	for i := range int32(d.Surge.Brokers) {
		for _, template := range set.Spec.VolumeClaimTemplates {
			if claim := s.Claim(set.Namespace, template.Name+"-"+PodName(set, d.Surge.From+i)); claim != nil {
				d.block(upgrade.ReasonSurge, NameOf(claim), "this claim is left over from an earlier broker, and the surge broker would start on its data",
					"Check that nothing on it is needed, and delete it.")
			}
		}
	}
}

// PodName names a StatefulSet's pod by its position, counted from zero.
func PodName(set *appsv1.StatefulSet, position int32) string {
	return fmt.Sprintf("%s-%d", set.Name, cmp.Or(set.Spec.Ordinals, &appsv1.StatefulSetOrdinals{}).Start+position)
}

// replicasOwner names whoever would put the StatefulSet's replicas back.
func replicasOwner(set *appsv1.StatefulSet) string {
	if owner := metav1.GetControllerOf(set); owner != nil {
		return owner.Kind + " " + owner.Name
	}
	switch {
	case set.Annotations["argocd.argoproj.io/tracking-id"] != "", set.Labels["argocd.argoproj.io/instance"] != "":
		return "Argo CD"
	case set.Labels["kustomize.toolkit.fluxcd.io/name"] != "", set.Labels["helm.toolkit.fluxcd.io/name"] != "":
		return "Flux"
	}
	return ""
}
