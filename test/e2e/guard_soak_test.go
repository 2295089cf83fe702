//go:build soak

package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/upgrade"
)

// The brokers and controllers share one PDB, as they do on Strimzi. Without the guard, such a drain never ends.
func TestKubectlDrainOfAGuardedKafkaNode(t *testing.T) {
	address := guardAddress(t)
	k := newKafkaRunner(t, lab.Options{Colocate: true, SharedPDB: true, SpareNodes: 1, Guard: address})
	k.withConfig(triggeredConfig).startWorker("--guard", address)
	disks := func(i string) []any { return []any{k.diskUID("broker-" + i), k.diskUID("controller-" + i)} }

	k.optIn("keep", time.Hour)
	before := disks("1")
	drain := k.kubectlDrain("old-1")
	kept := k.forUpgrade("drain-old-1")
	require.Zero(t, drain.wait(), drain.stderr.String())
	assert.Contains(t, drain.stdout.String(), "node/old-1 drained")
	require.NoError(t, k.RebootNode(t.Context(), "old-1"))
	kept.uncordonOnceHandedOver("old-1")
	kept.awaitCleanEnd(upgrade.PhaseSucceeded)
	assert.Equal(t, before, disks("1"))
	assert.Zero(t, auditOf(t, k.Lab).BytesMoved)

	k.optIn("move", time.Hour)
	before = disks("0")
	drain = k.kubectlDrain("old-0")
	moved := k.forUpgrade("drain-old-0")
	require.Zero(t, drain.wait(), drain.stderr.String())
	assert.Contains(t, drain.stderr.String(), "decant watch drain-old-0")
	require.NoError(t, k.ReimageNode(t.Context(), "old-0"), "as a cloud would, the moment the drain ends")
	moved.uncordonOnceHandedOver("old-0")
	status := moved.awaitCleanEnd(upgrade.PhaseSucceeded)
	assert.NotContains(t, before, k.diskUID("broker-0"))
	assert.NotContains(t, before, k.diskUID("controller-0"))
	assert.Contains(t, status.Actions[0].By, "the guard, at an eviction by ")
	assert.Equal(t, []string{"broker-0", "broker-1", "broker-2"}, k.brokerPods())
}
