//go:build soak

package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/upgrade"
)

// One upgrade restarts a broker, and a second moves another broker's replicas. A third is terminated while its broker is
// down, and cleaned up.
func TestKafkaLeadersAreHandedOverAndTheirOrderIsRestored(t *testing.T) {
	for name, onZooKeeper := range map[string]bool{"KRaft": false, "ZooKeeper": true} {
		t.Run(name, func(t *testing.T) {
			k := newKafkaRunner(t, lab.Options{ZooKeeper: onZooKeeper, SpareNodes: 1, NoThrottle: true})
			placement := k.placement()
			k.startWorker()
			stopBroker := func() {
				k.start("--nodes", "old-0", "--disk", "keep", "--disk-survives")
				k.awaitHandover("old-0")
				for partition, replicas := range k.placement() {
					assert.ElementsMatch(t, placement[partition], replicas, partition)
					assert.NotZero(t, replicas[0], "the stopped broker is still the preferred leader of %s", partition)
				}
			}
			stopBroker()
			require.NoError(t, k.RebootNode(t.Context(), "old-0"))
			k.awaitCleanEnd(upgrade.PhaseSucceeded)
			k.requirePlacement(placement)

			k.start("--nodes", "old-1", "--provider", "lab-reboot")
			k.awaitCleanEnd(upgrade.PhaseSucceeded)
			k.requirePlacement(placement)

			stopBroker()
			k.terminate("old-0")
			k.decant(0, "cleanup", "--yes")
			assert.Equal(t, placement, k.placement())
		})
	}
}
