package inventory

import (
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/model"
)

// HostOf names the node that a pod runs on or, for a pod that is not scheduled, the node that has its local volume. It
// returns "" if there is neither.
func (o Objects) HostOf(pod *corev1.Pod) string {
	host := pod.Spec.NodeName
	for _, name := range PVCNames(pod) {
		if volume := o.VolumeBehind(pod, name); host == "" && o.KindOf(volume) == VolumeLocal {
			host = o.nodeOf(volume)
		}
	}
	return host
}

// nodeOf names the node of a local volume. If the Node no longer exists, the name comes from the volume's affinity.
func (o Objects) nodeOf(volume *corev1.PersistentVolume) string {
	for i := range o.Nodes {
		if IsTiedTo(volume, &o.Nodes[i]) {
			return o.Nodes[i].Name
		}
	}
	for _, term := range AffinityTerms(volume) {
		for _, requirement := range slices.Concat(term.MatchExpressions, term.MatchFields) {
			if slices.Contains(perNodeKeys, path.Base(requirement.Key)) && len(requirement.Values) > 0 {
				return requirement.Values[0]
			}
		}
	}
	return ""
}

// PodsTiedTo lists the pods that run on the node, and the pods that mount a PVC whose data is on the node.
func (o Objects) PodsTiedTo(node *corev1.Node) []*corev1.Pod {
	var pods []*corev1.Pod
	pvcs := o.PVCsOn(node)
	if len(pvcs) == 0 {
		return o.PodsOn(node.Name)
	}
	for pod := range o.AllPods {
		hasDiskHere := slices.ContainsFunc(pvcs, func(pvc *corev1.PersistentVolumeClaim) bool {
			return pvc.Namespace == pod.Namespace && slices.Contains(PVCNames(pod), pvc.Name)
		})
		if pod.Spec.NodeName == node.Name || hasDiskHere {
			pods = append(pods, pod)
		}
	}
	return pods
}

// NodeLocalPodsOn records the stateful pods, brokers or not, that have a local PVC on the node. If such a pod were
// recreated while the node is cordoned, it could not be scheduled.
func (o Objects) NodeLocalPodsOn(node *corev1.Node) []model.NodeLocalPod {
	var localPods []model.NodeLocalPod
	for _, pod := range o.PodsTiedTo(node) {
		localPod := model.NodeLocalPod{Namespace: pod.Namespace, Pod: pod.Name, Node: node.Name, NodeUID: node.UID}
		for _, volume := range pod.Spec.Volumes {
			if source := volume.PersistentVolumeClaim; source != nil {
				pvc := o.PVC(pod.Namespace, source.ClaimName)
				if bound := o.VolumeOf(pvc); o.KindOf(bound) == VolumeLocal && IsTiedTo(bound, node) {
					localPod.PVCs = append(localPod.PVCs, model.PVC{Name: pvc.Name, UID: pvc.UID})
				}
			}
		}
		if len(localPod.PVCs) > 0 && o.StatefulWorkloadOf(pod) != nil {
			localPods = append(localPods, localPod)
		}
	}
	return localPods
}

// HasDiskOn reports whether one of the pods is recorded on the node, and still has a PVC that is not being deleted.
func (o Objects) HasDiskOn(node string, localPods []model.NodeLocalPod) bool {
	return slices.ContainsFunc(localPods, func(pod model.NodeLocalPod) bool {
		return pod.Node == node && o.HasUndeletedPVC(model.Member{Cluster: model.ClusterRef{Namespace: pod.Namespace}, PVCs: pod.PVCs})
	})
}
