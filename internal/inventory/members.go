package inventory

import (
	"cmp"
	"github.com/decant/decant/internal/model"
	corev1 "k8s.io/api/core/v1"
	"slices"
	"strings"
)

// The checks of a member's disks are made again just before the step that relies on them,
// since hours can pass between the plan and that step.

// IsOnRecordedDisk reports whether a pod is the pinned broker's: the same pod, or a restart of it on the same claims.
func (o Objects) IsOnRecordedDisk(member model.Member, pod *corev1.Pod) bool {
	if pod == nil || pod.UID != member.PodUID && member.Storage == model.StorageEmptyDir {
		return false
	}
	return o.Mounts(pod, member.PVCs)
}

// Mounts reports whether a pod mounts exactly these claims, and not others of the same names.
func (o Objects) Mounts(pod *corev1.Pod, pvcs []model.PVC) bool {
	return !slices.ContainsFunc(pvcs, func(pinned model.PVC) bool {
		pvc := o.PVC(pod.Namespace, pinned.Name)
		return pvc == nil || pvc.UID != pinned.UID || !slices.Contains(PVCNames(pod), pinned.Name)
	})
}

// UndeletedPVCs lists the pinned claims that exist and are not being deleted.
func (o Objects) UndeletedPVCs(member model.Member) []model.PVC {
	return slices.DeleteFunc(slices.Clone(member.PVCs), func(pinned model.PVC) bool {
		pvc := o.PVC(member.Cluster.Namespace, pinned.Name)
		return pvc == nil || pvc.UID != pinned.UID || pvc.DeletionTimestamp != nil
	})
}

func (o Objects) PodOnDeletedDisk(member model.Member) *corev1.Pod {
	pod, undeleted := o.Pod(member.Cluster.Namespace, member.Pod), o.UndeletedPVCs(member)
	holds := func(pinned model.PVC) bool {
		return o.Mounts(pod, []model.PVC{pinned}) && !slices.Contains(undeleted, pinned)
	}
	if pod == nil || pod.Spec.NodeName == "" || !slices.ContainsFunc(member.PVCs, holds) {
		return nil
	}
	return pod
}

// VolumesOf lists the volumes behind a member's pinned PVCs.
func (o Objects) VolumesOf(member model.Member) (volumes []*corev1.PersistentVolume) {
	for _, pinned := range member.PVCs {
		if volume := Find(o.Volumes, "", pinned.Volume); volume != nil {
			volumes = append(volumes, volume)
		}
	}
	return volumes
}

// EphemeralVolumesOf lists the volumes behind the generic ephemeral volumes of a member's pod.
func (o Objects) EphemeralVolumesOf(member model.Member) (volumes []*corev1.PersistentVolume) {
	pod := cmp.Or(o.Pod(member.Cluster.Namespace, member.Pod), &corev1.Pod{})
	for _, source := range pod.Spec.Volumes {
		if volume := o.VolumeBehind(pod, PVCName(pod, source)); source.Ephemeral != nil && volume != nil {
			volumes = append(volumes, volume)
		}
	}
	return volumes
}

// WithCurrentPod is the member under the name that its pod has now. The pinned pod comes first, for as long as it exists.
func (o Objects) WithCurrentPod(member model.Member) model.Member {
	if !member.GeneratedName || o.Pod(member.Cluster.Namespace, member.Pod) != nil {
		return member
	}
	for i := range o.Pods {
		if pod := &o.Pods[i]; pod.Namespace == member.Cluster.Namespace && member.IsPod(pod.Name) && !PodFinished(pod) {
			member.Pod = pod.Name
		}
	}
	return member
}

// WithCurrentPods is Current for each of the members.
func (o Objects) WithCurrentPods(members []model.Member) []model.Member {
	current := make([]model.Member, len(members))
	for i, member := range members {
		current[i] = o.WithCurrentPod(member)
	}
	return current
}

// PodsOfMembers lists those that exist.
func (o Objects) PodsOfMembers(members []model.Member) []*corev1.Pod {
	var pods []*corev1.Pod
	for _, member := range o.WithCurrentPods(members) {
		if pod := o.Pod(member.Cluster.Namespace, member.Pod); pod != nil {
			pods = append(pods, pod)
		}
	}
	return pods
}

// HasAddress reports whether host is the pod's IP address, or a DNS name that begins with the pod's name or hostname.
// A name inside Kubernetes must be in the pod's namespace, under a headless Service or as a Service of the pod's own.
func HasAddress(pod *corev1.Pod, host string) bool {
	labels := strings.Split(host, ".")
	names := []string{pod.Name, pod.Spec.Hostname}
	if id := pod.Labels["brokerId"]; id != "" { // Koperator names a broker's Service so, and gives its pod a random suffix
		names = append(names, pod.Labels["kafka_cr"]+"-"+id)
	}
	namespace := pod.Namespace
	switch {
	case len(labels) > 3 && labels[3] == "svc": // pod.service.namespace.svc
		namespace = labels[2]
	case len(labels) > 2 && labels[2] == "svc": // service.namespace.svc
		namespace = labels[1]
	}
	return labels[0] != "" && (host == pod.Status.PodIP || slices.Contains(names, labels[0]) && namespace == pod.Namespace)
}
