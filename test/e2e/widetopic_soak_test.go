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

// The entries of 1,800 moving partitions would make a list of over 32,767 characters, which Kafka refuses. The abort comes once that many
// have left, so that one run meets the limit in the move, in the move back, and in the removal of the entries from somebody else's list.
func TestWideTopicThrottle(t *testing.T) {
	// So many partitions take both processors. A parallel subtest runs before the other tests, and not beside them.
	t.Run("alone", moveAWideTopicAndAbort)
}

func moveAWideTopicAndAbort(t *testing.T) {
	const partitions = 5000
	k := newKafkaRig(t, lab.Options{SpareNodes: 1, NoThrottle: true, BytesPerBroker: 1 << 20})
	k.createWideTopic(partitions)
	k.requireCleanAudit()
	layout, throttles := k.layout(), k.throttles()
	k.worker()
	k.start("--nodes", "old-0", "--throttle", "100MiB")
	k.await("1,800 replicas to leave", func(status upgrade.Status) bool {
		return status.Progress != nil && status.Progress.ReplicasTotal-status.Progress.ReplicasLeft >= 1800
	})
	k.decant(0, "abort", id)
	k.finish(upgrade.PhaseAborted)
	assert.Equal(t, layout, k.layout())
	assert.Equal(t, throttles, k.throttles())
}

// createWideTopic grows the topic in steps. Brokers that open 5,000 logs at once can take so long that they drop out of the in-sync sets.
func (k kafkaRig) createWideTopic(partitions int32) {
	const step = 500
	producer, err := k.KafkaClient(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MetadataMinAge(100*time.Millisecond), kgo.UnknownTopicRetries(-1))
	require.NoError(k.t, err)
	defer producer.Close()
	_, err = k.admin.CreateTopic(k.t.Context(), step, 3, map[string]*string{leaderList: new("0:99")}, "wide")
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
