package model

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/decant/decant/upgrade"
)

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
	PodUID     types.UID    `json:"podUID"`
	ID         int32        `json:"id"`
	Node       string       `json:"node"`
	NodeUID    types.UID    `json:"nodeUID"`
	Storage    Storage      `json:"storage"`
	DiskAction upgrade.Fate `json:"fate,omitempty"`
	// Position is the pod's place in its StatefulSet, and so the replicas that remain without it. In a pool it is the pod's node id.
	Position int32  `json:"position,omitempty"`
	DiskID   string `json:"diskID,omitempty"`
	// Voter is its seat in the metadata quorum, if it has one.
	Voter *Voter `json:"voter,omitempty"`
	// NoBrokerID is true of a member that holds only metadata, and so has no ID.
	VoterOnly bool `json:"noBroker,omitempty"`
	// BypassesPDB is true if it shares a disruption budget with a member that goes first, and that budget can never let both go.
	BypassesPDB bool `json:"pastBudget,omitempty"`
	// PVCs are the node-bound ones, or all those of a broker that is scaled away. Unless the disk is kept, they are deleted.
	PVCs []PVC `json:"claims,omitempty"`
	// AllowOutage names the topics that may be left short of replicas by its rebuild.
	AllowOutage []string `json:"allowOutage,omitempty"`
	// Unregistered is true of a broker that its cluster does not list, and which so has no ID.
	Unregistered bool `json:"unjoined,omitempty"`
	// LacksAntiAffinity is true if no required anti-affinity keeps its pod off the machines of the other brokers or, for a voter, of OtherVoters.
	LacksAntiAffinity bool     `json:"mayCrowd,omitempty"`
	OtherVoters       []string `json:"otherVoters,omitempty"`
	// RackLabel is the label of its rack's nodes, where a broker takes its rack from its node.
	RackLabel map[string]string `json:"within,omitempty"`
	// MayLeaveRack is true if its node is down, as its whole rack may be. It then keeps to the rack only while a node is free there.
	MayLeaveRack bool `json:"mayLeaveRack,omitempty"`
	// MayDisplace is true if its next pod may have to wait for a machine, and could then take the node of a member whose pod restarts.
	MayDisplace bool `json:"mayDisplace,omitempty"`
}

func (m Member) String() string { return m.Cluster.Namespace + "/" + m.Pod }

// HasID reports whether it is a broker that its cluster lists, so that ID means something.
func (m Member) HasID() bool { return !m.VoterOnly && !m.Unregistered }

// MovesReplicas reports whether its replicas are moved off it.
func (m Member) MovesReplicas() bool { return m.DiskAction == upgrade.FateMove || m.IsScaledDown() }

// RebuildsBroker reports whether it is a broker whose disk is deleted with its replicas on it.
func (m Member) RebuildsBroker() bool { return m.DiskAction == upgrade.FateRebuild && !m.VoterOnly }

// IsScaledDown reports whether it is taken out of its set for good, and so is never evicted.
func (m Member) IsScaledDown() bool {
	return m.DiskAction == upgrade.FateRetire || m.DiskAction == upgrade.FateReplace
}

// IsVoter reports whether it is part of a metadata quorum.
func (m Member) IsVoter() bool { return m.Voter != nil || m.VoterOnly }

// ChangesMachine reports whether the member's next pod is free to be scheduled on another machine.
func (m Member) ChangesMachine() bool {
	return !m.IsScaledDown() && (m.DiskAction != upgrade.FateKeep || m.Storage == StorageNetwork)
}

// InRack reports whether the member would keep its rack on a node.
func (m Member) InRack(node *corev1.Node) bool {
	return labels.SelectorFromSet(m.RackLabel).Matches(labels.Set(node.Labels))
}

// Storage is where a broker keeps its data.
type Storage string

// The kinds of storage that Decant can upgrade.
const (
	StorageLocalPVC Storage = "local-claim"
	StorageEmptyDir Storage = "empty-dir"
	StorageNetwork  Storage = "network"
)

// PVC is a claim and the volume that it was bound to.
type PVC struct {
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

// WaveMember is a member of the wave in work. It may be leaving or away at any moment, without that being a fault.
type WaveMember struct {
	Cluster    string `json:"cluster"`
	Node       string `json:"node"`
	Pod        string `json:"pod"`
	ID         int32  `json:"id"`
	NoBrokerID bool   `json:"noBroker,omitempty"`
	// KeepsDisk is true if it stops with its replicas still on it.
	KeepsDisk bool `json:"keeps,omitempty"`
	IsVoter   bool `json:"votes,omitempty"`
	// GeneratedName is the member's.
	GeneratedName bool `json:"generatedName,omitempty"`
}

// AsWaveMember is the member as the others of its wave know it.
func (m Member) AsWaveMember() WaveMember {
	return WaveMember{
		Cluster: m.Cluster.String(), Node: m.Node, Pod: m.Pod, ID: m.ID,
		NoBrokerID: !m.HasID(), KeepsDisk: m.DiskAction == upgrade.FateKeep, IsVoter: m.IsVoter(), GeneratedName: m.GeneratedName,
	}
}
