package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/test/lab/redpanda"
	"github.com/decant/decant/upgrade"
)

func TestAnUpgradeCanBeDrivenFromTemporalsCommandLine(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{SpareNodes: 1})
	r.withEnv("DECANT_CONFIG=").startWorker()
	r.Redpanda.PauseMoves()
	r.shell(`temporal workflow start --task-queue decant --type UpgradeNodes --workflow-id ` + id + ` --input '{"nodes":["old-0"],"settle":"0s"}'`)
	r.awaitMove()
	assert.Contains(t, r.shell("temporal workflow query --type status --workflow-id "+id), `"replicasLeft"`)
	assert.Contains(t, r.shell("temporal workflow metadata --workflow-id "+id), "▶ wait for partition movement")

	// This signal is too early, and must not count once the node is drained.
	r.shell(`temporal workflow signal --name node-done --input '"old-0"' --workflow-id ` + id)
	assert.Contains(t, r.decant(2, "node-done", id).stderr.String(), "is not waiting for any node")
	r.Redpanda.ResumeMoves()
	r.awaitHandover("old-0")
	assert.Contains(t, r.decant(0, "status", id).stdout.String(), "old-0 is drained and ready for you to upgrade")
	assert.Contains(t, r.decant(2, "node-done", id, "old-1").stderr.String(), "is waiting for old-0, not for old-1")
	assert.True(t, r.node("old-0").Spec.Unschedulable)

	r.shell(`temporal workflow signal --name node-done --input '"old-0"' --workflow-id ` + id)
	watched := r.decant(0, "watch", id).stdout.String()
	assert.Contains(t, watched, "old-0: uncordon\n")
	assert.NotContains(t, watched, "\x1b")
	r.awaitCleanEnd(upgrade.PhaseSucceeded)
	assert.Eventually(t, func() bool {
		return strings.Contains(strings.Join(strings.Fields(r.decant(0, "list").stdout.String()), " "), id+" succeeded 1/1")
	}, waitTimeout, pollPeriod)
}

func TestBadInputChangesNothing(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{SpareNodes: 1})
	assert.Contains(t, r.decant(1, "upgrade", "--nodes", "old-0", "--yes").stderr.String(), "check that `decant worker` runs")
	r.startWorker()
	causes := map[string]string{
		`{"nodes":["old-0"],"dryrun":true}`:         `did you mean "dryRun"`,
		`{"nodes":["old-0"],"dry_run":true}`:        `did you mean "dryRun"`,
		`{"nodes":["old-0"],"dryRun":"true"}`:       "dryRun must be true or false",
		`{"nodes":["old-0"],"colour":"red"}`:        `unknown field "colour"`,
		`{"nodes":["old-9"]}`:                       "unknown node old-9",
		`{"selector":""}`:                           "selector are both empty",
		`{"selector":"pool=none"}`:                  "matches no node",
		`{"nodes":["old-0"],"settle":30}`:           "settle: 30 has no unit",
		`{"nodes":["old-0"],"provider":"lbb"}`:      `did you mean "lab"`,
		`{"nodes":["old-0"],"planFingerprint":"0"}`: "not the nodes that the plan was made for",
	}
	for input, cause := range causes {
		assert.Contains(t, r.decant(2, "upgrade", "--yes", "-f", r.tempFile(input)).stderr.String(), cause)
	}
	assert.Contains(t, r.decant(2, "upgrade", "--nodes", "old-0").stderr.String(), "pass --yes")
	assert.Zero(t, r.workflowCount())

	refusal := func(arguments ...any) string {
		run, err := r.temporal.ExecuteWorkflow(t.Context(), client.StartWorkflowOptions{TaskQueue: upgrade.TaskQueue}, upgrade.WorkflowName, arguments...)
		require.NoError(t, err)
		failure, ok := errors.AsType[*temporal.ApplicationError](run.Get(t.Context(), nil))
		require.True(t, ok, "%s was accepted", arguments)
		assert.Equal(t, upgrade.ErrorBadInput, failure.Type())
		return failure.Message()
	}
	for input, cause := range causes {
		assert.Contains(t, refusal(json.RawMessage(input)), cause)
	}
	assert.Contains(t, refusal(), "takes one input")
	assert.Contains(t, refusal(json.RawMessage(`{"nodes":["old-0"]}`), json.RawMessage(`{"dryRun":true}`)), "takes one input")

	require.NoError(t, r.upgrades.Start(t.Context(), id, upgrade.Request{Selector: "pool=old", DryRun: true}))
	assert.Len(t, r.awaitCleanEnd(upgrade.PhaseSucceeded).Plan.Nodes, 3)
	assert.Empty(t, r.Redpanda.Writes())
	assert.Len(t, r.brokerPods(), 3)
	assert.Contains(t, r.decant(2, "status", "nonesuch").stderr.String(), "no such upgrade")
}

func TestSecondUpgradeFailsWithTheFirstOnesID(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Brokers: 4, PlainNodes: 2})
	r.startWorker()
	r.start("--nodes", "plain-0,old-0")
	r.awaitHandover("plain-0")
	before := r.leftovers()
	for i, node := range []string{"plain-0", "old-0", "old-1"} {
		assert.Contains(t, r.decant(1, "upgrade", "--nodes", node, "--yes").stderr.String(), "held by upgrade "+id)

		second := fmt.Sprint("second-", i)
		require.NoError(t, r.upgrades.Start(t.Context(), second, upgrade.Request{Nodes: []string{node}}))
		assert.Contains(t, r.decant(1, "watch", second).stdout.String(), "held by upgrade "+id)
	}
	assert.Contains(t, r.decant(1, "upgrade", "--nodes", "plain-1", "--yes", "--id", id).stderr.String(), "already running")
	assert.ElementsMatch(t, before, r.leftovers())
	r.decant(0, "abort", id)
	r.awaitCleanEnd(upgrade.PhaseAborted)
}

func TestChartSecretsAreUsedAndNeverShown(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Brokers: 4, Redpanda: redpanda.Options{TLS: redpanda.TLSMutual, RequireAuth: true, Version: redpanda.Version26_2}})
	worker := r.startWorker()
	r.start("--nodes", "old-0", "--provider", "lab-reboot", "--throttle", "1GiB")
	r.awaitCleanEnd(upgrade.PhaseSucceeded)
	seen := worker.stderr.String() + fmt.Sprint(r.histories())
	require.Contains(t, seen, "datadir-broker-0", "payloads are readable here")
	assert.NotContains(t, seen, r.Redpanda.Password())
	assert.NotContains(t, seen, "PRIVATE KEY")
}
