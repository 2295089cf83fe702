package link_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/brokers/brokerstest"
)

// With broker ids of ten digits, 800 partitions need a list of 35,000 characters, and Kafka takes 32,767.
func TestAWideTopicIsMovedAndMovedBackUnderAThrottle(t *testing.T) {
	const first = 1_000_000_000
	brokerstest.Run(t, brokers.Options{Kind: brokers.Kafka, FirstID: first}, 3, func(t *testing.T, r *brokerstest.Fixture) {
		require.NoError(t, r.CreateTopic(brokers.Topic{Name: "wide", Partitions: 800, Replicas: 3}))
		r.StartPod("broker-3")
		r.Advance(time.Minute)
		c, ctx, before := connect(t, r), t.Context(), r.Metadata()
		finish := func(pass func() (system.Movement, error)) {
			r.AdvanceUntil(func() bool {
				r.Advance(5 * time.Second)
				movement, err := pass()
				require.NoError(t, err)
				require.Empty(t, movement.Obstacles)
				return movement.Done
			})
		}
		finish(func() (system.Movement, error) { return c.Evacuate(ctx, first, c.terms(first)) })
		finish(func() (system.Movement, error) { return c.RestorePlacement(ctx, nil, c.terms(first)) })
		require.NoError(t, c.Unthrottle(ctx, c))
		assert.Empty(t, r.ActiveChanges())
		for i, p := range before.Partitions {
			assert.Equal(t, p.Replicas, r.Partition(i).Replicas)
		}
	})
}
