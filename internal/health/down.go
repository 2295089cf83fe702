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

// What is down, and what that stops.

// MoveReplicasFirstAdvice goes before any advice to delete the disk of a broker that runs.
const MoveReplicasFirstAdvice = "FIRST move off it every partition that has no other copy in sync or, on Redpanda, no majority without it and the dead brokers: it may have been given some since it started. " +
	"Set Redpanda's partition_autobalancing_mode to off meanwhile, or its balancer gives it more."

// NodeDownBlocker words the wait for a node that hosts a member.
func NodeDownBlocker(node string) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonNodeDown, Subject: node, Message: "the node is not Ready, or is gone. Its disks may be intact, so nothing is deleted",
		Fix: fmt.Sprintf("Bring it back. If it is dead, it needs a rebuild. If this upgrade has begun with its nodes, run `decant rebuild %s %[2]s`. "+
			"If no upgrade has begun with it, run `decant upgrade --nodes %[2]s --disk rebuild`.", wording.ThisUpgrade, node),
	}
}

// NotProvenDeadBlocker words the refusal to force pods off a node.
func NotProvenDeadBlocker(node string, word observed.MachineState) upgrade.Blocker {
	message := "the node is not Ready, which does not prove that its machine is off"
	if word.Uncertainty != "" {
		message += ": " + word.Uncertainty
	}
	return upgrade.Blocker{
		Reason: upgrade.ReasonNodeDown, Subject: node, Message: message,
		Fix: fmt.Sprintf("Bring it back, or power it off. Where no provider can confirm that, say so yourself. In this upgrade, run `decant rebuild %s %[2]s --dead`. "+
			"In a new request, add --dead %[2]s.", wording.ThisUpgrade, node),
	}
}

// DownNodeBlockers blocks on the nodes that are down, and on which a cluster's pods run or have their disks.
func DownNodeBlockers(s observed.Snapshot, found *observed.DiscoveredCluster) []upgrade.Blocker {
	var blockers []upgrade.Blocker
	for _, name := range found.MemberPodNames() {
		if host := downHostOf(s.Objects, s.Pod(found.Ref.Namespace, name)); host != "" && !found.ExpectsPodDown(name) {
			blockers = lists.AppendNew(blockers, NodeDownBlocker(host))
		}
	}
	return blockers
}

// StrandedMemberBlockers blocks on the members that cannot get back to their disks by themselves.
func StrandedMemberBlockers(s observed.Snapshot, found *observed.DiscoveredCluster) []upgrade.Blocker {
	blockers := DownNodeBlockers(s, found)
	for _, name := range found.MemberPodNames() {
		pod := s.Pod(found.Ref.Namespace, name)
		if pod == nil || pod.Spec.NodeName != "" {
			continue
		}
		node := s.Node(s.HostOf(pod))
		if node == nil {
			continue
		}
		if other := scheduling.AntiAffinityConflict(s.Objects, node, pod, scheduling.Changes{}); other != nil && other.DeletionTimestamp == nil {
			blockers = append(blockers, upgrade.Blocker{
				Reason: upgrade.ReasonDisplaced, Subject: inventory.NameOf(other),
				Message: fmt.Sprintf("it was scheduled while %s was between pods, and now keeps that from its disk on %s", name, node.Name),
				Fix:     MoveReplicasFirstAdvice + " Then delete its claims and its pod, so that it starts elsewhere. On Redpanda its old id is then a ghost, for `decant ghosts --remove`.",
			})
		}
	}
	return blockers
}

// unschedulableMembers blocks on the members that could run anywhere, and for which the scheduler finds no node.
func unschedulableMembers(s observed.Snapshot, found *observed.DiscoveredCluster) []upgrade.Blocker {
	var blockers []upgrade.Blocker
	for _, name := range found.Pods {
		if pod := s.Pod(found.Ref.Namespace, name); !found.ExpectsPodDown(name) && s.HostOf(pod) == "" && inventory.WhyNotRunning(pod) != "" {
			blockers = append(blockers, upgrade.Blocker{
				Reason: upgrade.ReasonNowhereToSchedule, Subject: inventory.NameOf(pod), Message: "it has no node to run on" + inventory.WhyNotRunning(pod),
				Fix: "Add a node that it fits. If it is the early cordon that keeps it out, an abort lifts that.",
			})
		}
	}
	return blockers
}

// downHostOf names the node that a pod runs on or is tied to, if that is not Ready or is gone.
func downHostOf(o inventory.Objects, pod *corev1.Pod) string {
	if pod == nil {
		return ""
	}
	host := o.HostOf(pod)
	if node := o.Node(host); node != nil && inventory.NodeReady(node) && !slices.ContainsFunc(node.Spec.Taints, evictsFromDownNode) {
		return ""
	}
	return host
}

// evictsFromDownNode is true of the taints that outlast a node's return by some seconds, in which Kubernetes may still delete its pods.
func evictsFromDownNode(taint corev1.Taint) bool {
	return taint.Effect == corev1.TaintEffectNoExecute && (taint.Key == corev1.TaintNodeUnreachable || taint.Key == corev1.TaintNodeNotReady)
}

// OtherBrokerDownBlockers blocks the loss of a disk on one node while a broker is down elsewhere, unless Decant has stopped that one.
// Several that fail together hint at a fault of the network or of Kubernetes, in which no proof is to be trusted.
func OtherBrokerDownBlockers(s observed.Snapshot, found *observed.DiscoveredCluster, node string) []upgrade.Blocker {
	var down []string
	stopped := observed.DiscoveredCluster{ExpectedDown: slices.DeleteFunc(slices.Clone(found.ExpectedDown), func(other model.WaveMember) bool { return other.Node != node && !s.Stopped[other.Node] })}
	for _, broker := range found.State.Brokers {
		if !broker.Alive && !stopped.ExpectsBrokerDown(broker.ID) {
			down = append(down, fmt.Sprintf("broker %d", broker.ID))
		}
	}
	hosts := downBrokerNodes(s.Objects, found, node)
	if len(down)+len(hosts) == 0 {
		return nil
	}
	for _, host := range hosts {
		down = append(down, "node "+host)
	}
	elsewhere := slices.DeleteFunc(DownNodeBlockers(s, found), func(b upgrade.Blocker) bool { return b.Subject == node })
	return lists.AppendNew([]upgrade.Blocker{SeveralDownBlocker(found.Ref, down)}, elsewhere...)
}

// SeveralNodesDownBlockers blocks the giving up of an emptied machine while the nodes of several other brokers are down.
func SeveralNodesDownBlockers(s observed.Snapshot, found *observed.DiscoveredCluster, node string) []upgrade.Blocker {
	if hosts := downBrokerNodes(s.Objects, found, node); len(hosts) > 1 {
		return []upgrade.Blocker{SeveralDownBlocker(found.Ref, []string{"the nodes " + wording.Enumerate(hosts)})}
	}
	return nil
}

// downBrokerNodes are the nodes, other than the given one, that are down with a broker pod on them.
func downBrokerNodes(o inventory.Objects, found *observed.DiscoveredCluster, except string) []string {
	var hosts []string
	for _, name := range found.Pods {
		pod := o.Pod(found.Ref.Namespace, name)
		if host := pod.Spec.NodeName; host != "" && host != except && downHostOf(o, pod) != "" {
			hosts = lists.AppendNew(hosts, host)
		}
	}
	return hosts
}

func SeveralDownBlocker(cluster model.ClusterRef, down []string) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonBrokersDown, Subject: cluster.String(),
		Message: "nothing is destroyed while several brokers would be down, and these are: " + wording.Enumerate(down),
		Fix:     "Bring them back. Only when a single one is left that cannot be, rebuild it.",
	}
}

// NotReadyBlocker words the refusal to drain a node that is down.
func NotReadyBlocker(node string) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonUnhealthy, Subject: node, Message: "the node is not Ready",
		Fix: "Repair it: pods cannot be stopped on a node that does not answer. If it is dead, use disk: rebuild.",
	}
}
