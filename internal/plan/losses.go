package plan

import (
	"cmp"
	"fmt"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/drain"
	"github.com/decant/decant/upgrade"
)

// What other workloads lose with a node, and how a plan names it.

// loss is one volume of one workload on one node.
type loss struct {
	upgrade.LostVolume
	workload drain.Workload
	// scratch is only listed, and needs no allowance.
	scratch  bool
	ofDaemon bool
	// deletable is true of a PVC that can be of no use without this one machine.
	deletable bool
	// claim is nil unless it is a PVC that exists.
	claim *corev1.PersistentVolumeClaim
}

// lossesOf lists what a pod loses by its eviction and, unless the disks survive, with the machine.
func (s Snapshot) lossesOf(pod *corev1.Pod, node *corev1.Node, diskSurvives bool) []loss {
	daemon := drain.IsDaemon(pod)
	if daemon && diskSurvives || s.EarlierDefaults && (daemon || Finished(pod)) {
		return nil
	}
	var losses []loss
	for _, volume := range pod.Spec.Volumes {
		if l, lost := s.lossOf(pod, volume, node, diskSurvives); lost {
			l.workload, l.ofDaemon = drain.WorkloadOf(pod), daemon
			l.Evicted = !daemon && (l.Evicted || volume.EmptyDir != nil || volume.Ephemeral != nil)
			losses = append(losses, l)
		}
	}
	return losses
}

func (s Snapshot) lossOf(pod *corev1.Pod, volume corev1.Volume, node *corev1.Node, diskSurvives bool) (l loss, lost bool) {
	name := ClaimName(pod, volume)
	switch {
	case volume.HostPath != nil:
		l.Type, l.Name = upgrade.VolumeHostPath, path.Clean(volume.HostPath.Path)
		if s.EarlierDefaults {
			return l, !diskSurvives && keepsDataOnNode(pod, volume)
		}
		return l, !diskSurvives && drain.HostPathHoldsData(pod, volume, s.holdsVolumes)
	case Finished(pod): // its PVCs are judged as those that no pod mounts
		return l, false
	case volume.EmptyDir != nil:
		l.Type, l.Name, l.scratch = upgrade.VolumeEmptyDir, volume.Name, !s.EarlierDefaults && !drain.EmptyDirHoldsData(pod, volume.Name)
		return l, volume.EmptyDir.Medium == corev1.StorageMediumDefault
	case volume.Ephemeral != nil && !s.EarlierDefaults:
		l.Type, l.Name, l.scratch = upgrade.VolumeEphemeral, volume.Name, !drain.EmptyDirHoldsData(pod, volume.Name)
		return l, true
	case name == "":
		return l, false
	}
	claim := s.Claim(pod.Namespace, name)
	bound := s.volumeOf(claim)
	l = s.claimLoss(drain.WorkloadOf(pod), name, claim, node)
	// An eviction lets the deletion of a PVC go through, has a driver delete it, or has one give it a new disk.
	deleted := claim != nil && claim.DeletionTimestamp != nil
	if !s.EarlierDefaults && (deleted || s.deletedOnEviction(pod, claim) != "" && s.KindOf(bound) != VolumeNetwork || mayRestartBlank(pod, bound)) {
		l.Evicted, l.Deleted, l.deletable = true, false, false
		return l, true
	}
	return l, s.KindOf(bound) != VolumeNetwork && !diskSurvives
}

// claimLoss promises a PVC's deletion only where Decant can come to know that the machine is gone.
func (s Snapshot) claimLoss(workload drain.Workload, name string, claim *corev1.PersistentVolumeClaim, node *corev1.Node) loss {
	bound := s.volumeOf(claim)
	declaredDead := !s.Rebuilds.DeclaredDeadAt(node.Name).IsZero()
	provable := s.MachineAction == MachineReplace || s.MachineAction == MachineExternal && (s.HasWitness || declaredDead)
	lost := slices.Contains(s.Lost, node.Name)
	if lost && node.UID == "" { // no provider can be asked about a mere name
		provable = declaredDead
	}
	deletable := !s.EarlierDefaults && (s.MachineAction != MachineReboot || lost && declaredDead) && s.onlyOn(bound, node)
	return loss{workload: workload, claim: claim, deletable: deletable, LostVolume: upgrade.LostVolume{
		Type: upgrade.VolumePVC, Name: name, Uncertain: s.KindOf(bound) == VolumeUnknown, Deleted: deletable && provable,
	}}
}

func (o Objects) onlyOn(volume *corev1.PersistentVolume, node *corev1.Node) bool {
	return o.KindOf(volume) == VolumeLocal && pinsOneNode(affinityTerms(volume)) && tiedTo(volume, node)
}

// holdsVolumes reports whether a directory is one in which a provisioner makes or finds PersistentVolumes.
func (o Objects) holdsVolumes(dir string) bool {
	for i := range o.Volumes {
		source := &o.Volumes[i].Spec.PersistentVolumeSource
		if source.Local != nil && path.Dir(source.Local.Path) == dir || source.HostPath != nil && path.Dir(source.HostPath.Path) == dir {
			return true
		}
	}
	return false
}

// dataOf groups the data by workload. It names every volume, and cuts short only the list of the nodes that have the same directory.
func dataOf(losses []loss) []upgrade.WorkloadData {
	const shownNodes = 3
	var list []upgrade.WorkloadData
	var last loss
	for _, l := range sorted(losses, false) {
		if l.workload != last.workload {
			list = append(list, upgrade.WorkloadData{Workload: l.workload.String(), Kind: l.workload.Kind})
		}
		data := &list[len(list)-1]
		if l.workload != last.workload || l.Type != last.Type || l.Name != last.Name {
			data.Volumes = append(data.Volumes, l.LostVolume)
		} else if volume := &data.Volumes[len(data.Volumes)-1]; l.Nodes[0] != last.Nodes[0] && len(volume.Nodes) < shownNodes {
			volume.Nodes = append(slices.Clip(volume.Nodes), l.Nodes[0])
		} else if l.Nodes[0] != last.Nodes[0] {
			volume.MoreNodes++
		}
		last = l
	}
	return list
}

func scratchOf(losses []loss) []upgrade.WorkloadScratch {
	var list []upgrade.WorkloadScratch
	var last drain.Workload
	for _, l := range sorted(losses, true) {
		if l.workload != last {
			list, last = append(list, upgrade.WorkloadScratch{Workload: l.workload.String(), Kind: l.workload.Kind}), l.workload
		}
		list[len(list)-1].Volumes = appendNew(list[len(list)-1].Volumes, l.Name)
	}
	return list
}

// sorted picks the scratch space, or else the data.
func sorted(losses []loss, scratch bool) []loss {
	picked := slices.DeleteFunc(slices.Clone(losses), func(l loss) bool { return l.scratch != scratch })
	slices.SortFunc(picked, func(a, b loss) int {
		return cmp.Or(
			cmp.Compare(a.workload.Namespace, b.workload.Namespace), cmp.Compare(a.workload.Name, b.workload.Name), cmp.Compare(a.workload.Kind, b.workload.Kind),
			cmp.Compare(a.Type, b.Type), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Nodes[0], b.Nodes[0]),
		)
	})
	return picked
}

// lossBlockers has one blocker for each workload whose data is not allowed to go.
func lossBlockers(losses []loss) []upgrade.Blocker {
	var blockers []upgrade.Blocker
	for _, data := range dataOf(slices.DeleteFunc(slices.Clone(losses), func(l loss) bool { return l.Allowed })) {
		var volumes []string
		setting, doubt := "allowEmptyDirLoss", ""
		for _, volume := range data.Volumes {
			volumes = append(volumes, fmt.Sprintf("%s on %s", volume, volume.Where()))
			if volume.Type != upgrade.VolumeEmptyDir {
				setting = "allowLocalDataLoss"
			}
			if volume.Uncertain {
				doubt = " Decant cannot tell whether the PVC is on the node; if it outlives the node, call its class network under storageClasses in the worker's configuration."
			}
		}
		blockers = append(blockers, upgrade.Blocker{
			Reason: upgrade.ReasonLocalData, Subject: data.Workload,
			Message: fmt.Sprintf("this %s would lose its data in %s", data.Kind, Enumerate(volumes)),
			Fix: fmt.Sprintf("Move or delete that data first. If it may be lost, pass --allow-data-loss-of %s (allowDataLossOf in a request), or set %s for every workload.%s",
				data.Workload, setting, doubt),
		})
	}
	return blockers
}

// recordLosses names what all the nodes lose, and returns one blocker for a workload in place of those of its nodes.
func (d *Decision) recordLosses(request upgrade.Request, nodes []NodeDecision, s Snapshot) []upgrade.Blocker {
	var all, blocking []loss
	for i, node := range nodes {
		all = append(all, node.losses...)
		own := lossBlockers(node.losses)
		nodes[i].Blockers = slices.DeleteFunc(slices.Clone(node.Blockers), func(b upgrade.Blocker) bool { return slices.Contains(own, b) })
		if len(nodes[i].Blockers) < len(node.Blockers) {
			blocking = append(blocking, node.losses...)
		}
	}
	if s.EarlierDefaults {
		return lossBlockers(blocking)
	}
	d.Plan.Losses, d.Plan.Scratch = dataOf(all), scratchOf(all)
	d.Record(nil, unusedAllowances(request, all))
	if s.MachineAction == MachineExternal && slices.ContainsFunc(all, func(l loss) bool { return l.Allowed && l.claim != nil && !l.Uncertain }) {
		d.Record(nil, []string{"With the provider external, Decant deletes an allowed PVC only if a provider in its configuration says that the machine is gone. Where none can, the PVC's pod stays Pending until you delete the PVC."})
	}
	if s.MachineAction != MachineReplace && slices.ContainsFunc(blocking, func(l loss) bool { return !l.Allowed && !l.scratch && !l.Evicted }) {
		d.Record(nil, []string{"Decant assumes that the machines' disks may be erased. If they stay intact, use disk: keep, and with the provider external also diskSurvives."})
	}
	return lossBlockers(blocking)
}

// unusedAllowances words the names in a request that match no workload with data on the nodes, as a misspelt one does not.
func unusedAllowances(request upgrade.Request, losses []loss) (notes []string) {
	for _, name := range request.AllowDataLossOf {
		if !slices.ContainsFunc(losses, func(l loss) bool { return !l.scratch && picks(name, l.workload) }) {
			notes = append(notes, fmt.Sprintf("allowDataLossOf names %s, and no workload of that name would lose data on these nodes.", name))
		}
	}
	return notes
}

// DeletesPVCsIn lists the namespaces in which an upgrade would delete other workloads' PVCs.
func DeletesPVCsIn(losses []upgrade.WorkloadData) (namespaces []string) {
	for _, data := range losses {
		if slices.ContainsFunc(data.Volumes, func(volume upgrade.LostVolume) bool { return volume.Deleted }) {
			namespaces = appendNew(namespaces, data.Namespace())
		}
	}
	return namespaces
}
