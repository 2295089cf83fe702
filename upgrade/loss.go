package upgrade

import (
	"fmt"
	"strings"
)

// WorkloadData is the data that one workload has on the nodes and would lose in the upgrade. Brokers and voters are not
// listed as workloads.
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

// LostVolume is a PVC, or a directory that a workload has on one or more nodes.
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
	// Deleted is true for an allowed PVC that Decant deletes once its machine is proven gone.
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

// WorkloadScratch is the scratch space of one workload. It is erased when the workload's pods are evicted, and never
// blocks an upgrade.
type WorkloadScratch struct {
	Workload string `json:"workload"`
	Kind     string `json:"kind"`
	// Volumes names the workload's emptyDir and ephemeral volumes.
	Volumes []string `json:"volumes"`
}
