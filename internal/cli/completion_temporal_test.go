package cli

import (
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/starter"
	"github.com/decant/decant/test/lab/temporal"
	"github.com/decant/decant/test/lab/tools"
	"github.com/decant/decant/upgrade"
)

// fakeUpgrade is an upgrade of the nodes old-0 and old-1 that waits for old-1 to be upgraded.
func fakeUpgrade(ctx workflow.Context, _ upgrade.Request) error {
	status := upgrade.Status{AwaitingNodes: []string{"old-1"}, Nodes: []upgrade.Task{{Name: "old-0"}, {Name: "old-1"}}}
	if err := workflow.SetQueryHandler(ctx, upgrade.QueryStatus, func() (upgrade.Status, error) { return status, nil }); err != nil {
		return err
	}
	return workflow.Await(ctx, func() bool { return false })
}

func TestIDsAndTheirNodesCompleteFromTemporal(t *testing.T) {
	isolate(t)
	dir, err := tools.Find()
	require.NoError(t, err)
	server, err := temporal.Start(t.Context(), temporal.Config{Tools: dir, Logs: t.TempDir()})
	require.NoError(t, err)
	defer server.Kill()
	t.Setenv("TEMPORAL_ADDRESS", server.Address)
	client, err := starter.Dial(t.Context(), slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	defer client.Close()

	fakeWorker := worker.New(client, upgrade.TaskQueue, worker.Options{})
	fakeWorker.RegisterWorkflowWithOptions(fakeUpgrade, workflow.RegisterOptions{Name: upgrade.WorkflowName})
	require.NoError(t, fakeWorker.Start())
	defer fakeWorker.Stop()
	for _, id := range []string{"runs", "ended"} {
		require.NoError(t, starter.New(client).Start(t.Context(), id, upgrade.Request{Selector: "pool=old"}))
	}
	require.NoError(t, client.TerminateWorkflow(t.Context(), "ended", "", ""))

	// Temporal's list of workflows is eventually consistent.
	for line, want := range map[string]string{
		"status ": "runs ended", "abort ": "runs", "cleanup ": "ended", "node-done runs ": "old-1", "rebuild runs ": "old-0 old-1",
	} {
		require.EventuallyWithT(t, func(t *assert.CollectT) { requireCompletions(t, map[string]string{line: want}) }, time.Minute, 50*time.Millisecond)
	}
}
