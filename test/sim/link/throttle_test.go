package link_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/brokers/brokerstest"
)

// With ten-digit broker ids, 800 partitions need a throttled-replicas list of 35,000 characters, and Kafka accepts only
// 32,767.
func TestAWideTopicIsMovedAndMovedBackUnderAThrottle(t *testing.T) {
	const first = 1_000_000_000
	brokerstest.Run(t, brokers.Options{Kind: brokers.Kafka, FirstID: first}, 3, func(t *testing.T, f *brokerstest.Fixture) {
		require.NoError(t, f.CreateTopic(brokers.Topic{Name: "wide", Partitions: 800, Replicas: 3}))
		f.StartPod("broker-3")
		f.Advance(time.Minute)
		c, ctx, before := connect(t, f), t.Context(), f.Metadata()
		finish := func(pass func() (system.MoveStatus, error)) {
			f.AdvanceUntil(func() bool {
				f.Advance(5 * time.Second)
				movement, err := pass()
				require.NoError(t, err)
				require.Empty(t, movement.Obstacles)
				moving := lists.Filter(f.Metadata().Partitions, func(p brokers.Partition) bool { return p.Topic == "wide" && p.Moving() })
				require.LessOrEqual(t, len(moving), 200)
				return movement.Done
			})
		}
		finish(func() (system.MoveStatus, error) { return c.ContinueDecommission(ctx, first, c.moveOptions(first)) })
		finish(func() (system.MoveStatus, error) { return c.RestorePlacement(ctx, nil, c.moveOptions(first)) })
		require.NoError(t, c.Unthrottle(ctx, c))
		assert.Empty(t, f.ActiveChanges())
		for i, p := range before.Partitions {
			assert.Equal(t, p.Replicas, f.Partition(i).Replicas)
		}
	})
}
