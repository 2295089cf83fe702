package brokers_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/brokers/brokerstest"
)

// The lab's Redpanda model has its own tests. These tests cover only how the simulation wraps it.

var redpanda = brokers.Options{Kind: brokers.Redpanda}

func TestRedpandaRecordsWhoMadeEachActiveChange(t *testing.T) {
	brokerstest.Run(t, redpanda, 3, func(t *testing.T, f *brokerstest.Fixture) {
		var writes []brokers.Write
		f.BeforeWrite = func(w brokers.Write) { writes = append(writes, w) }
		f.StopPod("broker-0")
		require.NoError(t, f.Throttle(brokers.Person, 1, 5))
		reply, err := f.Redpanda.Answer("broker-1", httptest.NewRequest(http.MethodPut, "/v1/brokers/2/decommission", nil), nil, 0)
		require.NoError(t, err)
		require.Equal(t, http.StatusOK, reply.Status)
		require.Equal(t, []brokers.ActiveChange{
			{Verb: brokers.Throttle, Subject: "cluster", By: brokers.Person},
			{Verb: brokers.EnterMaintenance, Subject: "broker 0", By: brokers.ChartHook},
			{Verb: brokers.Decommission, Subject: "broker 2", By: brokers.Decant},
		}, f.ActiveChanges())
		require.Equal(t, []brokers.Write{{Verb: brokers.Decommission, Broker: 2}}, writes)

		require.NoError(t, f.Throttle(brokers.Decant, 1, 7))
		require.Equal(t, brokers.Decant, f.ActiveChanges()[0].By)
	})
}

func TestRedpandaShowsAMoveAsTheUnionOfBothSets(t *testing.T) {
	brokerstest.Run(t, redpanda, 4, func(t *testing.T, f *brokerstest.Fixture) {
		was := f.Partition(0).Replicas
		free := 0 + 1 + 2 + 3 - was[0] - was[1] - was[2]
		require.NoError(t, f.Reassign(brokers.Person, firstPartition, []int32{free, was[1], was[2]}))
		require.Equal(t, brokers.Partition{
			PartitionID: firstPartition, Replicas: []int32{free, was[1], was[2], was[0]}, Adding: []int32{free}, Removing: was[:1],
			InSync: was, MinInSync: 2, Leader: was[0],
		}, *f.Partition(0))
		f.AdvanceUntil(f.HasNoActiveChanges)
		require.Equal(t, orders.Bytes, f.BytesMoved())
	})
}

func TestRedpandaLosesDataThatWasOnlyOnErasedDisks(t *testing.T) {
	brokerstest.Run(t, redpanda, 3, func(t *testing.T, f *brokerstest.Fixture) {
		require.Zero(t, f.IfStopped("broker-2"))
		require.Zero(t, f.IfLost(f.Disks["broker-2"]))
		f.SetLagging("broker-1", true)
		f.Advance(time.Second)
		outage := f.IfStopped("broker-2")
		require.Len(t, outage.BelowMinimum, 4, "broker 1 leads the other two")
		require.False(t, outage.LosesMajority)
		require.True(t, f.IfStopped("broker-0", "broker-2").LosesMajority)
		require.Len(t, f.IfLost(f.Disks["broker-2"]).BelowMinimum, 4)
		require.Len(t, f.IfLost(f.Disks["broker-0"], f.Disks["broker-2"]).LastCopy, 4)

		f.Wipe("broker-0")
		require.Empty(t, f.Lost())
		f.Wipe("broker-2")
		require.Len(t, f.Lost(), 4)
		require.Equal(t, []int32{0, 2}, f.Down())
	})
}
