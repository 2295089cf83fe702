package model

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// Separation keeps new pods off the machines of a cluster's other members, where no required
// anti-affinity does. Those machines have a NoSchedule taint until the pods are scheduled.
type Separation struct {
	Cluster ClusterRef `json:"cluster"`
	// Pods are the new pods. They may share a machine with each other, and with the pods in Beside.
	Pods         []string `json:"pods"`
	MayShareWith []string `json:"beside,omitempty"`
	// Brokers is true if they stay away from the cluster's brokers, and Voters names the voters' pods that they stay away from.
	Brokers bool     `json:"brokers,omitempty"`
	Voters  []string `json:"voters,omitempty"`
	// Replaces is the member whose pod is made anew. It is nil for a broker that is added.
	Replaces *Member `json:"replaces,omitempty"`
	// IsReservation is true if anti-affinity does keep the pods apart, and the taints only keep the new pod in its rack and,
	// while it has no node to go to, each member's node for that member through a restart. They then give way to any other pod that needs those nodes.
	IsReservation bool `json:"reserves,omitempty"`
}

func (s Separation) String() string { return s.Cluster.Namespace + "/" + s.Pods[0] }

// IsFor reports whether the pod is one of the new ones.
func (s Separation) IsFor(pod *corev1.Pod) bool {
	return pod.Namespace == s.Cluster.Namespace && (slices.Contains(s.Pods, pod.Name) || s.Replaces != nil && s.Replaces.IsPod(pod.Name))
}

// Separations are those of the given members, which share a node with the others, whose next pods need one.
func Separations(members, onNode []Member) []Separation {
	return separationsOf(members, onNode, func(member Member) bool { return member.LacksAntiAffinity })
}

// Reservations is Separations for the members whose next pods could displace another member, or start in another rack.
func Reservations(members, onNode []Member) []Separation {
	return separationsOf(members, onNode, func(member Member) bool {
		return member.MayDisplace || !member.LacksAntiAffinity && member.RackLabel != nil && member.Storage != StorageNetwork
	})
}

func separationsOf(members, onNode []Member, needsOne func(Member) bool) []Separation {
	var separations []Separation
	for _, member := range members {
		if !needsOne(member) || !member.ChangesMachine() {
			continue
		}
		separation := Separation{
			Cluster: member.Cluster, Pods: []string{member.Pod}, Brokers: !member.VoterOnly, Voters: member.OtherVoters, Replaces: &member, IsReservation: !member.LacksAntiAffinity,
		}
		for _, other := range onNode {
			separation.MayShareWith = append(separation.MayShareWith, other.Pod)
		}
		separations = append(separations, separation)
	}
	return separations
}

// Separations lists those that the node's members need.
func (d NodeDecision) Separations() []Separation { return Separations(d.Members, d.Members) }
