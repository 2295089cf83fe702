package preflight

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/decant/decant/internal/drain"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// eviction is an eviction to try. memberWaits is true if a member would stay down for as long as the eviction is
// refused.
type eviction struct {
	pod         *corev1.Pod
	memberWaits bool
}

// checkEviction evicts pods in a dry run. On a node with members it tries every pod. On the other nodes it tries one
// pod for each controller.
func (r *rehearsal) checkEviction(ctx context.Context) error {
	var evictions []eviction
	tried := map[types.UID]bool{}
	for i, node := range r.Nodes {
		for _, pod := range r.evicted[i] {
			if owner := metav1.GetControllerOfNoCopy(pod); owner == nil || !tried[owner.UID] || len(node.Members) > 0 {
				evictions = append(evictions, eviction{pod, r.returnDependsOnDrain(node)})
				tried[cmp.Or(owner, &metav1.OwnerReference{}).UID] = true
			}
		}
		for _, pod := range r.Snapshot.PodsOfMembers(slices.DeleteFunc(slices.Clone(node.Members), model.Member.IsScaledDown)) {
			if !node.Down && pod.Spec.NodeName == node.Machine.Node {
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
	refusal, err := r.API.TryEvict(ctx, e.pod)
	if err != nil || refusal == nil || refusal.Interceptor != "" {
		return err
	}
	blocker := upgrade.Blocker{Reason: upgrade.ReasonEviction, Subject: inventory.NameOf(e.pod)}
	blocker.Message = "this pod's eviction would be refused: " + refusal.Message
	workload := inventory.WorkloadNameOf(e.pod)
	switch cause := drain.WhyRefusalIsPermanent(r.Snapshot.Objects, e.pod, r.Now); {
	case refusal.ByPDB && cause != "" && e.memberWaits:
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
		for _, pod := range r.evicted[i] {
			r.checkPodLeaves(pod, r.returnDependsOnDrain(node))
		}
		for _, pod := range r.Snapshot.PodsOfMembers(node.Members) {
			if finalizers := r.unknownFinalizers(pod); finalizers != "" {
				r.block(upgrade.ReasonLayout, inventory.NameOf(pod),
					"this pod would stay Terminating while it has the finalizer "+finalizers+", and no new pod could take its name",
					finalizerFix("pod", pod))
			}
		}
		if !r.returnDependsOnDrain(node) {
			continue
		}
		if pod, pdb := drain.FindStuckEviction(r.Snapshot.Objects, r.evicted[i]); pod != nil {
			r.block(upgrade.ReasonEviction, inventory.NameOf(pod),
				fmt.Sprintf("PodDisruptionBudget %s allows this pod's eviction only after another of its pods from %s runs elsewhere, "+
					"and no other node has room for that pod", pdb, node.Machine.Node),
				"Add a node that the pod fits, or loosen the PodDisruptionBudget.")
		}
	}
	return nil
}

// checkPodLeaves checks that an evicted pod would be deleted, and would not come straight back to its node.
func (r *rehearsal) checkPodLeaves(pod *corev1.Pod, memberWaits bool) {
	workload := inventory.WorkloadNameOf(pod)
	switch finalizers := r.unknownFinalizers(pod); {
	case finalizers != "" && memberWaits:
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
