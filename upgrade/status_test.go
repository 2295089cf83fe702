package upgrade

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestPercent(t *testing.T) {
	for name, c := range map[string]struct {
		progress Progress
		want     int
	}{
		"bytes outrank replicas":          {Progress{ReplicasLeft: 9, ReplicasTotal: 10, BytesLeft: 25, BytesTotal: 100}, 75},
		"sizes are unknown":               {Progress{ReplicasLeft: 3, ReplicasTotal: 4}, 25},
		"an empty replica is still there": {Progress{ReplicasLeft: 1, ReplicasTotal: 4, BytesTotal: 100}, 99},
		"the last of very many replicas":  {Progress{ReplicasLeft: 1, ReplicasTotal: 100_000}, 99},
		"no replica is left":              {Progress{ReplicasTotal: 4, BytesLeft: 1, BytesTotal: 100}, 100},
		"there was nothing to move":       {Progress{}, 100},
	} {
		t.Run(name, func(t *testing.T) { require.Equal(t, c.want, c.progress.Percent()) })
	}
}

func TestRollUp(t *testing.T) {
	stalled, progress := []Blocker{{Reason: ReasonStalled}}, &Progress{ReplicasLeft: 1}
	at := func(step Step, wait Wait) Task {
		return Task{Name: "old-0", State: TaskRunning, Steps: []StepRecord{{Step: step}}, Wait: wait}
	}
	awaited := at(StepUpgradeMachine, Wait{})
	awaited.Awaited = true
	failed := at(StepMove, Wait{Blockers: stalled, Progress: progress})
	failed.State = TaskFailed
	between := at(StepDrain, Wait{})
	between.Steps[0].FinishedAt = time.Unix(1, 0)

	for name, c := range map[string]struct {
		status Status
		own    Wait
		want   Status
	}{
		"the plan is blocked before any node": {
			own:  Wait{WaitingFor: "planning", Blockers: stalled},
			want: Status{Phase: PhaseBlocked, Message: "planning", Blockers: stalled},
		},
		"a move is under way": {
			status: Status{Nodes: []Task{at(StepMove, Wait{Progress: progress}), {Name: "old-1", State: TaskPending}}},
			want:   Status{Phase: PhaseRunning, Message: "old-0: wait for partition movement", Progress: progress},
		},
		"a cluster's step is blocked": {
			status: Status{Clusters: []Task{at(StepHandBack, Wait{Blockers: stalled})}},
			want:   Status{Phase: PhaseBlocked, Message: "old-0: hand replicas back", Blockers: stalled},
		},
		"the cause of a block has cleared": {
			status: Status{Phase: PhaseBlocked, Blockers: stalled, Progress: progress, AwaitingNodes: []string{"old-0"}, Nodes: []Task{at(StepDrain, Wait{})}},
			want:   Status{Phase: PhaseRunning, Message: "old-0: drain"},
		},
		"no task is in a step": {
			status: Status{Nodes: []Task{failed, between}}, own: Wait{WaitingFor: "winding up"},
			want: Status{Phase: PhaseRunning, Message: "winding up"},
		},
		"a machine is free to upgrade": {
			status: Status{Nodes: []Task{awaited}},
			want:   Status{Phase: PhaseRunning, Message: "old-0: upgrade the machine", AwaitingNodes: []string{"old-0"}},
		},
		"an abort withdraws the machine": {
			status: Status{Nodes: []Task{awaited}, Aborting: true},
			want:   Status{Phase: PhaseRunning, Message: "aborting; old-0: upgrade the machine", Aborting: true},
		},
	} {
		t.Run(name, func(t *testing.T) {
			c.status.RollUp(c.own)
			c.status.Nodes, c.status.Clusters = nil, nil
			require.Equal(t, c.want, c.status)
		})
	}
}
