// Package drain decides what draining a node involves: which pods are evicted, which data of other workloads is lost,
// and which PodDisruptionBudgets are in the way. evict.go makes the evictions, and the other files only decide.
package drain

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/upgrade"
)

// allowsLoss reports whether the request's allow… settings, which are collected in allow, permit a loss.
func allowsLoss(allow model.Allowances, loss model.Loss) bool {
	if allow.OnlyDaemons && !loss.OfDaemon {
		return false
	}
	return allow.LocalData ||
		allow.EmptyDirs && loss.Type == upgrade.VolumeEmptyDir ||
		loss.PVC != nil && slices.Contains(allow.PVCs, loss.PVC.UID) ||
		slices.ContainsFunc(allow.Workloads, func(name string) bool { return matchesWorkload(name, loss.Workload) })
}

func matchesWorkload(name string, workload model.WorkloadName) bool {
	return name == workload.String() || name == workload.Namespace+"/*"
}

// Plan is what must be done to drain a node. While there are blockers, nothing is evicted.
type Plan struct {
	Evict []*corev1.Pod
	// VolumeHelpers are the pods with which a storage provisioner is creating or erasing a volume. They are not
	// evicted, so that they can finish.
	VolumeHelpers []*corev1.Pod
	Blockers      []upgrade.Blocker

	Losses []model.Loss
}

// PlanFor decides what happens to every pod and local PVC on a node. It skips memberPods, which are stopped separately.
func PlanFor(s observed.Snapshot, node *corev1.Node, memberPods []*corev1.Pod, allow model.Allowances) Plan {
	var plan Plan
	if allow.ExternalDrain {
		return plan
	}
	mountedPVCs := map[string]bool{}
	markMounted := func(pod *corev1.Pod) {
		for _, pvc := range inventory.PVCNames(pod) {
			mountedPVCs[pod.Namespace+"/"+pvc] = true
		}
	}
	for _, member := range memberPods {
		markMounted(member)
	}
	for _, pod := range s.PodsOn(node.Name) {
		if slices.Contains(memberPods, pod) {
			continue
		}
		if !inventory.PodFinished(pod) {
			markMounted(pod)
		}
		addPodToPlan(s, &plan, node, pod, allow)
	}
	for _, pvc := range s.PVCsOn(node) {
		if mountedPVCs[inventory.NameOf(pvc)] || allow.DiskSurvives {
			continue
		}
		if owner := s.MemberPVCOwner(pvc); owner != "" {
			plan.Blockers = append(plan.Blockers, membership.UnmountedPVCBlocker(pvc, owner, node))
		} else if s.Format1Defaults || !isOwnedByPod(pvc) {
			plan.Losses = append(plan.Losses, pvcLoss(s, workloadOfPVC(s.Objects, pvc), pvc.Name, pvc, node))
		}
	}
	for i := range plan.Losses {
		loss := &plan.Losses[i]
		loss.Nodes, loss.Allowed = []string{node.Name}, allowsLoss(allow, *loss)
		loss.Deleted = loss.Deleted && loss.Allowed
	}
	plan.Blockers = append(plan.Blockers, lossBlockers(plan.Losses)...)
	return plan
}

// addPodToPlan adds one pod to the plan: whether it is evicted, whether it blocks the drain, and which data it loses.
func addPodToPlan(s observed.Snapshot, plan *Plan, node *corev1.Node, pod *corev1.Pod, allow model.Allowances) {
	switch labels := s.Kinds.LabelsOf(pod); {
	case pod.Labels[JobLabel] != "":
		return
	case inventory.IsVolumeHelper(pod):
		if !inventory.PodFinished(pod) {
			plan.VolumeHelpers = append(plan.VolumeHelpers, pod)
		}
		return
	case inventory.IsDaemon(pod):
	case labels.IsMember && !inventory.PodFinished(pod):
		// A pod that may be a member always blocks the drain. No setting of the request permits its eviction, and its
		// operator's webhook may react to an eviction by restarting the pod.
		plan.Blockers = append(plan.Blockers, upgrade.Blocker{
			Reason: upgrade.ReasonLayout, Subject: inventory.NameOf(pod),
			Message: labels.Operator + " labels this pod on " + node.Name + " as a broker or a controller, but Decant has no quorum check that covers it",
			Fix:     "Get the brokers of its cluster running, so that Decant can ask them. If the pod is new on the node, abort and start again.",
		})
		return
	default:
		plan.Evict = append(plan.Evict, pod)
		if metav1.GetControllerOf(pod) == nil && !inventory.PodFinished(pod) && !allow.BarePods {
			plan.Blockers = append(plan.Blockers, upgrade.Blocker{
				Reason: upgrade.ReasonBarePod, Subject: inventory.NameOf(pod),
				Message: "no controller would recreate this pod after its eviction from " + node.Name,
				Fix:     "Delete or move the pod yourself, or set allowBarePods.",
			})
		}
	}
	plan.Losses = append(plan.Losses, lossesOf(s, pod, node, allow.DiskSurvives)...)
}

// JobLabel is the label on the pod of a Job that Decant runs on a drained node.
const JobLabel = "decant/job"

// StaysOnNode reports whether a pod is one that a drain never evicts.
func StaysOnNode(pod *corev1.Pod) bool {
	return inventory.IsDaemon(pod) || inventory.IsVolumeHelper(pod) || pod.Labels[JobLabel] != ""
}
