package check

import "slices"

// WorkloadData is a PVC or an emptyDir that a workload other than the brokers keeps on a node.
type WorkloadData struct {
	// Workload has the form namespace/name. Name is the name of the PVC or of the emptyDir volume.
	Workload, Name string
	// UID is the UID of the PVC, or of the emptyDir's pod.
	UID, Node string
	IsPVC     bool
	// Deleted is true once the PVC, or the emptyDir's pod, has a deletion timestamp.
	Deleted bool
	// MachineGone is true once the machine has been destroyed. MachineOff is true while the machine has no power.
	MachineGone, MachineOff bool
}

// checkWorkloadData checks what an effect does to the data of other workloads.
func (c *Checker) checkWorkloadData(e Effect) {
	for _, data := range e.Before.WorkloadData {
		after, exists := find(e.After.WorkloadData, func(other WorkloadData) bool { return other.UID == data.UID })
		deleted := !data.Deleted && (!exists || after.Deleted)
		wiped := e.WipesDisks && e.Machine == data.Node && !data.Deleted && !data.MachineGone
		if !deleted && !wiped {
			continue
		}
		if !slices.Contains(c.request.AllowDataLossOf, data.Workload) {
			c.addViolation(AllLossesAreListed, "nobody allowed the loss of %s of %s", data.Name, data.Workload)
		}
		if !slices.Contains(c.listedLosses, data.Workload+" "+data.Name) {
			c.addViolation(AllLossesAreListed, "%s of %s was destroyed before any plan or step had named it", data.Name, data.Workload)
		}
		_, registered := e.Before.node(data.Node)
		permanentlyDead := data.MachineOff && !registered && c.mayRebuild(data.Node)
		if deleted && data.IsPVC && !data.MachineGone && !permanentlyDead {
			c.addViolation(AllLossesAreListed, "PVC %s of %s was deleted while machine %s still had its data", data.Name, data.Workload, data.Node)
		}
		if wiped && data.IsPVC {
			c.wipedPVCs = append(c.wipedPVCs, data.UID)
		}
	}
}

// RecordListedLoss records that the upgrade has said that it would destroy a workload's volume.
func (c *Checker) RecordListedLoss(workload, volume string) {
	c.listedLosses = append(c.listedLosses, workload+" "+volume)
}

// checkLostPVCs checks that no other workload's PVC is still bound to a machine that the upgrade destroyed, because
// such a PVC keeps its pod Pending. A PVC that a note in the status mentions is exempt.
func (c *Checker) checkLostPVCs(final World, end Ending) {
	for _, data := range final.WorkloadData {
		if data.MachineGone && !data.Deleted && slices.Contains(c.wipedPVCs, data.UID) && !end.hasNoteAbout(data.Name) {
			c.addViolation(AllLossesAreListed, "PVC %s of %s was left on the destroyed machine %s, and no note says so", data.Name, data.Workload, data.Node)
		}
	}
}
