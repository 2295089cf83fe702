package plan

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/drain"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/safety"
	"github.com/decant/decant/internal/scheduling"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/internal/workload"
	"github.com/decant/decant/internal/workload/address"
	"github.com/decant/decant/upgrade"
)

// What keeps the members on a node from the fates that they were given.

func checkMember(d *model.NodeDecision, request upgrade.Request, local observed.LocalMember, member model.Member, s observed.Snapshot) {
	subject, set := member.String(), s.WorkloadOf(local.Pod)
	d.Blockers = lists.AppendNew(d.Blockers, checkWorkload(s, request, member, local.Pod)...)
	d.Notes = lists.AppendNew(d.Notes, unusedListenerNotes(local.Cluster, member)...)
	d.Blockers = lists.AppendNew(d.Blockers, checkVolumes(s.Objects, member, local.Pod)...)
	if member.IsScaledDown() {
		return // it is not evicted, and its pod does not come back
	}
	if !d.Down {
		d.Blockers = append(d.Blockers, drain.NeverEvictableBlockers(s.Objects, local.Pod)...)
	}
	if inventory.Tolerates(&set.NextPod(local.Pod).Spec, inventory.CordonTaint) {
		block(d, upgrade.ReasonLayout, subject, "the pods of "+set.String()+" tolerate a cordon, so this one could start again on the node that is being emptied",
			"Narrow the tolerations in the pod template.")
	}
	switch {
	case member.DiskAction != upgrade.FateKeep && local.Cluster.Identities[member.Pod].Identity.FoundsNewCluster:
		block(d, upgrade.ReasonFoundsNewCluster, subject, "this broker has no seed server but itself, so on a blank disk it would found a cluster of its own",
			"List the other brokers in seed_servers, set empty_seed_starts_cluster to false, and restart the broker.")
	case member.DiskAction != upgrade.FateKeep || member.Storage == model.StorageNetwork: // the rest is about keeping a disk on the node
	case member.Storage == model.StorageEmptyDir:
		block(d, upgrade.ReasonVolume, subject, "its data is in a volume that goes with the pod, so there is no disk to keep", "Use disk: move.")
	case s.MachineAction == model.MachineReplace:
		block(d, upgrade.ReasonVolume, subject, fmt.Sprintf("its disk is on the machine, and provider %s replaces machines", request.Provider),
			"Use disk: move, or a provider that reboots.")
	case s.MachineAction == model.MachineExternal && !request.DiskSurvives:
		block(d, upgrade.ReasonVolume, subject, "its disk is on the machine, and Decant cannot know what whoever upgrades that will do to it",
			"Set diskSurvives if the disk is sure to stay intact, or use disk: move.")
	case !member.VoterOnly && !local.Cluster.State.Rules().DetectsDiskLoss(member.DiskID):
		d.Notes = append(d.Notes, fmt.Sprintf("The brokers of %s do not say which disk they have, so one that came back blank would only be seen to take long to catch up.", member.Cluster))
	}
}

// checkTogether judges the members as one, since they are all away at the same time.
func checkTogether(d *model.NodeDecision, request upgrade.Request, s observed.Snapshot) {
	for _, found := range s.ClustersOn(*d) {
		own := *found
		own.ExpectDown(d.WaveMembers())
		if len(own.ExpectedDown) > 0 {
			subject := found.Ref.Namespace + "/" + own.ExpectedDown[0].Pod
			if !d.Down { // otherwise whatever outage there is to be has begun
				d.Blockers = append(d.Blockers, safety.OutageBlockers(found.State, own.ExpectedDown, subject, request.AllowOutage)...)
			}
			checkVoterDisks(d, found)
			checkBrokerRebuild(d, found, s)
		}
	}
	d.Notes = append(d.Notes, drain.MarkSharedPDBs(s.Objects, d.Members)...)
}

func checkVoterDisks(d *model.NodeDecision, found *observed.DiscoveredCluster) {
	var rebuilt []string
	for _, member := range d.Members {
		if member.Cluster.Is(found.Ref) && member.Voter != nil && member.DiskAction != upgrade.FateKeep {
			rebuilt = append(rebuilt, member.Pod)
		}
	}
	if len(rebuilt) > 1 {
		block(d, upgrade.ReasonVoter, d.Plan.Name, fmt.Sprintf("the node has the disks of the voters %s, and voters are rebuilt only one at a time", wording.Enumerate(rebuilt)),
			"Move one of them to another node first.")
	}
}

// noteUnknownStatefulPods names the stateful pods that only the keeping of disks lets pass, since one may be a broker that was not recognized.
func noteUnknownStatefulPods(d *model.NodeDecision, request upgrade.Request, node *corev1.Node, evicted []*corev1.Pod, s observed.Snapshot) {
	if !model.AllowancesOf(request, s.MachineAction).DiskSurvives {
		return
	}
	for _, localPod := range s.NodeLocalPodsOn(node) {
		pod := s.Pod(localPod.Namespace, localPod.Pod)
		if !slices.Contains(evicted, pod) {
			continue
		}
		guard := "so only its PodDisruptionBudget guards its restarts"
		if len(drain.PDBsOf(s.Objects, pod)) == 0 {
			guard, d.WithoutPDB = "and it has no PodDisruptionBudget, so its nodes go one at a time", lists.AppendNew(d.WithoutPDB, s.StatefulWorkloadOf(pod).String())
		}
		d.Notes = lists.AppendNew(d.Notes, fmt.Sprintf("%s has local disks and is no cluster that Decant knows, %s.", s.StatefulWorkloadOf(pod), guard))
	}
}

func block(d *model.NodeDecision, reason upgrade.Reason, subject, message, fix string) {
	d.Blockers = append(d.Blockers, upgrade.Blocker{Reason: reason, Subject: subject, Message: message, Fix: fix})
}

// checkWorkload blocks a disk action that the member's workload cannot carry out.
func checkWorkload(s observed.Snapshot, request upgrade.Request, member model.Member, pod *corev1.Pod) []upgrade.Blocker {
	kind, owner := s.KindAndWorkloadOf(pod)
	if _, scales := kind.(workload.Scaler); scales || member.DiskAction == upgrade.FateKeep {
		return kind.(workload.Kind).Check(s, request, member, pod)
	}
	return []upgrade.Blocker{{
		Reason: upgrade.ReasonLayout, Subject: member.String(),
		Message: fmt.Sprintf("its disk would be deleted, and Decant can make %s neither add a broker nor create a new PVC", owner),
		Fix: fmt.Sprintf("Use disk: keep, with a provider that reboots. To replace the machine instead, add a broker on another node through %s, "+
			"have the operator move the replicas to it and remove this broker, and then upgrade the node.", owner),
	}}
}

// Where a pod's next volumes can be made, and what the storage would do behind Decant's back.

// checkVolumes blocks a member whose storage would lose its data at the eviction, or put its next volume on the wrong node.
func checkVolumes(o inventory.Objects, member model.Member, pod *corev1.Pod) []upgrade.Blocker {
	var blockers []upgrade.Blocker
	for _, pinned := range member.PVCs {
		pvc := o.PVC(pod.Namespace, pinned.Name)
		if inventory.MayRestartOnEmptyDisk(pod, o.VolumeOf(pvc)) {
			blockers = lists.AppendNew(blockers, upgrade.Blocker{
				Reason: upgrade.ReasonVolume, Subject: inventory.NameOf(pod),
				Message: "driver " + inventory.AzureLocalDriver + " does not keep this pod on the node that has its disk, so after the cordon any restart would give it an empty one",
				Fix: "Move it to a volume that was made with the class parameter " + inventory.AzureFailoverMode + ": durability, in a pod with no required node affinity of its own (a nodeSelector is fine); " +
					"or to one that was made with the driver's webhook.hyperconverged.enabled off. Neither setting changes a volume that exists.",
			})
		}
		if bearer := o.WhatDeletesPVCOnEviction(pod, pvc); bearer != "" {
			blockers = lists.AppendNew(blockers, upgrade.Blocker{
				Reason: upgrade.ReasonRival, Subject: bearer,
				Message: "its annotation " + inventory.LVMEvictionAnnotation + " has csi-driver-lvm delete a member's PVC at the eviction, before Decant has proven that the data can go",
				Fix:     "Remove the annotation, or set it to false, on the StatefulSet's pod template, its pods and their PVCs.",
			})
		}
	}
	if member.DiskAction != upgrade.FateKeep && member.DiskAction != upgrade.FateRetire {
		blockers = append(blockers, bindsEarly(o, pod)...)
	}
	return blockers
}

// bindsEarly blocks on the classes that would place the local volumes of a new pod like this one before the pod is scheduled.
func bindsEarly(o inventory.Objects, pod *corev1.Pod) []upgrade.Blocker {
	var blockers []upgrade.Blocker
	for _, name := range inventory.PVCNames(pod) {
		if o.KindOf(o.VolumeBehind(pod, name)) != inventory.VolumeLocal {
			continue
		}
		className, known := scheduling.EffectiveClass(o, cmp.Or(scheduling.NextPVC(o, pod, name), o.PVC(pod.Namespace, name)))
		class := inventory.Find(o.StorageClasses, "", className)
		if !known || class != nil && scheduling.WaitsForFirstConsumer(class) {
			continue
		}
		blocker := upgrade.Blocker{
			Reason: upgrade.ReasonVolume, Subject: fmt.Sprintf("StorageClass %q", className),
			Message: "it binds a local volume before the pod is scheduled, so a new broker's disk could land on the node that is being emptied, or beside another broker's",
			Fix:     "Delete the class and create it again under the same name, with volumeBindingMode: WaitForFirstConsumer. Its volumes stay as they are.",
		}
		if class == nil {
			blocker.Message = "there is no such class, so " + blocker.Message
			blocker.Fix = "Create the class that the PVCs and the free volumes name, with volumeBindingMode: WaitForFirstConsumer."
		}
		if className == "" {
			blocker.Fix = "Create a class with volumeBindingMode: WaitForFirstConsumer, and name it in the free volumes and in the StatefulSet's volumeClaimTemplates. Or use disk: keep."
		}
		blockers = lists.AppendNew(blockers, blocker)
	}
	return blockers
}

// unusedListenerNotes says which listeners Decant takes no care of.
func unusedListenerNotes(found *observed.DiscoveredCluster, member model.Member) []string {
	broker := address.Broker{Pod: address.Pod{Name: member.Pod}, Advertised: found.Identities[member.Pod].Identity.Advertised}
	if unused := broker.UnusedListeners(); len(unused) > 0 && member.DiskAction != upgrade.FateKeep {
		return []string{fmt.Sprintf("The brokers of %s advertise bare pod names on listener %s, as the Redpanda chart does without external.domain and external.addresses. "+
			"No DNS has such names, so Decant counts that listener as unused.", member.Cluster, wording.Enumerate(unused))}
	}
	return nil
}
