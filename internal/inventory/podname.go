package inventory

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/model"
)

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
