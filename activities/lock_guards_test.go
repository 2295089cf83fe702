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

func lock(s *scene) string {
	return perform(s, s.AcquireLocks, LockTargets{Clusters: []model.ClusterRef{s.cluster}, Nodes: []string{"old-0"}})
}

func TestNothingIsLockedLateOrBesideARival(t *testing.T) {
	trial{system: brokers.Kafka, prepare: unlocked.change, step: lock, effects: []any{kubernetes.LockCreated, kubernetes.NodeChanged}, obstacle: map[string]obstacle{
		"the attempt is late": superseded,
		"a rival has the cluster": {"held by upgrade theirs", func(s *scene) {
			require.NoError(s.t, s.Kube.LockCluster(s.ctx, Owner{Upgrade: "theirs", Run: "run-2"}, s.cluster))
		}},
	}}.run(t)
}

func TestALateAttemptTakesNoNode(t *testing.T) {
	for name, c := range map[string]struct {
		step func(*scene) string
		obstacle
	}{
		"Lock":         {lock, obstacle{superseded.why, func(s *scene) { s.cue, s.meanwhile = "create", func() { superseded.change(s) } }}},
		"Seize":        {func(s *scene) string { return perform(s, s.ForceCordon, model.MachineOf(s.kube.Node("plain-0"))) }, superseded},
		"AwaitMachine": {func(s *scene) string { return perform(s, s.AwaitMachine, NewMachine{Name: "plain-0"}) }, superseded},
	} {
		t.Run(name, trial{system: brokers.Kafka, prepare: unlocked.change, step: c.step, effects: []any{kubernetes.NodeChanged}, obstacle: map[string]obstacle{"the attempt is late": c.obstacle}}.run)
	}
}

func TestACleanupBeginsOnlyOnceItsRunHasFallenSilent(t *testing.T) {
	ended := func(s *scene, run string, ago time.Duration) {
		s.LateWriteLimit = time.Hour
		s.server.runs = slices.Insert(s.server.runs, 0, &workflowpb.WorkflowExecutionInfo{
			Status: enumspb.WORKFLOW_EXECUTION_STATUS_TERMINATED, FirstRunId: run, Execution: &commonpb.WorkflowExecution{RunId: run},
			CloseTime: timestamppb.New(time.Now().Add(-ago)),
		})
	}
	prepare := func(s *scene) {
		plainNode(s)
		ended(s, s.call.Owner.Run, time.Hour)
	}
	step := func(s *scene) string { return perform(s, s.FindLeftovers, Nothing{}) }
	trial{system: brokers.Kafka, prepare: prepare, step: step, effects: []any{passed}, obstacle: map[string]obstacle{
		"Temporal knows it to run": {"still runs", func(s *scene) { s.server.runs[0].Status = enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING }},
		"it has only just ended":   {"a write that got no answer", func(s *scene) { ended(s, s.call.Owner.Run, 0) }},
		"and its id has been used again": {"a write that got no answer", func(s *scene) {
			ended(s, s.call.Owner.Run, 0)
			ended(s, "run-2", time.Hour)
		}},
	}}.run(t)
}

func TestNoWaveBeginsInAClusterThatTheUpgradeHasNotLocked(t *testing.T) {
	play(t, brokers.Kafka, brokers.ExternalVoters, func(s *scene) {
		s.take("old-0")
		request, err := upgrade.ParseRequest([]byte(`{"nodes":["old-0"],"provider":"cloud","surge":"never"}`))
		require.NoError(s.t, err)
		in := WaveInspection{Request: request, Remaining: model.RemainingNodes{Nodes: request.Nodes}}
		assert.Contains(s.t, perform(s, s.InspectWave, in), "where the plan did not expect it")
		in.Clusters = []model.ClusterRef{s.cluster}
		assert.Contains(s.t, perform(s, s.InspectWave, in), `"done":true`)
	})
}
