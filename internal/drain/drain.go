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

func allows(a model.Allowances, l model.Loss) bool {
	if a.OnlyDaemons && !l.OfDaemon {
		return false
	}
	return a.LocalData || a.EmptyDirs && l.Type == upgrade.VolumeEmptyDir || l.PVC != nil && slices.Contains(a.PVCs, l.PVC.UID) ||
		slices.ContainsFunc(a.Workloads, func(name string) bool { return matchesWorkload(name, l.Workload) })
}

func matchesWorkload(name string, workload model.WorkloadName) bool {
	return name == workload.String() || name == workload.Namespace+"/*"
}

// Plan is what emptying a node takes. While there are blockers, nothing is evicted.
type Plan struct {
	Evict []*corev1.Pod
	// Helpers are the provisioners' pods that are making or erasing a volume, and are left to finish.
	Helpers  []*corev1.Pod
	Blockers []upgrade.Blocker

	Losses []model.Loss
}

// PlanFor judges every pod and local PVC on a node, apart from the broker pods that are dealt with separately.
func PlanFor(s observed.Snapshot, node *corev1.Node, brokers []*corev1.Pod, allow model.Allowances) Plan {
	var d Plan
	if allow.ExternalDrain {
		return d
	}
	mounted := map[string]bool{}
	account := func(pod *corev1.Pod) {
		for _, pvc := range inventory.PVCNames(pod) {
			mounted[pod.Namespace+"/"+pvc] = true
		}
	}
	for _, broker := range brokers {
		account(broker)
	}
	for _, pod := range s.PodsOn(node.Name) {
		if slices.Contains(brokers, pod) {
			continue
		}
		if !inventory.PodFinished(pod) {
			account(pod)
		}
		judgePod(s, &d, node, pod, allow)
	}
	for _, pvc := range s.PVCsOn(node) {
		if mounted[inventory.NameOf(pvc)] || allow.DiskSurvives {
			continue
		}
		if owner := s.MemberPVCOwner(pvc); owner != "" {
			d.Blockers = append(d.Blockers, membership.UnmountedPVCBlocker(pvc, owner, node))
		} else if s.Format1Defaults || !goesWithPod(pvc) {
			d.Losses = append(d.Losses, pvcLoss(s, workloadOfPVC(s.Objects, pvc), pvc.Name, pvc, node))
		}
	}
	for i := range d.Losses {
		l := &d.Losses[i]
		l.Nodes, l.Allowed = []string{node.Name}, allows(allow, *l)
		l.Deleted = l.Deleted && l.Allowed
	}
	d.Blockers = append(d.Blockers, lossBlockers(d.Losses)...)
	return d
}

func judgePod(s observed.Snapshot, d *Plan, node *corev1.Node, pod *corev1.Pod, allow model.Allowances) {
	switch labels := s.Kinds.LabelsOf(pod); {
	case pod.Labels[JobLabel] != "":
		return
	case inventory.IsVolumeHelper(pod):
		if !inventory.PodFinished(pod) {
			d.Helpers = append(d.Helpers, pod)
		}
		return
	case inventory.IsDaemon(pod):
	case labels.IsMember && !inventory.PodFinished(pod):
		// No allowance covers it, and the operator's webhook may answer its eviction with a restart.
		d.Blockers = append(d.Blockers, upgrade.Blocker{
			Reason: upgrade.ReasonLayout, Subject: inventory.NameOf(pod),
			Message: labels.Operator + " labels this pod a broker or a controller, and no quorum check of Decant's covers it on " + node.Name,
			Fix:     "Get its cluster's brokers running, so that they can be asked. If the pod is new there, abort and start again.",
		})
		return
	default:
		d.Evict = append(d.Evict, pod)
		if metav1.GetControllerOf(pod) == nil && !inventory.PodFinished(pod) && !allow.BarePods {
			d.Blockers = append(d.Blockers, upgrade.Blocker{
				Reason: upgrade.ReasonBarePod, Subject: inventory.NameOf(pod),
				Message: "no controller would recreate this pod after its eviction from " + node.Name,
				Fix:     "Delete or move the pod yourself, or set allowBarePods.",
			})
		}
	}
	d.Losses = append(d.Losses, lossesOf(s, pod, node, allow.DiskSurvives)...)
}

// JobLabel marks the pod of a Job that Decant runs on a drained node.
const JobLabel = "decant/job"

// StaysOnNode is true of the pods that no drain evicts.
func StaysOnNode(pod *corev1.Pod) bool {
	return inventory.IsDaemon(pod) || inventory.IsVolumeHelper(pod) || pod.Labels[JobLabel] != ""
}
