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
	// patience bounds every wait. It is only reached by a test that fails.
	patience = 5 * time.Minute
	tick     = 100 * time.Millisecond
	// id is the id of a test's main upgrade.
	id = "test"
)

// rig is a lab with Decant pointed at it.
type rig struct {
	*lab.Lab
	t          *testing.T
	env        []string
	configFile string
	temporal   client.Client
	upgrades   *starter.Client
	// followed is the id of the upgrade that its waits are about.
	followed string
	release  *release
	refusals *refusals
	// ctx ends after the test, or when Decant is refused a right.
	ctx context.Context
}

func newRig(t *testing.T, options lab.Options) *rig {
	t.Helper()
	l := startLab(t, options)
	temporal, err := client.Dial(client.Options{
		HostPort: l.TemporalAddress, Namespace: l.TemporalNamespace, Logger: log.NewStructuredLogger(slog.New(slog.DiscardHandler)),
	})
	require.NoError(t, err)
	t.Cleanup(temporal.Close)
	r := &rig{Lab: l, t: t, configFile: l.ConfigFile, env: append(l.Env(), "HOME="+t.TempDir()), temporal: temporal, upgrades: starter.New(temporal), followed: id}
	r.release = newRelease(l)
	r.failOnRefusal()
	t.Cleanup(r.saveHistoriesIfAsked)
	if options.Guard != "" { // the chart never gives the guard all namespaces
		config, err := os.ReadFile(l.ConfigFile)
		require.NoError(t, err)
		return r.configured(strings.Replace(string(config), "guard: {", "guard: {namespaces: ["+strings.Join(guarded, ", ")+"], ", 1))
	}
	return r
}

func newRedpandaRig(t *testing.T, options lab.Options) *rig {
	t.Helper()
	options.System = lab.Redpanda
	if options.MoveTime == 0 {
		options.MoveTime = time.Second
	}
	return newRig(t, options)
}

// newPlainRig has no brokers.
func newPlainRig(t *testing.T, options lab.Options) *rig {
	t.Helper()
	options.System = lab.None
	return newRig(t, options)
}

// with returns the rig with other environment variables.
func (r *rig) with(variables ...string) *rig {
	changed := *r
	changed.env = append(slices.Clone(r.env), variables...)
	return &changed
}

// variable returns the value of one of the rig's environment variables.
func (r *rig) variable(name string) (value string) {
	for _, entry := range r.env {
		if rest, found := strings.CutPrefix(entry, name+"="); found {
			value = rest
		}
	}
	return value
}

// following returns the rig for an upgrade that Decant starts by itself, once that is running.
func (r *rig) following(id string) *rig {
	r.t.Helper()
	r.eventually("upgrade "+id, func(ctx context.Context) bool {
		running, _ := r.upgrades.Running(ctx, id)
		return running
	})
	changed := *r
	changed.followed = id
	return &changed
}

// configured returns the rig with some top-level settings of its configuration replaced.
func (r *rig) configured(settings string) *rig {
	r.t.Helper()
	base, err := os.ReadFile(r.configFile)
	require.NoError(r.t, err)
	var config map[string]any
	require.NoError(r.t, yaml.Unmarshal(base, &config))
	require.NoError(r.t, yaml.Unmarshal([]byte(settings), &config))
	merged, err := yaml.Marshal(config)
	require.NoError(r.t, err)
	path := r.file(string(merged))
	changed := r.with("DECANT_CONFIG=" + path)
	changed.configFile = path
	return changed
}

// impatient returns the rig with a worker that calls a wait blocked after a moment.
func (r *rig) impatient() *rig { return r.configured("stallAfter: 2s") }

func (r *rig) file(content string) string {
	r.t.Helper()
	path := filepath.Join(r.t.TempDir(), "file.yaml")
	require.NoError(r.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// plan requires the exit code of `decant plan`, and returns the plan.
func (r *rig) plan(code int, arguments ...string) upgrade.Plan {
	r.t.Helper()
	var plan upgrade.Plan
	require.NoError(r.t, json.Unmarshal([]byte(r.decant(code, append([]string{"plan", "-o", "json"}, arguments...)...).stdout.String()), &plan))
	return plan
}

// start begins the test's main upgrade.
func (r *rig) start(arguments ...string) {
	r.t.Helper()
	r.decant(0, append([]string{"upgrade", "--yes", "--detach", "--id", id, "--settle", "500ms"}, arguments...)...)
}

func (r *rig) eventually(what string, holds func(context.Context) bool) {
	r.t.Helper()
	waitFor(r.ctx, r.t, what, holds)
}

func waitFor(ctx context.Context, t *testing.T, what string, holds func(context.Context) bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for !holds(ctx) {
		select {
		case <-ctx.Done():
			require.FailNow(t, "waiting for "+what, "%v", context.Cause(ctx))
		case <-time.After(tick):
		}
	}
}

// await returns the first status of the main upgrade that satisfies the condition, and fails if it ends without one.
// Its patience begins anew with each node that is done and each replica that has moved, since a pool on a busy machine can outlast it without being stuck.
func (r *rig) await(what string, reached func(upgrade.Status) bool) upgrade.Status {
	r.t.Helper()
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	stuck := time.AfterFunc(patience, cancel)
	defer stuck.Stop()
	var last upgrade.Status
	done := map[string]bool{}
	status, err := r.upgrades.Await(ctx, r.followed, func(status upgrade.Status) bool {
		if status.Progress != nil && last.Progress != nil && status.Progress.ReplicasLeft < last.Progress.ReplicasLeft {
			stuck.Reset(patience)
		}
		last = status
		for _, node := range status.Nodes {
			if node.State == upgrade.TaskDone && !done[node.Name] {
				done[node.Name] = true
				stuck.Reset(patience)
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

func (r *rig) awaitStep(step upgrade.Step) upgrade.Status {
	r.t.Helper()
	return r.await(string(step), func(status upgrade.Status) bool {
		return slices.ContainsFunc(slices.Concat(status.Nodes, status.Clusters), func(task upgrade.Task) bool { return task.Current() == step })
	})
}

func (r *rig) awaitMove() upgrade.Progress {
	r.t.Helper()
	return *r.await("a move", func(status upgrade.Status) bool { return status.Progress != nil }).Progress
}

func (r *rig) awaitOffer(node string) {
	r.t.Helper()
	r.await(node+" to be awaited", func(status upgrade.Status) bool { return slices.Contains(status.AwaitingNodes, node) })
}

// awaitBlocker waits for a blocker of the reason whose message holds the text.
func (r *rig) awaitBlocker(reason upgrade.Reason, text string) {
	r.t.Helper()
	r.await(fmt.Sprintf("blocker %s with %q", reason, text), func(status upgrade.Status) bool {
		return status.Phase == upgrade.PhaseBlocked && slices.ContainsFunc(status.Blockers, func(b upgrade.Blocker) bool {
			return b.Reason == reason && strings.Contains(b.String(), text) && b.Fix != ""
		})
	})
}

func (r *rig) awaitEnd(phase upgrade.Phase) upgrade.Status {
	r.t.Helper()
	return r.await("the phase "+string(phase), func(status upgrade.Status) bool { return status.Phase == phase })
}

// finish requires that the main upgrade ends in the phase, within the safety rules, and leaves nothing behind.
func (r *rig) finish(phase upgrade.Phase) upgrade.Status {
	r.t.Helper()
	status := r.awaitEnd(phase)
	r.requireCleanAudit()
	assert.Empty(r.t, r.leftovers())
	r.replayHistories()
	return status
}

func (r *rig) requireCleanAudit() {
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

func (r *rig) awaitState(node string, state upgrade.TaskState) upgrade.Status {
	r.t.Helper()
	return r.await(fmt.Sprintf("%s to be %s", node, state), func(status upgrade.Status) bool { return taskOf(status, node).State == state })
}

// awaitWaiting waits until a node's step says that it waits for the given thing.
func (r *rig) awaitWaiting(node, what string) upgrade.Status {
	r.t.Helper()
	return r.await(node+" to wait for "+what, func(status upgrade.Status) bool { return strings.Contains(taskOf(status, node).WaitingFor, what) })
}

// during is when a node was in a step.
func during(t *testing.T, status upgrade.Status, node string, step upgrade.Step) upgrade.StepRecord {
	t.Helper()
	steps := taskOf(status, node).Steps
	i := slices.IndexFunc(steps, func(record upgrade.StepRecord) bool { return record.Step == step })
	require.GreaterOrEqual(t, i, 0, "%s never came to %s", node, step)
	return steps[i]
}

// host is an address that the lab has to itself.
func (r *rig) host() string {
	host, _, err := net.SplitHostPort(strings.TrimPrefix(r.RESTConfig.Host, "https://"))
	require.NoError(r.t, err)
	return host
}

// post requires that the API accepts a call with the static token, and returns the answer.
func (r *rig) post(url, body string, header http.Header) []byte {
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
