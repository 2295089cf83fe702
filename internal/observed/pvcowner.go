package observed

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
)

// This file finds the owner of a PVC that no pod on its node mounts.

// MemberPVCOwner names the owner of a PVC that may belong to a broker or a voter, and returns "" for any other PVC. No
// allow… setting of a request permits the loss of a member's PVC.
func (s Snapshot) MemberPVCOwner(pvc *corev1.PersistentVolumeClaim) string {
	owner := s.PVCCreator(pvc)
	if owner != "" && (s.Format1Defaults || s.LooksLikeMember == nil || s.Kinds.LabelsOf(pvc).Operator != "") {
		return owner
	}
	if set, pod := s.StatefulSetOfPVC(pvc); set != nil && s.LooksLikeMember(inventory.PodFromTemplate(set, pod)) {
		return owner
	}
	if cluster := s.LikelyOwnerOf(pvc); cluster != "" {
		return cmp.Or(owner, "cluster "+cluster)
	}
	return ""
}

// HasClusterIn reports whether a cluster was discovered in the namespace.
func (s Snapshot) HasClusterIn(namespace string) bool {
	return slices.ContainsFunc(s.Clusters, func(cluster *DiscoveredCluster) bool { return cluster.Ref.Namespace == namespace })
}

// LikelyOwnerOf names the cluster whose members' PVCs resemble the given PVC, or returns "". PVCs resemble each other
// if they have the same controller, or names that differ only in the number at the end.
func (s Snapshot) LikelyOwnerOf(pvc *corev1.PersistentVolumeClaim) string {
	if cluster := pvc.Labels["kafka_cr"]; cluster != "" {
		return pvc.Namespace + "/" + cluster // Koperator's label names the cluster even when no pod is left
	}
	owner := metav1.GetControllerOfNoCopy(pvc)
	for _, cluster := range s.Clusters {
		if cluster.Ref.Namespace != pvc.Namespace {
			continue
		}
		for _, pod := range append(PodsOf(s.Objects, cluster), PodsNamed(s.Objects, cluster, cluster.Controllers)...) {
			for _, name := range inventory.PVCNames(pod) {
				other := s.PVC(pvc.Namespace, name)
				sameOwner := owner != nil && other != nil && metav1.IsControlledBy(other, &metav1.ObjectMeta{UID: owner.UID})
				if sameOwner || inventory.WithoutOrdinal(name) == inventory.WithoutOrdinal(pvc.Name) {
					return cluster.Ref.String()
				}
			}
		}
	}
	return ""
}
