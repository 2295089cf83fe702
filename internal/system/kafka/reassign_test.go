package kafka

import (
	"context"
	"encoding/json"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/placement"
	"github.com/decant/decant/internal/system"
)

// fakeUndoLog has at most one entry, the assignment of orders/0. Save returns saveErr.
type fakeUndoLog struct {
	assignment *placement.TemporaryAssignment
	saveErr    error
}

func (l fakeUndoLog) Load(entries any) error {
	if l.assignment == nil {
		return nil
	}
	const ordersID = "01000000000000000000000000000000"
	encoded, err := json.Marshal(undoEntries{Assignments: map[string]map[int32]placement.TemporaryAssignment{ordersID: {0: *l.assignment}}})
	return errors.Join(err, json.Unmarshal(encoded, entries))
}

func (l fakeUndoLog) Save(context.Context, any) error { return l.saveErr }

// captureReassignments makes the brokers report the given moves of orders/0. It returns a channel of the reassignments
// that they receive.
func (peers *fakePeers) captureReassignments(moves ...kmsg.ListPartitionReassignmentsResponseTopicPartition) <-chan *kmsg.AlterPartitionAssignmentsRequest {
	sent := make(chan *kmsg.AlterPartitionAssignmentsRequest, 8)
	peers.override = func(broker *scriptedBroker, request kmsg.Request) kmsg.Response {
		switch request := request.(type) {
		case *kmsg.MetadataRequest:
			if len(request.Topics) > 0 && *request.Topics[0].Topic == "orders" {
				return new(*broker.metadata)
			}
		case *kmsg.ListPartitionReassignmentsRequest:
			return &kmsg.ListPartitionReassignmentsResponse{Topics: []kmsg.ListPartitionReassignmentsResponseTopic{{Topic: "orders", Partitions: moves}}}
		case *kmsg.AlterPartitionAssignmentsRequest:
			sent <- request
			return request.ResponseKind()
		}
		return nil
	}
	return sent
}

func TestRecommissionCancelsOnlyDecantsMovesAndDropsNoNeededReplica(t *testing.T) {
	ours := &placement.TemporaryAssignment{From: []int32{1, 2}, To: []int32{1, 3}}
	for name, c := range map[string]struct {
		assignment *placement.TemporaryAssignment
		inSync     []int32
		cancelled  bool
	}{
		"the new replica is behind":              {ours, []int32{1, 2}, true},
		"all three are in sync":                  {ours, []int32{1, 2, 3}, true},
		"an old and the new one are behind":      {ours, []int32{1}, true},
		"the new one is in sync, an old one not": {ours, []int32{1, 3}, false},
		"Decant never moved it":                  {nil, []int32{1, 2}, false},
		"somebody has sent it elsewhere":         {&placement.TemporaryAssignment{From: []int32{1, 2}, To: []int32{1, 4}}, []int32{1, 2}, false},
	} {
		t.Run(name, func(t *testing.T) {
			peers := newFakePeers()
			peers.each(func(b *scriptedBroker) { b.orders().Replicas, b.orders().ISR = []int32{1, 3, 2}, c.inSync })
			sent := peers.captureReassignments(kmsg.ListPartitionReassignmentsResponseTopicPartition{Replicas: []int32{1, 3, 2}, AddingReplicas: []int32{3}, RemovingReplicas: []int32{2}})
			_, err := peers.connect(t).Recommission(t.Context(), 2, fakeUndoLog{assignment: c.assignment})
			require.NoError(t, err)
			require.Equal(t, c.cancelled, len(sent) > 0)
			if c.cancelled {
				assert.Nil(t, (<-sent).Topics[0].Partitions[0].Replicas)
			}
		})
	}
}

func TestAMoveStartsOnlyFromAStableAssignmentAndAfterItIsRecorded(t *testing.T) {
	move := placement.Move{PartitionID: ordersZero, From: []int32{1, 2}, To: []int32{1, 3}}
	for name, c := range map[string]struct {
		change func(*fakePeers, moveState)
		store  fakeUndoLog
		starts bool
	}{
		"nothing is in the way":        {starts: true},
		"the assignment is changing":   {change: func(_ *fakePeers, p moveState) { p.byID[ordersZero].isReassigning = true }},
		"a broker shows another":       {change: func(peers *fakePeers, _ moveState) { peers.byHost["two"].orders().Replicas = []int32{1, 2, 4} }},
		"the undo log cannot be saved": {store: fakeUndoLog{saveErr: errors.New("the lock is gone")}},
	} {
		t.Run(name, func(t *testing.T) {
			undo, err := loadUndoEntries(c.store)
			require.NoError(t, err)
			peers, orders := newFakePeers(), stablePartition(1, 2)
			p := moveState{view: viewOf([]int32{1, 2}, orders), undo: undo, byID: map[observed.PartitionID]*partition{ordersZero: orders}}
			if c.change != nil {
				c.change(peers, p)
			}
			sent := peers.captureReassignments()
			_, err = peers.connect(t).startMoves(t.Context(), p, []placement.Move{move}, system.MoveOptions{})
			require.Equal(t, c.store.saveErr, err)
			require.Equal(t, c.starts, len(sent) > 0)
			if c.starts {
				request := <-sent
				assert.Equal(t, move.To, request.Topics[0].Partitions[0].Replicas)
				assert.False(t, request.AllowReplicationFactorChange)
			}
		})
	}
}

func TestAMoveThatALaggingBrokerStillShowsCountsAsChanging(t *testing.T) {
	peers := newFakePeers()
	peers.each(func(b *scriptedBroker) { b.orders().Replicas = []int32{1, 3, 2} })
	for assignment, changing := range map[*placement.TemporaryAssignment]bool{{From: []int32{1, 2}, To: []int32{1, 3}}: true, nil: false} {
		p, err := peers.connect(t).readMoveState(t.Context(), fakeUndoLog{assignment: assignment})
		require.NoError(t, err)
		assert.Equal(t, changing, p.byID[ordersZero].isReassigning)
	}
}
