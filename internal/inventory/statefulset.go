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

// PositionOf is the inverse of PodName.
func PositionOf(set *appsv1.StatefulSet, pod string) int32 {
	ordinal, _ := strconv.ParseInt(strings.TrimPrefix(pod, set.Name+"-"), 10, 32) // the controller names its pods so
	return int32(ordinal) - cmp.Or(set.Spec.Ordinals, &appsv1.StatefulSetOrdinals{}).Start
}

// PodName names a StatefulSet's pod by its position, counted from zero.
func PodName(set *appsv1.StatefulSet, position int32) string {
	return fmt.Sprintf("%s-%d", set.Name, cmp.Or(set.Spec.Ordinals, &appsv1.StatefulSetOrdinals{}).Start+position)
}

// PodFromTemplate is the named pod as a StatefulSet would create it, without its PVCs.
func PodFromTemplate(set *appsv1.StatefulSet, name string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: set.Spec.Template.ObjectMeta, Spec: set.Spec.Template.Spec}
	pod.Namespace, pod.Name, pod.Spec.Hostname, pod.Spec.Subdomain = set.Namespace, name, name, set.Spec.ServiceName
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("StatefulSet"))}
	return pod
}

// PodOfStatefulSet adds to PodFromTemplate the labels and the volumes that the StatefulSet controller does.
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

// WithDefaultRequests lets a limit stand for a missing request, as the API server does for a pod and not for a template.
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

// AsRecreated is a live pod without what Kubernetes and Decant have added to it since it was created.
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

func MetaAtCreation(live metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: live.Namespace, Name: live.Name, Labels: maps.Clone(live.Labels), Annotations: maps.Clone(live.Annotations)}
}

func DeletesPVCsWhenScaled(set *appsv1.StatefulSet) bool {
	policy := set.Spec.PersistentVolumeClaimRetentionPolicy
	return policy != nil && policy.WhenScaled == appsv1.DeletePersistentVolumeClaimRetentionPolicyType
}

// ScaleDownErases reports whether Kubernetes itself erases a member's disk once its pod is scaled away.
func (o Objects) ScaleDownErases(member model.Member) bool {
	set := o.StatefulSet(member.Cluster.Namespace, member.StatefulSet)
	return member.Storage == model.StorageEmptyDir || set != nil && DeletesPVCsWhenScaled(set)
}

// StatefulSetOfPVC also names the pod that the PVC was made for.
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

func WithoutOrdinal(name string) string { return strings.TrimRight(name, "0123456789") }

// IsLeftByScaleDown reports whether a PVC was left by a pod that its StatefulSet no longer wants.
func (o Objects) IsLeftByScaleDown(pvc *corev1.PersistentVolumeClaim) bool {
	set, pod := o.StatefulSetOfPVC(pvc)
	return set != nil && pod == PodName(set, PositionOf(set, pod)) && PositionOf(set, pod) >= *set.Spec.Replicas
}

func (o Objects) IsStillWanted(pod *corev1.Pod) bool {
	set := o.StatefulSetOf(pod)
	return set == nil || PositionOf(set, pod.Name) < *set.Spec.Replicas
}
