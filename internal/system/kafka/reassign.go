package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/placement"
	"github.com/decant/decant/internal/system"
)

// moveState is what ContinueDecommission, RestorePlacement and Recommission read at the start of each call: the view of the
// cluster, and the undo log.
type moveState struct {
	*view
	undo *undoEntries
	byID map[observed.PartitionID]*partition
	// readAt is when the view had been read, and readTook is how long that took.
	readAt   time.Time
	readTook time.Duration
}

func (c *cluster) readMoveState(ctx context.Context, undoLog system.UndoLog) (moveState, error) {
	undo, err := loadUndoEntries(undoLog)
	if err != nil {
		return moveState{}, err
	}
	began := time.Now()
	v, err := c.readView(ctx)
	if err != nil {
		return moveState{}, err
	}
	m := moveState{view: v, undo: undo, byID: map[observed.PartitionID]*partition{}, readAt: time.Now(), readTook: time.Since(began)}
	for _, partition := range v.partitions {
		m.byID[partition.PartitionID] = partition
		// A broker with stale metadata may still list both the old and the new replicas of a move that the controller
		// has finished. Treat such a partition as still moving.
		if assignment, recorded := undo.assignment(partition); recorded && len(partition.adding) == 0 && assignment.IsHalfApplied(partition.replicas) {
			partition.isReassigning, partition.removing = true, without(assignment.From, assignment.To)
		}
	}
	return m, nil
}

// isDecantsMove reports whether a partition is being moved to the brokers that Decant chose.
func (m moveState) isDecantsMove(p *partition) bool {
	assignment, recorded := m.undo.assignment(p)
	return recorded && len(p.removing) > 0 && slices.Equal(assignment.To, p.finalReplicas())
}

// addRemaining adds a partition, and the bytes that it has yet to copy, to progress.
func (m moveState) addRemaining(progress *system.MoveStatus, partition *partition) {
	progress.ReplicasLeft++
	if len(partition.adding) == 0 && len(partition.removing) == 0 {
		progress.BytesLeft += partition.bytes
	}
	for _, id := range partition.adding {
		progress.BytesLeft += m.bytesToCopy(partition, id)
	}
}

func (c *cluster) Decommission(ctx context.Context, id int32, options system.MoveOptions) error {
	_, err := c.ContinueDecommission(ctx, id, options)
	return err
}

// ContinueDecommission starts moves off all the brokers in options.Evacuation.Leaving, but reports only what remains on the broker
// with the given id. It examines every partition on each call, because Kafka keeps placing new partitions on a broker
// that is not cordoned.
func (c *cluster) ContinueDecommission(ctx context.Context, id int32, options system.MoveOptions) (system.MoveStatus, error) {
	m, err := c.readMoveState(ctx, options.UndoLog)
	if err != nil {
		return system.MoveStatus{}, err
	}
	if err := c.reconcileCordon(ctx, m, id, options.Evacuation.Leaving); err != nil {
		return system.MoveStatus{}, err
	}
	var progress system.MoveStatus
	if err := c.dropExtraReplicas(ctx, m, options.Evacuation.Leaving, &progress); err != nil {
		return progress, err
	}
	isDroppingExtraReplicas := progress.ReplicasLeft > 0
	for _, partition := range m.partitions {
		if slices.Contains(partition.replicas, id) {
			m.addRemaining(&progress, partition)
		}
	}
	if progress.ReplicasLeft == 0 {
		err := m.checkStoredTopicsAreListed()
		return system.MoveStatus{Done: err == nil}, err
	}
	state := m.toObserved()
	moves, unmovable := placement.PlanEvacuation(state, options.Evacuation, options.MinFreePercent)
	progress.Obstacles = append(progress.Obstacles, state.Unhealthy...)
	if !isDroppingExtraReplicas {
		for _, blocker := range unmovable.Blockers("", "") {
			progress.Obstacles = append(progress.Obstacles, blocker.Message)
		}
	}
	refusals, err := c.startMoves(ctx, m, moves, options)
	progress.Obstacles = append(progress.Obstacles, refusals...)
	return progress, err
}

func (c *cluster) RestorePlacement(ctx context.Context, replacements []model.Replacement, options system.MoveOptions) (system.MoveStatus, error) {
	if readiness, err := c.Uncordon(ctx, options.UndoLog); err != nil || readiness.Pending != "" {
		return system.MoveStatus{Obstacles: []string{"the move waits for " + readiness.Pending}}, err
	}
	m, err := c.readMoveState(ctx, options.UndoLog)
	if err != nil {
		return system.MoveStatus{}, err
	}
	state := m.toObserved()
	progress := system.MoveStatus{Obstacles: state.Unhealthy}
	if err := c.dropExtraReplicas(ctx, m, nil, &progress); err != nil {
		return progress, err
	}
	assignments := map[observed.PartitionID]placement.TemporaryAssignment{}
	var wrongLeader []observed.PartitionID
	for _, partition := range m.partitions {
		assignment, _ := m.undo.assignment(partition)
		switch {
		case len(assignment.Original) == 0:
		case partition.isReassigning:
			m.addRemaining(&progress, partition)
		case assignment.Matches(partition.replicas):
			assignments[partition.PartitionID] = assignment
			if preferred := partition.replicas[0]; partition.leader != preferred && slices.Contains(partition.inSync, preferred) {
				wrongLeader = append(wrongLeader, partition.PartitionID)
			}
		}
	}
	moves, stranded := placement.Restore(state, assignments, placement.FinalBrokersOf(state, replacements), options.MinFreePercent)
	for _, move := range moves {
		m.addRemaining(&progress, m.byID[move.PartitionID])
	}
	switch {
	case progress.ReplicasLeft > 0:
		options.Final = false // keep these moves in the undo log, so the next call can check them and restore their leaders
		refusals, err := c.startMoves(ctx, m, moves, options)
		progress.Obstacles = append(progress.Obstacles, refusals...)
		return progress, err
	case len(stranded) > 0 && !options.Final:
		obstacles, err := c.strimziCordonObstacles(ctx, m.view, assignments)
		progress.Obstacles = append(progress.Obstacles, obstacles...)
		if len(obstacles) == 0 {
			progress.Stranded = stranded
		}
		return progress, err
	case len(wrongLeader) > 0:
		return progress, c.electPreferred(ctx, wrongLeader)
	}
	if err := m.checkStoredTopicsAreListed(); err != nil {
		return progress, err
	}
	clear(m.undo.Assignments)
	clear(m.undo.PartitionCounts)
	clear(m.undo.Queues)
	return system.MoveStatus{Done: true, Stranded: stranded}, m.undo.save(ctx)
}

// Recommission cancels all of Decant's moves, and not only those off the given broker, because the moves of a wave are
// planned together. It also lifts the broker's cordon if the broker is up. RestorePlacement later reverses the moves
// that have finished, and lifts any remaining cordon. Recommission always returns false, because moving replicas never
// removes a Kafka broker.
func (c *cluster) Recommission(ctx context.Context, id int32, undoLog system.UndoLog) (bool, error) {
	m, err := c.readMoveState(ctx, undoLog)
	if err != nil {
		return false, err
	}
	var cancels []placement.Move
	for _, partition := range m.partitions {
		assignment, _ := m.undo.assignment(partition)
		// Cancelling drops the new replicas. That is unsafe if a new replica is in sync while an old one is not.
		safeToCancel := len(without(assignment.From, partition.inSync)) == 0 || !overlaps(partition.adding, partition.inSync)
		if m.isDecantsMove(partition) && safeToCancel {
			cancels = append(cancels, placement.Move{PartitionID: partition.PartitionID})
		}
	}
	refusals, err := c.reassign(ctx, cancels)
	if err == nil && len(refusals) > 0 {
		err = errors.New(refusals[0])
	}
	if _, reachable := m.disks[id]; err == nil && reachable {
		_, err = c.uncordon(ctx, m.undo, id)
	}
	return false, err
}

// startMoves starts as many of the moves as the limits allow, and returns any obstacles. It saves the undo log before
// it changes anything in Kafka.
func (c *cluster) startMoves(ctx context.Context, m moveState, moves []placement.Move, options system.MoveOptions) ([]string, error) {
	moves = slices.DeleteFunc(moves, func(move placement.Move) bool { return m.byID[move.PartitionID].isReassigning })
	moves = m.limitMoves(moves, minPollInterval)
	if len(moves) == 0 {
		return nil, nil
	}
	agreed, err := c.brokersAgreeOn(ctx, m.view, moves)
	if err != nil || !agreed {
		return nil, err
	}
	moves, throttle, obstacles, err := c.planThrottle(ctx, m, moves, options)
	if err != nil {
		return nil, err
	}
	m.recordPartitionCounts(moves)
	for _, move := range moves {
		m.undo.recordMove(m.byID[move.PartitionID], move, options.Final)
	}
	if err := m.undo.save(ctx); err != nil {
		return nil, err
	}
	if err := c.applyThrottle(ctx, throttle); err != nil {
		return nil, err
	}
	refusals, err := c.reassign(ctx, moves)
	return append(obstacles, refusals...), err
}

// brokersAgreeOn reports whether every live broker shows each move's From as the partition's current replicas. A broker
// that has not yet seen the end of somebody else's move shows both the old and the new replicas. A move that was
// planned from that answer would keep all of them.
func (c *cluster) brokersAgreeOn(ctx context.Context, v *view, moves []placement.Move) (bool, error) {
	from, topics := map[observed.PartitionID][]int32{}, sets.New[string]()
	for _, move := range moves {
		from[move.PartitionID] = move.From
		topics.Insert(move.Topic)
	}
	for _, id := range v.liveIDs() {
		brokerView, err := c.readMetadata(ctx, c.client.Broker(id), sets.List(topics)...)
		if err != nil {
			return false, err
		}
		for _, p := range brokerView.partitions {
			if replicas, willMove := from[p.PartitionID]; willMove && !slices.Equal(replicas, p.replicas) {
				return false, nil
			}
		}
	}
	return true, nil
}

// reassign submits the moves, and returns the first few of Kafka's refusals. A move with an empty To cancels the
// partition's reassignment.
func (c *cluster) reassign(ctx context.Context, moves []placement.Move) ([]string, error) {
	if len(moves) == 0 {
		return nil, nil
	}
	request := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	// Kafka 4.1 and later reject a change of replication factor unless this field is set. It is set only for the moves
	// of dropExtraReplicas, which shorten the list of replicas.
	request.AllowReplicationFactorChange = len(moves[0].To) < len(moves[0].From)
	topicIndexes := map[string]int{}
	for _, move := range moves {
		at, isListed := topicIndexes[move.Topic]
		if !isListed {
			at = len(request.Topics)
			topicIndexes[move.Topic] = at
			request.Topics = append(request.Topics, kmsg.AlterPartitionAssignmentsRequestTopic{Topic: move.Topic})
		}
		request.Topics[at].Partitions = append(request.Topics[at].Partitions,
			kmsg.AlterPartitionAssignmentsRequestTopicPartition{Partition: move.Index, Replicas: move.To})
	}
	answer, err := request.RequestWith(ctx, c.client)
	if err == nil {
		err = errorOf(answer.ErrorCode, answer.ErrorMessage)
	}
	if err != nil {
		return nil, fmt.Errorf("reassigning partitions: %w", recordUnansweredOnTimeout(ctx, err))
	}
	var refusals []string
	for _, topic := range answer.Topics {
		for _, partition := range topic.Partitions {
			err := recordUnansweredOnTimeout(ctx, errorOf(partition.ErrorCode, partition.ErrorMessage))
			isHarmless := errors.Is(err, kerr.NoReassignmentInProgress) || errors.Is(err, kerr.UnknownTopicOrPartition)
			if err != nil && !isHarmless && len(refusals) < 3 {
				refusals = append(refusals, fmt.Sprintf("Kafka refuses to reassign %s/%d: %v", topic.Topic, partition.Partition, err))
			}
		}
	}
	return refusals, nil
}

// electPreferred elects the preferred leaders of partitions, which must be sorted by topic. The list must not be empty,
// because Kafka would take that to mean every partition.
func (c *cluster) electPreferred(ctx context.Context, partitions []observed.PartitionID) error {
	request := kmsg.NewPtrElectLeadersRequest() // its default type is the preferred election
	for i, id := range partitions {
		if i == 0 || partitions[i-1].Topic != id.Topic {
			request.Topics = append(request.Topics, kmsg.ElectLeadersRequestTopic{Topic: id.Topic})
		}
		topic := &request.Topics[len(request.Topics)-1]
		topic.Partitions = append(topic.Partitions, id.Index)
	}
	answer, err := request.RequestWith(ctx, c.client)
	if err == nil {
		err = kerr.ErrorForCode(answer.ErrorCode)
	}
	if err != nil {
		return fmt.Errorf("electing preferred leaders: %w", err)
	}
	for _, topic := range answer.Topics {
		for _, result := range topic.Partitions {
			if err := kerr.ErrorForCode(result.ErrorCode); err != nil && !errors.Is(err, kerr.ElectionNotNeeded) {
				return fmt.Errorf("electing the preferred leader of %s/%d: %w", topic.Topic, result.Partition, err)
			}
		}
	}
	return nil
}
