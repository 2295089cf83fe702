package failover

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/wording"
)

// AwaitsKubelet reports whether a pod is Terminating, and its kubelet has not confirmed that it has stopped. A pod
// whose grace period is zero waits only for its finalizers, which a force deletion does not remove.
func AwaitsKubelet(pod *corev1.Pod) bool {
	grace := pod.DeletionGracePeriodSeconds
	return pod.DeletionTimestamp != nil && pod.Spec.NodeName != "" && grace != nil && *grace > 0
}

// WhyNotForceDelete says why a pod on a dead machine must not be force-deleted, or returns "" if it may be. The
// snapshot must be of the pod's namespace.
func WhyNotForceDelete(snapshot observed.Snapshot, pod *corev1.Pod) string {
	at := slices.IndexFunc(snapshot.Clusters, func(c *observed.DiscoveredCluster) bool { return c.MayHaveMember(snapshot.Objects, pod) })
	isMember := at >= 0
	if _, local := mayHaveLocalData(snapshot.Objects, pod, isMember); local {
		return "the pod has, or may have, a local disk"
	}
	if !isMember {
		return ""
	}
	if down := downMembers(snapshot, snapshot.Clusters[at]); len(down) > 1 {
		return fmt.Sprintf("several members of %s are down: %s", snapshot.Clusters[at].Ref, wording.Enumerate(down))
	}
	return ""
}

// downMembers lists a cluster's members that are not Ready, are on a failed node or have no pod. It uses only what
// Kubernetes reports, because a cluster with several brokers down may not answer.
func downMembers(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster) (down []string) {
	missingPods := map[string]int{}
	for _, name := range cluster.Pods {
		pod := snapshot.Pod(cluster.Ref.Namespace, name)
		if node := snapshot.Node(pod.Spec.NodeName); node == nil || !inventory.NodeReady(node) || !inventory.PodReady(pod) {
			down = append(down, name)
		}
		if workload := snapshot.StatefulWorkloadOf(pod); workload != nil {
			if _, counted := missingPods[workload.String()]; !counted {
				missingPods[workload.String()] = len(workload.WantedPods())
			}
			missingPods[workload.String()]--
		}
	}
	for workload, count := range missingPods {
		for range count {
			down = append(down, "a missing pod of "+workload)
		}
	}
	return down
}
