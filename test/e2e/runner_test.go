// Package e2e runs the decant program, as a user would, against the lab.
// Each test has a lab of its own, and they run side by side.
package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"
	"sigs.k8s.io/yaml"

	"github.com/decant/decant/starter"
	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/upgrade"
)

const (
	// waitTimeout limits every wait. Only a failing test reaches it.
	waitTimeout = 5 * time.Minute
	pollPeriod  = 100 * time.Millisecond
	// id is the id of a test's main upgrade.
	id = "test"
)

// runner runs the decant program against one lab, and checks the results. The methods whose names begin with "with"
// return a changed copy.
type runner struct {
	*lab.Lab
	t          *testing.T
	env        []string
	configFile string
	temporal   client.Client
	upgrades   *starter.Client
	// upgradeID is the id of the upgrade that the await methods follow.
	upgradeID string
	release   *helmRelease
	denials   *denialLog
	// ctx ends after the test, or when Decant is denied a permission.
	ctx context.Context
}

func newRunner(t *testing.T, options lab.Options) *runner {
	t.Helper()
	l := startLab(t, options)
	temporal, err := client.Dial(client.Options{
		HostPort: l.TemporalAddress, Namespace: l.TemporalNamespace, Logger: log.NewStructuredLogger(slog.New(slog.DiscardHandler)),
	})
	require.NoError(t, err)
	t.Cleanup(temporal.Close)
	r := &runner{Lab: l, t: t, configFile: l.ConfigFile, env: append(l.Env(), "HOME="+t.TempDir()), temporal: temporal, upgrades: starter.New(temporal), upgradeID: id}
	r.release = newHelmRelease(l)
	r.failOnDenial()
	t.Cleanup(r.saveHistoriesIfAsked)
	if options.Guard != "" { // The chart never gives the guard all namespaces.
		config, err := os.ReadFile(l.ConfigFile)
		require.NoError(t, err)
		return r.withConfig(strings.Replace(string(config), "guard: {", "guard: {namespaces: ["+strings.Join(guardedNamespaces, ", ")+"], ", 1))
	}
	return r
}

func newRedpandaRunner(t *testing.T, options lab.Options) *runner {
	t.Helper()
	options.System = lab.Redpanda
	if options.MoveTime == 0 {
		options.MoveTime = time.Second
	}
	return newRunner(t, options)
}

func newRunnerWithoutBrokers(t *testing.T, options lab.Options) *runner {
	t.Helper()
	options.System = lab.None
	return newRunner(t, options)
}

// withEnv returns a runner with additional environment variables.
func (r *runner) withEnv(variables ...string) *runner {
	changed := *r
	changed.env = append(slices.Clone(r.env), variables...)
	return &changed
}

func (r *runner) getenv(name string) (value string) {
	for _, entry := range r.env {
		if rest, found := strings.CutPrefix(entry, name+"="); found {
			value = rest
		}
	}
	return value
}

// forUpgrade waits until an upgrade that Decant starts by itself is running, and returns a runner that follows it.
func (r *runner) forUpgrade(id string) *runner {
	r.t.Helper()
	r.eventually("upgrade "+id, func(ctx context.Context) bool {
		running, _ := r.upgrades.Running(ctx, id)
		return running
	})
	changed := *r
	changed.upgradeID = id
	return &changed
}

// withConfig returns a runner in whose configuration the given top-level settings are replaced.
func (r *runner) withConfig(settings string) *runner {
	r.t.Helper()
	base, err := os.ReadFile(r.configFile)
	require.NoError(r.t, err)
	var config map[string]any
	require.NoError(r.t, yaml.Unmarshal(base, &config))
	require.NoError(r.t, yaml.Unmarshal([]byte(settings), &config))
	merged, err := yaml.Marshal(config)
	require.NoError(r.t, err)
	path := r.tempFile(string(merged))
	changed := r.withEnv("DECANT_CONFIG=" + path)
	changed.configFile = path
	return changed
}

// withShortStallAfter returns a runner whose worker reports a wait as blocked after two seconds.
func (r *runner) withShortStallAfter() *runner { return r.withConfig("stallAfter: 2s") }

func (r *runner) tempFile(content string) string {
	r.t.Helper()
	path := filepath.Join(r.t.TempDir(), "file.yaml")
	require.NoError(r.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// plan runs `decant plan`, requires the exit code, and returns the plan.
func (r *runner) plan(code int, arguments ...string) upgrade.Plan {
	r.t.Helper()
	var plan upgrade.Plan
	require.NoError(r.t, json.Unmarshal([]byte(r.decant(code, append([]string{"plan", "-o", "json"}, arguments...)...).stdout.String()), &plan))
	return plan
}

// start begins the test's main upgrade.
func (r *runner) start(arguments ...string) {
	r.t.Helper()
	r.decant(0, append([]string{"upgrade", "--yes", "--detach", "--id", id, "--settle", "500ms"}, arguments...)...)
}

func (r *runner) eventually(what string, condition func(context.Context) bool) {
	r.t.Helper()
	waitFor(r.ctx, r.t, what, condition)
}

func waitFor(ctx context.Context, t *testing.T, what string, condition func(context.Context) bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(ctx, waitTimeout)
	defer cancel()
	for !condition(ctx) {
		select {
		case <-ctx.Done():
			require.FailNow(t, "waiting for "+what, "%v", context.Cause(ctx))
		case <-time.After(pollPeriod):
		}
	}
}

// await returns the upgrade's first status that satisfies the condition, and fails if the upgrade ends without one. Its
// timeout restarts whenever a node is done or a replica has moved, because a pool on a busy machine can be slow without
// being stuck.
func (r *runner) await(what string, reached func(upgrade.Status) bool) upgrade.Status {
	r.t.Helper()
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	stuck := time.AfterFunc(waitTimeout, cancel)
	defer stuck.Stop()
	var last upgrade.Status
	done := map[string]bool{}
	status, err := r.upgrades.Await(ctx, r.upgradeID, func(status upgrade.Status) bool {
		if status.Progress != nil && last.Progress != nil && status.Progress.ReplicasLeft < last.Progress.ReplicasLeft {
			stuck.Reset(waitTimeout)
		}
		last = status
		for _, node := range status.Nodes {
			if node.State == upgrade.TaskDone && !done[node.Name] {
				done[node.Name] = true
				stuck.Reset(waitTimeout)
			}
		}
		return reached(status)
	}, func(error) {})
	if err != nil || !reached(status) {
		described, _ := json.Marshal(last)
		require.FailNow(r.t, "waiting for "+what, "%v\n%s", err, described)
	}
	return status
}

func (r *runner) awaitStep(step upgrade.Step) upgrade.Status {
	r.t.Helper()
	return r.await(string(step), func(status upgrade.Status) bool {
		return slices.ContainsFunc(slices.Concat(status.Nodes, status.Clusters), func(task upgrade.Task) bool { return task.Current() == step })
	})
}

func (r *runner) awaitMove() upgrade.Progress {
	r.t.Helper()
	return *r.await("a move", func(status upgrade.Status) bool { return status.Progress != nil }).Progress
}

func (r *runner) awaitHandover(node string) {
	r.t.Helper()
	r.await(node+" to be awaited", func(status upgrade.Status) bool { return slices.Contains(status.AwaitingNodes, node) })
}

// awaitBlocker waits for a blocker that has the reason, contains the text and has a fix.
func (r *runner) awaitBlocker(reason upgrade.Reason, text string) {
	r.t.Helper()
	r.await(fmt.Sprintf("blocker %s with %q", reason, text), func(status upgrade.Status) bool {
		return status.Phase == upgrade.PhaseBlocked && slices.ContainsFunc(status.Blockers, func(b upgrade.Blocker) bool {
			return b.Reason == reason && strings.Contains(b.String(), text) && b.Fix != ""
		})
	})
}

func (r *runner) awaitPhase(phase upgrade.Phase) upgrade.Status {
	r.t.Helper()
	return r.await("the phase "+string(phase), func(status upgrade.Status) bool { return status.Phase == phase })
}

// awaitCleanEnd requires that the upgrade ends in the phase, has kept the safety rules, leaves nothing behind, and
// replays.
func (r *runner) awaitCleanEnd(phase upgrade.Phase) upgrade.Status {
	r.t.Helper()
	status := r.awaitPhase(phase)
	r.requireCleanAudit()
	assert.Empty(r.t, r.leftovers())
	r.replayHistories()
	return status
}

func (r *runner) requireCleanAudit() {
	r.t.Helper()
	report := auditOf(r.t, r.Lab)
	require.Empty(r.t, report.Violations)
	require.Zero(r.t, report.LostRecords)
	require.Zero(r.t, report.FailedWrites)
}

func blockerOf(t *testing.T, plan upgrade.Plan, reason upgrade.Reason) upgrade.Blocker {
	t.Helper()
	i := slices.IndexFunc(plan.Blockers, func(b upgrade.Blocker) bool { return b.Reason == reason })
	require.GreaterOrEqual(t, i, 0, "no blocker %s in %v", reason, plan.Blockers)
	return plan.Blockers[i]
}

func taskOf(status upgrade.Status, node string) upgrade.Task {
	if i := slices.IndexFunc(status.Nodes, func(task upgrade.Task) bool { return task.Name == node }); i >= 0 {
		return status.Nodes[i]
	}
	return upgrade.Task{}
}

func (r *runner) awaitState(node string, state upgrade.TaskState) upgrade.Status {
	r.t.Helper()
	return r.await(fmt.Sprintf("%s to be %s", node, state), func(status upgrade.Status) bool { return taskOf(status, node).State == state })
}

// awaitWaitingFor waits until a node's status says that it is waiting for the given thing.
func (r *runner) awaitWaitingFor(node, what string) upgrade.Status {
	r.t.Helper()
	return r.await(node+" to wait for "+what, func(status upgrade.Status) bool { return strings.Contains(taskOf(status, node).WaitingFor, what) })
}

// stepRecordOf returns the record of a node's step, and requires that the node has reached that step.
func stepRecordOf(t *testing.T, status upgrade.Status, node string, step upgrade.Step) upgrade.StepRecord {
	t.Helper()
	steps := taskOf(status, node).Steps
	i := slices.IndexFunc(steps, func(record upgrade.StepRecord) bool { return record.Step == step })
	require.GreaterOrEqual(t, i, 0, "%s never came to %s", node, step)
	return steps[i]
}

// loopbackHost returns the loopback IP that is reserved for the lab.
func (r *runner) loopbackHost() string {
	host, _, err := net.SplitHostPort(strings.TrimPrefix(r.RESTConfig.Host, "https://"))
	require.NoError(r.t, err)
	return host
}

// post requires that the API accepts a call with the static token, and returns the answer.
func (r *runner) post(url, body string, header http.Header) []byte {
	r.t.Helper()
	request, err := http.NewRequestWithContext(r.t.Context(), http.MethodPost, url, strings.NewReader(body))
	require.NoError(r.t, err)
	request.Header = header
	request.Header.Set("Authorization", "Bearer "+staticToken)
	response, err := http.DefaultClient.Do(request)
	require.NoError(r.t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	require.NoError(r.t, err)
	require.Less(r.t, response.StatusCode, http.StatusMultipleChoices, "%s", answer)
	return answer
}
