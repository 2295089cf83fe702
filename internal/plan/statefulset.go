package plan

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/upgrade"
)

// setsOf lists the StatefulSets that run a cluster's pods.
func (o Objects) setsOf(found *Found) []*appsv1.StatefulSet {
	var sets []*appsv1.StatefulSet
	for _, name := range found.Pods {
		if set := o.statefulSetOf(o.Pod(found.Ref.Namespace, name)); set != nil {
			sets = appendNew(sets, set)
		}
	}
	return sets
}

// positionOf is the inverse of PodName.
func positionOf(set *appsv1.StatefulSet, pod string) int32 {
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

func deletesClaimsWhenScaled(set *appsv1.StatefulSet) bool {
	policy := set.Spec.PersistentVolumeClaimRetentionPolicy
	return policy != nil && policy.WhenScaled == appsv1.DeletePersistentVolumeClaimRetentionPolicyType
}

// ScalingErases reports whether Kubernetes itself erases a member's disk once its pod is scaled away.
func (o Objects) ScalingErases(member Member) bool {
	set := o.StatefulSet(member.Cluster.Namespace, member.StatefulSet)
	return member.Storage == StorageEmptyDir || set != nil && deletesClaimsWhenScaled(set)
}

// mayScale blocks a change of replicas that somebody would undo, or that would lose a disk too soon.
func (o Objects) mayScale(request upgrade.Request, set *appsv1.StatefulSet, keepsEmptyMembers bool) []upgrade.Blocker {
	blockers := o.CheckReplicasOwner(request, set, "StatefulSet")
	if keepsEmptyMembers && deletesClaimsWhenScaled(set) {
		blockers = append(blockers, upgrade.Blocker{
			Reason: upgrade.ReasonSurge, Subject: NameOf(set),
			Message: "Kubernetes would delete a broker's claim on scaling down, before the stopped broker is proven empty",
			Fix:     "Set persistentVolumeClaimRetentionPolicy.whenScaled to Retain.",
		})
	}
	return blockers
}
