package model

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/decant/decant/upgrade"
)

// Member is the recorded identity of a broker, a voter, or a pod that is both, and what the upgrade does to it.
type Member struct {
	Cluster ClusterRef `json:"cluster"`
	// StatefulSet or Pool names the workload that creates the pod. Pool is an operator's resource, such as a
	// KafkaNodePool, and not the upgrade's pool of nodes. Both are empty if an operator creates the pod directly.
	StatefulSet string `json:"statefulSet,omitempty"`
	Pool        string `json:"pool,omitempty"`
	// PoolKind is the Kubernetes kind of Pool. It is empty if the kind is DefaultPoolKind.
	PoolKind string `json:"poolKind,omitempty"`
	Pod      string `json:"pod"`
	// HasGeneratedName is true if the pod's name ends in a random suffix, which changes when the pod is recreated.
	HasGeneratedName bool `json:"generatedName,omitempty"`
	// PodUID stands for the member's data only if that data is on an emptyDir. A pod with a PVC can be recreated, with
	// a new UID, and still have its data.
	PodUID     types.UID    `json:"podUID"`
	ID         int32        `json:"id"`
	Node       string       `json:"node"`
	NodeUID    types.UID    `json:"nodeUID"`
	Storage    Storage      `json:"storage"`
	DiskAction upgrade.Fate `json:"fate,omitempty"` // stored histories use this JSON name
	// Position is the pod's index in its StatefulSet, so scaling the StatefulSet down to Position removes the pod. In
	// an operator's pool, Position is the pod's Kafka node id.
	Position int32  `json:"position,omitempty"`
	DiskID   string `json:"diskID,omitempty"`
	// Voter is set if the member is part of the metadata quorum.
	Voter *Voter `json:"voter,omitempty"`
	// VoterOnly is true of a member that stores only metadata, and so has no broker ID.
	VoterOnly bool `json:"noBroker,omitempty"` // stored histories use this JSON name
	// BypassesPDB is true if the pod is deleted instead of evicted. That is needed if the pod shares a
	// PodDisruptionBudget with a member that stops first, and that PDB can never allow both evictions.
	BypassesPDB bool `json:"pastBudget,omitempty"` // stored histories use this JSON name
	// PVCs are the member's PVCs that are bound to the node, or all its PVCs if the member is scaled down. They are
	// deleted unless the disk is kept.
	PVCs []PVC `json:"claims,omitempty"` // stored histories use this JSON name
	// AllowOutage names the topics that a rebuild of the member may leave with too few replicas.
	AllowOutage []string `json:"allowOutage,omitempty"`
	// IDUnknown is true if the cluster did not list this broker when the member was recorded. ID is then not valid.
	IDUnknown bool `json:"unjoined,omitempty"` // stored histories use this JSON name
	// LacksAntiAffinity is true if the pod has no required anti-affinity to the members that it should avoid. A broker
	// should avoid the other brokers, and a voter should avoid the pods in OtherVoters.
	LacksAntiAffinity bool     `json:"mayCrowd,omitempty"` // stored histories use this JSON name
	OtherVoters       []string `json:"otherVoters,omitempty"`
	// RackLabel is the label of the nodes in the broker's rack, if the broker takes its rack from its node.
	RackLabel map[string]string `json:"within,omitempty"` // stored histories use this JSON name
	// MayLeaveRack is true if the member's next pod may run in another rack when its own rack has no free node. It is
	// set if the member's node is down, because the whole rack may be down too.
	MayLeaveRack bool `json:"mayLeaveRack,omitempty"`
	// ChangesRack is true if RackLabel selects another rack than the member's own: see NodeDecision.ForNextPod.
	ChangesRack bool `json:"changesRack,omitempty"`
	// MayDisplace is true if the member's next pod may be Pending while it waits for a machine. If another member's pod
	// restarts during that time, the Pending pod could take that member's node.
	MayDisplace bool `json:"mayDisplace,omitempty"`
}

func (m Member) String() string { return m.Cluster.Namespace + "/" + m.Pod }

// HasID reports whether the member is a broker that its cluster lists, so that ID is valid.
func (m Member) HasID() bool { return !m.VoterOnly && !m.IDUnknown }

// MovesReplicas reports whether the member is emptied before its disk is deleted.
func (m Member) MovesReplicas() bool { return m.DiskAction == upgrade.FateMove || m.WillBeScaledDown() }

// RebuildsBroker reports whether the member is a broker whose disk is deleted with its replicas still on it.
func (m Member) RebuildsBroker() bool { return m.DiskAction == upgrade.FateRebuild && !m.VoterOnly }

// WillBeScaledDown reports whether the member is permanently removed from its workload, instead of being evicted.
func (m Member) WillBeScaledDown() bool {
	return m.DiskAction == upgrade.FateRetire || m.DiskAction == upgrade.FateReplace
}

// IsVoter reports whether the member is part of a metadata quorum.
func (m Member) IsVoter() bool { return m.Voter != nil || m.VoterOnly }

// MayChangeMachine reports whether the member's next pod is free to be scheduled on another machine.
func (m Member) MayChangeMachine() bool {
	return !m.WillBeScaledDown() && (m.DiskAction != upgrade.FateKeep || m.Storage == StorageNetwork)
}

// InRack reports whether the node is in the member's rack. It is true of every node if the member has no RackLabel.
func (m Member) InRack(node *corev1.Node) bool {
	return labels.SelectorFromSet(m.RackLabel).Matches(labels.Set(node.Labels))
}

// RackKey returns the key of RackLabel, or "" if the member has no RackLabel.
func (m Member) RackKey() string {
	//workflowcheck:ignore the map has at most one entry
	for key := range m.RackLabel {
		return key
	}
	return ""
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

// Peer is the recorded identity of another broker of the same cluster. Decant compares a member's new pod with its
// peers, to detect a pod that has started on another broker's disk.
type Peer struct {
	Pod     string      `json:"pod"`
	ID      int32       `json:"id"`
	Volumes []types.UID `json:"volumes,omitempty"`
}

// WaveMember is a member on a node of the wave in progress. Health checks allow it to be emptied, or to be down, at any
// moment.
type WaveMember struct {
	Cluster    string `json:"cluster"`
	Node       string `json:"node"`
	Pod        string `json:"pod"`
	ID         int32  `json:"id"`
	NoBrokerID bool   `json:"noBroker,omitempty"` // stored histories use this JSON name
	// KeepsDisk is true if the member stops with its replicas still on its disk.
	KeepsDisk bool `json:"keeps,omitempty"` // stored histories use this JSON name
	IsVoter   bool `json:"votes,omitempty"` // stored histories use this JSON name
	// HasGeneratedName is true if the pod's name ends in a random suffix, which changes when the pod is recreated.
	HasGeneratedName bool `json:"generatedName,omitempty"`
}

// AsWaveMember returns what the other nodes of the wave need to know about the member.
func (m Member) AsWaveMember() WaveMember {
	return WaveMember{
		Cluster: m.Cluster.String(), Node: m.Node, Pod: m.Pod, ID: m.ID,
		NoBrokerID: !m.HasID(), KeepsDisk: m.DiskAction == upgrade.FateKeep, IsVoter: m.IsVoter(), HasGeneratedName: m.HasGeneratedName,
	}
}

// NodeLocalPod is a pod that can run only on the node that has its disk.
type NodeLocalPod struct {
	Namespace string    `json:"namespace"`
	Pod       string    `json:"pod"`
	Node      string    `json:"node"`
	NodeUID   types.UID `json:"nodeUID"`
	PVCs      []PVC     `json:"claims"` // stored histories use this JSON name
	// HasGeneratedName is true if the pod's name ends in a random suffix, which changes when the pod is recreated.
	HasGeneratedName bool `json:"generatedName,omitempty"`
}

// AsNodeLocalPod returns what Decant needs in order to get the member's pod back onto its cordoned node, if the pod is
// recreated.
func (m Member) AsNodeLocalPod() NodeLocalPod {
	return NodeLocalPod{Namespace: m.Cluster.Namespace, Pod: m.Pod, Node: m.Node, NodeUID: m.NodeUID, PVCs: m.PVCs, HasGeneratedName: m.HasGeneratedName}
}

// ToleratesCordonAnnotation is set on a pod that Decant has made tolerate the cordon of its node.
const ToleratesCordonAnnotation = "decant/revived"

// GeneratedSuffixLength is the length of the random suffix in a name that the API server generates. Some operators,
// such as Koperator, use generated names, so each new pod of a member has a different suffix.
const GeneratedSuffixLength = 5

// IsPod reports whether name is the recorded pod name. If generatedName is true, it ignores the random suffix, and so
// also matches a later pod of the same member.
func IsPod(recorded string, generatedName bool, name string) bool {
	stem := len(recorded) - GeneratedSuffixLength
	return name == recorded || generatedName && len(name) == len(recorded) && name[:stem] == recorded[:stem]
}

// IsPod reports whether the named pod, in the member's namespace, belongs to the member.
func (m Member) IsPod(name string) bool { return IsPod(m.Pod, m.HasGeneratedName, name) }

// IsPod reports whether the named pod, in the same namespace, is this pod or a later pod of the same member.
func (p NodeLocalPod) IsPod(name string) bool { return IsPod(p.Pod, p.HasGeneratedName, name) }

// ClusterRef names a broker cluster.
type ClusterRef struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	System    string `json:"system"`
	// ID is the id that the cluster itself reports. Once it is set, an answer from any other cluster is an error.
	ID string `json:"id,omitempty"`
}

func (r ClusterRef) String() string { return r.Namespace + "/" + r.Name }

// Is reports whether two references name the same cluster. It ignores ID, which may not be recorded yet.
func (r ClusterRef) Is(other ClusterRef) bool {
	r.ID = other.ID
	return r == other
}

// Voter is a member of the metadata quorum.
type Voter struct {
	ID   int32  `json:"id"`
	Host string `json:"host"`
	// Pod is empty if no pod in the cluster's namespace has the voter's address.
	Pod    string `json:"pod,omitempty"`
	Leader bool   `json:"leader,omitempty"`
	// CaughtUp is true if the voter is running, and has all the metadata that the leader had when Decant began to read
	// the quorum's state.
	CaughtUp bool `json:"caughtUp,omitempty"`
	// Directory and Listeners are set if the quorum identifies a voter by its disk. A voter on a new disk must then be
	// added to the quorum again.
	Directory string     `json:"directory,omitempty"`
	Listeners []Listener `json:"listeners,omitempty"`
}

func (v Voter) String() string {
	if v.Pod == "" {
		return fmt.Sprintf("voter %d at %s", v.ID, v.Host)
	}
	return fmt.Sprintf("voter %d in pod %s", v.ID, v.Pod)
}

// Listener is an address at which a voter is reached.
type Listener struct {
	Name string `json:"name"`
	Host string `json:"host"`
	Port uint16 `json:"port"`
}
