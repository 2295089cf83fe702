package inventory

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// This file compares what the plan recorded about a member (its pod, node and PVCs) with the Kubernetes objects as they
// are now. Hours can pass between the plan and a step, so each step repeats the comparisons that it relies on.

// IsOnRecordedDisk reports whether a pod has the member's recorded disk: it mounts the recorded PVCs and, if the data
// is in an emptyDir, it is still the recorded pod.
func (o Objects) IsOnRecordedDisk(member model.Member, pod *corev1.Pod) bool {
	if pod == nil || pod.UID != member.PodUID && member.Storage == model.StorageEmptyDir {
		return false
	}
	return o.MountsRecordedPVCs(pod, member.PVCs)
}

// MountsRecordedPVCs reports whether a pod mounts all the recorded PVCs. A newer PVC of the same name does not count.
func (o Objects) MountsRecordedPVCs(pod *corev1.Pod, pvcs []model.PVC) bool {
	return lists.All(pvcs, func(recorded model.PVC) bool {
		pvc := o.PVC(pod.Namespace, recorded.Name)
		return pvc != nil && pvc.UID == recorded.UID && slices.Contains(PVCNames(pod), recorded.Name)
	})
}

// UndeletedPVCs lists the member's recorded PVCs that still exist and are not being deleted.
func (o Objects) UndeletedPVCs(member model.Member) []model.PVC {
	return slices.DeleteFunc(slices.Clone(member.PVCs), func(recorded model.PVC) bool {
		pvc := o.PVC(member.Cluster.Namespace, recorded.Name)
		return pvc == nil || pvc.UID != recorded.UID || pvc.DeletionTimestamp != nil
	})
}

// HasUndeletedPVC reports whether any recorded PVC of the member still exists and is not being deleted.
func (o Objects) HasUndeletedPVC(member model.Member) bool { return len(o.UndeletedPVCs(member)) > 0 }

// DisksAreDeleted reports whether each member has recorded PVCs, and all of those PVCs are deleted or being deleted.
func (o Objects) DisksAreDeleted(members ...model.Member) bool {
	return lists.All(members, func(m model.Member) bool { return len(m.PVCs) > 0 && !o.HasUndeletedPVC(m) })
}

// WillLoseNonEmptyDisk reports whether Decant has yet to delete the member's disk, and will delete it with replicas or
// a voter's log still on it.
func (o Objects) WillLoseNonEmptyDisk(member model.Member) bool {
	return member.DiskAction != upgrade.FateKeep && (member.RebuildsBroker() || member.IsVoter()) && o.HasUndeletedPVC(member)
}

// PodOf returns the pod that has the member's name, or nil.
func (o Objects) PodOf(member model.Member) *corev1.Pod {
	return o.Pod(member.Cluster.Namespace, member.Pod)
}

// IsOnRecordedNode reports whether the member has a pod that is assigned to its recorded node.
func (o Objects) IsOnRecordedNode(member model.Member) bool {
	pod := o.PodOf(member)
	return pod != nil && pod.Spec.NodeName == member.Node
}

// SplitByRunning divides the members in two. A member is running if its pod is assigned to its recorded node and is not
// terminating. Every other member is absent.
func (o Objects) SplitByRunning(members []model.Member) (running, absent []model.Member) {
	for _, member := range members {
		if o.IsOnRecordedNode(member) && o.PodOf(member).DeletionTimestamp == nil {
			running = append(running, member)
		} else {
			absent = append(absent, member)
		}
	}
	return running, absent
}

// PodOnDeletedDisk returns the member's pod if it is scheduled and mounts a recorded PVC that is being deleted.
// Otherwise it returns nil.
func (o Objects) PodOnDeletedDisk(member model.Member) *corev1.Pod {
	pod, undeleted := o.PodOf(member), o.UndeletedPVCs(member)
	mountsDeleted := func(recorded model.PVC) bool {
		return o.MountsRecordedPVCs(pod, []model.PVC{recorded}) && !slices.Contains(undeleted, recorded)
	}
	if pod == nil || pod.Spec.NodeName == "" || !slices.ContainsFunc(member.PVCs, mountsDeleted) {
		return nil
	}
	return pod
}

// VolumesDeletedWith lists the PersistentVolumes that a member's upgrade deletes. These are the volumes of its recorded
// PVCs, unless the member keeps its disk. They also include its pod's generic ephemeral volumes, which are always
// deleted with the pod.
func (o Objects) VolumesDeletedWith(member model.Member) (volumes []*corev1.PersistentVolume) {
	for _, recorded := range member.PVCs {
		if volume := Find(o.Volumes, "", recorded.Volume); volume != nil && member.DiskAction != upgrade.FateKeep {
			volumes = append(volumes, volume)
		}
	}
	pod := cmp.Or(o.PodOf(member), &corev1.Pod{})
	for _, source := range pod.Spec.Volumes {
		if volume := o.VolumeBehind(pod, PVCName(pod, source)); source.Ephemeral != nil && volume != nil {
			volumes = lists.AppendNew(volumes, volume)
		}
	}
	return volumes
}

// WithCurrentPodName returns the member with the name that its pod has now. That differs from the recorded name only if
// the workload generates pod names, and the recorded pod no longer exists.
func (o Objects) WithCurrentPodName(member model.Member) model.Member {
	if !member.HasGeneratedName || o.PodOf(member) != nil {
		return member
	}
	for pod := range o.AllPods {
		if pod.Namespace == member.Cluster.Namespace && member.IsPod(pod.Name) && !PodFinished(pod) {
			member.Pod = pod.Name
		}
	}
	return member
}

// WithCurrentPodNames applies WithCurrentPodName to each member.
func (o Objects) WithCurrentPodNames(members []model.Member) []model.Member {
	return lists.Map(members, o.WithCurrentPodName)
}

// PodsOfMembers lists the members' current pods, and leaves out a member that has none.
func (o Objects) PodsOfMembers(members []model.Member) []*corev1.Pod {
	return lists.Filter(lists.Map(o.WithCurrentPodNames(members), o.PodOf), func(pod *corev1.Pod) bool { return pod != nil })
}

// HasAddress reports whether host is an address of the pod: its IP address, or a DNS name whose first label is the
// pod's name or hostname. A name under .svc must also be in the pod's namespace. Such a name can be the pod's name
// under a headless Service, or the name of a Service that serves only this pod.
func HasAddress(pod *corev1.Pod, host string) bool {
	labels := strings.Split(host, ".")
	names := []string{pod.Name, pod.Spec.Hostname}
	if id := pod.Labels["brokerId"]; id != "" { // Koperator's pod names end in a random suffix, so use the Service's name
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
