package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/placement"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/wording"
)

const controlledShutdownKey = "controlled.shutdown.enable"

// TransferLeadership hands one batch of a broker's partitions over to in-sync replicas. The broker may stop once it leads
// none that could be handed over, provided that controlled shutdown is on. That moves any leadership that remains, and
// takes the broker out of the ISRs.
func (c *cluster) TransferLeadership(ctx context.Context, id int32, undoLog system.UndoLog) (system.Readiness, error) {
	m, err := c.readMoveState(ctx, undoLog)
	if err != nil || !m.isLive(id) {
		return system.Readiness{}, err
	}
	settings, err := describeBroker(ctx, c.client.Broker(id), id, controlledShutdownKey)
	if err != nil {
		return system.Readiness{}, err
	}
	switch settings.value(controlledShutdownKey) {
	case "true":
	case "false":
		return system.Pendingf("%s to be true on broker %d, which would otherwise stop without transferring its leadership", controlledShutdownKey, id), nil
	default:
		return system.Readiness{}, fmt.Errorf("broker %d does not report %s", id, controlledShutdownKey)
	}
	batch := m.nextBatchBeforeStop(id)
	if len(batch) == 0 {
		return system.Readiness{}, nil
	}
	pending := system.Pendingf("broker %d to hand over the leadership of %s", id, wording.Enumerate(topicsOf(batch)))
	reorders := m.recordHandovers(batch)
	if agreed, err := c.brokersAgreeOn(ctx, m, reorders); err != nil || !agreed {
		return pending, err
	}
	if err := m.undo.save(ctx); err != nil {
		return system.Readiness{}, err
	}
	refusals, err := c.submitMoves(ctx, reorders)
	if err != nil || len(refusals) == len(batch) {
		return system.Readiness{}, err // if Kafka refuses every new order, controlled shutdown has to do
	}
	return pending, c.electPreferred(ctx, batch)
}

// recordHandovers records in m.undo the orders that put the partitions' next leaders first, and returns the
// reassignments that set those orders.
func (m moveState) recordHandovers(batch []*partition) (reorders []placement.Move) {
	for _, p := range batch {
		if *p.nextLeader != p.actualReplicas()[0] {
			m.undo.recordOrder(p, p.replicas, *p.nextLeader)
			reorders = append(reorders, placement.Move{PartitionID: p.PartitionID, From: p.replicas, To: withFirst(p.replicas, *p.nextLeader)})
		}
	}
	return reorders
}

// recordLateHandovers is for the starting moves whose partitions cannot be handed over beforehand, because Kafka would
// refuse a new order. It puts the next leader first in the move itself. It returns the moves to submit, and the
// partitions to elect leaders for once the moves have begun.
func (m moveState) recordLateHandovers(moves []placement.Move, handedOver []*partition) (toSubmit []placement.Move, toElect []*partition) {
	isHandedOver := map[*partition]bool{}
	for _, p := range handedOver {
		isHandedOver[p] = true
	}
	for _, move := range moves {
		if p := m.byID[move.PartitionID]; p.nextLeader != nil && !isHandedOver[p] {
			m.undo.recordOrder(p, move.To, *p.nextLeader)
			move.To = withFirst(move.To, *p.nextLeader)
			toElect = append(toElect, p)
		}
		toSubmit = append(toSubmit, move)
	}
	return toSubmit, toElect
}

// RestoreLeadership restores all the orders that TransferLeadership changed, and gives the broker one batch of the
// partitions that it is the preferred leader of. Kafka's automatic leader rebalancing would elect them all at once, and
// could take up to five minutes.
func (c *cluster) RestoreLeadership(ctx context.Context, id int32, undoLog system.UndoLog) (system.Readiness, error) {
	m, err := c.readMoveState(ctx, undoLog)
	if err != nil {
		return system.Readiness{}, err
	}
	handedOver := lists.Filter(m.partitions, func(p *partition) bool {
		change, _ := m.orderChangeOf(p)
		return slices.Contains(change.From, id) && !m.mayHaveMoved(p)
	})
	if err := c.restoreOrders(ctx, m, handedOver); err != nil {
		return system.Readiness{}, err
	}
	partitions := m.partitionsToLead(id)
	if len(partitions) == 0 {
		return system.Readiness{}, nil
	}
	pending := system.Pendingf("broker %d to lead its partitions of %s again", id, wording.Enumerate(topicsOf(partitions)))
	return pending, c.electPreferred(ctx, m.firstBatch(partitions))
}

// partitionsToLead returns the partitions that the given broker should lead but does not: it is their preferred leader,
// and its replicas of them are in sync.
func (v *view) partitionsToLead(id int32) []*partition {
	return lists.Filter(v.partitions, func(p *partition) bool { return p.replicas[0] == id && v.awaitsPreferredLeader(p) })
}

// giveLeadershipBack gives the first batch of the partitions their original orders and their preferred leaders. The
// partitions in alsoElect are part of the same election.
func (c *cluster) giveLeadershipBack(ctx context.Context, m moveState, partitions []*partition, alsoElect ...*partition) error {
	batch := m.firstBatch(partitions)
	if err := c.restoreOrders(ctx, m, batch); err != nil {
		return err
	}
	return c.electPreferred(ctx, append(batch, alsoElect...))
}

// electPreferred elects the partitions' first replicas. It ignores the errors that mean only that the view was stale:
// the replica leads already or is out of sync, or the topic has been deleted.
func (c *cluster) electPreferred(ctx context.Context, partitions []*partition) error {
	if len(partitions) == 0 {
		return nil // Kafka would take an empty list to mean every partition
	}
	indexes := map[string][]int32{}
	for _, p := range partitions {
		indexes[p.Topic] = append(indexes[p.Topic], p.Index)
	}
	request := kmsg.NewPtrElectLeadersRequest() // its default type is the preferred election
	for topic, ofTopic := range sortedByKey(indexes) {
		request.Topics = append(request.Topics, kmsg.ElectLeadersRequestTopic{Topic: topic, Partitions: ofTopic})
	}
	answer, err := request.RequestWith(ctx, c.client)
	if err == nil {
		err = kerr.ErrorForCode(answer.ErrorCode)
	}
	if err != nil {
		return fmt.Errorf("electing preferred leaders: %w", recordUnansweredOnTimeout(ctx, err))
	}
	for _, topic := range answer.Topics {
		for _, result := range topic.Partitions {
			refusal := recordUnansweredOnTimeout(ctx, kerr.ErrorForCode(result.ErrorCode))
			isHarmless := errors.Is(refusal, kerr.ElectionNotNeeded) || errors.Is(refusal, kerr.PreferredLeaderNotAvailable) ||
				errors.Is(refusal, kerr.UnknownTopicOrPartition)
			if refusal != nil && !isHarmless {
				err = cmp.Or(err, fmt.Errorf("electing the preferred leader of %s/%d: %w", topic.Topic, result.Partition, refusal))
			}
		}
	}
	return err
}
