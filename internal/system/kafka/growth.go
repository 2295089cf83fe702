package kafka

import (
	"context"
	"sync"

	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/placement"
	"github.com/decant/decant/internal/system"
)

// Kafka gives a topic's new partitions as many replicas as an existing partition has at that moment. During a move that is the
// old and the new replicas together, so a partition that is added then has too many, and would keep them for ever.

// countPartitions records the size of the moves' topics, where this is the first move.
func (p pass) countPartitions(moves []placement.Move) {
	first := map[string]bool{}
	for _, move := range moves {
		if id := p.byID[move.PartitionID].topicID; p.book.Partitions[id] == 0 {
			first[id] = true
		}
	}
	for _, partition := range p.partitions {
		if first[partition.topicID] {
			p.book.Partitions[partition.topicID] = max(p.book.Partitions[partition.topicID], partition.Index+1)
		}
	}
}

// trimAdded takes the surplus replicas off the partitions that were added during Decant's moves, and counts those partitions as left to move.
// A topic's replication factor is that of its earlier partitions as they are now, since a person may have changed it meanwhile.
func (c *cluster) trimAdded(ctx context.Context, p pass, leaving []int32, movement *system.Movement) error {
	factors := map[string]int{}
	for _, partition := range p.partitions {
		if partition.Index < p.book.Partitions[partition.topicID] {
			factors[partition.topicID] = max(factors[partition.topicID], len(partition.target()))
		}
	}
	var trims []placement.Move
	state := sync.OnceValue(p.state)
	for _, partition := range p.partitions {
		factor := factors[partition.topicID]
		if factor == 0 || len(partition.target()) <= factor {
			continue
		}
		to := placement.Trim(state(), observed.Partition{Replicas: partition.holders, Lagging: partition.lagging()}, factor, leaving)
		if !partition.unsettled && len(without(to, partition.inSync)) == 0 {
			trims = append(trims, placement.Move{PartitionID: partition.PartitionID, From: partition.holders, To: to})
		}
		partition.unsettled = true
		movement.ReplicasLeft++
	}
	if len(trims) == 0 {
		return nil
	}
	if agreed, err := c.agreeOn(ctx, p.view, trims); err != nil || !agreed {
		return err
	}
	refusals, err := c.reassign(ctx, trims)
	movement.Obstacles = append(movement.Obstacles, refusals...)
	return err
}
