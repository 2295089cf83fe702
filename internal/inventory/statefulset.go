package inventory

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/model"
)

// PositionOf returns a pod's position in its StatefulSet, counted from zero. The position differs from the pod's
// ordinal only if the StatefulSet sets ordinals.start. PositionOf is the inverse of PodName.
func PositionOf(set *appsv1.StatefulSet, pod string) int32 {
	ordinal, _ := strconv.ParseInt(strings.TrimPrefix(pod, set.Name+"-"), 10, 32) // a StatefulSet's pod always ends in a number
	return int32(ordinal) - cmp.Or(set.Spec.Ordinals, &appsv1.StatefulSetOrdinals{}).Start
}

// PodName names a StatefulSet's pod by its position, counted from zero.
func PodName(set *appsv1.StatefulSet, position int32) string {
	return fmt.Sprintf("%s-%d", set.Name, cmp.Or(set.Spec.Ordinals, &appsv1.StatefulSetOrdinals{}).Start+position)
}

// PodFromTemplate returns the named pod as a StatefulSet's template describes it, without the PVCs. The pod shares its
// maps and slices with the template.
func PodFromTemplate(set *appsv1.StatefulSet, name string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: set.Spec.Template.ObjectMeta, Spec: set.Spec.Template.Spec}
	pod.Namespace, pod.Name, pod.Spec.Hostname, pod.Spec.Subdomain = set.Namespace, name, name, set.Spec.ServiceName
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("StatefulSet"))}
	return pod
}

// PodOfStatefulSet returns the named pod as the StatefulSet controller would create it, with the controller's labels
// and the PVCs.
func PodOfStatefulSet(set *appsv1.StatefulSet, name string) *corev1.Pod {
	pod := WithDefaultRequests(PodFromTemplate(set, name).DeepCopy())
	metav1.SetMetaDataLabel(&pod.ObjectMeta, appsv1.StatefulSetPodNameLabel, name)
	metav1.SetMetaDataLabel(&pod.ObjectMeta, appsv1.PodIndexLabel, strconv.Itoa(int(OrdinalOf(name))))
	metav1.SetMetaDataLabel(&pod.ObjectMeta, appsv1.StatefulSetRevisionLabel, set.Status.UpdateRevision)
	for _, template := range set.Spec.VolumeClaimTemplates {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: template.Name + "-" + name}}
		pod.Spec.Volumes = slices.DeleteFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool { return volume.Name == template.Name })
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: template.Name, VolumeSource: source})
	}
	return pod
}

// WithDefaultRequests sets each missing resource request to its limit, in place. The API server does the same for a
// pod, but not for a template.
func WithDefaultRequests(pod *corev1.Pod) *corev1.Pod {
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			if resources := &containers[i].Resources; len(resources.Limits) > 0 {
				requests := resources.Limits.DeepCopy()
				maps.Copy(requests, resources.Requests)
				resources.Requests = requests
			}
		}
	}
	return pod
}

// AsRecreated returns a live pod as its controller would submit it again. The copy lacks what Kubernetes and Decant
// have added to the live pod, such as its node, its status and Decant's toleration of a cordon.
func AsRecreated(live *corev1.Pod) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: MetaAtCreation(live.ObjectMeta), Spec: *live.Spec.DeepCopy()}
	pod.OwnerReferences = slices.Clone(live.OwnerReferences)
	pod.Spec.NodeName, pod.Spec.EphemeralContainers, pod.Spec.Priority, pod.Spec.PreemptionPolicy, pod.Spec.Overhead = "", nil, nil, nil, nil
	if metav1.HasAnnotation(pod.ObjectMeta, model.ToleratesCordonAnnotation) {
		delete(pod.Annotations, model.ToleratesCordonAnnotation)
		pod.Spec.Tolerations = slices.DeleteFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool { return t.Key == CordonTaint.Key })
	}
	return pod
}

// MetaAtCreation copies the name, namespace, labels and annotations of a live object, for creating another like it.
func MetaAtCreation(live metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: live.Namespace, Name: live.Name, Labels: maps.Clone(live.Labels), Annotations: maps.Clone(live.Annotations)}
}

// DeletesPVCsWhenScaled reports whether a StatefulSet deletes a pod's PVCs when a scale-down removes the pod.
func DeletesPVCsWhenScaled(set *appsv1.StatefulSet) bool {
	policy := set.Spec.PersistentVolumeClaimRetentionPolicy
	return policy != nil && policy.WhenScaled == appsv1.DeletePersistentVolumeClaimRetentionPolicyType
}

// ScaleDownErases reports whether Kubernetes itself erases a member's disk when a scale-down removes its pod.
func (o Objects) ScaleDownErases(member model.Member) bool {
	set := o.StatefulSet(member.Cluster.Namespace, member.StatefulSet)
	return member.Storage == model.StorageEmptyDir || set != nil && DeletesPVCsWhenScaled(set)
}

// StatefulSetOfPVC finds, from a PVC's name, the StatefulSet that created it and the pod that it was created for. It
// returns nil if no StatefulSet matches.
func (o Objects) StatefulSetOfPVC(pvc *corev1.PersistentVolumeClaim) (set *appsv1.StatefulSet, pod string) {
	for i := range o.StatefulSets {
		set := &o.StatefulSets[i]
		for _, template := range set.Spec.VolumeClaimTemplates {
			if set.Namespace == pvc.Namespace && WithoutOrdinal(pvc.Name) == template.Name+"-"+set.Name+"-" {
				return set, strings.TrimPrefix(pvc.Name, template.Name+"-")
			}
		}
	}
	return nil, ""
}

// WithoutOrdinal removes the digits at the end of a name.
func WithoutOrdinal(name string) string { return strings.TrimRight(name, "0123456789") }

// IsLeftByScaleDown reports whether a PVC belongs to a pod that a scale-down of its StatefulSet has removed.
func (o Objects) IsLeftByScaleDown(pvc *corev1.PersistentVolumeClaim) bool {
	set, pod := o.StatefulSetOfPVC(pvc)
	return set != nil && pod == PodName(set, PositionOf(set, pod)) && PositionOf(set, pod) >= *set.Spec.Replicas
}

// IsWithinReplicaCount reports whether a pod's StatefulSet should still have the pod, given its replica count. It
// reports true for a pod without a StatefulSet.
func (o Objects) IsWithinReplicaCount(pod *corev1.Pod) bool {
	set := o.StatefulSetOf(pod)
	return set == nil || PositionOf(set, pod.Name) < *set.Spec.Replicas
}
