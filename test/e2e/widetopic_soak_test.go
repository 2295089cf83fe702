//go:build soak

package e2e

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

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
	_, err := k.admin.CreateTopic(t.Context(), partitions, 3, map[string]*string{leaderList: new("0:99")}, "wide")
	require.NoError(t, err)
	k.eventually("the topic to be in sync", func(context.Context) bool {
		inSync := 0
		k.eachPartition(func(name string, partition kmsg.MetadataResponseTopicPartition) {
			if strings.HasPrefix(name, "wide/") && len(partition.ISR) == 3 {
				inSync++
			}
		})
		stored, err := k.admin.DescribeAllLogDirs(t.Context(), nil)
		_, last := stored[0].LookupPartition("wide", partitions-1)
		return inSync == partitions && err == nil && last
	})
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
