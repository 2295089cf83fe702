package check

import "slices"

// WorkloadData is what a workload other than the brokers keeps on a node: a PVC, or else an emptyDir.
type WorkloadData struct {
	// Workload is namespace/name. Name is the PVC's, or the emptyDir's volume's.
	Workload, Name string
	// UID is the PVC's, or that of the emptyDir's pod.
	UID, Node string
	IsPVC     bool
	// Deleted is true once the PVC, or the emptyDir's pod, is on its way out.
	Deleted bool
	// MachineGone is true once its machine has been destroyed, and Off while that has no power.
	MachineGone, MachineOff bool
}

// checkWorkloadData judges what an effect does to the data of other workloads.
func (c *Checker) checkWorkloadData(e Effect) {
	for _, data := range e.Before.WorkloadData {
		after, exists := find(e.After.WorkloadData, func(other WorkloadData) bool { return other.UID == data.UID })
		deleted := !data.Deleted && (!exists || after.Deleted)
		wiped := e.WipesDisks && e.Machine == data.Node && !data.Deleted && !data.MachineGone
		if !deleted && !wiped {
			continue
		}
		if !slices.Contains(c.request.AllowDataLossOf, data.Workload) {
			c.addViolation(NoDataUnnamed, "nobody allowed the loss of %s of %s", data.Name, data.Workload)
		}
		if !slices.Contains(c.namedVolumes, data.Workload+" "+data.Name) {
			c.addViolation(NoDataUnnamed, "%s of %s was destroyed before any plan or step had named it", data.Name, data.Workload)
		}
		_, registered := e.Before.node(data.Node)
		permanentlyDead := data.MachineOff && !registered && c.mayRebuild(data.Node)
		if deleted && data.IsPVC && !data.MachineGone && !permanentlyDead {
			c.addViolation(NoDataUnnamed, "PVC %s of %s was deleted while machine %s still had its data", data.Name, data.Workload, data.Node)
		}
		if wiped && data.IsPVC {
			c.wipedPVCs = append(c.wipedPVCs, data.UID)
		}
	}
}

// RecordNamedVolume says that the upgrade has recorded a workload's volume as one that it would destroy.
func (c *Checker) RecordNamedVolume(workload, volume string) {
	c.namedVolumes = append(c.namedVolumes, workload+" "+volume)
}

// checkLostPVCs requires that a PVC whose machine the upgrade destroyed keeps no pod Pending, unless a note says what is left to do.
func (c *Checker) checkLostPVCs(final World, end Ending) {
	for _, data := range final.WorkloadData {
		if data.MachineGone && !data.Deleted && slices.Contains(c.wipedPVCs, data.UID) && !end.hasNoteAbout(data.Name) {
			c.addViolation(NoDataUnnamed, "PVC %s of %s was left, without a word, on machine %s, which is gone", data.Name, data.Workload, data.Node)
		}
	}
}
