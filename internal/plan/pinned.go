package plan

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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

// AsNode stands in for the Node object of a machine that has none, so that volumes can be matched to it.
func (m Machine) AsNode() *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: m.Node, Labels: m.Labels}}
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
	// Claims are those to delete: the node-bound ones, or all those of a surge broker.
	Claims []Claim `json:"claims,omitempty"`
	// Unjoined is true of a surge broker that never became a member, and so has no ID.
	Unjoined bool `json:"unjoined,omitempty"`
}

func (m Member) String() string { return m.Cluster.Namespace + "/" + m.Pod }

// AsPeer is the member as the other brokers must not turn out to be.
func (m Member) AsPeer() Peer {
	peer := Peer{Pod: m.Pod, ID: m.ID}
	for _, claim := range m.Claims {
		peer.Volumes = append(peer.Volumes, claim.VolumeUID)
	}
	return peer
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
