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

// lentOrders is a quorum.Ledger that has at most a loan of orders/0, and cannot be saved if it is stuck.
type lentOrders struct {
	loan  *placement.TemporaryAssignment
	stuck error
}

func (l lentOrders) Load(entries any) error {
	if l.loan == nil {
		return nil
	}
	const ordersID = "01000000000000000000000000000000"
	encoded, err := json.Marshal(ledger{Loans: map[string]map[int32]placement.TemporaryAssignment{ordersID: {0: *l.loan}}})
	return errors.Join(err, json.Unmarshal(encoded, entries))
}

func (l lentOrders) Save(context.Context, any) error { return l.stuck }

// takeOrders has the witnesses show a move of orders/0, if there is one. It returns the reassignments that they are sent.
func (w *witnesses) takeOrders(moves ...kmsg.ListPartitionReassignmentsResponseTopicPartition) <-chan *kmsg.AlterPartitionAssignmentsRequest {
	sent := make(chan *kmsg.AlterPartitionAssignmentsRequest, 8)
	w.override = func(broker *scriptedBroker, request kmsg.Request) kmsg.Response {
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

func TestARecallCancelsOnlyOurOwnMoveAndDropsNoNeededReplica(t *testing.T) {
	ours := &placement.TemporaryAssignment{From: []int32{1, 2}, To: []int32{1, 3}}
	for name, c := range map[string]struct {
		loan      *placement.TemporaryAssignment
		inSync    []int32
		cancelled bool
	}{
		"the new replica is behind":            {ours, []int32{1, 2}, true},
		"all three are in sync":                {ours, []int32{1, 2, 3}, true},
		"an old and the new one are behind":    {ours, []int32{1}, true},
		"the new one stands in for an old one": {ours, []int32{1, 3}, false},
		"we never moved it":                    {nil, []int32{1, 2}, false},
		"somebody has sent it elsewhere":       {&placement.TemporaryAssignment{From: []int32{1, 2}, To: []int32{1, 4}}, []int32{1, 2}, false},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWitnesses()
			w.each(func(b *scriptedBroker) { b.orders().Replicas, b.orders().ISR = []int32{1, 3, 2}, c.inSync })
			sent := w.takeOrders(kmsg.ListPartitionReassignmentsResponseTopicPartition{Replicas: []int32{1, 3, 2}, AddingReplicas: []int32{3}, RemovingReplicas: []int32{2}})
			_, err := w.connect(t).Recommission(t.Context(), 2, lentOrders{loan: c.loan})
			require.NoError(t, err)
			require.Equal(t, c.cancelled, len(sent) > 0)
			if c.cancelled {
				assert.Nil(t, (<-sent).Topics[0].Partitions[0].Replicas)
			}
		})
	}
}

func TestAMoveStartsOnlyFromASettledAssignmentAndOnceItIsOnRecord(t *testing.T) {
	move := placement.Move{PartitionID: ordersZero, From: []int32{1, 2}, To: []int32{1, 3}}
	for name, c := range map[string]struct {
		change func(*witnesses, pass)
		store  lentOrders
		starts bool
	}{
		"nothing is in the way":       {starts: true},
		"the assignment is changing":  {change: func(_ *witnesses, p pass) { p.byID[ordersZero].unsettled = true }},
		"a broker shows another":      {change: func(w *witnesses, _ pass) { w.byHost["two"].orders().Replicas = []int32{1, 2, 4} }},
		"the ledger cannot be stored": {store: lentOrders{stuck: errors.New("the lock is gone")}},
	} {
		t.Run(name, func(t *testing.T) {
			book, err := openLedger(c.store)
			require.NoError(t, err)
			w, orders := newWitnesses(), settled(1, 2)
			p := pass{view: viewOf([]int32{1, 2}, orders), book: book, byID: map[observed.PartitionID]*partition{ordersZero: orders}}
			if c.change != nil {
				c.change(w, p)
			}
			sent := w.takeOrders()
			_, err = w.connect(t).start(t.Context(), p, []placement.Move{move}, 0, system.MoveOptions{})
			require.Equal(t, c.store.stuck, err)
			require.Equal(t, c.starts, len(sent) > 0)
			if c.starts {
				request := <-sent
				assert.Equal(t, move.To, request.Topics[0].Partitions[0].Replicas)
				assert.False(t, request.AllowReplicationFactorChange)
			}
		})
	}
}

func TestAMoveThatALaggingBrokerStillShowsIsUnsettled(t *testing.T) {
	w := newWitnesses()
	w.each(func(b *scriptedBroker) { b.orders().Replicas = []int32{1, 3, 2} })
	for loan, unsettled := range map[*placement.TemporaryAssignment]bool{{From: []int32{1, 2}, To: []int32{1, 3}}: true, nil: false} {
		p, err := w.connect(t).beginPass(t.Context(), lentOrders{loan: loan})
		require.NoError(t, err)
		assert.Equal(t, unsettled, p.byID[ordersZero].unsettled)
	}
}
