//go:build soak

package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/upgrade"
)

// Both servers are killed on each side of the point of no return: while the replicas move, and after the PVC is
// deleted.
func TestAMoveSurvivesRestartsOfTemporalAndTheAPIServer(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{SpareNodes: 1, TemporalOnDisk: true})
	restartBoth := func() {
		t.Helper()
		require.NoError(t, r.RestartAPIServer(t.Context()))
		require.NoError(t, r.RestartTemporal(t.Context()))
	}
	disk := r.diskUID("broker-0")
	r.startWorker()

	r.startWithMovesPaused()
	restartBoth()
	assert.Equal(t, disk, r.diskUID("broker-0"))
	r.Redpanda.ResumeMoves()

	r.awaitHandover("old-0")
	restartBoth()
	r.awaitHandover("old-0")
	require.NoError(t, r.ReimageNode(t.Context(), "old-0"))

	r.awaitCleanEnd(upgrade.PhaseSucceeded)
	assert.NotEqual(t, disk, r.diskUID("broker-0"))
	assert.Equal(t, []string{"/v1/brokers/0/decommission", "/v1/brokers/3/decommission"}, r.decommissions())
	assert.Len(t, r.brokerPods(), 3)
}
