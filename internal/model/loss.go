package model

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/decant/decant/upgrade"
)

// WorkloadName names the object, such as a StatefulSet, by which people know a pod or a PVC.
type WorkloadName struct{ Kind, Namespace, Name string }

// String returns namespace/name, the form in which a request allows the loss of a workload's data.
func (w WorkloadName) String() string { return w.Namespace + "/" + w.Name }

// Loss is one volume that a workload loses with a node.
type Loss struct {
	upgrade.LostVolume
	Workload WorkloadName
	// Scratch is true of a volume with only temporary files. The plan lists it, but the request need not allow its loss.
	Scratch bool
	// OfDaemon is true if the volume belongs to a DaemonSet pod or a static pod.
	OfDaemon bool
	// Deletable is true of a PVC that is useless without the node's machine, and so may be deleted once the machine is
	// gone.
	Deletable bool
	// PVC is nil unless the volume is an existing PVC.
	PVC *corev1.PersistentVolumeClaim
}

// Allowances are the losses that a request accepts.
type Allowances struct {
	BarePods  bool `json:"barePods,omitempty"`
	EmptyDirs bool `json:"emptyDirs,omitempty"`
	// LocalData allows the loss of all data on the node, including emptyDirs.
	LocalData bool `json:"localData,omitempty"`
	// Workloads may lose all their data. Each is written as namespace/name or namespace/*.
	Workloads []string `json:"workloads,omitempty"`
	// PVCs are the UIDs of the PVCs that Decant checked before the drain, and found that the request allows to be lost.
	// They are recorded because, once a pod has been evicted, Decant may be unable to tell which workload its PVC
	// belongs to.
	PVCs []types.UID `json:"pvcs,omitempty"`
	// OnlyDaemons limits the other allowances to the data of DaemonSet pods and static pods.
	OnlyDaemons bool `json:"onlyDaemons,omitempty"`
	// DiskSurvives is true if the node's disks are kept, so only the data that is deleted with an evicted pod is lost.
	DiskSurvives bool `json:"diskSurvives,omitempty"`
	// ExternalDrain is true if somebody else is draining the node. Decant then evicts only the members.
	ExternalDrain bool `json:"theirDrain,omitempty"` // stored histories use this JSON name
}

// AllowancesOf derives the allowances from a request and from what its provider does to a machine.
func AllowancesOf(request upgrade.Request, action MachineAction) Allowances {
	return Allowances{
		BarePods: request.AllowBarePods, EmptyDirs: request.AllowEmptyDirLoss, LocalData: request.AllowLocalDataLoss,
		Workloads:     request.AllowDataLossOf,
		DiskSurvives:  request.Disk == upgrade.DiskKeep && (action == MachineReboot || action == MachineExternal && request.DiskSurvives),
		ExternalDrain: request.Trigger == upgrade.TriggerDrain,
	}
}

// SurplusMachineAllowances returns the allowances for removing a machine that Decant added and no longer needs. Only
// the data of DaemonSet pods and static pods may be lost, because the plan listed those pods' data on the pool's
// machines. Any other data was in no plan, and so keeps the machine from being removed.
func SurplusMachineAllowances(request upgrade.Request) Allowances {
	allow := Allowances{EmptyDirs: request.AllowEmptyDirLoss, LocalData: request.AllowLocalDataLoss, Workloads: request.AllowDataLossOf}
	allow.OnlyDaemons = allow.MayDestroyData()
	return allow
}

// MayDestroyData reports whether Decant may destroy any data of another workload.
func (a Allowances) MayDestroyData() bool {
	return !a.ExternalDrain && (a.EmptyDirs || a.LocalData || len(a.Workloads) > 0)
}

// AllowedLoss is the data that other workloads lose with one node, as it was read between the cordon and the drain.
type AllowedLoss struct {
	Data []upgrade.WorkloadData `json:"data,omitempty"`
	PVCs []LostPVC              `json:"pvcs,omitempty"`
}

// LostPVC is another workload's PVC that is lost with a node. It is recorded before the drain, and deleted once the
// machine is gone, so that its pod can run again.
type LostPVC struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
	// Delete is true if the PVC is to be deleted once its machine is proven gone.
	Delete bool `json:"delete,omitempty"`
}

func (p LostPVC) String() string { return p.Namespace + "/" + p.Name }
