package preflight

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/drain"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// wellKnownFinalizers are removed by their controllers as soon as the object is no longer in use.
var wellKnownFinalizers = []string{
	"kubernetes.io/pvc-protection", "snapshot.storage.kubernetes.io/pvc-as-source-protection", "provisioner.storage.kubernetes.io/cloning-protection",
	"topolvm.io/pvc", "topolvm.cybozu.com/pvc", "cns.vmware.com/pvc-protection", "batch.kubernetes.io/job-tracking", metav1.FinalizerDeleteDependents,
}

func (r *rehearsal) unknownFinalizers(object metav1.Object) string {
	return wording.Enumerate(slices.DeleteFunc(slices.Clone(object.GetFinalizers()), func(name string) bool {
		return slices.Contains(wellKnownFinalizers, name) || slices.Contains(r.Finalizers, name)
	}))
}

func finalizerFix(kind string, object metav1.Object) string {
	return fmt.Sprintf("If a controller removes it by itself, list it under finalizers in the worker's configuration. Otherwise remove it with `kubectl -n %s edit %s %s`.",
		object.GetNamespace(), kind, object.GetName())
}

// checkPVCDeletion tries each deletion, and finds what would keep a member's deleted PVC from going, and so its next pod from being created.
func (r *rehearsal) checkPVCDeletion(ctx context.Context) error {
	var pvcs []*corev1.PersistentVolumeClaim
	for _, node := range r.Nodes {
		pvcs = append(pvcs, drain.DeletesPVCs(node, r.Snapshot.Objects)...)
		for _, member := range node.Members {
			for _, pinned := range r.Snapshot.UndeletedPVCs(member) {
				if member.DiskAction != upgrade.FateKeep {
					r.checkHolders(member, r.Snapshot.PVC(member.Cluster.Namespace, pinned.Name))
				}
			}
		}
	}
	return inParallel(ctx, pvcs, func(ctx context.Context, pvc *corev1.PersistentVolumeClaim) error {
		err := r.API.TryDeletePVC(ctx, pvc)
		if kube.DenialOf(err) == kube.NotDenied {
			return err
		}
		return r.judgeOwnRequest(ctx, kube.DenialOf(err), "delete persistentvolumeclaims in "+pvc.Namespace, upgrade.Blocker{
			Reason: upgrade.ReasonAdmission, Subject: inventory.NameOf(pvc), Message: "Kubernetes would refuse to delete this PVC: " + err.Error(),
			Fix: "Let the worker's user past that policy for the length of the upgrade, or use disk: keep.",
		})
	})
}

// judgeOwnRequest is for a dry run of a request that the worker itself would make, so that it matters who asks only if somebody else has asked.
func (r *rehearsal) judgeOwnRequest(ctx context.Context, denial kube.Denial, permission string, blocker upgrade.Blocker) (err error) {
	personal := false
	if denial == kube.DeniedByAdmission && !r.AsWorker {
		personal, err = r.API.DependsOnCaller(ctx, blocker.Message)
	}
	switch {
	case denial == kube.DeniedByRBAC:
		r.lacks(permission)
	case denial == kube.DeniedAsDryRun:
		r.note("A webhook takes no dry run, so Decant could not try to %s.", permission)
	case personal:
		r.note("This refusal depends on who asks, and the worker may not meet it: %s.", blocker)
	default:
		r.block(blocker.Reason, blocker.Subject, blocker.Message, blocker.Fix)
	}
	return err
}

func (r *rehearsal) checkHolders(member model.Member, pvc *corev1.PersistentVolumeClaim) {
	if finalizers := r.unknownFinalizers(pvc); finalizers != "" {
		r.block(upgrade.ReasonVolume, inventory.NameOf(pvc), "this PVC would not go while it has the finalizer "+finalizers+", and "+member.Pod+" could not start again meanwhile", finalizerFix("pvc", pvc))
	}
	for _, pod := range r.Snapshot.PodsMounting(pvc.Namespace, pvc.Name) {
		switch {
		case member.IsPod(pod.Name) || pod.DeletionTimestamp != nil:
		case inventory.PodFinished(pod):
			r.note("Pod %s has finished, and would keep PVC %s from going. Decant evicts it when it deletes that PVC.", inventory.NameOf(pod), pvc.Name)
		default:
			r.block(upgrade.ReasonVolume, inventory.NameOf(pod), fmt.Sprintf("this pod also mounts PVC %s, which would then not go, and %s could not start again", pvc.Name, member.Pod),
				"Let it finish, or stop its workload for the length of the upgrade.")
		}
	}
}
