package model

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/decant/decant/upgrade"
)

// WorkloadName is the object by which people know a pod or a PVC.
type WorkloadName struct{ Kind, Namespace, Name string }

// String is namespace/name, as a request allows it.
func (w WorkloadName) String() string { return w.Namespace + "/" + w.Name }

// What other workloads lose with a node, and how a plan names it.

// Loss is one volume of one workload on one node.
type Loss struct {
	upgrade.LostVolume
	Workload WorkloadName
	// Scratch is only listed, and needs no allowance.
	Scratch  bool
	OfDaemon bool
	// Deletable is true of a PVC that can be of no use without this one machine.
	Deletable bool
	// PVC is nil unless it is a PVC that exists.
	PVC *corev1.PersistentVolumeClaim
}

// Allowances are the losses that a request accepts.
type Allowances struct {
	BarePods  bool `json:"barePods,omitempty"`
	EmptyDirs bool `json:"emptyDirs,omitempty"`
	// LocalData covers emptyDirs too.
	LocalData bool `json:"localData,omitempty"`
	// Workloads, as namespace/name or namespace/*, may lose all their data.
	Workloads []string `json:"workloads,omitempty"`
	// PVCs were found to be covered before the drain. Once its pod is evicted, a PVC may no longer show whose it is.
	PVCs []types.UID `json:"pvcs,omitempty"`
	// OnlyDaemons limits all these to the data of DaemonSet and static pods.
	OnlyDaemons bool `json:"onlyDaemons,omitempty"`
	// DiskSurvives means that nothing on the node's disks is lost, but for what goes with an evicted pod.
	DiskSurvives bool `json:"diskSurvives,omitempty"`
	// ExternalDrain leaves every pod but the members to whoever is draining the node.
	ExternalDrain bool `json:"theirDrain,omitempty"`
}

// AllowancesOf reads them from a request and what its provider does.
func AllowancesOf(request upgrade.Request, action MachineAction) Allowances {
	return Allowances{
		BarePods: request.AllowBarePods, EmptyDirs: request.AllowEmptyDirLoss, LocalData: request.AllowLocalDataLoss, Workloads: request.AllowDataLossOf,
		DiskSurvives:  request.Disk == upgrade.DiskKeep && (action == MachineReboot || action == MachineExternal && request.DiskSurvives),
		ExternalDrain: request.Trigger == upgrade.TriggerDrain,
	}
}

// SurplusMachineAllowances are those for a machine that Decant added and gives back. It runs the daemons that the plan named on the
// pool's machines. Any other data on it keeps the machine, since no plan has named that.
func SurplusMachineAllowances(request upgrade.Request) Allowances {
	allow := Allowances{EmptyDirs: request.AllowEmptyDirLoss, LocalData: request.AllowLocalDataLoss, Workloads: request.AllowDataLossOf}
	allow.OnlyDaemons = allow.AnyData()
	return allow
}

// AnyData reports whether Decant may destroy any data of another workload.
func (a Allowances) AnyData() bool {
	return !a.ExternalDrain && (a.EmptyDirs || a.LocalData || len(a.Workloads) > 0)
}

// Another workload's PVC is pinned before its node is drained, and deleted once the machine is gone, so that its pod can run again.

// AllowedLoss is the data of other workloads that goes with one node, as it was read between the cordon and the drain.
type AllowedLoss struct {
	Data []upgrade.WorkloadData `json:"data,omitempty"`
	PVCs []LostPVC              `json:"pvcs,omitempty"`
}

// LostPVC is another workload's PVC, pinned.
type LostPVC struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
	// Delete is true if it is to be deleted once its machine is proven gone.
	Delete bool `json:"delete,omitempty"`
}

func (p LostPVC) String() string { return p.Namespace + "/" + p.Name }
