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

// unknownFinalizers lists, for a message, the object's finalizers that are not known to be removed without help. It
// returns "" if there are none.
func (r *rehearsal) unknownFinalizers(object metav1.Object) string {
	return wording.Enumerate(slices.DeleteFunc(slices.Clone(object.GetFinalizers()), func(name string) bool {
		return slices.Contains(wellKnownFinalizers, name) || slices.Contains(r.Finalizers, name)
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
		err := r.API.TryDeletePVC(ctx, pvc)
		if kube.DenialOf(err) == kube.NotDenied {
			return err
		}
		return r.handleDenial(ctx, kube.DenialOf(err), "delete persistentvolumeclaims in "+pvc.Namespace, upgrade.Blocker{
			Reason: upgrade.ReasonAdmission, Subject: inventory.NameOf(pvc), Message: "Kubernetes would refuse to delete this PVC: " + err.Error(),
			Fix: "Exempt the worker's user from that policy for the length of the upgrade, or use disk: keep.",
		})
	})
}

// handleDenial turns the denial of a request that the worker itself would make into the given blocker, or into a note.
// A denial that depends on the caller is only a note if a person's credentials made the dry run.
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
