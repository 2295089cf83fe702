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

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/placement"
	"github.com/decant/decant/internal/system"
)

// moveState is what each call that moves replicas or leadership reads at its start: the view of the cluster, and the undo
// log.
type moveState struct {
	*view
	undo *undoEntries
	byID map[observed.PartitionID]*partition
	// readAt is when the view had been read, and readTook is how long that took.
	readAt   time.Time
	readTook time.Duration
	// endsTogether is true for the pairs whose moves should end at the same time. Only startMoves sets it.
	endsTogether map[brokerPair]bool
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
		undo.hideTemporaryOrder(partition)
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
	receivers := partition.adding
	switch {
	case len(partition.adding)+len(partition.removing) > 0:
	case partition.isReassigning:
		receivers = partition.replicas // the move began or ended while the view was being read
	default:
		progress.BytesLeft += partition.bytes
	}
	for _, id := range receivers {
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
		wasOnBroker := func(p *partition) bool {
			assignment, _ := m.undo.assignment(p)
			return slices.Contains(assignment.From, id) && !overlaps(p.replicas, options.Evacuation.Leaving)
		}
		if partitions := lists.Filter(m.toGiveBack(nil), wasOnBroker); len(partitions) > 0 {
			return progress, c.giveLeadershipBack(ctx, m, partitions)
		}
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
	for _, partition := range m.partitions {
		assignment, _ := m.undo.assignment(partition)
		switch {
		case len(assignment.Original) == 0:
		case partition.isReassigning:
			m.addRemaining(&progress, partition)
		case assignment.Matches(partition.replicas):
			assignments[partition.PartitionID] = assignment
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
	}
	if err := c.restoreOrders(ctx, m, m.partitions); err != nil {
		return progress, err
	}
	var wrongLeader []*partition
	for _, partition := range m.partitions {
		_, wasMoved := assignments[partition.PartitionID]
		_, wasHandedOver := m.orderChangeOf(partition)
		if partition.temporaryOrder != nil && !partition.isReassigning {
			stranded = append(stranded, partition.Topic)
		} else if (wasMoved || wasHandedOver) && m.awaitsPreferredLeader(partition) {
			wrongLeader = append(wrongLeader, partition)
		}
	}
	if len(wrongLeader) > 0 {
		return progress, c.electPreferred(ctx, m.firstBatch(wrongLeader))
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

// startMoves starts as many of the moves as the limits allow, and returns any obstacles. It first hands over the
// partitions whose leaders the moves would remove. It saves the undo log before it changes anything in Kafka.
func (c *cluster) startMoves(ctx context.Context, m moveState, moves []placement.Move, options system.MoveOptions) ([]string, error) {
	c.watchEndingMoves(m, options.Throttle, nil)
	toGiveBack := m.toGiveBack(moves)
	waiting := slices.DeleteFunc(moves, func(move placement.Move) bool { return m.byID[move.PartitionID].isReassigning })
	if options.IsPaced || options.Throttle == 0 { // a fixed throttle could be below the writes to all those partitions
		m.endsTogether = m.pairsThatEndTogether(waiting)
	}
	m.planHandovers(waiting)
	moves = m.limitMoves(waiting, options.PollInterval)
	// Leadership goes back once a batch is full, or else in the next election that happens anyway.
	if len(toGiveBack) >= m.leaderBatchSize() && len(m.nextBatchBeforeMoves(moves, waiting)) == 0 {
		if err := c.giveLeadershipBack(ctx, m, toGiveBack); err != nil {
			return nil, err
		}
	}
	if len(moves) == 0 {
		return nil, nil
	}
	moves, throttle, obstacles, err := c.planThrottle(ctx, m, moves, options)
	if err != nil {
		return nil, err
	}
	batch := m.nextBatchBeforeMoves(moves, waiting)
	m.recordPartitionCounts(moves)
	for _, move := range moves {
		m.undo.recordMove(m.byID[move.PartitionID], move, options.Final)
	}
	reorders := m.recordHandovers(batch)
	moves, toElect := m.recordLateHandovers(moves, batch)
	if agreed, err := c.brokersAgreeOn(ctx, m, slices.Concat(reorders, moves)); err != nil || !agreed {
		return nil, err
	}
	if err := m.undo.save(ctx); err != nil {
		return nil, err
	}
	if len(batch) > 0 {
		// A partition whose new order Kafka refuses keeps its leader until its move ends.
		if _, err := c.submitMoves(ctx, reorders); err != nil {
			return nil, err
		}
		if err := c.giveLeadershipBack(ctx, m, toGiveBack, batch...); err != nil {
			return nil, err
		}
	}
	if err := c.applyThrottle(ctx, throttle); err != nil {
		return nil, err
	}
	refusals, err := c.reassign(ctx, moves)
	if err == nil {
		c.watchEndingMoves(m, options.Throttle, moves)
		err = c.electPreferred(ctx, toElect)
	}
	return append(obstacles, refusals...), err
}

// brokersAgreeOn reports whether every live broker shows the same replicas as m for the moves' partitions. A broker that
// has not yet seen the end of somebody else's move shows both the old and the new replicas. A move that was planned from
// that answer would keep all of them.
func (c *cluster) brokersAgreeOn(ctx context.Context, m moveState, moves []placement.Move) (bool, error) {
	if len(moves) == 0 {
		return true, nil
	}
	from, topics := map[observed.PartitionID][]int32{}, sets.New[string]()
	for _, move := range moves {
		from[move.PartitionID] = m.byID[move.PartitionID].actualReplicas()
		topics.Insert(move.Topic)
	}
	for _, id := range m.liveIDs() {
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
func (c *cluster) reassign(ctx context.Context, moves []placement.Move) (messages []string, _ error) {
	refusals, err := c.submitMoves(ctx, moves)
	for _, move := range moves {
		if refusal := refusals[move.PartitionID]; refusal != nil && len(messages) < 3 {
			messages = append(messages, fmt.Sprintf("Kafka refuses to reassign %s: %v", move.PartitionID, refusal))
		}
	}
	return messages, err
}

// submitMoves submits the moves, and returns Kafka's refusals.
func (c *cluster) submitMoves(ctx context.Context, moves []placement.Move) (map[observed.PartitionID]error, error) {
	refusals := map[observed.PartitionID]error{}
	for chunk := range slices.Chunk(moves, maxMoves) {
		if err := c.alterAssignments(ctx, chunk, refusals); err != nil {
			return nil, err
		}
	}
	return refusals, nil
}

func (c *cluster) alterAssignments(ctx context.Context, moves []placement.Move, refusals map[observed.PartitionID]error) error {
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
		return fmt.Errorf("reassigning partitions: %w", recordUnansweredOnTimeout(ctx, err))
	}
	for _, topic := range answer.Topics {
		for _, partition := range topic.Partitions {
			err := recordUnansweredOnTimeout(ctx, errorOf(partition.ErrorCode, partition.ErrorMessage))
			isHarmless := errors.Is(err, kerr.NoReassignmentInProgress) || errors.Is(err, kerr.UnknownTopicOrPartition)
			if err != nil && !isHarmless {
				refusals[observed.PartitionID{Topic: topic.Topic, Index: partition.Partition}] = err
			}
		}
	}
	return nil
}
