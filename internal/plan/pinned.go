package plan

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/decant/decant/upgrade"
)

// The types in this file are read once from the live system and then travel in the
// workflow history. Every later step acts on them, and never on a name alone.

// Machine is a node, as it was when it was pinned.
type Machine struct {
	Node       string            `json:"node"`
	UID        types.UID         `json:"uid,omitempty"`
	ProviderID string            `json:"providerID,omitempty"`
	Zone       string            `json:"zone,omitempty"`
	Labels     map[string]string `json:"labels,omitempty"`
	// Taints are the keys of its taints, which a machine like it may bear too.
	Taints []string `json:"taints,omitempty"`
}

// MachineOf pins a node.
func MachineOf(node *corev1.Node) Machine {
	machine := Machine{Node: node.Name, UID: node.UID, ProviderID: node.Spec.ProviderID, Zone: node.Labels[corev1.LabelTopologyZone], Labels: node.Labels}
	for _, taint := range node.Spec.Taints {
		machine.Taints = append(machine.Taints, taint.Key)
	}
	return machine
}

// AsNode stands in for the Node object of a machine that has none, so that volumes can be matched to it.
func (m Machine) AsNode() *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: m.Node, Labels: m.Labels}}
}

// Member is a broker, a voter or both, pinned.
type Member struct {
	Cluster ClusterRef `json:"cluster"`
	// StatefulSet, or else Pool, a KafkaNodePool, is what makes its pod. Both are empty if an operator makes the pod itself.
	StatefulSet string `json:"statefulSet,omitempty"`
	Pool        string `json:"pool,omitempty"`
	Pod         string `json:"pod"`
	// GeneratedName is true if its next pod gets another random suffix.
	GeneratedName bool `json:"generatedName,omitempty"`
	// PodUID identifies the data only on an emptyDir. With a claim, the pod may restart.
	PodUID  types.UID    `json:"podUID"`
	ID      int32        `json:"id"`
	Node    string       `json:"node"`
	NodeUID types.UID    `json:"nodeUID"`
	Storage Storage      `json:"storage"`
	Fate    upgrade.Fate `json:"fate,omitempty"`
	// Position is the pod's place in its StatefulSet, and so the replicas that remain without it. In a pool it is the pod's node id.
	Position int32  `json:"position,omitempty"`
	DiskID   string `json:"diskID,omitempty"`
	// Voter is its seat in the metadata quorum, if it has one.
	Voter *Voter `json:"voter,omitempty"`
	// NoBroker is true of a member that holds only metadata, and so has no ID.
	NoBroker bool `json:"noBroker,omitempty"`
	// PastBudget is true if it shares a disruption budget with a member that goes first, and that budget can never let both go.
	PastBudget bool `json:"pastBudget,omitempty"`
	// Claims are the node-bound ones, or all those of a broker that is scaled away. Unless the disk is kept, they are deleted.
	Claims []Claim `json:"claims,omitempty"`
	// AllowOutage names the topics that may be left short of replicas by its rebuild.
	AllowOutage []string `json:"allowOutage,omitempty"`
	// Unjoined is true of a broker that its cluster does not list, and which so has no ID.
	Unjoined bool `json:"unjoined,omitempty"`
	// MayCrowd is true if no required anti-affinity keeps its pod off the machines of the other brokers or, for a voter, of OtherVoters.
	MayCrowd    bool     `json:"mayCrowd,omitempty"`
	OtherVoters []string `json:"otherVoters,omitempty"`
	// Within is the label of its rack's nodes, where a broker takes its rack from its node.
	Within map[string]string `json:"within,omitempty"`
	// MayLeaveRack is true if its node is down, as its whole rack may be. It then keeps to the rack only while a node is free there.
	MayLeaveRack bool `json:"mayLeaveRack,omitempty"`
	// MayDisplace is true if its next pod may have to wait for a machine, and could then take the node of a member whose pod restarts.
	MayDisplace bool `json:"mayDisplace,omitempty"`
}

func (m Member) String() string { return m.Cluster.Namespace + "/" + m.Pod }

// HasID reports whether it is a broker that its cluster lists, so that ID means something.
func (m Member) HasID() bool { return !m.NoBroker && !m.Unjoined }

// Moves reports whether its replicas are moved off it.
func (m Member) Moves() bool { return m.Fate == upgrade.FateMove || m.ScalesAway() }

// Refills reports whether it is a broker whose disk is deleted with its replicas on it.
func (m Member) Refills() bool { return m.Fate == upgrade.FateRebuild && !m.NoBroker }

// ScalesAway reports whether it is taken out of its set for good, and so is never evicted.
func (m Member) ScalesAway() bool {
	return m.Fate == upgrade.FateRetire || m.Fate == upgrade.FateReplace
}

// Votes reports whether it is part of a metadata quorum.
func (m Member) Votes() bool { return m.Voter != nil || m.NoBroker }

// AsMate is the member as the others of its wave know it.
func (m Member) AsMate() Mate {
	return Mate{
		Cluster: m.Cluster.String(), Node: m.Node, Pod: m.Pod, ID: m.ID,
		NoBroker: !m.HasID(), Keeps: m.Fate == upgrade.FateKeep, Votes: m.Votes(), GeneratedName: m.GeneratedName,
	}
}

// Mate is a member of the wave in work. It may be leaving or away at any moment, without that being a fault.
type Mate struct {
	Cluster  string `json:"cluster"`
	Node     string `json:"node"`
	Pod      string `json:"pod"`
	ID       int32  `json:"id"`
	NoBroker bool   `json:"noBroker,omitempty"`
	// Keeps is true if it stops with its replicas still on it.
	Keeps bool `json:"keeps,omitempty"`
	Votes bool `json:"votes,omitempty"`
	// GeneratedName is the member's.
	GeneratedName bool `json:"generatedName,omitempty"`
}

// Revived is the annotation of a pod that Decant has let back onto its cordoned node.
const Revived = "decant/revived"

// Anchor is a pod that can run only on the node that has its disk.
type Anchor struct {
	Namespace string    `json:"namespace"`
	Pod       string    `json:"pod"`
	Node      string    `json:"node"`
	NodeUID   types.UID `json:"nodeUID"`
	Claims    []Claim   `json:"claims"`
	// GeneratedName is true if the next pod gets another random suffix.
	GeneratedName bool `json:"generatedName,omitempty"`
}

// AsAnchor is the member as a pod that may have to be let back onto its cordoned node.
func (m Member) AsAnchor() Anchor {
	return Anchor{Namespace: m.Cluster.Namespace, Pod: m.Pod, Node: m.Node, NodeUID: m.NodeUID, Claims: m.Claims, GeneratedName: m.GeneratedName}
}

// Storage is where a broker keeps its data.
type Storage string

// The kinds of storage that Decant can upgrade.
const (
	StorageLocalClaim Storage = "local-claim"
	StorageEmptyDir   Storage = "empty-dir"
	StorageNetwork    Storage = "network"
)

// Claim is a claim and the volume that it was bound to.
type Claim struct {
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
	Volume    string    `json:"volume"`
	VolumeUID types.UID `json:"volumeUID"`
	// Retained is true if the volume's reclaim policy keeps it after the claim.
	Retained bool `json:"retained,omitempty"`
}

// Peer is who another broker pod was, so that a mix-up of disks is noticed.
type Peer struct {
	Pod     string      `json:"pod"`
	ID      int32       `json:"id"`
	Volumes []types.UID `json:"volumes,omitempty"`
}
