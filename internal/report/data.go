package report

import (
	"fmt"
	"slices"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// dataOf lists the volumes of other workloads that the run gave up, as they were named just before each drain.
// One that went with its machine has that machine's fate and proof.
func dataOf(calls []*call, machines []Loss) []Loss {
	log := losses{list: []Loss{}, places: map[string]int{}}
	// withPod has, by node, the keys of what its drain erases.
	withPod := map[string][]string{}
	for _, c := range calls {
		switch c.activity {
		case activities.RecordLosses.Name:
			node := inputOf[activities.LossInspection](c).Machine.Node
			for _, data := range valueOf[model.AllowedLoss](c).Data {
				for _, volume := range data.Volumes {
					key, subject := volumeKey(node, data, volume), fmt.Sprintf("%s of %s %s", volume, data.Kind, data.Workload)
					log.entry(key, Loss{Subject: subject, Node: node, Proof: &upgrade.Proof{Subject: subject, Evidence: "the request allows its loss", ReadAt: c.Until}})
					if volume.Evicted {
						withPod[node] = append(withPod[node], key)
					}
				}
			}
		case activities.Drain.Name:
			for _, key := range withPod[inputOf[activities.DrainTarget](c).Machine.Node] {
				log.find(key).settle(c, FateDeleted, log.find(key).Proof)
			}
		case activities.DeleteLostPVCs.Name:
			result := valueOf[activities.PVCDeletions](c)
			for _, pvc := range inputOf[activities.LostPVCs](c).PVCs {
				if loss := log.find(pvc.String()); loss != nil && (!c.done || slices.Contains(result.Deleted, pvc)) {
					loss.settle(c, FateDeleted, result.Proof)
				}
			}
		}
	}
	last := map[string]Loss{}
	for _, machine := range machines {
		last[machine.Subject] = machine
	}
	for i := range log.list {
		if loss := &log.list[i]; loss.Fate == "" {
			loss.Fate, loss.At, loss.Proof = last[loss.Node].Fate, last[loss.Node].At, last[loss.Node].Proof
		}
	}
	return slices.DeleteFunc(log.list, func(loss Loss) bool { return loss.Fate == "" })
}

// volumeKey is namespace/name for a PVC.
func volumeKey(node string, data upgrade.WorkloadData, volume upgrade.LostVolume) string {
	if volume.Type == upgrade.VolumePVC {
		return data.Namespace() + "/" + volume.Name
	}
	return fmt.Sprint(node, " ", data.Kind, " ", data.Workload, " ", volume)
}
