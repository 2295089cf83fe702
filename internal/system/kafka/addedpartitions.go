package kafka

import (
	"context"
	"sync"

	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/placement"
	"github.com/decant/decant/internal/system"
)

// Kafka gives a topic's new partitions as many replicas as an existing partition has at that moment. During a move,
// that is the old and the new replicas together. A partition that is added during a move therefore has too many
// replicas, and would keep them permanently.

// recordPartitionCounts records how many partitions each topic has when Decant first moves a partition of that topic.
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

// dropExtraReplicas removes the extra replicas from partitions that were added during Decant's moves, and counts
// those partitions as left to move. It takes the replication factor from the current state of the topic's earlier
// partitions, because a user may have changed the factor meanwhile.
func (c *cluster) dropExtraReplicas(ctx context.Context, m moveState, leaving []int32, progress *system.MoveStatus) error {
	factors := map[string]int{}
	for _, partition := range m.partitions {
		if partition.Index < m.undo.PartitionCounts[partition.topicID] {
			factors[partition.topicID] = max(factors[partition.topicID], len(partition.finalReplicas()))
		}
	}
	var trims []placement.Move
	state := sync.OnceValue(m.toObserved)
	for _, partition := range m.partitions {
		factor := factors[partition.topicID]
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
	if agreed, err := c.brokersAgreeOn(ctx, m.view, trims); err != nil || !agreed {
		return err
	}
	refusals, err := c.reassign(ctx, trims)
	progress.Obstacles = append(progress.Obstacles, refusals...)
	return err
}
