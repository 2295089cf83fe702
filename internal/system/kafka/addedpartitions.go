package kafka

import (
	"context"
	"sync"

	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/placement"
	"github.com/decant/decant/internal/system"
)

// When partitions are added to a topic, Kafka gives them as many replicas as an existing partition has at that moment.
// A partition that is being moved has both its old and its new replicas. A partition that is added during a move
// therefore gets too many replicas, and would keep them permanently unless Decant removed them.

// recordPartitionCounts notes in the undo log how many partitions a topic has, the first time that Decant moves one of
// them. A partition with a higher index must have been added later.
func (m moveState) recordPartitionCounts(moves []placement.Move) {
	isFirstMove := map[string]bool{}
	for _, move := range moves {
		if id := m.byID[move.PartitionID].topicID; m.undo.PartitionCounts[id] == 0 {
			isFirstMove[id] = true
		}
	}
	for _, partition := range m.partitions {
		if isFirstMove[partition.topicID] {
			m.undo.PartitionCounts[partition.topicID] = max(m.undo.PartitionCounts[partition.topicID], partition.Index+1)
		}
	}
}

// dropExtraReplicas starts reassignments that remove the extra replicas from partitions that were added during Decant's
// moves. It marks those partitions as reassigning, and adds them to progress.ReplicasLeft. It takes the correct
// replication factor from the topic's older partitions as they are now, because a user may have changed the factor
// during the upgrade.
func (c *cluster) dropExtraReplicas(ctx context.Context, m moveState, leaving []int32, progress *system.MoveStatus) error {
	replicationFactors := map[string]int{}
	for _, partition := range m.partitions {
		if partition.Index < m.undo.PartitionCounts[partition.topicID] {
			replicationFactors[partition.topicID] = max(replicationFactors[partition.topicID], len(partition.finalReplicas()))
		}
	}
	var trims []placement.Move
	state := sync.OnceValue(m.toObserved)
	for _, partition := range m.partitions {
		factor := replicationFactors[partition.topicID]
		if factor == 0 || len(partition.finalReplicas()) <= factor {
			continue
		}
		to := placement.TrimReplicas(state(), observed.Partition{Replicas: partition.replicas, Lagging: partition.lagging()}, factor, leaving)
		if !partition.isReassigning && len(without(to, partition.inSync)) == 0 {
			trims = append(trims, placement.Move{PartitionID: partition.PartitionID, From: partition.replicas, To: to})
		}
		partition.isReassigning = true
		progress.ReplicasLeft++
	}
	if len(trims) == 0 {
		return nil
	}
	if agreed, err := c.brokersAgreeOn(ctx, m, trims); err != nil || !agreed {
		return err
	}
	refusals, err := c.reassign(ctx, trims)
	progress.Obstacles = append(progress.Obstacles, refusals...)
	return err
}
