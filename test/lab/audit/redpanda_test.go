package audit

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/lab/redpanda"
)

func TestRedpandaRebuildNeedsMajorityOnOtherBrokers(t *testing.T) {
	sim, err := redpanda.New(redpanda.Options{SimulatedSecond: 2 * time.Millisecond, TLS: redpanda.TLSOff})
	require.NoError(t, err)
	brokers := make([]*redpanda.Broker, 3)
	for i := range brokers {
		// No lab uses this address range, but a concurrent run of this test may have picked the same address.
		for err = syscall.EADDRINUSE; errors.Is(err, syscall.EADDRINUSE); {
			brokers[i], err = sim.Start(redpanda.Pod{
				Name: redpanda.PodName(i), IP: fmt.Sprintf("127.252.%d.%d", rand.N(256), 1+rand.N(254)), DataDir: t.TempDir(),
			})
		}
		require.NoError(t, err)
	}
	t.Cleanup(sim.Close)
	require.Eventually(t, sim.Healthy, time.Minute, 5*time.Millisecond)

	brokers[0].Kill()
	snapshot, err := Redpanda{Simulator: sim}.Observe(t.Context())
	require.NoError(t, err)
	c := newRuleChecker()
	c.checkSnapshot(snapshot)
	c.checkRebuild(0, "PVC a was deleted")
	assert.Empty(t, c.violations)
	c.checkRebuild(1, "PVC b was deleted")
	assert.True(t, c.report().Violated(PVCDeleted))
}
