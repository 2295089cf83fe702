package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/placement"
)

// Kafka can be asked to elect only a partition's first replica. To choose a leader, Decant therefore puts that replica
// first, with a reassignment that copies nothing. While this temporary order lasts, it also keeps Kafka's automatic
// leader rebalancing from giving the partition back. This file records temporary orders, and restores the original ones.

// orderChange records a partition's temporary orders. The entry stays after the order has been restored, so that a stale
// read or a late write is not mistaken for a user's order.
type orderChange struct {
	Original []int32 `json:"original"`
	// Leaders are the replicas that Decant has put first, the latest one last.
	Leaders []int32 `json:"leaders"`
	// From are the brokers that gave up the partition's leadership.
	From     []int32 `json:"from"`
	Restored bool    `json:"restored,omitempty"`
}

func (c orderChange) isTemporary(replicas []int32) bool {
	return len(replicas) > 0 && slices.Contains(c.Leaders, replicas[0]) && replicas[0] != c.Original[0] &&
		slices.Equal(replicas, withFirst(c.Original, replicas[0]))
}

func withFirst(replicas []int32, first int32) []int32 {
	return append([]int32{first}, without(replicas, []int32{first})...)
}

func sameBrokers(a, b []int32) bool { return len(a) == len(b) && len(without(a, b)) == 0 }

// orderOn returns a partition's entry for a set of brokers, or the zero value.
func (u *undoEntries) orderOn(p *partition, brokers []int32) orderChange {
	change, _ := lists.Find(u.Orders[p.topicID][p.Index], func(c orderChange) bool { return sameBrokers(c.Original, brokers) })
	return change
}

func (u *undoEntries) putOrder(p *partition, change orderChange) {
	others := lists.Filter(u.Orders[p.topicID][p.Index], func(c orderChange) bool { return !sameBrokers(c.Original, change.Original) })
	putNested(u.Orders, p.topicID, p.Index, append(others, change))
}

// supersedeOrder records that a move is about to set the given order. An earlier entry for the same brokers then has
// nothing left to restore, and must not make that order look temporary.
func (u *undoEntries) supersedeOrder(p *partition, order []int32) {
	if change := u.orderOn(p, order); change.Original != nil {
		if !slices.Equal(change.Original, order) {
			change = orderChange{Original: order}
		}
		change.Restored = true
		u.putOrder(p, change)
	}
}

// hideTemporaryOrder gives p.replicas its original order, so that no move is planned from a temporary one.
func (u *undoEntries) hideTemporaryOrder(p *partition) {
	if change := u.orderOn(p, p.finalReplicas()); change.isTemporary(p.finalReplicas()) {
		p.temporaryOrder, p.replicas = p.replicas, slices.Concat(change.Original, p.removing)
	}
}

// actualReplicas returns the replicas in the order in which Kafka lists them.
func (p *partition) actualReplicas() []int32 {
	if p.temporaryOrder != nil {
		return p.temporaryOrder
	}
	return p.replicas
}

// recordOrder records that a leader is about to be put first in the given order.
func (u *undoEntries) recordOrder(p *partition, original []int32, leader int32) {
	change := u.orderOn(p, original)
	if !slices.Equal(change.Original, original) {
		change = orderChange{Original: original}
	}
	if change.Restored {
		change.From, change.Restored = nil, false
	}
	change.Leaders, change.From = append(without(change.Leaders, []int32{leader}), leader), lists.AppendNew(change.From, p.leader)
	u.putOrder(p, change)
}

// orderChangeOf returns a partition's entry. It returns false if the partition has been given other replicas or another
// order since, by Decant's move or by somebody else.
func (m moveState) orderChangeOf(p *partition) (orderChange, bool) {
	change := m.undo.orderOn(p, p.replicas)
	return change, slices.Equal(change.Original, p.replicas)
}

// mayHaveTemporaryOrder is also true if the view does not show a temporary order that has been written, because the view
// may be stale.
func (m moveState) mayHaveTemporaryOrder(p *partition) bool {
	change, applies := m.orderChangeOf(p)
	return applies && (!change.Restored || p.temporaryOrder != nil)
}

// mayHaveMoved reports whether a partition still shows the replicas from before Decant's latest move of it. If the view
// is stale, a new order of those replicas would move the partition back.
func (m moveState) mayHaveMoved(p *partition) bool {
	assignment, _ := m.undo.assignment(p)
	return sameBrokers(p.replicas, assignment.From) && !sameBrokers(p.replicas, assignment.To)
}

// acceptsNewOrder reports whether Kafka can be expected to accept a new order of a partition's replicas. Kafka 4.4
// refuses any reassignment that names a cordoned broker.
func (v *view) acceptsNewOrder(p *partition) bool {
	return !p.isReassigning && !slices.ContainsFunc(p.replicas, func(id int32) bool { return v.disks[id].isCordoned() })
}

// restoreOrders gives the partitions their original orders, and clears their temporaryOrder. It skips a partition whose
// order Kafka would not accept. It changes no leader.
func (c *cluster) restoreOrders(ctx context.Context, m moveState, partitions []*partition) error {
	partitions = lists.Filter(partitions, func(p *partition) bool { return m.mayHaveTemporaryOrder(p) && m.acceptsNewOrder(p) })
	if len(partitions) == 0 {
		return nil
	}
	moves := lists.Map(partitions, func(p *partition) placement.Move {
		return placement.Move{PartitionID: p.PartitionID, From: p.replicas, To: p.replicas}
	})
	if agreed, err := c.brokersAgreeOn(ctx, m, moves); err != nil || !agreed {
		return errors.Join(err, errors.New("the brokers do not yet agree on the replicas whose order is to be restored"))
	}
	refusals, err := c.submitMoves(ctx, moves)
	if err != nil {
		return err
	}
	for _, p := range partitions {
		switch refusal := refusals[p.PartitionID]; {
		case refusal == nil:
			change, _ := m.orderChangeOf(p)
			change.Restored, p.temporaryOrder = true, nil
			m.undo.putOrder(p, change)
		case errors.Is(refusal, kerr.InvalidReplicaAssignment) && !lists.All(p.replicas, m.isLive):
			// A replica's broker has been unregistered, so the partition cannot keep this assignment anyway.
		default:
			err = fmt.Errorf("restoring the order of the replicas of %s: %w", p, refusal)
		}
	}
	return errors.Join(m.undo.save(ctx), err)
}
