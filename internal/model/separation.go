package model

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/lists"
)

// Separation keeps new pods off the machines of a cluster's other members, if no required anti-affinity does so. Decant
// puts a NoSchedule taint on those machines until the new pods are scheduled.
type Separation struct {
	Cluster ClusterRef `json:"cluster"`
	// Pods are the new pods. They may share a machine with each other, and with the pods in MayShareWith.
	Pods         []string `json:"pods"`
	MayShareWith []string `json:"beside,omitempty"` // stored histories use this JSON name
	// AvoidBrokers is true if the new pods must avoid the cluster's brokers. Voters names the voters' pods to avoid.
	AvoidBrokers bool     `json:"brokers,omitempty"` // stored histories use this JSON name
	Voters       []string `json:"voters,omitempty"`
	// Replaces is the member whose pod is recreated. It is nil for a broker that is added.
	Replaces *Member `json:"replaces,omitempty"`
	// IsReservation is true if anti-affinity already keeps the pods apart. The taints then have two other purposes: to
	// keep the new pod in its rack, and to keep it from taking the node of a member whose pod restarts. A reservation
	// does not taint a node that another pod needs.
	IsReservation bool `json:"reserves,omitempty"` // stored histories use this JSON name
}

func (s Separation) String() string { return s.Cluster.Namespace + "/" + s.Pods[0] }

// IsFor reports whether the pod is one of the separation's new pods.
func (s Separation) IsFor(pod *corev1.Pod) bool {
	return pod.Namespace == s.Cluster.Namespace && (slices.Contains(s.Pods, pod.Name) || s.Replaces != nil && s.Replaces.IsPod(pod.Name))
}

// Separations returns a separation for each of the members that lacks anti-affinity and may change machines. onNode are
// all the members of the same old node. Their new pods may share a machine, as the old pods did.
func Separations(members, onNode []Member) []Separation {
	return separationsOf(members, onNode, func(member Member) bool { return member.LacksAntiAffinity })
}

// Reservations is like Separations, but for the members whose next pods could take another member's node or land in
// another rack: see Separation.IsReservation.
func Reservations(members, onNode []Member) []Separation {
	return separationsOf(members, onNode, func(member Member) bool {
		mayChangeRack := !member.LacksAntiAffinity && member.RackLabel != nil && member.Storage != StorageNetwork
		return member.MayDisplace || mayChangeRack
	})
}

func separationsOf(members, onNode []Member, needsSeparation func(Member) bool) []Separation {
	var separations []Separation
	for _, member := range members {
		if needsSeparation(member) && member.MayChangeMachine() {
			separations = append(separations, Separation{
				Cluster: member.Cluster, Pods: []string{member.Pod}, AvoidBrokers: !member.VoterOnly, Voters: member.OtherVoters,
				Replaces: &member, IsReservation: !member.LacksAntiAffinity,
				MayShareWith: lists.Map(onNode, func(other Member) string { return other.Pod }),
			})
		}
	}
	return separations
}

// Separations returns the separations that the node's members need.
func (d NodeDecision) Separations() []Separation { return Separations(d.Members, d.Members) }
