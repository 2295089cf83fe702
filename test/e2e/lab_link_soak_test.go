//go:build soak

package e2e

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/test/lab/audit"
	"github.com/decant/decant/test/lab/kafka"
)

func TestAllOfABrokersTrafficPassesThroughItsCard(t *testing.T) {
	const traffic, writes = 4 << 20, 2000
	k := startManualKafkaLab(t, lab.Options{Link: 16 << 20, Traffic: traffic / 2, BytesPerBroker: 48 << 20, Combined: true, SecureListeners: true})

	configs, err := k.admin.DescribeBrokerConfigs(t.Context(), 0)
	require.NoError(t, err)
	values := map[string]string{}
	for _, config := range configs[0].Configs {
		values[config.Key] = config.MaybeValue()
	}
	assert.Equal(t, "1048576", values["replica.fetch.max.bytes"])
	assert.Equal(t, "10485760", values["replica.fetch.response.max.bytes"])
	assert.Contains(t, []string{"", "9223372036854775807"}, values["follower.replication.throttled.rate"])

	// With three replicas on three brokers, each broker receives every byte. It leads a third of the bytes, and sends
	// those to two followers and a consumer.
	require.NoError(t, k.SetTraffic(traffic))
	began, before := time.Now(), k.Kafka.LinkUsage()
	k.await("the clients' writes", func(context.Context) bool { return k.ProduceLatency(began, time.Now()).Acked >= writes })
	after := k.Kafka.LinkUsage()
	written := k.ProduceLatency(began, time.Now()).Acked * traffic / audit.LoadWritesPerSecond
	require.Len(t, after, 3)
	for pod, card := range after {
		assert.InEpsilon(t, written, card.Received-before[pod].Received, 0.15, "received by %s", pod)
		assert.InEpsilon(t, written, card.Sent-before[pod].Sent, 0.2, "sent by %s", pod)
	}
	k.await("retention to delete as much as was written", func(context.Context) bool { return auditOf(t, k.Lab).BytesStored < 3*64<<20 })
	k.await("a commit of the consumer group", func(ctx context.Context) bool {
		offsets, err := k.admin.FetchOffsets(ctx, audit.LoadGroup)
		return err == nil && len(offsets["orders"]) > 0
	})

	require.NoError(t, k.StopNode(t.Context(), "old-1"))
	k.await("the stopped broker's address to refuse connections", func(ctx context.Context) bool {
		conn, err := k.Kafka.Dial(ctx, "tcp", fmt.Sprintf("%s:%d", kafka.PodDNSName("broker-1"), kafka.ClientPort))
		if err == nil {
			conn.Close()
		}
		return errors.Is(err, syscall.ECONNREFUSED)
	})
	inPhase := func(phase audit.Phase) func(context.Context) bool {
		return func(context.Context) bool { return k.Timeline().PhaseAt(time.Now().Add(-time.Second)) == phase }
	}
	k.await("the broker to count as down", inPhase(audit.BrokerDown))
	require.NoError(t, k.StartNode(t.Context(), "old-1"))
	k.await("the broker to catch up", inPhase(audit.Idle))
	report := auditOf(t, k.Lab)
	assert.Empty(t, report.Violations)
	for _, phase := range []audit.Phase{audit.Idle, audit.LeaderChange, audit.Starting} {
		assert.Positive(t, report.ProduceWrites[phase], phase)
	}
}
