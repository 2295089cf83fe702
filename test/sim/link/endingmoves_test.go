package link_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/brokers/brokerstest"
)

func followerListOfOrders(f *brokerstest.Fixture) string {
	answer, _ := must(f.Kafka.DialAny()).Answer(&kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "orders", ConfigNames: []string{"follower.replication.throttled.replicas"},
	}}}, 0)
	return *answer.(*kmsg.DescribeConfigsResponse).Resources[0].Configs[0].Value
}

func TestAReplicaIsUnthrottledWhenItsMoveEndsAndNoSooner(t *testing.T) {
	brokerstest.Run(t, kafka, 3, func(t *testing.T, f *brokerstest.Fixture) {
		f.StartPod("broker-3")
		f.Advance(time.Minute)
		c, ctx := connect(t, f), t.Context()
		watcher, options := c.Cluster.(system.MoveEndWatcher), c.moveOptions(0)
		must(c.ContinueDecommission(ctx, 0, options))
		assert.False(t, must(watcher.UnthrottleEndedMoves(ctx)), "no move is near its end")

		f.Advance(20 * time.Second)
		must(c.ContinueDecommission(ctx, 0, options))
		require.True(t, must(watcher.UnthrottleEndedMoves(ctx)))
		assert.Equal(t, "1:3,2:3", followerListOfOrders(f))

		require.NoError(t, f.Kafka.CancelMove(brokers.Person, f.Partition(1).PartitionID))
		require.True(t, must(watcher.UnthrottleEndedMoves(ctx)))
		assert.Equal(t, "2:3", followerListOfOrders(f))

		f.AdvanceUntil(func() bool { return !f.Partition(2).Moving() })
		assert.False(t, must(watcher.UnthrottleEndedMoves(ctx)))
		assert.Empty(t, followerListOfOrders(f))
	})
}
