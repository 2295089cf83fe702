//go:build soak

package e2e

// These tests run Decant on each shape of a real installation, without an entry under clusters in its configuration.

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/upgrade"
)

func TestEachInstallationUpgrades(t *testing.T) {
	for _, shape := range lab.Shapes() {
		t.Run(string(shape), func(t *testing.T) {
			r := newRunner(t, lab.Options{Shape: shape, System: shape.System(), SpareNodes: 1})
			before := r.declaredObjects()
			r.startWorker()
			r.start("--selector", "pool=old", "--provider", "lab")
			r.awaitCleanEnd(upgrade.PhaseSucceeded)
			assert.NotContains(t, r.nodeNames(), "old-0")
			assert.Equal(t, before, r.declaredObjects())
			if shape == lab.Bitnami || shape == lab.StrimziDualRole {
				assert.Empty(t, auditOf(t, r.Lab).UnderReplicated)
			}
		})
	}
}

// The other tests keep Kafka's files in memory, and `lab up` does not.
func TestALabOnTheHostsDiskCanBePlanned(t *testing.T) {
	r := newRunner(t, lab.Options{Shape: lab.Bitnami, SpareNodes: 1, Dir: t.TempDir()})
	assert.Positive(t, r.plan(0, "--selector", "pool=old", "--provider", "lab").Bytes)
}

func TestOutsideClientsKeepWritingDuringASurge(t *testing.T) {
	r := newRunner(t, lab.Options{OutsideServices: true, SpareNodes: 1})
	before := r.declaredObjects()
	r.startWorker()
	r.start("--nodes", "old-0", "--provider", "lab")
	r.awaitCleanEnd(upgrade.PhaseSucceeded)
	outside := auditOf(t, r.Lab).Outside
	require.Positive(t, outside.Acked)
	assert.Zero(t, outside.Failed)
	assert.Equal(t, before, r.declaredObjects())
}

func TestAnAbortDeletesTheTemporaryBrokers(t *testing.T) {
	for _, shape := range []lab.Shape{lab.Bitnami, lab.StrimziDualRole} {
		t.Run(string(shape), func(t *testing.T) {
			r := newRunner(t, lab.Options{Shape: shape, SpareNodes: 1})
			before, pvcs := r.declaredObjects(), r.pvcUIDs()
			r.startWorker()
			r.start("--nodes", "old-0", "--provider", "lab", "--throttle", "100KiB")
			r.awaitMove()
			r.decant(0, "abort", id)
			r.awaitCleanEnd(upgrade.PhaseAborted)
			assert.Equal(t, before, r.declaredObjects())
			assert.Equal(t, pvcs, r.pvcUIDs())
		})
	}
}
