package health

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/scheduling"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// This file has the blockers for nodes and members that are down.

// MoveReplicasFirstAdvice is text for a blocker's fix. Put it before any advice to delete the disk of a running broker.
const MoveReplicasFirstAdvice = "This broker may have received replicas since it started. " +
	"FIRST move off it every partition that has no other in-sync copy. " +
	"On Redpanda, also move every partition that would have no majority without this broker and the dead brokers, " +
	"and set partition_autobalancing_mode to off meanwhile, or the balancer will give the broker more replicas."

// NodeDownBlocker is the blocker for a member's node that is NotReady or has been deleted.
func NodeDownBlocker(node string) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonNodeDown, Subject: node,
		Message: "the node is not Ready, or is gone. Its disks may be intact, so nothing is deleted",
		Fix: fmt.Sprintf("Bring the node back. If its machine is dead, its members need a rebuild. "+
			"If this upgrade has already started work on its nodes, run `decant rebuild %s %[2]s`. "+
			"If no upgrade has started work on the node, run `decant upgrade --nodes %[2]s --disk rebuild`.", wording.ThisUpgrade, node),
	}
}

// NotProvenDeadBlocker is the blocker for a node whose pods cannot be force-deleted, because its machine may still run.
func NotProvenDeadBlocker(node string, state observed.MachineState) upgrade.Blocker {
	message := "the node is not Ready, which does not prove that its machine is off"
	if state.Uncertainty != "" {
		message += ": " + state.Uncertainty
	}
	return upgrade.Blocker{
		Reason: upgrade.ReasonNodeDown, Subject: node, Message: message,
		Fix: fmt.Sprintf("Bring the node back, or power its machine off. If no provider can confirm that the machine is off, declare it dead yourself. "+
			"In this upgrade, run `decant rebuild %s %[2]s --dead`. "+
			"In a new request, add --dead %[2]s.", wording.ThisUpgrade, node),
	}
}

// DownNodeBlockers returns a blocker for each node that is down and hosts a member's pod or disk. It ignores the
// members that are expected to be down.
func DownNodeBlockers(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster) []upgrade.Blocker {
	var blockers []upgrade.Blocker
	for _, name := range cluster.MemberPodNames() {
		if host := downNodeOf(snapshot.Objects, snapshot.Pod(cluster.Ref.Namespace, name)); host != "" && !cluster.ExpectsPodDown(name) {
			blockers = lists.AppendNew(blockers, NodeDownBlocker(host))
		}
	}
	return blockers
}

// StrandedMemberBlockers returns blockers for the members that cannot get back to their disks without help. Either the
// member's node is down, or another pod has been scheduled there and anti-affinity now keeps the member out.
func StrandedMemberBlockers(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster) []upgrade.Blocker {
	blockers := DownNodeBlockers(snapshot, cluster)
	for _, name := range cluster.MemberPodNames() {
		pod := snapshot.Pod(cluster.Ref.Namespace, name)
		if pod == nil || pod.Spec.NodeName != "" {
			continue
		}
		node := snapshot.Node(snapshot.HostOf(pod))
		if node == nil {
			continue
		}
		if other := scheduling.AntiAffinityConflict(snapshot.Objects, node, pod, scheduling.Changes{}); other != nil && other.DeletionTimestamp == nil {
			blockers = append(blockers, upgrade.Blocker{
				Reason: upgrade.ReasonDisplaced, Subject: inventory.NameOf(other),
				Message: fmt.Sprintf("this pod was scheduled while pod %s was being recreated, and anti-affinity now keeps %[1]s from its disk on %[2]s",
					name, node.Name),
				Fix: MoveReplicasFirstAdvice + " Then delete the PVCs of pod " + other.Name + ", and then the pod, so that it starts on another node. " +
					"On Redpanda its old id then becomes a ghost broker: remove that with `decant ghosts --remove`.",
			})
		}
	}
	return blockers
}

// UnschedulableMemberBlockers returns a blocker for each member that has no local disk yet, and fits on no node.
func UnschedulableMemberBlockers(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster) []upgrade.Blocker {
	var blockers []upgrade.Blocker
	for _, name := range cluster.Pods {
		pod := snapshot.Pod(cluster.Ref.Namespace, name)
		if !cluster.ExpectsPodDown(name) && snapshot.HostOf(pod) == "" && inventory.WhyNotRunning(pod) != "" {
			blockers = append(blockers, upgrade.Blocker{
				Reason: upgrade.ReasonNowhereToSchedule, Subject: inventory.NameOf(pod),
				Message: "this pod has no node to run on" + inventory.WhyNotRunning(pod),
				Fix:     "Add a node that the pod fits. If only this upgrade's early cordon keeps the pod off the nodes, an abort lifts that cordon.",
			})
		}
	}
	return blockers
}

// downNodeOf returns the name of the node that hosts a pod or the pod's disk, if that node is down or deleted.
// Otherwise it returns "".
func downNodeOf(objects inventory.Objects, pod *corev1.Pod) string {
	if pod == nil {
		return ""
	}
	host := objects.HostOf(pod)
	if node := objects.Node(host); node != nil && inventory.NodeReady(node) && !slices.ContainsFunc(node.Spec.Taints, evictsFromDownNode) {
		return ""
	}
	return host
}

// evictsFromDownNode reports whether Kubernetes uses the taint to evict pods from a node that is down. Such a taint
// stays for some seconds after the node is Ready again, and pods may still be deleted in that time.
func evictsFromDownNode(taint corev1.Taint) bool {
	return taint.Effect == corev1.TaintEffectNoExecute && (taint.Key == corev1.TaintNodeUnreachable || taint.Key == corev1.TaintNodeNotReady)
}

// OtherBrokerDownBlockers returns blockers against deleting a disk on node while another broker is down that Decant has
// not stopped. Several failures at once suggest a fault of the network or of Kubernetes, during which no proof can be
// trusted.
func OtherBrokerDownBlockers(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster, node string) []upgrade.Blocker {
	var down []string
	wasStopped := func(member model.WaveMember) bool { return member.Node == node || snapshot.StopBegunOn[member.Node] }
	stopped := observed.DiscoveredCluster{ExpectedDown: lists.Filter(cluster.ExpectedDown, wasStopped)}
	for _, broker := range cluster.State.Brokers {
		if !broker.Alive && !stopped.ExpectsBrokerDown(broker.ID) {
			down = append(down, fmt.Sprintf("broker %d", broker.ID))
		}
	}
	for _, host := range downBrokerNodes(snapshot.Objects, cluster, node) {
		down = append(down, "node "+host)
	}
	if len(down) == 0 {
		return nil
	}
	elsewhere := lists.Filter(DownNodeBlockers(snapshot, cluster), func(b upgrade.Blocker) bool { return b.Subject != node })
	return lists.AppendNew([]upgrade.Blocker{SeveralDownBlocker(cluster.Ref, down)}, elsewhere...)
}

// SeveralNodesDownBlockers returns a blocker against removing or rebooting node's machine while two or more other nodes
// that host the cluster's pods are down.
func SeveralNodesDownBlockers(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster, node string) []upgrade.Blocker {
	if hosts := downBrokerNodes(snapshot.Objects, cluster, node); len(hosts) > 1 {
		return []upgrade.Blocker{SeveralDownBlocker(cluster.Ref, []string{"the nodes " + wording.Enumerate(hosts)})}
	}
	return nil
}

// downBrokerNodes lists the nodes that are down and have one of the cluster's pods. It omits the node named except.
func downBrokerNodes(objects inventory.Objects, cluster *observed.DiscoveredCluster, except string) []string {
	var hosts []string
	for _, name := range cluster.Pods {
		pod := objects.Pod(cluster.Ref.Namespace, name)
		if host := pod.Spec.NodeName; host != "" && host != except && downNodeOf(objects, pod) != "" {
			hosts = lists.AppendNew(hosts, host)
		}
	}
	return hosts
}

// SeveralDownBlocker is the blocker for a step that would destroy data while the named brokers or nodes are down.
func SeveralDownBlocker(cluster model.ClusterRef, down []string) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonBrokersDown, Subject: cluster.String(),
		Message: "nothing is destroyed while several brokers would be down at once. Down now: " + wording.Enumerate(down),
		Fix:     "Bring them back. Rebuild a broker only if it cannot be brought back and is the last one that is down.",
	}
}

// NotReadyBlocker is the blocker for a node that cannot be drained because it is NotReady.
func NotReadyBlocker(node string) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonUnhealthy, Subject: node, Message: "the node is not Ready",
		Fix: "Repair the node, because pods cannot be stopped on a node that does not answer. If its machine is dead, use disk: rebuild.",
	}
}
