package preflight

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/decant/decant/internal/conflicts"
	"github.com/decant/decant/internal/drain"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// This file checks what an upgrade removes: the pods that it evicts, the PVCs that it deletes, and the members that it
// scales down.

// eviction is an eviction to try as a dry run. keepsMemberDown is true if a stopped broker or voter cannot start
// again until this pod has been evicted.
type eviction struct {
	pod             *corev1.Pod
	keepsMemberDown bool
}

// checkEviction evicts pods in a dry run. On a node with members it tries every pod. On the nodes without members it
// tries only one pod for each controller, such as a ReplicaSet.
func (r *rehearsal) checkEviction(ctx context.Context) error {
	var evictions []eviction
	triedControllers := map[types.UID]bool{}
	for i, node := range r.Nodes {
		for _, pod := range r.podsToEvict[i] {
			if owner := metav1.GetControllerOfNoCopy(pod); owner == nil || !triedControllers[owner.UID] || len(node.Members) > 0 {
				evictions = append(evictions, eviction{pod, r.memberWaitsForDrain(node)})
				triedControllers[cmp.Or(owner, &metav1.OwnerReference{}).UID] = true
			}
		}
		for _, pod := range r.Snapshot.PodsOfMembers(slices.DeleteFunc(slices.Clone(node.Members), model.Member.WillBeScaledDown)) {
			if !node.RebuiltWhileDown && pod.Spec.NodeName == node.Machine.Node {
				evictions = append(evictions, eviction{pod: pod})
			}
		}
	}
	return inParallel(ctx, evictions, r.tryEviction)
}

func (r *rehearsal) tryEviction(ctx context.Context, e eviction) error {
	if e.pod.DeletionTimestamp != nil {
		return nil
	}
	refusal, err := r.API.DryRunEvict(ctx, e.pod)
	if err != nil || refusal == nil || refusal.Interceptor != "" {
		return err
	}
	blocker := upgrade.Blocker{Reason: upgrade.ReasonEviction, Subject: inventory.NameOf(e.pod)}
	blocker.Message = "this pod's eviction would be refused: " + refusal.Message
	workload := inventory.WorkloadNameOf(e.pod)
	switch cause := drain.WhyRefusalIsPermanent(r.Snapshot.Objects, e.pod, r.Now); {
	case refusal.ByPDB && cause != "" && e.keepsMemberDown:
		r.block(blocker.Reason, blocker.Subject,
			fmt.Sprintf("%s The refusal will not end by itself, because %s. A broker on %s would stay down meanwhile",
				blocker.Message, cause, e.pod.Spec.NodeName),
			"Repair the pod's workload, or give its PodDisruptionBudget unhealthyPodEvictionPolicy: AlwaysAllow, or move this pod off the node.")
	case refusal.ByPDB && cause != "":
		r.note("The drain will wait for %s %s, because %s.", workload.Kind, workload, cause)
	case refusal.Temporary:
		r.note("An eviction of a pod of %s %s is refused at the moment, and the drain would wait: %s", workload.Kind, workload, refusal.Message)
	case refusal.Denial != kube.NotDenied:
		blocker.Fix = "Change the policy or the webhook that refuses the eviction, or move this pod off the node."
		return r.handleDenial(ctx, refusal.Denial, "create pods/eviction in "+e.pod.Namespace, blocker)
	}
	return nil
}

// checkDrain finds the pods that would keep a drain from ending although the dry run of their eviction succeeds.
func (r *rehearsal) checkDrain(context.Context) error {
	for i, node := range r.Nodes {
		for _, pod := range r.podsToEvict[i] {
			r.checkPodLeaves(pod, r.memberWaitsForDrain(node))
		}
		for _, pod := range r.Snapshot.PodsOfMembers(node.Members) {
			if finalizers := r.unknownFinalizers(pod); finalizers != "" {
				r.block(upgrade.ReasonLayout, inventory.NameOf(pod),
					"this pod would stay Terminating while it has the finalizer "+finalizers+", and no new pod could take its name",
					finalizerFix("pod", pod))
			}
		}
		if !r.memberWaitsForDrain(node) {
			continue
		}
		if pod, pdb := drain.FindStuckEviction(r.Snapshot.Objects, r.podsToEvict[i]); pod != nil {
			r.block(upgrade.ReasonEviction, inventory.NameOf(pod),
				fmt.Sprintf("PodDisruptionBudget %s covers several pods on %s. The first one to be evicted fits on no other node, "+
					"so this pod could never be evicted", pdb, node.Machine.Node),
				"Add a node that the pod fits, or loosen the PodDisruptionBudget.")
		}
	}
	return nil
}

// checkPodLeaves checks that an evicted pod would be deleted, and would not come straight back to its node.
func (r *rehearsal) checkPodLeaves(pod *corev1.Pod, keepsMemberDown bool) {
	workload := inventory.WorkloadNameOf(pod)
	switch finalizers := r.unknownFinalizers(pod); {
	case finalizers != "" && keepsMemberDown:
		r.block(upgrade.ReasonEviction, inventory.NameOf(pod),
			"this pod would stay Terminating while it has the finalizer "+finalizers+", and a broker would stay down meanwhile",
			finalizerFix("pod", pod))
	case finalizers != "":
		r.note("The pods of %s %s have the finalizer %s, and a drain waits until that is removed.", workload.Kind, workload, finalizers)
	case inventory.PodFinished(pod):
	case inventory.Tolerates(&pod.Spec, inventory.CordonTaint):
		r.note("The pods of %s %s tolerate a cordon. Each pod is evicted once. If it returns to the node, it runs until the machine goes down.",
			workload.Kind, workload)
	case inventory.BypassesScheduler(pod):
		r.block(upgrade.ReasonEviction, inventory.NameOf(pod),
			fmt.Sprintf("%s %s sets nodeName, so it would put this pod straight back on %s, and the drain would never end",
				workload.Kind, workload, pod.Spec.NodeName),
			"Replace nodeName in its pod template with a nodeSelector, or stop the workload for the length of the upgrade.")
	}
}

// podsToEvictFrom lists the pods that a node's drain evicts. It returns nil for a node that is down. Such a node's
// drain cannot delay its members, so there is nothing to check.
func (r *rehearsal) podsToEvictFrom(decision model.NodeDecision) []*corev1.Pod {
	node := r.Snapshot.Node(decision.Machine.Node)
	if !inventory.NodeReady(node) || decision.RackChange != nil && decision.RackChange.KeepsNode {
		return nil
	}
	return drain.PlanFor(r.Snapshot, node, r.Snapshot.PodsOfMembers(decision.Members), model.AllowancesOf(r.Request, decision.Action)).Evict
}

// memberWaitsForDrain reports whether a member would stay down until the node's drain ends. That happens if the member
// loses its disk before the drain, and the machine for its next pod becomes available only after the drain.
func (r *rehearsal) memberWaitsForDrain(node model.NodeDecision) bool {
	machineComesFirst := node.GetsNewMachine && r.Request.Strategy == upgrade.StrategyEager
	return len(node.MembersWith(upgrade.FateMove, upgrade.FateRebuild)) > 0 && !machineComesFirst
}

// wellKnownFinalizers are removed by their controllers as soon as the object is no longer in use.
var wellKnownFinalizers = []string{
	"kubernetes.io/pvc-protection", "snapshot.storage.kubernetes.io/pvc-as-source-protection", "provisioner.storage.kubernetes.io/cloning-protection",
	"topolvm.io/pvc", "topolvm.cybozu.com/pvc", "cns.vmware.com/pvc-protection", "batch.kubernetes.io/job-tracking", metav1.FinalizerDeleteDependents,
}

// unknownFinalizers lists, for a message, the object's finalizers that are not known to be removed without help. It
// returns "" if there are none.
func (r *rehearsal) unknownFinalizers(object metav1.Object) string {
	return wording.Enumerate(lists.Filter(object.GetFinalizers(), func(name string) bool {
		return !slices.Contains(wellKnownFinalizers, name) && !slices.Contains(r.Finalizers, name)
	}))
}

func finalizerFix(kind string, object metav1.Object) string {
	return fmt.Sprintf("If a controller removes the finalizer by itself, list it under finalizers in the worker's configuration. "+
		"Otherwise remove it with `kubectl -n %s edit %s %s`.", object.GetNamespace(), kind, object.GetName())
}

// checkPVCDeletion deletes the PVCs in a dry run. It also finds what would keep a member's PVC in Terminating, which
// would keep the member's next pod from being created.
func (r *rehearsal) checkPVCDeletion(ctx context.Context) error {
	var pvcs []*corev1.PersistentVolumeClaim
	for _, node := range r.Nodes {
		pvcs = append(pvcs, drain.PVCsToDelete(node, r.Snapshot.Objects)...)
		for _, member := range node.Members {
			for _, recorded := range r.Snapshot.UndeletedPVCs(member) {
				if member.DiskAction != upgrade.FateKeep {
					r.checkPVCIsReleased(member, r.Snapshot.PVC(member.Cluster.Namespace, recorded.Name))
				}
			}
		}
	}
	return inParallel(ctx, pvcs, func(ctx context.Context, pvc *corev1.PersistentVolumeClaim) error {
		err := r.API.DryRunDeletePVC(ctx, pvc)
		if kube.DenialOf(err) == kube.NotDenied {
			return err
		}
		return r.handleDenial(ctx, kube.DenialOf(err), "delete persistentvolumeclaims in "+pvc.Namespace, upgrade.Blocker{
			Reason: upgrade.ReasonAdmission, Subject: inventory.NameOf(pvc), Message: "Kubernetes would refuse to delete this PVC: " + err.Error(),
			Fix: "Exempt the worker's user from that policy for the length of the upgrade, or use disk: keep.",
		})
	})
}

// handleDenial handles a denied dry run of a request that the worker will later make for real. It adds the given
// blocker, or only a note if the real request may still succeed. For example, a denial that depends on who asks is only
// a note if the dry run used a person's credentials.
func (r *rehearsal) handleDenial(ctx context.Context, denial kube.Denial, permission string, blocker upgrade.Blocker) (err error) {
	dependsOnCaller := false
	if denial == kube.DeniedByAdmission && !r.AsWorker {
		dependsOnCaller, err = r.API.DependsOnCaller(ctx, blocker.Message)
	}
	switch {
	case denial == kube.DeniedByRBAC:
		r.noteMissingPermission(permission)
	case denial == kube.DeniedAsDryRun:
		r.note("A webhook does not support dry runs, so Decant could not try to %s.", permission)
	case dependsOnCaller:
		r.note("This refusal depends on who asks, so the worker might not be refused: %s.", blocker)
	default:
		r.block(blocker.Reason, blocker.Subject, blocker.Message, blocker.Fix)
	}
	return err
}

// checkPVCIsReleased checks that no finalizer and no other pod would keep a member's deleted PVC in Terminating.
func (r *rehearsal) checkPVCIsReleased(member model.Member, pvc *corev1.PersistentVolumeClaim) {
	if finalizers := r.unknownFinalizers(pvc); finalizers != "" {
		r.block(upgrade.ReasonVolume, inventory.NameOf(pvc),
			"this PVC would stay Terminating while it has the finalizer "+finalizers+", and "+member.Pod+" could not start again meanwhile",
			finalizerFix("pvc", pvc))
	}
	for _, pod := range r.Snapshot.PodsMounting(pvc.Namespace, pvc.Name) {
		switch {
		case member.IsPod(pod.Name) || pod.DeletionTimestamp != nil:
		case inventory.PodFinished(pod):
			r.note("Pod %s has finished, but would keep PVC %s in Terminating. Decant evicts the pod when it deletes that PVC.",
				inventory.NameOf(pod), pvc.Name)
		default:
			r.block(upgrade.ReasonVolume, inventory.NameOf(pod),
				fmt.Sprintf("this pod also mounts PVC %s, so the PVC would stay Terminating and %s could not start again", pvc.Name, member.Pod),
				"Let the pod finish, or stop its workload for the length of the upgrade.")
		}
	}
}

// checkReplicaCounts blocks if Decant will remove a member by scaling its StatefulSet down, and another controller
// would scale the StatefulSet up again. The scale-up for a surge broker is checked in package plan instead, which
// can avoid the conflict by planning no surge.
func (r *rehearsal) checkReplicaCounts(context.Context) error {
	for _, permission := range r.Snapshot.MissingPermissions {
		if len(r.newPods) > 0 {
			r.note("The rehearsal is incomplete, because Decant lacks permission to %s.", permission)
		}
	}
	for _, node := range r.Nodes {
		for _, member := range node.Members {
			set := r.Snapshot.StatefulSet(member.Cluster.Namespace, member.StatefulSet)
			if set == nil {
				continue
			}
			if member.WillBeScaledDown() {
				r.Blockers = append(r.Blockers, conflicts.CheckReplicasOwner(r.Snapshot.Objects, r.Request, set, "StatefulSet")...)
			} else if hpa := conflicts.HPAOf(r.Snapshot.Objects, set, "StatefulSet"); hpa != nil {
				r.note("HorizontalPodAutoscaler %s may scale StatefulSet %s during the upgrade, which adds or removes a broker.",
					hpa.Name, inventory.NameOf(set))
			}
		}
	}
	return nil
}
