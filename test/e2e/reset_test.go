package e2e

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/upgrade"
)

func TestResetMidMove(t *testing.T) {
	endMidMove(t, func(*runner) string { return "reset --type FirstWorkflowTask --workflow-id " + id })
}

// endMidMove runs a command of `temporal workflow` during a pool's first move, and then lets the move finish.
func endMidMove(t *testing.T, command func(*runner) string) {
	r := newRedpandaRunner(t, lab.Options{Brokers: 4})
	disks := r.pvcUIDs()
	r.startWorker()
	r.Redpanda.PauseMoves()
	r.start("--nodes", "old-0,old-1", "--provider", "lab-reboot")
	r.awaitMove()
	require.Equal(t, []string{"/v1/brokers/0/decommission"}, r.decommissions())

	typed := command(r)
	r.shell("temporal workflow " + typed + " --reason test")
	status := r.awaitPhase(upgrade.PhaseFailed)
	assert.Contains(t, status.Message, "`decant cleanup test`")
	r.Redpanda.ResumeMoves()
	r.eventually("broker 0 to be removed", func(context.Context) bool { return len(r.memberIDs()) == 3 })
	r.eventually("every workflow of the upgrade to end", func(ctx context.Context) bool {
		running, err := r.temporal.CountWorkflow(ctx, &workflowservice.CountWorkflowExecutionsRequest{Query: "ExecutionStatus = 'Running'"})
		return err == nil && running.Count == 0
	})
	assert.Equal(t, disks, r.pvcUIDs())

	if strings.HasPrefix(typed, "reset") {
		assert.Contains(t, r.decant(0, "report", id).stdout.String(), "was reset")
	}

	blocker := blockerOf(t, r.plan(3, "--nodes", "old-1"), upgrade.ReasonInProgress)
	assert.Contains(t, blocker.Fix, "`decant cleanup test`")
	assert.NotContains(t, r.decant(3, "plan", "--nodes", "old-1").stdout.String(), "no broker's disk")
	r.decant(0, "cleanup", id, "--yes")
	assert.Contains(t, r.decant(0, "list").stdout.String(), id+".cleanup")
	assert.Equal(t, disks["datadir-broker-1"], r.diskUID("broker-1"), "the cleanup replaces only the disk of the broker that has been removed")
	r.requireCleanAudit()
}
