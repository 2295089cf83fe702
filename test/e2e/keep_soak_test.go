//go:build soak

package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/upgrade"
)

func TestTwoBrokersOnANodeStopTogether(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Brokers: 6, BrokersPerNode: 2, Racks: 3})
	assert.Contains(t, fmt.Sprint(r.plan(0, keepAll...).Notes), "can never allow the eviction of broker-1 together with broker-0")
	r.startWorker()
	r.start("--nodes", "old-0", "--disk", "keep", "--disk-survives")
	r.awaitHandover("old-0")
	assert.Empty(t, r.pod("broker-0").Spec.NodeName+r.pod("broker-1").Spec.NodeName)
	require.NoError(t, r.RebootNode(t.Context(), "old-0"))
	r.awaitCleanEnd(upgrade.PhaseSucceeded)
	assert.Empty(t, r.inMaintenance())
}
