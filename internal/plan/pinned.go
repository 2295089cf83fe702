package plan

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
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
}

// MachineOf pins a node.
func MachineOf(node *corev1.Node) Machine {
	return Machine{Node: node.Name, UID: node.UID, ProviderID: node.Spec.ProviderID, Zone: node.Labels[corev1.LabelTopologyZone], Labels: node.Labels}
}

// Member is a broker, pinned.
type Member struct {
	Cluster     ClusterRef `json:"cluster"`
	StatefulSet string     `json:"statefulSet"`
	Pod         string     `json:"pod"`
	// PodUID identifies the data only on an emptyDir. With a claim, the pod may restart.
	PodUID  types.UID `json:"podUID"`
	ID      int32     `json:"id"`
	Node    string    `json:"node"`
	NodeUID types.UID `json:"nodeUID"`
	Storage Storage   `json:"storage"`
	// Claims are the node-bound claims, all of which are deleted.
	Claims []Claim `json:"claims,omitempty"`
}

func (m Member) String() string { return m.Cluster.Namespace + "/" + m.Pod }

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
