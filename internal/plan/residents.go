package plan

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/upgrade"
)

// Who lives on a node.

// Resident is a pod of a cluster that lives on a node.
type Resident struct {
	Cluster *Found
	Pod     *corev1.Pod
}

// ResidentsOn lists the members that run on the node, or that are down and have their disk on it.
// A controller in a pod of its own is among them only once its cluster has been asked, unless Strimzi has labelled it.
func (s Snapshot) ResidentsOn(node *corev1.Node) []Resident {
	var residents []Resident
	living := s.podsLivingOn(node)
	for _, found := range s.Clusters {
		for _, pod := range living {
			if found.has(pod) {
				residents = append(residents, Resident{found, pod})
			}
		}
	}
	return residents
}

// MayHostMembers reports whether anything on the node could be a broker or a voter.
// If not, the node can be judged from its own pods alone.
func (s Snapshot) MayHostMembers(node *corev1.Node) bool {
	stateful := slices.ContainsFunc(s.PodsOn(node.Name), func(pod *corev1.Pod) bool {
		return Stateful(pod) || len(ClaimNames(pod)) > 0
	})
	return stateful || len(s.ResidentsOn(node)) > 0 || len(s.ClaimsOn(node)) > 0
}

// Concerns reports whether a cluster must be asked before these nodes are touched:
// it has a broker on one, or a stateful neighbour there that may be one of its voters.
func (s Snapshot) Concerns(found *Found, nodes []string) bool {
	for _, name := range nodes {
		node := s.Node(name)
		if node == nil {
			continue
		}
		brokers := s.ResidentsOn(node)
		if slices.ContainsFunc(brokers, func(r Resident) bool { return r.Cluster == found }) {
			return true
		}
		for _, pod := range s.podsLivingOn(node) {
			isBroker := slices.ContainsFunc(brokers, func(r Resident) bool { return r.Pod == pod })
			if pod.Namespace == found.Ref.Namespace && !isBroker && s.setBehind(pod) != nil {
				return true
			}
		}
	}
	return false
}

// unreadable blocks a node while a cluster that may have a member on it cannot be asked.
func (s Snapshot) unreadable(node string) []upgrade.Blocker {
	var blockers []upgrade.Blocker
	for _, found := range s.Clusters {
		if found.Err != nil && s.Concerns(found, []string{node}) {
			blockers = append(blockers, Unreachable(found.Ref, found.Err))
		}
	}
	return blockers
}

// StatefulOn names the stateful pods that run on a node, or that are down and have their disks on it.
func (o Objects) StatefulOn(node *corev1.Node) []string {
	var names []string
	for _, pod := range o.podsLivingOn(node) {
		if Stateful(pod) {
			names = append(names, NameOf(pod))
		}
	}
	return names
}

// AnchorsOn pins the pods that a cordon would strand if they were recreated, brokers or not.
func (o Objects) AnchorsOn(node *corev1.Node) []Anchor {
	var anchors []Anchor
	for _, pod := range o.podsLivingOn(node) {
		anchor := Anchor{Namespace: pod.Namespace, Pod: pod.Name, Node: node.Name, NodeUID: node.UID}
		for _, volume := range pod.Spec.Volumes {
			if source := volume.PersistentVolumeClaim; source != nil {
				claim := o.Claim(pod.Namespace, source.ClaimName)
				if bound := o.volumeOf(claim); o.KindOf(bound) == VolumeLocal && tiedTo(bound, node) {
					anchor.Claims = append(anchor.Claims, Claim{Name: claim.Name, UID: claim.UID})
				}
			}
		}
		if len(anchor.Claims) > 0 && o.setBehind(pod) != nil {
			anchors = append(anchors, anchor)
		}
	}
	return anchors
}

// podsLivingOn lists the pods that run on the node, or that are down and have their disk on it.
func (o Objects) podsLivingOn(node *corev1.Node) []*corev1.Pod {
	var pods []*corev1.Pod
	claims := o.ClaimsOn(node)
	if len(claims) == 0 {
		return o.PodsOn(node.Name)
	}
	for i := range o.Pods {
		pod := &o.Pods[i]
		hasDiskHere := slices.ContainsFunc(claims, func(claim *corev1.PersistentVolumeClaim) bool {
			return claim.Namespace == pod.Namespace && slices.Contains(ClaimNames(pod), claim.Name)
		})
		if pod.Spec.NodeName == node.Name || hasDiskHere {
			pods = append(pods, pod)
		}
	}
	return pods
}
