package plan

import (
	"maps"
	"slices"

	"github.com/decant/decant/internal/model"
)

const separationNote = "No required anti-affinity keeps these members apart. While a new pod of one waits to be scheduled, " +
	"Decant gives the other members' nodes a NoSchedule taint, and their nodes go out of service one at a time."

// addOneByOne splits the additions that need a separation, since pods that are scheduled together could land on one machine.
// Surge brokers that take over from the brokers of one node may share a machine, as those did.
func addOneByOne(w *model.Wave) {
	var surges []model.Surge
	for _, surge := range w.Surges {
		if surge.Separation == nil {
			surges = append(surges, surge)
			continue
		}
		size := (surge.Brokers + surge.Hosts - 1) / surge.Hosts
		for first := 0; first < surge.Brokers; first += size {
			part, end := surge, min(first+size, surge.Brokers)
			part.Brokers, part.Pods = end-first, surge.Pods[first:end]
			part.Separation = &model.Separation{Cluster: surge.Cluster, Pods: part.Pods, Brokers: true}
			if len(surge.IDs) > 0 {
				part.IDs = surge.IDs[first:end]
			} else {
				part.From += int32(first)
			}
			surges = append(surges, part)
		}
	}
	var successions []model.Successors
	for _, succession := range w.Successors {
		if succession.Separation == nil {
			successions = append(successions, succession)
			continue
		}
		for _, node := range w.Nodes {
			part := succession
			part.NewIDs, part.Separation = map[int32]int32{}, &model.Separation{Cluster: succession.Cluster, Brokers: true}
			for i, old := range slices.Sorted(maps.Keys(succession.NewIDs)) {
				if slices.Contains(model.LeavingBrokers([]model.NodeDecision{node}, succession.Cluster), old) {
					part.NewIDs[old], part.Separation.Pods = succession.NewIDs[old], append(part.Separation.Pods, succession.Separation.Pods[i])
				}
			}
			if len(part.NewIDs) > 0 {
				successions = append(successions, part)
			}
		}
	}
	w.Surges, w.Successors = surges, successions
}
