package failover

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/wording"
)

// AwaitsKubelet reports whether a pod is Terminating, and lacks its kubelet's word that it has stopped.
// One that has no grace left is held only by its finalizers, which force does not remove.
func AwaitsKubelet(pod *corev1.Pod) bool {
	grace := pod.DeletionGracePeriodSeconds
	return pod.DeletionTimestamp != nil && pod.Spec.NodeName != "" && grace != nil && *grace > 0
}

// WhyNotForced says why a pod on a dead machine must not be forced, or returns "". The snapshot is of the pod's namespace.
func WhyNotForced(s observed.Snapshot, pod *corev1.Pod) string {
	at := slices.IndexFunc(s.Clusters, func(found *observed.DiscoveredCluster) bool { return found.MayHaveMember(s.Objects, pod) })
	if _, local := localDisk(s.Objects, pod, at >= 0); local {
		return "it has, or may have, a local disk"
	}
	if at < 0 {
		return ""
	}
	if down := absentFrom(s, s.Clusters[at]); len(down) > 1 {
		return fmt.Sprintf("several members of %s are down: %s", s.Clusters[at].Ref, wording.Enumerate(down))
	}
	return ""
}

// absentFrom goes by Kubernetes alone, since a cluster with several brokers down may not answer.
func absentFrom(s observed.Snapshot, found *observed.DiscoveredCluster) (down []string) {
	lacking := map[string]int{}
	for _, name := range found.Pods {
		pod := s.Pod(found.Ref.Namespace, name)
		if node := s.Node(pod.Spec.NodeName); node == nil || !inventory.NodeReady(node) || !inventory.PodReady(pod) {
			down = append(down, name)
		}
		if set := s.StatefulWorkloadOf(pod); set != nil {
			if _, counted := lacking[set.String()]; !counted {
				lacking[set.String()] = len(set.WantedPods())
			}
			lacking[set.String()]--
		}
	}
	for set, count := range lacking {
		for range count {
			down = append(down, "a missing pod of "+set)
		}
	}
	return down
}
