package e2e

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/upgrade"
)

func TestLocalAbortRollsBackWithoutARunningWorker(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Brokers: 4})
	r.Redpanda.PauseMoves()
	first := r.spawn(program, "upgrade", "--local", "--nodes", "old-0", "--yes", "--id", id)
	first.awaitOutput("replicas and")

	// The lock also blocks an upgrade that runs on another Temporal server, even under the same id.
	r.startWorker()
	require.NoError(t, r.upgrades.Start(t.Context(), id, upgrade.Request{Nodes: []string{"old-1"}}))
	assert.Contains(t, r.awaitPhase(upgrade.PhaseFailed).Message, "held by upgrade "+id)

	first.stop(syscall.SIGINT)
	assert.Contains(t, r.decant(0, "abort", "--local", id).stdout.String(), "aborted before the point of no return")
	assert.Empty(t, r.leftovers())
}
