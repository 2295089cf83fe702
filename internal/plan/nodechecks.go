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

// This file finds what blocks the disk actions of the members on a node. A disk action is what happens to one member's
// disk, such as move, keep or rebuild.

// addMemberFindings adds the blockers and the notes for one member's disk action to the node's decision.
func addMemberFindings(decision *model.NodeDecision, request upgrade.Request, local observed.LocalMember, member model.Member, snapshot observed.Snapshot) {
	subject, owner := member.String(), snapshot.WorkloadOf(local.Pod)
	decision.Blockers = lists.AppendNew(decision.Blockers, workloadBlockers(snapshot, request, member, local.Pod)...)
	decision.Notes = lists.AppendNew(decision.Notes, unusedListenerNotes(local.Cluster, member)...)
	decision.Blockers = lists.AppendNew(decision.Blockers, volumeBlockers(snapshot.Objects, member, local.Pod)...)
	cannotReplace := !member.VoterOnly && local.Cluster.CannotReplaceBrokers || member.IsVoter() && local.Cluster.CannotReplaceVoters
	if cannotReplace && member.DiskAction != upgrade.FateKeep {
		addBlocker(decision, upgrade.ReasonLayout, subject,
			"Decant cannot bring this member of a "+member.Cluster.System+" cluster back on an empty disk", "Use disk: keep.")
	}
	if member.WillBeScaledDown() {
		return // the remaining checks are for a pod that is evicted and then recreated
	}
	if !decision.RebuiltWhileDown {
		decision.Blockers = append(decision.Blockers, drain.NeverEvictableBlockers(snapshot.Objects, local.Pod)...)
	}
	if inventory.Tolerates(&owner.NextPod(local.Pod).Spec, inventory.CordonTaint) {
		addBlocker(decision, upgrade.ReasonLayout, subject,
			"the pods of "+owner.String()+" tolerate a cordon, so this pod could start again on the node that is being emptied",
			"Change the pod template so that it does not tolerate the taint "+corev1.TaintNodeUnschedulable+".")
	}
	switch {
	case member.DiskAction != upgrade.FateKeep && local.Cluster.Identities[member.Pod].Identity.FoundsNewCluster:
		addBlocker(decision, upgrade.ReasonFoundsNewCluster, subject,
			"this broker has no seed server but itself, so on an empty disk it would start a new cluster",
			"List the other brokers in seed_servers, set empty_seed_starts_cluster to false, and restart the broker.")
	case member.DiskAction != upgrade.FateKeep || member.Storage == model.StorageNetwork: // every case below is about keeping a disk on the node
	case member.Storage == model.StorageEmptyDir:
		addBlocker(decision, upgrade.ReasonVolume, subject, "the pod's data volume is deleted with the pod, so there is no disk to keep",
			"Use disk: move.")
	case snapshot.MachineAction == model.MachineReplace:
		addBlocker(decision, upgrade.ReasonVolume, subject,
			"the pod's local disk cannot be kept, because provider "+request.Provider+" replaces machines",
			"Use disk: move, or a provider that reboots.")
	case snapshot.MachineAction == model.MachineExternal && !request.DiskSurvives:
		addBlocker(decision, upgrade.ReasonVolume, subject,
			"the pod's disk is on a machine that somebody else upgrades, and Decant cannot know whether the disk survives that",
			"Set diskSurvives if the disk is sure to stay intact, or use disk: move.")
	case !member.VoterOnly && !local.Cluster.State.Rules().DetectsDiskLoss(member.DiskID):
		decision.Notes = append(decision.Notes, fmt.Sprintf("The brokers of %s report no disk id, so Decant cannot detect a lost disk. "+
			"A broker that comes back empty just takes longer to catch up.", member.Cluster))
	}
}

// addJointFindings adds blockers to the node's decision unless each cluster can do without all of its members on the
// node at the same time. It also sets BypassesPDB on the members that a shared PDB would keep from being evicted.
func addJointFindings(decision *model.NodeDecision, request upgrade.Request, snapshot observed.Snapshot) {
	for _, cluster := range snapshot.ClustersOn(*decision) {
		withNodeDown := *cluster
		withNodeDown.ExpectDown(decision.WaveMembers())
		if len(withNodeDown.ExpectedDown) > 0 {
			subject := cluster.Ref.Namespace + "/" + withNodeDown.ExpectedDown[0].Pod
			if !decision.RebuiltWhileDown { // if the node is already down, stopping its members causes no further outage
				decision.Blockers = append(decision.Blockers, safety.OutageBlockers(cluster.State, withNodeDown.ExpectedDown, subject, request.AllowOutage)...)
			}
			addVoterDiskBlocker(decision, cluster)
			addRebuildFindings(decision, cluster, snapshot)
		}
	}
	decision.Notes = append(decision.Notes, drain.MarkSharedPDBs(snapshot.Objects, decision.Members)...)
}

// addVoterDiskBlocker blocks a node on which several voters of one quorum would lose their disks.
func addVoterDiskBlocker(decision *model.NodeDecision, cluster *observed.DiscoveredCluster) {
	var losingDisks []string
	for _, member := range membersOf(cluster, decision.Members) {
		if member.Voter != nil && member.DiskAction != upgrade.FateKeep {
			losingDisks = append(losingDisks, member.Pod)
		}
	}
	if len(losingDisks) > 1 {
		addBlocker(decision, upgrade.ReasonVoter, decision.Plan.Name,
			"the node has the disks of several voters ("+wording.Enumerate(losingDisks)+"), and Decant rebuilds voters only one at a time",
			"Move all but one of these voters to other nodes first.")
	}
}

// noteUnknownStatefulPods adds a note for each pod that will be evicted and has a local disk, because that pod may be a
// broker that Decant did not recognize. If the pod has no PDB, its workload is also recorded in the decision. The pod
// is not a blocker, because this function is called only if the node's disks survive the upgrade.
func noteUnknownStatefulPods(decision *model.NodeDecision, node *corev1.Node, evicted []*corev1.Pod, snapshot observed.Snapshot) {
	for _, localPod := range snapshot.NodeLocalPodsOn(node) {
		pod := snapshot.Pod(localPod.Namespace, localPod.Pod)
		if !slices.Contains(evicted, pod) {
			continue
		}
		owner, consequence := snapshot.StatefulWorkloadOf(pod), "Only its PodDisruptionBudget limits its restarts."
		if len(drain.PDBsOf(snapshot.Objects, pod)) == 0 {
			consequence = "It has no PodDisruptionBudget, so its nodes are upgraded one at a time."
			decision.WithoutPDB = lists.AppendNew(decision.WithoutPDB, owner.String())
		}
		decision.Notes = lists.AppendNew(decision.Notes, fmt.Sprintf("%s has local disks, and is not a known broker cluster. %s", owner, consequence))
	}
}

func addBlocker(decision *model.NodeDecision, reason upgrade.Reason, subject, message, fix string) {
	decision.Blockers = append(decision.Blockers, upgrade.Blocker{Reason: reason, Subject: subject, Message: message, Fix: fix})
}

// workloadBlockers blocks a disk action that the member's workload cannot carry out.
func workloadBlockers(snapshot observed.Snapshot, request upgrade.Request, member model.Member, pod *corev1.Pod) []upgrade.Blocker {
	kind, owner := snapshot.KindAndWorkloadOf(pod)
	if _, scales := kind.(workload.Scaler); scales || member.DiskAction == upgrade.FateKeep {
		return kind.(workload.Kind).Check(snapshot, request, member, pod)
	}
	return []upgrade.Blocker{{
		Reason: upgrade.ReasonLayout, Subject: member.String(),
		Message: fmt.Sprintf("the pod's disk would be deleted, but Decant cannot make %s add a broker or create a new PVC", owner),
		Fix: fmt.Sprintf("Use disk: keep, with a provider that reboots. To replace the machine instead, add a broker on another node through %s, "+
			"have the operator move the replicas to it and remove this broker, and then upgrade the node.", owner),
	}}
}

// volumeBlockers blocks a member if its storage driver would delete or abandon the data when the pod is evicted, or
// could create the member's next volume on the wrong node.
func volumeBlockers(objects inventory.Objects, member model.Member, pod *corev1.Pod) []upgrade.Blocker {
	var blockers []upgrade.Blocker
	for _, recordedPVC := range member.PVCs {
		pvc := objects.PVC(pod.Namespace, recordedPVC.Name)
		if inventory.MayRestartOnEmptyDisk(pod, objects.VolumeOf(pvc)) {
			blockers = lists.AppendNew(blockers, upgrade.Blocker{
				Reason: upgrade.ReasonVolume, Subject: inventory.NameOf(pod),
				Message: "driver " + inventory.AzureLocalDriver + " does not keep this pod on the node that has its disk, " +
					"so after the cordon any restart would give the pod an empty disk",
				Fix: "Move the data to a volume that was created with the StorageClass parameter " + inventory.AzureFailoverMode + ": durability, " +
					"in a pod with no required node affinity of its own (a nodeSelector is fine). " +
					"Or use a volume that was created with the driver's webhook.hyperconverged.enabled off. Neither setting changes an existing volume.",
			})
		}
		if annotatedObject := objects.WhatDeletesPVCOnEviction(pod, pvc); annotatedObject != "" {
			blockers = lists.AppendNew(blockers, upgrade.Blocker{
				Reason: upgrade.ReasonRival, Subject: annotatedObject,
				Message: "the annotation " + inventory.LVMEvictionAnnotation + " makes csi-driver-lvm delete the pod's PVC on eviction, " +
					"before Decant has proven that the data is safe to delete",
				Fix: "Remove the annotation, or set it to false, on the StatefulSet's pod template, its pods and their PVCs.",
			})
		}
	}
	if member.DiskAction != upgrade.FateKeep && member.DiskAction != upgrade.FateRetire {
		blockers = append(blockers, immediateBindingBlockers(objects, pod)...)
	}
	return blockers
}

// immediateBindingBlockers returns a blocker for each StorageClass of the pod's local volumes that binds a new PVC
// immediately, instead of waiting until the PVC's pod is scheduled.
func immediateBindingBlockers(objects inventory.Objects, pod *corev1.Pod) []upgrade.Blocker {
	var blockers []upgrade.Blocker
	for _, name := range inventory.PVCNames(pod) {
		if objects.KindOf(objects.VolumeBehind(pod, name)) != inventory.VolumeLocal {
			continue
		}
		className, known := scheduling.EffectiveClass(objects, cmp.Or(scheduling.NextPVC(objects, pod, name), objects.PVC(pod.Namespace, name)))
		class := objects.StorageClass(className)
		if !known || class != nil && scheduling.WaitsForFirstConsumer(class) {
			continue
		}
		blocker := upgrade.Blocker{
			Reason: upgrade.ReasonVolume, Subject: fmt.Sprintf("StorageClass %q", className),
			Message: "a new PVC of this class binds a local volume before the pod is scheduled, " +
				"so a new broker's disk could land on the node that is being emptied, or on another broker's node",
			Fix: "Delete the class and create it again under the same name, with volumeBindingMode: WaitForFirstConsumer. Existing volumes are not affected.",
		}
		if class == nil {
			blocker.Message = "there is no such class, so " + blocker.Message
			blocker.Fix = "Create the class that the PVCs and the free volumes name, with volumeBindingMode: WaitForFirstConsumer."
		}
		if className == "" {
			blocker.Fix = "Create a class with volumeBindingMode: WaitForFirstConsumer, " +
				"and name it in the free volumes and in the StatefulSet's volumeClaimTemplates. Or use disk: keep."
		}
		blockers = lists.AppendNew(blockers, blocker)
	}
	return blockers
}

// unusedListenerNotes returns a note that names the member's listeners whose advertised addresses Decant ignores.
func unusedListenerNotes(cluster *observed.DiscoveredCluster, member model.Member) []string {
	broker := address.Broker{Pod: address.Pod{Name: member.Pod}, Advertised: cluster.Identities[member.Pod].Identity.Advertised}
	if unused := broker.UnresolvableListeners(); len(unused) > 0 && member.DiskAction != upgrade.FateKeep {
		return []string{fmt.Sprintf("The brokers of %s advertise bare pod names on listener %s, "+
			"as the Redpanda chart does without external.domain and external.addresses. "+
			"Such names do not resolve, so Decant treats that listener as unused.", member.Cluster, wording.Enumerate(unused))}
	}
	return nil
}
