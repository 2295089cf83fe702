package link_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/brokers/brokerstest"
)

var newKafka = brokers.Options{Kind: brokers.Kafka, NewKafka: true}

// evacuate calls ContinueDecommission once for each broker, and returns the brokers that the controller then sees as cordoned.
func (c *client) evacuate(t *testing.T, leaving ...int32) []int32 {
	for _, id := range leaving {
		must(c.ContinueDecommission(t.Context(), id, system.MoveOptions{Evacuation: model.Evacuation{Leaving: leaving}, UndoLog: c}))
	}
	c.fixture.Advance(time.Second)
	return c.fixture.Kafka.Cordoned()
}

func (c *client) uncordon(t *testing.T) string {
	return must(c.Uncordon(t.Context(), c)).Pending
}

func TestALeavingBrokerIsCordonedOnlyIfTheOthersSuffice(t *testing.T) {
	for name, c := range map[string]struct {
		options           brokers.Options
		size              int
		prepare           func(*brokerstest.Fixture)
		leaving, cordoned []int32
	}{
		"three remain":            {newKafka, 4, nil, []int32{0}, []int32{0}},
		"two remain":              {newKafka, 3, nil, []int32{0}, nil},
		"two leave, three remain": {newKafka, 5, nil, []int32{0, 1}, []int32{0, 1}},
		"two leave, two remain":   {newKafka, 4, nil, []int32{0, 1}, nil},
		"Kafka 4.0":               {kafka, 4, nil, []int32{0}, nil},
		"an old metadata version": {brokers.Options{Kind: brokers.Kafka, NewKafka: true, OldMetadata: true}, 4, nil, []int32{0}, nil},
		"a topic has four replicas": {newKafka, 4, func(f *brokerstest.Fixture) {
			_ = f.CreateTopic(brokers.Topic{Name: "wide", Partitions: 1, Replicas: 4})
		}, []int32{0}, nil},
		"only a default asks for three": {newKafka, 3, func(f *brokerstest.Fixture) {
			_ = f.Kafka.DeleteTopic(brokerstest.Orders.Name)
		}, []int32{0}, nil},
		"one of three is down":     {newKafka, 4, func(f *brokerstest.Fixture) { f.StopPod("broker-3") }, []int32{0}, nil},
		"one of three is cordoned": {newKafka, 4, func(f *brokerstest.Fixture) { _ = f.Kafka.Cordon(3, true) }, []int32{0}, []int32{3}},
	} {
		t.Run(name, func(t *testing.T) {
			brokerstest.Run(t, c.options, c.size, func(t *testing.T, f *brokerstest.Fixture) {
				if c.prepare != nil {
					c.prepare(f)
				}
				client := connect(t, f)
				assert.Equal(t, c.cordoned, client.evacuate(t, c.leaving...))
				if c.cordoned == nil {
					assert.NotContains(t, string(client.undoLog), "cordons", "no cordon was attempted")
				}
			})
		})
	}
}

func TestCordonIsRestoredOrLiftedAsTheClusterChanges(t *testing.T) {
	brokerstest.Run(t, newKafka, 4, func(t *testing.T, f *brokerstest.Fixture) {
		c := connect(t, f)
		require.NotEmpty(t, c.evacuate(t, 0))
		require.NoError(t, f.Kafka.Cordon(0, false))
		assert.NotEmpty(t, c.evacuate(t, 0), "Strimzi removes it at each reconciliation")
		f.StopPod("broker-3")
		assert.Empty(t, c.evacuate(t, 0), "too few others are left")
		f.StartPod("broker-3")
		f.Advance(time.Minute)
		assert.NotEmpty(t, c.evacuate(t, 0))
	})
}

func TestCordonSetByAPersonIsKept(t *testing.T) {
	for _, personFirst := range []bool{true, false} {
		brokerstest.Run(t, newKafka, 4, func(t *testing.T, f *brokerstest.Fixture) {
			c := connect(t, f)
			if !personFirst {
				c.evacuate(t, 0)
			}
			require.NoError(t, f.Kafka.Cordon(0, true))
			f.AdvanceUntil(func() bool {
				return must(c.ContinueDecommission(t.Context(), 0, system.MoveOptions{Evacuation: c.moveOptions(0).Evacuation, UndoLog: c})).Done
			})
			must(c.Recommission(t.Context(), 0, c))
			assert.Empty(t, c.uncordon(t))
			assert.Equal(t, []brokers.ActiveChange{{Verb: brokers.Cordon, Subject: "broker 0", By: brokers.Person}}, f.ActiveChanges())
		})
	}
}

func TestCordonSurvivesANewDiskAndIsLiftedBeforeReplicasReturn(t *testing.T) {
	brokerstest.Run(t, newKafka, 4, func(t *testing.T, f *brokerstest.Fixture) {
		c, ctx, before := connect(t, f), t.Context(), f.Metadata()
		f.AdvanceUntil(func() bool { return must(c.ContinueDecommission(ctx, 0, c.moveOptions(0))).Done })
		require.NoError(t, c.Unthrottle(ctx, c))
		f.StopPod("broker-0")
		f.Wipe("broker-0")
		assert.Contains(t, must(c.RestorePlacement(ctx, nil, c.moveOptions(0))).Obstacles[0], "broker 0 to run")

		f.StartPod("broker-0")
		f.Advance(time.Minute)
		require.Equal(t, []int32{0}, f.Kafka.Cordoned())
		c.lag = 10 * time.Second
		f.AdvanceUntil(func() bool {
			movement := must(c.RestorePlacement(ctx, nil, c.moveOptions(0)))
			require.Empty(t, movement.Stranded, "a lagging read of Decant's own cordon is not somebody else's")
			return movement.Done
		})
		require.NoError(t, c.Unthrottle(ctx, c))
		assert.Empty(t, f.ActiveChanges())
		for i, p := range before.Partitions {
			assert.Equal(t, p.Replicas, f.Partition(i).Replicas)
		}
	})
}

func TestACordonIsLiftedThoughTheBrokerDoesNotShowItYet(t *testing.T) {
	brokerstest.Run(t, newKafka, 4, func(t *testing.T, f *brokerstest.Fixture) {
		c := connect(t, f)
		c.lag, c.losesReply = 10*time.Second, true
		require.ErrorContains(t, c.Decommission(t.Context(), 0, c.moveOptions(0)), "lost")
		require.NotEmpty(t, f.ActiveChanges())
		c.losesReply = false
		c.uncordon(t)
		assert.Empty(t, f.ActiveChanges())
	})
}

func TestCordonOfAnUnregisteredBrokerBlocksNothing(t *testing.T) {
	brokerstest.Run(t, newKafka, 4, func(t *testing.T, f *brokerstest.Fixture) {
		c := connect(t, f)
		f.AdvanceUntil(func() bool { return must(c.ContinueDecommission(t.Context(), 3, c.moveOptions(3))).Done })
		f.StopPod("broker-3")
		require.NotEmpty(t, c.uncordon(t))
		require.NoError(t, c.Unregister(t.Context(), 3))
		assert.Empty(t, c.uncordon(t))
	})
}
