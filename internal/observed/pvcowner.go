package observed

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
)

// Whose a PVC is while no pod on its node mounts it.

// MemberPVCOwner words the owner of a PVC that may be a broker's or a voter's, or returns "". No allowance covers such a PVC.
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

func (s Snapshot) HasClusterIn(namespace string) bool {
	return slices.ContainsFunc(s.Clusters, func(found *DiscoveredCluster) bool { return found.Ref.Namespace == namespace })
}

// LikelyOwnerOf names the cluster whose members have PVCs with the same owner, or with the same name but for its numbers.
func (s Snapshot) LikelyOwnerOf(pvc *corev1.PersistentVolumeClaim) string {
	if cluster := pvc.Labels["kafka_cr"]; cluster != "" {
		return pvc.Namespace + "/" + cluster // Koperator's label tells even when no pod is left
	}
	owner := metav1.GetControllerOfNoCopy(pvc)
	for _, found := range s.Clusters {
		if found.Ref.Namespace != pvc.Namespace {
			continue
		}
		for _, pod := range append(PodsOf(s.Objects, found), PodsNamed(s.Objects, found, found.Controllers)...) {
			for _, name := range inventory.PVCNames(pod) {
				other := s.PVC(pvc.Namespace, name)
				if inventory.WithoutOrdinal(name) == inventory.WithoutOrdinal(pvc.Name) || owner != nil && other != nil && metav1.IsControlledBy(other, &metav1.ObjectMeta{UID: owner.UID}) {
					return found.Ref.String()
				}
			}
		}
	}
	return ""
}
