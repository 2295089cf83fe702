package upgrade

import (
	"fmt"
	"strings"
)

// Plan describes what an upgrade would do, based on the state of the nodes and brokers when the plan was made. A
// running upgrade plans again before each wave, so what it does can differ from this plan.
type Plan struct {
	// Nodes are listed in the order in which they are upgraded.
	Nodes []NodePlan `json:"nodes"`
	// Waves lists, in order, the sets of nodes that are upgraded together. An entry without nodes restores replica
	// placement.
	Waves []Wave `json:"waves,omitempty"`
	// Skipped are the nodes that already match Request.Expect.
	Skipped []string `json:"skipped,omitempty"`
	// EarlyCordon is true if all the nodes are cordoned before the first is drained.
	EarlyCordon bool `json:"earlyCordon"`
	// Bytes is the total amount of data to copy.
	Bytes    Bytes    `json:"bytes"`
	Machines Machines `json:"machines"`
	// Estimate is the expected duration of the whole upgrade. Assumes states the rates and times on which the estimate
	// is based.
	Estimate Duration `json:"estimate"`
	Assumes  string   `json:"assumes,omitempty"`
	// AssumedCopyRate, in bytes a second for each broker, and AssumedMachineTime are the figures in Assumes.
	AssumedCopyRate    Bytes    `json:"assumedCopyRate,omitempty"`
	AssumedMachineTime Duration `json:"assumedMachineTime,omitempty"`
	// PointOfNoReturn describes the first step that an abort cannot undo.
	PointOfNoReturn string `json:"pointOfNoReturn,omitempty"`
	// Losses lists the data of other workloads that would be lost with the nodes, even if the request allows the loss.
	// It leaves out the disks of brokers and voters, which are listed under Nodes.
	Losses []WorkloadData `json:"losses,omitempty"`
	// Scratch lists the scratch space of other workloads. Decant may erase it without the request's permission.
	Scratch []WorkloadScratch `json:"scratch,omitempty"`
	// Rivals are the other controllers that act on the same nodes or brokers.
	Rivals []Rival `json:"rivals,omitempty"`
	// Ghosts are the ghost brokers of the clusters that have members on the nodes.
	Ghosts []Ghost `json:"ghosts,omitempty"`
	// Blockers must all clear before anything is changed.
	Blockers []Blocker `json:"blockers"`
	// Notes are worth reading, but block nothing.
	Notes []string `json:"notes,omitempty"`
	// Fingerprint identifies the exact nodes that the plan is for.
	Fingerprint string `json:"fingerprint"`
}

// Blocked reports whether the plan has any blocker.
func (p Plan) Blocked() bool { return len(p.Blockers) > 0 }

// Wave is a set of nodes that are upgraded together. A Wave without nodes stands for restoring replica placement after
// a rack's nodes have been upgraded.
type Wave struct {
	Nodes []string `json:"nodes,omitempty"`
	Rack  string   `json:"rack,omitempty"`
	// AtOnce is how many of the nodes may be out of service at the same time.
	AtOnce int `json:"atOnce,omitempty"`
	// SurgeBrokers counts the temporary brokers that are added before the wave. In a wave without nodes, it counts the
	// temporary brokers that are removed.
	SurgeBrokers int      `json:"surgeBrokers,omitempty"`
	Bytes        Bytes    `json:"bytes"`
	Estimate     Duration `json:"estimate"`
	// BytesPerBroker is the most bytes that any one broker receives, which determines how long the copying takes.
	BytesPerBroker Bytes `json:"bytesPerBroker,omitempty"`
}

// Machines counts the machines that an upgrade needs in addition to the nodes that it upgrades.
type Machines struct {
	// Surge is the largest number of machines that host surge brokers at the same time.
	Surge int `json:"surge"`
	// SurgeToAdd is how many of the machines in Surge do not exist yet. A provider adds them, and removes them at the
	// end.
	SurgeToAdd int `json:"surgeToAdd"`
	// Replacements counts the new machines that the provider adds in place of the old machines that it removes.
	Replacements int `json:"replacements"`
}

// NodePlan describes what happens to one node.
type NodePlan struct {
	Name string `json:"name"`
	// Broker is nil for a node with no broker.
	Broker *BrokerPlan `json:"broker,omitempty"`
	// Others are the node's members other than Broker: its voters, and any further brokers.
	Others []BrokerPlan `json:"others,omitempty"`
	// Evictions counts the pods to evict, not including the broker.
	Evictions int    `json:"evictions"`
	Steps     []Step `json:"steps"`
}

// Members lists the node's brokers and voters.
func (n NodePlan) Members() []BrokerPlan {
	if n.Broker == nil {
		return n.Others
	}
	return append([]BrokerPlan{*n.Broker}, n.Others...)
}

// Fate says what happens to a broker or a voter, and to its disk.
type Fate string

// The values of Fate.
const (
	FateMove    Fate = "move"    // the broker is emptied, loses its disk, and starts again on an empty disk
	FateRetire  Fate = "retire"  // the broker is emptied and loses its disk, and its StatefulSet is scaled down
	FateReplace Fate = "replace" // the broker is emptied into a successor in its KafkaNodePool, and is removed with its disks
	FateKeep    Fate = "keep"    // the member stops, and starts again on the same disk
	FateRebuild Fate = "rebuild" // the member loses its disk, and re-replicates its data from the other members
)

// BrokerPlan describes what happens to one broker or voter.
type BrokerPlan struct {
	// Cluster is namespace/name.
	Cluster string `json:"cluster"`
	System  string `json:"system"`
	Pod     string `json:"pod"`
	// ID is the broker id. It is nil if the member is only a voter, or if Decant could not read the id.
	ID   *int32 `json:"id,omitempty"`
	Rack string `json:"rack,omitempty"`
	// Voter is true for a KRaft controller or a ZooKeeper member. A voter can be a broker too.
	Voter bool `json:"voter,omitempty"`
	Fate  Fate `json:"fate,omitempty"`
	// KeepsDisk is true if nothing is copied or deleted, because the disk is a network disk or survives the upgrade.
	KeepsDisk bool `json:"keepsDisk,omitempty"`
	// Replicas and Bytes measure the data that is moved off the broker, or rebuilt.
	Replicas int   `json:"replicas"`
	Bytes    Bytes `json:"bytes"`
	// Heir is the pod of the target broker, which is the empty broker that receives the replicas. If Heir is "", the
	// replicas are spread over the other brokers, either by Decant or by the cluster itself.
	Heir string `json:"heir,omitempty"`
	// DeletesClaims names the node-local PVCs that Decant deletes.
	DeletesClaims []string `json:"deletesClaims,omitempty"`
	// SurgeBrokers counts the temporary brokers to add before this broker is emptied. SurgeMachines counts the machines
	// to add for them.
	SurgeBrokers  int `json:"surgeBrokers"`
	SurgeMachines int `json:"surgeMachines"`
}

// WorkloadData is the data that one workload would lose in the upgrade. It never describes a broker or a voter.
type WorkloadData struct {
	// Workload is namespace/name, in the form that Request.AllowDataLossOf takes.
	Workload string `json:"workload"`
	// Kind is the kind of the workload, such as Deployment, StatefulSet, static pod or an operator's resource. It is
	// PersistentVolumeClaim for a PVC that belongs to no workload.
	Kind    string       `json:"kind"`
	Volumes []LostVolume `json:"volumes"`
}

// Namespace returns the namespace of the workload and its PVCs.
func (d WorkloadData) Namespace() string {
	namespace, _, _ := strings.Cut(d.Workload, "/")
	return namespace
}

// LostVolume is a volume whose data would be lost: a PVC, or a directory that a workload has on one or more nodes.
type LostVolume struct {
	Type VolumeType `json:"type"`
	// Name is the name of the PVC or volume, or the path on the host.
	Name string `json:"name"`
	// Nodes are the first few nodes that have the volume, and MoreNodes counts the others.
	Nodes     []string `json:"nodes"`
	MoreNodes int      `json:"moreNodes,omitempty"`
	// Allowed is true if the request accepts the loss. A loss that is not allowed blocks the upgrade.
	Allowed bool `json:"allowed"`
	// Evicted is true if the data is lost as soon as its pod is evicted, before anything happens to the machine.
	Evicted bool `json:"evicted,omitempty"`
	// Deleted is true for a PVC that Decant will delete once it has proof that the PVC's machine is gone. The request
	// must allow the loss.
	Deleted bool `json:"deleted,omitempty"`
	// Uncertain is true for a PVC that may be on network storage. Decant never deletes such a PVC.
	Uncertain bool `json:"uncertain,omitempty"`
}

func (v LostVolume) String() string { return string(v.Type) + " " + v.Name }

// Where lists the nodes that have the volume, for use in a message.
func (v LostVolume) Where() string {
	if v.MoreNodes > 0 {
		return fmt.Sprintf("%s and %d more nodes", strings.Join(v.Nodes, ", "), v.MoreNodes)
	}
	return strings.Join(v.Nodes, ", ")
}

// VolumeType is how a pod keeps data on its node.
type VolumeType string

// The types of volume.
const (
	VolumePVC       VolumeType = "PVC"
	VolumeHostPath  VolumeType = "hostPath"
	VolumeEmptyDir  VolumeType = "emptyDir"
	VolumeEphemeral VolumeType = "ephemeral" // a PVC that is deleted with its pod
)

// WorkloadScratch is one workload's scratch space. An eviction erases it, and it never blocks an upgrade.
type WorkloadScratch struct {
	Workload string `json:"workload"`
	Kind     string `json:"kind"`
	// Volumes names the workload's emptyDir and ephemeral volumes.
	Volumes []string `json:"volumes"`
}

// Rival is a conflicting controller: another controller that acts on the same nodes or brokers as the upgrade.
type Rival struct {
	Kind RivalKind `json:"kind"`
	// Subject is the object in which Decant found the controller.
	Subject string `json:"subject"`
	// Cluster is the namespace/name of the cluster, if the controller acts on brokers.
	Cluster  string        `json:"cluster,omitempty"`
	Handling RivalHandling `json:"handling"`
	// Detail says how Decant pauses the controller, or why Decant does not.
	Detail string `json:"detail"`
}

// RivalKind is the kind of a Rival, for programs to match.
type RivalKind string

// The kinds of conflicting controller. docs/reference/conflicting-controllers.md explains each kind.
const (
	RivalClusterAutoscaler RivalKind = "cluster-autoscaler"
	RivalKarpenter         RivalKind = "karpenter"
	RivalRedpandaOperator  RivalKind = "redpanda-operator"
	RivalConfluentOperator RivalKind = "confluent-operator"
	RivalPVCUnbinder       RivalKind = "pvc-unbinder"
	RivalDecommissioner    RivalKind = "decommissioner"
	RivalCruiseControl     RivalKind = "cruise-control"
	RivalConfluentBalancer RivalKind = "confluent-self-balancing"
)

// RivalHandling is what Decant does about a conflicting controller.
type RivalHandling string

// The values of RivalHandling.
const (
	RivalHeldOff  RivalHandling = "held-off" // Decant keeps the controller from acting until the upgrade ends
	RivalBlocks   RivalHandling = "blocks"   // the controller would interfere, and Decant cannot stop it
	RivalHarmless RivalHandling = "harmless" // the upgrade does nothing that the controller reacts to
)
