package model

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/decant/decant/upgrade"
)

// Member is the recorded identity of a broker, a voter, or a pod that is both, and what the upgrade does to it.
type Member struct {
	Cluster ClusterRef `json:"cluster"`
	// Either StatefulSet or Pool, an operator's resource, creates the pod. Both are empty if an operator creates the pod directly.
	StatefulSet string `json:"statefulSet,omitempty"`
	Pool        string `json:"pool,omitempty"`
	// PoolKind is the kind of Pool, unless that is DefaultPoolKind.
	PoolKind string `json:"poolKind,omitempty"`
	Pod      string `json:"pod"`
	// GeneratedName is true if the name of the member's next pod will have another random suffix.
	GeneratedName bool `json:"generatedName,omitempty"`
	// PodUID identifies the data only if that is on an emptyDir. A pod with a PVC may be recreated without losing data.
	PodUID     types.UID    `json:"podUID"`
	ID         int32        `json:"id"`
	Node       string       `json:"node"`
	NodeUID    types.UID    `json:"nodeUID"`
	Storage    Storage      `json:"storage"`
	DiskAction upgrade.Fate `json:"fate,omitempty"`
	// Position is the pod's index in its StatefulSet, which is also the number of replicas after the pod is scaled
	// down. In a pool, it is the pod's node id.
	Position int32  `json:"position,omitempty"`
	DiskID   string `json:"diskID,omitempty"`
	// Voter is set if the member is part of the metadata quorum.
	Voter *Voter `json:"voter,omitempty"`
	// VoterOnly is true of a member that stores only metadata, and so has no broker ID.
	VoterOnly bool `json:"noBroker,omitempty"`
	// BypassesPDB is true if the pod is deleted instead of evicted, because it shares a PodDisruptionBudget with a
	// member that stops first, and that PDB can never allow both evictions.
	BypassesPDB bool `json:"pastBudget,omitempty"`
	// PVCs are the PVCs that are bound to the node, or all the PVCs of a broker that is scaled down. They are deleted
	// unless the disk is kept.
	PVCs []PVC `json:"claims,omitempty"`
	// AllowOutage names the topics that a rebuild of the member may leave with too few replicas.
	AllowOutage []string `json:"allowOutage,omitempty"`
	// IDUnknown is true if the cluster did not list this broker when it was recorded, so that ID is not valid.
	IDUnknown bool `json:"unjoined,omitempty"`
	// LacksAntiAffinity is true if no required anti-affinity keeps the pod off the machines of the other brokers or,
	// for a voter, off the machines of OtherVoters.
	LacksAntiAffinity bool     `json:"mayCrowd,omitempty"`
	OtherVoters       []string `json:"otherVoters,omitempty"`
	// RackLabel is the label of the nodes in the broker's rack, if the broker takes its rack from its node.
	RackLabel map[string]string `json:"within,omitempty"`
	// MayLeaveRack is true if the member's node is down, because its whole rack may be down too. The member then stays
	// in its rack only if the rack has a free node.
	MayLeaveRack bool `json:"mayLeaveRack,omitempty"`
	// MayDisplace is true if the member's next pod may have to wait for a machine. That pod could then take the node of
	// another member whose pod restarts.
	MayDisplace bool `json:"mayDisplace,omitempty"`
}

func (m Member) String() string { return m.Cluster.Namespace + "/" + m.Pod }

// HasID reports whether the member is a broker that its cluster lists, so that ID is valid.
func (m Member) HasID() bool { return !m.VoterOnly && !m.IDUnknown }

// MovesReplicas reports whether the member is emptied before its disk is deleted.
func (m Member) MovesReplicas() bool { return m.DiskAction == upgrade.FateMove || m.IsScaledDown() }

// RebuildsBroker reports whether the member is a broker whose disk is deleted with its replicas still on it.
func (m Member) RebuildsBroker() bool { return m.DiskAction == upgrade.FateRebuild && !m.VoterOnly }

// IsScaledDown reports whether the member is permanently removed from its StatefulSet or pool, instead of being evicted.
func (m Member) IsScaledDown() bool {
	return m.DiskAction == upgrade.FateRetire || m.DiskAction == upgrade.FateReplace
}

// IsVoter reports whether the member is part of a metadata quorum.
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

// PVC is the recorded identity of a PersistentVolumeClaim, and of the volume that it was bound to.
type PVC struct {
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
	Volume    string    `json:"volume"`
	VolumeUID types.UID `json:"volumeUID"`
	// Retained is true if the volume's reclaim policy keeps the volume after the PVC is deleted.
	Retained bool `json:"retained,omitempty"`
}

// Peer is the recorded identity of another broker pod. Comparing a new pod with its peers detects a mix-up of disks.
type Peer struct {
	Pod     string      `json:"pod"`
	ID      int32       `json:"id"`
	Volumes []types.UID `json:"volumes,omitempty"`
}

// WaveMember is a member of the wave in progress. Health checks expect that it may be leaving or down at any moment.
type WaveMember struct {
	Cluster    string `json:"cluster"`
	Node       string `json:"node"`
	Pod        string `json:"pod"`
	ID         int32  `json:"id"`
	NoBrokerID bool   `json:"noBroker,omitempty"`
	// KeepsDisk is true if the member stops with its replicas still on its disk.
	KeepsDisk bool `json:"keeps,omitempty"`
	IsVoter   bool `json:"votes,omitempty"`
	// GeneratedName is as in Member.
	GeneratedName bool `json:"generatedName,omitempty"`
}

// AsWaveMember returns what the other nodes of the wave need to know about the member.
func (m Member) AsWaveMember() WaveMember {
	return WaveMember{
		Cluster: m.Cluster.String(), Node: m.Node, Pod: m.Pod, ID: m.ID,
		NoBrokerID: !m.HasID(), KeepsDisk: m.DiskAction == upgrade.FateKeep, IsVoter: m.IsVoter(), GeneratedName: m.GeneratedName,
	}
}
