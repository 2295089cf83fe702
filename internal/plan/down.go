package plan

import (
	"fmt"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/upgrade"
)

// What is down, and what that stops.

// moveOffFirst goes before any advice to delete the disk of a broker that runs.
const moveOffFirst = "FIRST move off it every partition that has no other copy in sync or, on Redpanda, no majority without it and the dead brokers: it may have been given some since it started. " +
	"Set Redpanda's partition_autobalancing_mode to off meanwhile, or its balancer gives it more."

// NodeDown words the wait for a node that hosts a member.
func NodeDown(node string) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonNodeDown, Subject: node, Message: "the node is not Ready, or is gone. Its disks may be intact, so nothing is deleted",
		Fix: fmt.Sprintf("Bring it back. If it is dead, it needs a rebuild. If this upgrade has begun with its nodes, run `decant rebuild %s %[2]s`. "+
			"If no upgrade has begun with it, run `decant upgrade --nodes %[2]s --disk rebuild`.", ThisUpgrade, node),
	}
}

// NotProvenDead words the refusal to force pods off a node.
func NotProvenDead(node string, word Testimony) upgrade.Blocker {
	message := "the node is not Ready, which does not prove that its machine is off"
	if word.Doubt != "" {
		message += ": " + word.Doubt
	}
	return upgrade.Blocker{
		Reason: upgrade.ReasonNodeDown, Subject: node, Message: message,
		Fix: fmt.Sprintf("Bring it back, or power it off. Where no provider can confirm that, say so yourself. In this upgrade, run `decant rebuild %s %[2]s --dead`. "+
			"In a new request, add --dead %[2]s.", ThisUpgrade, node),
	}
}

// DownHosts blocks on the nodes that are down, and on which a cluster's pods run or have their disks.
func (s Snapshot) DownHosts(found *Found) []upgrade.Blocker {
	var blockers []upgrade.Blocker
	for _, name := range found.members() {
		if host := s.downHostOf(s.Pod(found.Ref.Namespace, name)); host != "" && !found.excusesPod(name) {
			blockers = appendNew(blockers, NodeDown(host))
		}
	}
	return blockers
}

// Stranded blocks on the members that cannot get back to their disks by themselves.
func (s Snapshot) Stranded(found *Found) []upgrade.Blocker {
	blockers := s.DownHosts(found)
	for _, name := range found.members() {
		pod := s.Pod(found.Ref.Namespace, name)
		if pod == nil || pod.Spec.NodeName != "" {
			continue
		}
		node := s.Node(s.HostOf(pod))
		if node == nil {
			continue
		}
		if other := s.repellerOf(node, pod, Changes{}); other != nil && other.DeletionTimestamp == nil {
			blockers = append(blockers, upgrade.Blocker{
				Reason: upgrade.ReasonDisplaced, Subject: NameOf(other),
				Message: fmt.Sprintf("it was scheduled while %s was between pods, and now keeps that from its disk on %s", name, node.Name),
				Fix:     moveOffFirst + " Then delete its claims and its pod, so that it starts elsewhere. On Redpanda its old id is then a ghost, for `decant ghosts --remove`.",
			})
		}
	}
	return blockers
}

// homeless blocks on the members that could run anywhere, and for which the scheduler finds no node.
func (s Snapshot) homeless(found *Found) []upgrade.Blocker {
	var blockers []upgrade.Blocker
	for _, name := range found.Pods {
		if pod := s.Pod(found.Ref.Namespace, name); !found.excusesPod(name) && s.HostOf(pod) == "" && whyNotRunning(pod) != "" {
			blockers = append(blockers, upgrade.Blocker{
				Reason: upgrade.ReasonNowhereToSchedule, Subject: NameOf(pod), Message: "it has no node to run on" + whyNotRunning(pod),
				Fix: "Add a node that it fits. If it is the early cordon that keeps it out, an abort lifts that.",
			})
		}
	}
	return blockers
}

// downHostOf names the node that a pod runs on or is tied to, if that is not Ready or is gone.
func (o Objects) downHostOf(pod *corev1.Pod) string {
	if pod == nil {
		return ""
	}
	host := o.HostOf(pod)
	if node := o.Node(host); node != nil && NodeReady(node) && !slices.ContainsFunc(node.Spec.Taints, evictsFromDownNode) {
		return ""
	}
	return host
}

// evictsFromDownNode is true of the taints that outlast a node's return by some seconds, in which Kubernetes may still delete its pods.
func evictsFromDownNode(taint corev1.Taint) bool {
	return taint.Effect == corev1.TaintEffectNoExecute && (taint.Key == corev1.TaintNodeUnreachable || taint.Key == corev1.TaintNodeNotReady)
}

// HostOf names the node that a pod runs on, or else the one that has its disk, or returns "".
func (o Objects) HostOf(pod *corev1.Pod) string {
	host := pod.Spec.NodeName
	for _, name := range ClaimNames(pod) {
		if volume := o.volumeBehind(pod, name); host == "" && o.KindOf(volume) == VolumeLocal {
			host = o.nodeOf(volume)
		}
	}
	return host
}

// nodeOf names the node of a local volume, going by its affinity if there is no such node.
func (o Objects) nodeOf(volume *corev1.PersistentVolume) string {
	for i := range o.Nodes {
		if tiedTo(volume, &o.Nodes[i]) {
			return o.Nodes[i].Name
		}
	}
	for _, term := range affinityTerms(volume) {
		for _, requirement := range slices.Concat(term.MatchExpressions, term.MatchFields) {
			if slices.Contains(perNodeKeys, path.Base(requirement.Key)) && len(requirement.Values) > 0 {
				return requirement.Values[0]
			}
		}
	}
	return ""
}

// OthersDown blocks the loss of a disk on one node while a broker is down elsewhere, unless Decant has stopped that one.
// Several that fail together hint at a fault of the network or of Kubernetes, in which no proof is to be trusted.
func (s Snapshot) OthersDown(found *Found, node string) []upgrade.Blocker {
	var down []string
	stopped := Found{Excused: slices.DeleteFunc(slices.Clone(found.Excused), func(mate Mate) bool { return mate.Node != node && !s.Stopped[mate.Node] })}
	for _, broker := range found.State.Brokers {
		if !broker.Alive && !stopped.excusesBroker(broker.ID) {
			down = append(down, fmt.Sprintf("broker %d", broker.ID))
		}
	}
	hosts := s.silentHosts(found, node)
	if len(down)+len(hosts) == 0 {
		return nil
	}
	for _, host := range hosts {
		down = append(down, "node "+host)
	}
	elsewhere := slices.DeleteFunc(s.DownHosts(found), func(b upgrade.Blocker) bool { return b.Subject == node })
	return appendNew([]upgrade.Blocker{severalDown(found.Ref, down)}, elsewhere...)
}

// SeveralDown blocks the giving up of an emptied machine while the nodes of several other brokers are down.
func (s Snapshot) SeveralDown(found *Found, node string) []upgrade.Blocker {
	if hosts := s.silentHosts(found, node); len(hosts) > 1 {
		return []upgrade.Blocker{severalDown(found.Ref, []string{"the nodes " + Enumerate(hosts)})}
	}
	return nil
}

// silentHosts are the nodes, other than the given one, that are down with a broker pod on them.
func (o Objects) silentHosts(found *Found, except string) []string {
	var hosts []string
	for _, name := range found.Pods {
		pod := o.Pod(found.Ref.Namespace, name)
		if host := pod.Spec.NodeName; host != "" && host != except && o.downHostOf(pod) != "" {
			hosts = appendNew(hosts, host)
		}
	}
	return hosts
}

func severalDown(cluster ClusterRef, down []string) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonBrokersDown, Subject: cluster.String(),
		Message: "nothing is destroyed while several brokers would be down, and these are: " + Enumerate(down),
		Fix:     "Bring them back. Only when a single one is left that cannot be, rebuild it.",
	}
}

// NotReady words the refusal to drain a node that is down.
func NotReady(node string) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonUnhealthy, Subject: node, Message: "the node is not Ready",
		Fix: "Repair it: pods cannot be stopped on a node that does not answer. If it is dead, use disk: rebuild.",
	}
}
