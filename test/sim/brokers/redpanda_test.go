package brokers_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/brokers/brokerstest"
)

var redpanda = brokers.Options{Kind: brokers.Redpanda}

func TestRedpandaDrainsOnceThereIsRoomAndRefusesTheRemovedDisk(t *testing.T) {
	brokerstest.Run(t, redpanda, 3, func(t *testing.T, r *brokerstest.Rig) {
		require.NoError(t, r.Decommission(brokers.Decant, 0))
		require.ErrorIs(t, r.Decommission(brokers.Decant, 0), brokers.ErrRefused)
		r.Pass(time.Minute)
		require.Len(t, r.Remainder(0).Homeless, 6)

		r.Boot("broker-3")
		r.Until(r.Still)
		require.Equal(t, brokers.Holding{Broker: 0}, r.Holding(r.Disks["broker-0"]))
		require.Equal(t, 6*orders.Bytes, r.BytesMoved())
		require.ErrorIs(t, r.Decommission(brokers.Decant, 0), brokers.ErrNotFound)
		require.ErrorIs(t, r.Recommission(brokers.Decant, 0), brokers.ErrRefused)
		removed, err := r.Dial("broker-0")
		require.NoError(t, err)
		require.True(t, removed.Metadata(0).Members[0].Draining, "it answers from stale state")

		r.Shut("broker-0")
		r.Boot("broker-0")
		r.Pass(time.Minute)
		require.False(t, r.Processes["broker-0"].Ready())
		r.Wipe("broker-0")
		r.Boot("broker-0")
		r.Until(func() bool { return len(r.Holding(r.Disks["broker-0"]).Complete) == 4 })
		require.EqualValues(t, 4, r.BrokerIn("broker-0"))
	})
}

func TestRedpandaRecommissionCancelsTheMoves(t *testing.T) {
	brokerstest.Run(t, redpanda, 4, func(t *testing.T, r *brokerstest.Rig) {
		require.NoError(t, r.Decommission(brokers.Decant, 0))
		r.Until(func() bool { return r.Partition(0).Moving() })
		require.NoError(t, r.Recommission(brokers.Person, 0))
		require.Empty(t, r.Marks())
		require.ElementsMatch(t, []int32{0, 1, 2}, r.Partition(0).Replicas)
	})
}

func TestRedpandaKeepsAGhostWhoseFlagOnlyANewChartClears(t *testing.T) {
	for _, old := range []bool{false, true} {
		brokerstest.Run(t, brokers.Options{Kind: brokers.Redpanda, OldChart: old}, 3, func(t *testing.T, r *brokerstest.Rig) {
			r.Shut("broker-0")
			require.Equal(t, []brokers.Mark{{Verb: brokers.EnterMaintenance, Subject: "broker 0", By: brokers.Hook}}, r.Marks())
			require.ErrorIs(t, r.Maintain(brokers.Person, 1, true), brokers.ErrRefused)
			r.Pass(time.Minute)
			r.Wipe("broker-0")
			r.Boot("broker-0")
			r.Pass(time.Minute)
			require.Equal(t, []int32{0}, r.Down())
			require.Equal(t, !old, r.Still())

			require.NoError(t, r.Decommission(brokers.Person, 0))
			r.Until(r.Healthy)
			require.Len(t, r.Holding(r.Disks["broker-0"]).Complete, 6)
			require.Empty(t, r.Marks())
		})
	}
}

func TestRedpandaHooksWaitForTheSlotAndClearTheFlag(t *testing.T) {
	brokerstest.Run(t, redpanda, 3, func(t *testing.T, r *brokerstest.Rig) {
		require.NoError(t, r.Maintain(brokers.Person, 1, true))
		require.Equal(t, 45*time.Second, r.Until(r.Processes["broker-0"].Stop))
		r.Boot("broker-0")
		r.Until(r.Healthy)
		r.Shut("broker-1")
		r.Boot("broker-1")
		r.Until(r.Still)
	})
}

func TestRedpandaNeedsMajorities(t *testing.T) {
	brokerstest.Run(t, redpanda, 3, func(t *testing.T, r *brokerstest.Rig) {
		r.Lag("broker-1", true)
		r.Pass(time.Second)
		require.Empty(t, r.Unavailable())
		outage := r.IfStopped("broker-2")
		require.Len(t, outage.Foreseeable, 4, "broker 1 leads the other two")
		require.False(t, outage.LosesMajority)

		r.Processes["broker-1"].Kill()
		r.Processes["broker-2"].Isolate(true)
		r.Pass(time.Minute)
		require.False(t, r.HasMajority())
		require.Len(t, r.Unavailable(), 6)
		require.False(t, r.Processes["broker-0"].Ready())

		r.Heal()
		r.Boot("broker-1")
		r.Processes["broker-2"].Isolate(false)
		r.Until(r.Healthy)
		require.Empty(t, r.Lost())
	})
}
