package sim

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/kubernetes"
	"github.com/decant/decant/upgrade"
)

// Broker 0 loses its disk. Its replacement, broker 4, then loses its disk too, while replicas are moving to it.
func TestTwoGhostsWithAMoveBetweenThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		scenario := basicScenario(brokers.Redpanda)
		scenario.Brokers, scenario.PollInterval, scenario.TimeScale = 4, 5*time.Second, 1
		scenario.Topics[0].Bytes = 8 << 30
		r := newRun(scenario)
		for _, successor := range []int32{4, 5} {
			r.kube.Reboot("old-0", kubernetes.RebootOptions{Duration: 10 * time.Second, WipesDisks: true})
			r.stepFor(time.Minute)
			require.Equal(t, successor, r.cluster.BrokerIn("broker-0"))
		}
		require.True(t, slices.ContainsFunc(r.cluster.Metadata().Partitions, func(p brokers.Partition) bool {
			return slices.Contains(p.Replicas, 0) && slices.Contains(p.Adding, 4)
		}))

		r.timeline.Every(time.Second, r.step)
		r.timeline.After(2*time.Hour, r.server.Stop)
		r.startWorker()
		var status upgrade.Status
		err := r.server.Execute(upgradeID, upgrade.GhostsWorkflowName, upgrade.GhostRemoval{Cluster: namespace + "/" + brokerSet}, &status)
		r.server.KillWorker()
		r.kubeClients[0].Close()
		r.runTimelineFor(time.Minute)

		require.NoError(t, err, r.outcome.Trace)
		assert.Equal(t, "removed broker 0 of streaming/broker, broker 4 of streaming/broker", status.Message)
		assert.True(t, r.cluster.Healthy())
		assert.Empty(t, r.cluster.Lost())
		assert.Empty(t, r.activeChanges())
	})
}
