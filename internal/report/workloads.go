package report

import (
	"fmt"
	"slices"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// workloadLossesOf lists the volumes of other workloads that the run destroyed, as they were recorded just before each
// drain. A volume that was lost with its machine gets the result and the proof of that machine.
func workloadLossesOf(calls []*activityCall, machines []Loss) []Loss {
	log := lossList{list: []Loss{}, index: map[string]int{}}
	// erasedByDrain has, for each node, the keys of the volumes that are erased when their pods are evicted.
	erasedByDrain := map[string][]string{}
	for _, c := range calls {
		switch c.activity {
		case activities.RecordLosses.Name:
			node := inputOf[activities.LossInspection](c).Machine.Node
			for _, data := range valueOf[model.AllowedLoss](c).Data {
				for _, volume := range data.Volumes {
					key, subject := volumeKey(node, data, volume), fmt.Sprintf("%s of %s %s", volume, data.Kind, data.Workload)
					proof := &upgrade.Proof{Subject: subject, Evidence: "the request allows its loss", ReadAt: c.Until}
					log.findOrAdd(key, Loss{Subject: subject, Node: node, Proof: proof})
					if volume.Evicted {
						erasedByDrain[node] = append(erasedByDrain[node], key)
					}
				}
			}
		case activities.Drain.Name:
			for _, key := range erasedByDrain[inputOf[activities.DrainTarget](c).Machine.Node] {
				log.find(key).recordAttempt(c, ResultDeleted, log.find(key).Proof)
			}
		case activities.DeleteLostPVCs.Name:
			result := valueOf[activities.PVCDeletions](c)
			for _, pvc := range inputOf[activities.LostPVCs](c).PVCs {
				if loss := log.find(pvc.String()); loss != nil && (!c.done || slices.Contains(result.Deleted, pvc)) {
					loss.recordAttempt(c, ResultDeleted, result.Proof)
				}
			}
		}
	}
	last := map[string]Loss{}
	for _, machine := range machines {
		last[machine.Subject] = machine
	}
	for i := range log.list {
		if loss := &log.list[i]; loss.Result == "" {
			loss.Result, loss.At, loss.Proof = last[loss.Node].Result, last[loss.Node].At, last[loss.Node].Proof
		}
	}
	return slices.DeleteFunc(log.list, func(loss Loss) bool { return loss.Result == "" })
}

// volumeKey identifies a volume. The key of a PVC is its namespace/name.
func volumeKey(node string, data upgrade.WorkloadData, volume upgrade.LostVolume) string {
	if volume.Type == upgrade.VolumePVC {
		return data.Namespace() + "/" + volume.Name
	}
	return fmt.Sprint(node, " ", data.Kind, " ", data.Workload, " ", volume)
}
