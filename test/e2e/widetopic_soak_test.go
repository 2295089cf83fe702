//go:build soak

package e2e

import (
	"cmp"
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/upgrade"
)

// The entries for 1,800 moving partitions would make a throttle list of over 32,767 characters, which Kafka refuses.
// The abort comes once that many replicas have moved. One run then meets the limit three times: in the move, in the
// move back, and when the entries are removed from somebody else's list.
func TestThrottlingATopicWithThousandsOfPartitions(t *testing.T) {
	// This many partitions keep both processors busy. As a parallel subtest, it runs before the other tests and not at
	// the same time.
	t.Run("alone", moveAWideTopicAndAbort)
}

func moveAWideTopicAndAbort(t *testing.T) {
	const partitions = 5000
	k := newKafkaRunner(t, lab.Options{SpareNodes: 1, NoThrottle: true, BytesPerBroker: 1 << 20})
	k.createWideTopic(partitions)
	k.requireCleanAudit()
	placement, throttles := k.placement(), k.throttles()
	k.startWorker()
	k.start("--nodes", "old-0", "--throttle", "100MiB")
	k.await("1,800 replicas to leave", func(status upgrade.Status) bool {
		return status.Progress != nil && status.Progress.ReplicasTotal-status.Progress.ReplicasLeft >= 1800
	})
	k.decant(0, "abort", id)
	k.awaitCleanEnd(upgrade.PhaseAborted)
	assert.Equal(t, placement, k.placement())
	assert.Equal(t, throttles, k.throttles())
}

// createWideTopic grows the topic in steps. Brokers that open 5,000 logs at once can take so long that they drop out of the in-sync sets.
func (k kafkaRunner) createWideTopic(partitions int32) {
	const step = 500
	producer, err := k.KafkaClient(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MetadataMinAge(100*time.Millisecond), kgo.UnknownTopicRetries(-1))
	require.NoError(k.t, err)
	defer producer.Close()
	_, err = k.admin.CreateTopic(k.t.Context(), step, 3, map[string]*string{leaderThrottledReplicas: new("0:99")}, "wide")
	require.NoError(k.t, err)
	for count := int32(step); ; count += step {
		// Kafka acknowledges a write once every follower in sync has fetched it.
		k.eventually("the followers to fetch the new partitions", func(ctx context.Context) bool {
			var records []*kgo.Record
			for partition := count - step; partition < count; partition++ {
				records = append(records, &kgo.Record{Topic: "wide", Partition: partition, Value: []byte("first")})
			}
			producer.ForceMetadataRefresh()
			return producer.ProduceSync(ctx, records...).FirstErr() == nil
		})
		if count >= partitions {
			return
		}
		grown, err := k.admin.CreatePartitions(k.t.Context(), step, "wide")
		require.NoError(k.t, cmp.Or(err, grown.Error()))
	}
}
