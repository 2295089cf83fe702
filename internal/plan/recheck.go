package plan

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/upgrade"
)

// The checks in this file are made again just before the step that relies on them,
// since hours can pass between the plan and that step.

// IsOnPinnedDisk reports whether a pod is the pinned broker's: the same pod, or a restart of it on the same claims.
func (o Objects) IsOnPinnedDisk(member Member, pod *corev1.Pod) bool {
	if pod == nil || pod.UID != member.PodUID && member.Storage == StorageEmptyDir {
		return false
	}
	return !slices.ContainsFunc(member.Claims, func(pinned Claim) bool {
		claim := o.Claim(pod.Namespace, pinned.Name)
		return claim == nil || claim.UID != pinned.UID || !slices.Contains(ClaimNames(pod), pinned.Name)
	})
}

// Undeleted lists the pinned claims that exist and are not being deleted.
func (o Objects) Undeleted(member Member) []Claim {
	return slices.DeleteFunc(slices.Clone(member.Claims), func(pinned Claim) bool {
		claim := o.Claim(member.Cluster.Namespace, pinned.Name)
		return claim == nil || claim.UID != pinned.UID || claim.DeletionTimestamp != nil
	})
}

// StillIs blocks unless the cluster is healthy and the pinned broker answers from its pinned disk.
func (s Snapshot) StillIs(found *Found, member Member) []upgrade.Blocker {
	if blockers := s.Health(found); len(blockers) > 0 {
		return blockers
	}
	identity, err := found.identify(member.Pod)
	if err == nil && (identity.BrokerID != member.ID || !s.IsOnPinnedDisk(member, s.Pod(member.Cluster.Namespace, member.Pod))) {
		err = fmt.Errorf("it is no longer broker %d on the disk that was inspected; abort and start again", member.ID)
	}
	if err != nil {
		return []upgrade.Blocker{identityBlocker(member.String(), err)}
	}
	return nil
}

// MayDecommission blocks a decommission that could not finish.
func (s Snapshot) MayDecommission(found *Found, member Member) []upgrade.Blocker {
	if blockers := s.StillIs(found, member); len(blockers) > 0 {
		return blockers
	}
	_, shortfall := Evacuate(found.State, member.ID, s.MinFreePercent)
	return shortfall.Blockers(member.String(), "Add a broker in the same rack or free some disk, or abort and start again.")
}

// Vacated blocks the giving up of a machine that still has a broker, its disk, or a pod that the drain should have evicted.
func (s Snapshot) Vacated(node *corev1.Node, allow Allowances) []upgrade.Blocker {
	if residents := s.BrokersOn(node); len(residents) > 0 {
		return []upgrade.Blocker{BrokerInTheWay(residents[0].Pod, node.Name)}
	}
	drain := s.DrainOf(node, nil, allow)
	for _, pod := range drain.Evict {
		// A pod that tolerates the cordon comes back however often it is evicted.
		if !Tolerates(&pod.Spec, CordonTaint) {
			drain.Blockers = append(drain.Blockers, upgrade.Blocker{
				Reason: upgrade.ReasonInterference, Subject: NameOf(pod),
				Message: "this pod arrived on " + node.Name + " after the drain", Fix: "Delete the pod.",
			})
		}
	}
	return drain.Blockers
}

// BrokerInTheWay words the finding of a broker that no step has emptied.
func BrokerInTheWay(pod *corev1.Pod, node string) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonLayout, Subject: NameOf(pod),
		Message: fmt.Sprintf("this broker, or its disk, is on %s, where the plan did not expect it", node),
		Fix:     "Abort and start again, so that the plan covers it.",
	}
}

// PinSurge pins the broker that a surge added, with every claim that the StatefulSet made for it.
// It is Unjoined unless the pod and the cluster agree on who it is.
func (s Snapshot) PinSurge(found *Found, set *appsv1.StatefulSet, pod *corev1.Pod) Member {
	identity, err := found.identify(pod.Name)
	member := Member{
		Cluster: found.Ref, StatefulSet: set.Name, Pod: pod.Name, PodUID: pod.UID, Node: pod.Spec.NodeName,
		ID: identity.BrokerID, Unjoined: err != nil, Storage: StorageEmptyDir,
	}
	for _, template := range set.Spec.VolumeClaimTemplates {
		if claim := s.Claim(set.Namespace, template.Name+"-"+pod.Name); claim != nil {
			member.Storage = StorageLocalClaim
			member.Claims = append(member.Claims, pinClaim(claim, s.volumeOf(claim)))
		}
	}
	return member
}

// AccountedForWithout reports whether every member, and every holder of a replica, is live in some other pod.
// That proves empty a broker whose id is not known.
func (c Cluster) AccountedForWithout(pod string) bool {
	for _, partition := range c.Partitions {
		for _, id := range partition.Replicas {
			if _, listed := c.Broker(id); !listed {
				return false
			}
		}
	}
	return len(c.Brokers) > 0 && !slices.ContainsFunc(c.Brokers, func(b Broker) bool { return !b.Alive || b.Pod == "" || b.Pod == pod })
}
