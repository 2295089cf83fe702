package link_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/brokers/brokerstest"
	"github.com/decant/decant/upgrade"
)

// runPacedMove starts to empty broker 0 onto broker 3, on each system. pace sets a rate, and returns the load.
func runPacedMove(t *testing.T, ownRate int64, test func(t *testing.T, f *brokerstest.Fixture, c *client, pace func(upgrade.Rate) observed.Load)) {
	for _, options := range []brokers.Options{kafka, redpanda} {
		brokerstest.Run(t, options, 3, func(t *testing.T, f *brokerstest.Fixture) {
			require.NoError(t, f.CreateTopic(brokers.Topic{Name: "large", Partitions: 3, Replicas: 3, Bytes: 1 << 30}))
			f.StartPod("broker-3")
			f.Advance(2 * time.Minute)
			if ownRate > 0 {
				require.NoError(t, f.Throttle(brokers.Person, 3, ownRate))
				f.Advance(time.Minute)
			}
			c := connect(t, f)
			move := c.moveOptions(0)
			move.IsPaced = true
			pace := func(rate upgrade.Rate) (load observed.Load) {
				require.NoError(t, c.Cluster.(system.Pacer).Pace(t.Context(), c, func(read observed.Load) (upgrade.Rate, error) {
					load = read
					return rate, nil
				}))
				f.Advance(time.Second)
				return load
			}
			f.AdvanceUntil(func() bool {
				err := c.Decommission(t.Context(), 0, move) // Redpanda shows the decommission only after a moment
				f.Advance(time.Second)
				return err == nil && len(pace(1<<20).Throttled) > 0
			})
			test(t, f, c, pace)
		})
	}
}

func copiedBytes(load observed.Load) (bytes int64) {
	for _, replica := range load.Throttled {
		bytes += replica.Bytes
	}
	return bytes
}

func TestThePacedRateTakesEffectAndIsRestoredDespiteStaleReads(t *testing.T) {
	for _, ownRate := range []int64{0, 30 << 20} {
		runPacedMove(t, ownRate, func(t *testing.T, f *brokerstest.Fixture, c *client, pace func(upgrade.Rate) observed.Load) {
			copiedInAMinute := func(rate upgrade.Rate) int64 {
				pace(rate)
				before := copiedBytes(pace(rate))
				f.Advance(59 * time.Second)
				return copiedBytes(pace(rate)) - before
			}
			assert.InEpsilon(t, 4*copiedInAMinute(1<<20), copiedInAMinute(4<<20), 0.2)

			c.lag = 3 * time.Second
			for _, rate := range []upgrade.Rate{2 << 20, 3 << 20, 0, 5 << 20, 6 << 20} {
				load := pace(rate)
				assert.Empty(t, load.LeftAlone)
				if ownRate > 0 {
					assert.EqualValues(t, ownRate, load.Ceiling)
				}
			}
			require.NoError(t, c.Unthrottle(t.Context(), c))
			f.Advance(time.Minute)
			c.lag = 0
			limits, err := c.Cluster.(system.Pacer).ThrottleLimits(t.Context())
			require.NoError(t, err)
			assert.Equal(t, ownRate == 0, len(f.Metadata().Throttles) == 0, f.Metadata().Throttles)
			assert.True(t, ownRate == 0 || limits.Ceiling == upgrade.Rate(ownRate), limits)
		})
	}
}

func TestARateThatAPersonSetsDuringAPacedMoveStays(t *testing.T) {
	runPacedMove(t, 0, func(t *testing.T, f *brokerstest.Fixture, c *client, pace func(upgrade.Rate) observed.Load) {
		require.NoError(t, f.Throttle(brokers.Person, 3, 7<<20))
		f.Advance(15 * time.Second)
		persons := f.Metadata().Throttles
		load := pace(2 << 20)
		assert.Contains(t, load.LeftAlone, "somebody has changed")
		assert.EqualValues(t, 7<<20, load.LeftAloneRate)
		require.NoError(t, c.Unthrottle(t.Context(), c))
		f.Advance(time.Minute)
		assert.Equal(t, persons, f.Metadata().Throttles)
	})
}

func TestTheLoadNamesTheSendersTheReceiverAndABrokerThatIsDown(t *testing.T) {
	runPacedMove(t, 0, func(t *testing.T, f *brokerstest.Fixture, c *client, pace func(upgrade.Rate) observed.Load) {
		load := pace(1 << 20)
		require.Greater(t, len(load.Probes), 1)
		assert.Contains(t, lists.Map(load.Probes, func(p observed.Probe) int32 { return p.Broker }), int32(3))
		for _, probe := range load.Probes {
			_, err := c.Cluster.(system.Pacer).Probe(t.Context(), probe)
			assert.NoError(t, err)
		}
		assert.Empty(t, load.DownBrokers)

		f.StopPod("broker-1")
		f.Advance(time.Minute)
		assert.Equal(t, []int32{1}, pace(1<<20).DownBrokers)
	})
}

func TestALiftedLimitLeavesNoReplicaUnderALeftoverRateOnKafka(t *testing.T) {
	runPacedMove(t, 30<<20, func(t *testing.T, f *brokerstest.Fixture, c *client, pace func(upgrade.Rate) observed.Load) {
		if f.Kafka == nil {
			return // Redpanda's own rate applies to every move
		}
		require.NotEmpty(t, pace(0).Throttled)
		assert.Empty(t, pace(1<<20).Throttled)
		require.NotEmpty(t, pace(0).Throttled, "the replicas are listed again when the limit returns")

		unlimited := c.evacuationOfZero()
		unlimited.IsPaced = true
		f.AdvanceUntil(func() bool {
			require.Empty(t, followerListOfOrders(f), "later moves are not listed either")
			return isDone(c.ContinueDecommission(t.Context(), 0, unlimited))
		})
	})
}

func TestTheRateOfAnUnregisteredBrokerBlocksNothing(t *testing.T) {
	brokerstest.Run(t, kafka, 3, func(t *testing.T, f *brokerstest.Fixture) {
		f.StartPod("broker-3")
		f.Advance(time.Minute)
		c, ctx := connect(t, f), t.Context()
		require.NoError(t, c.Decommission(ctx, 0, c.moveOptions(0)))
		f.StopPod("broker-3")
		f.Advance(time.Minute)
		must(c.Recommission(ctx, 0, c))
		f.Advance(time.Minute)
		require.ErrorContains(t, c.Unthrottle(ctx, c), "restoring the throttle of broker 3")
		require.NoError(t, c.Unregister(ctx, 3))
		require.NoError(t, c.Unthrottle(ctx, c))

		f.StartPod("broker-3")
		f.Advance(time.Minute)
		require.NoError(t, c.Unthrottle(ctx, c))
		assert.Empty(t, f.Metadata().Throttles, "the rate is restored if the broker returns after all")
	})
}
