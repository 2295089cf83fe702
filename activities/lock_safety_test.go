package activities

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/kubernetes"
	"github.com/decant/decant/upgrade"
)

func acquireLocks(f *fixture) string {
	return runActivity(f, f.AcquireLocks, LockTargets{Clusters: []model.ClusterRef{f.cluster}, Nodes: []string{"old-0"}})
}

func TestNothingIsLockedByAStaleAttemptOrBesideAnotherUpgrade(t *testing.T) {
	guardTest{system: brokers.Kafka, prepare: lockLost.change, run: acquireLocks, effects: []any{kubernetes.LockCreated, kubernetes.NodeChanged}, unsafeCases: map[string]unsafeCase{
		"the attempt is stale": staleAttempt,
		"another upgrade has locked the cluster": {"held by upgrade theirs", func(f *fixture) {
			require.NoError(f.t, f.Kube.LockCluster(f.ctx, Owner{Upgrade: "theirs", Run: "run-2"}, f.cluster))
		}},
	}}.test(t)
}

func TestAStaleAttemptLocksNoNode(t *testing.T) {
	for name, c := range map[string]struct {
		step func(*fixture) string
		unsafeCase
	}{
		"AcquireLocks": {acquireLocks, unsafeCase{staleAttempt.wantText, func(f *fixture) { f.hookOn, f.hook = "create", func() { staleAttempt.change(f) } }}},
		"ForceCordon":  {func(f *fixture) string { return runActivity(f, f.ForceCordon, model.MachineOf(f.kube.Node("plain-0"))) }, staleAttempt},
		"AwaitMachine": {func(f *fixture) string { return runActivity(f, f.AwaitMachine, NewMachine{Name: "plain-0"}) }, staleAttempt},
	} {
		t.Run(name, guardTest{system: brokers.Kafka, prepare: lockLost.change, run: c.step, effects: []any{kubernetes.NodeChanged}, unsafeCases: map[string]unsafeCase{"the attempt is stale": c.unsafeCase}}.test)
	}
}

func TestACleanupWaitsForTheEndOfTheRunAndOfItsInFlightWrites(t *testing.T) {
	ended := func(f *fixture, run string, ago time.Duration) {
		f.LateWriteLimit = time.Hour
		f.server.runs = slices.Insert(f.server.runs, 0, &workflowpb.WorkflowExecutionInfo{
			Status: enumspb.WORKFLOW_EXECUTION_STATUS_TERMINATED, FirstRunId: run, Execution: &commonpb.WorkflowExecution{RunId: run},
			CloseTime: timestamppb.New(time.Now().Add(-ago)),
		})
	}
	prepare := func(f *fixture) {
		lockNodeWithoutBrokers(f)
		ended(f, f.call.Owner.Run, time.Hour)
	}
	step := func(f *fixture) string { return runActivity(f, f.FindLeftovers, Nothing{}) }
	guardTest{system: brokers.Kafka, prepare: prepare, run: step, effects: []any{succeeds}, unsafeCases: map[string]unsafeCase{
		"the run is still running": {"still runs", func(f *fixture) { f.server.runs[0].Status = enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING }},
		"it has only just ended":   {"a write that got no answer", func(f *fixture) { ended(f, f.call.Owner.Run, 0) }},
		"it has only just ended, and its id was reused": {"a write that got no answer", func(f *fixture) {
			ended(f, f.call.Owner.Run, 0)
			ended(f, "run-2", time.Hour)
		}},
	}}.test(t)
}

func TestNoWaveBeginsInAClusterThatTheUpgradeHasNotLocked(t *testing.T) {
	withFixture(t, brokers.Kafka, brokers.ExternalVoters, func(f *fixture) {
		f.lockAndCordon("old-0")
		request, err := upgrade.ParseRequest([]byte(`{"nodes":["old-0"],"provider":"cloud","surge":"never"}`))
		require.NoError(f.t, err)
		in := WaveInspection{Request: request, Remaining: model.RemainingNodes{Nodes: request.Nodes}}
		assert.Contains(f.t, runActivity(f, f.InspectWave, in), "where the plan did not expect it")
		in.Clusters = []model.ClusterRef{f.cluster}
		assert.Contains(f.t, runActivity(f, f.InspectWave, in), `"done":true`)
	})
}
