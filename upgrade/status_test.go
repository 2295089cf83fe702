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
			want:   Status{Phase: PhaseBlocked, Message: "old-0: restore replica placement", Blockers: stalled},
		},
		"the cause of a block has cleared": {
			status: Status{Phase: PhaseBlocked, Blockers: stalled, Progress: progress, AwaitingNodes: []string{"old-0"}, Nodes: []Task{at(StepDrain, Wait{})}},
			want:   Status{Phase: PhaseRunning, Message: "old-0: drain"},
		},
		"no task is in a step": {
			status: Status{Nodes: []Task{failed, between}}, own: Wait{WaitingFor: "rolling back"},
			want: Status{Phase: PhaseRunning, Message: "rolling back"},
		},
		"a machine is free to upgrade": {
			status: Status{Nodes: []Task{awaited}},
			want:   Status{Phase: PhaseRunning, Message: "old-0: upgrade the machine", AwaitingNodes: []string{"old-0"}},
		},
		"two nodes share a blocker": {
			status: Status{Nodes: []Task{at(StepDrain, Wait{Blockers: stalled}), at(StepMove, Wait{Blockers: stalled})}},
			want:   Status{Phase: PhaseBlocked, Message: "old-0: drain, and 1 more in progress", Blockers: stalled},
		},
		"a pause has not taken effect yet": {
			status: Status{Nodes: []Task{at(StepDrain, Wait{})}, Pausing: true},
			want:   Status{Phase: PhaseRunning, Message: "pausing; old-0: drain", Pausing: true},
		},
		"a move goes on, blocked, during a pause": {
			status: Status{Nodes: []Task{at(StepMove, Wait{Blockers: stalled})}, Paused: true},
			want:   Status{Phase: PhasePaused, Message: "paused; old-0: wait for partition movement", Paused: true, Blockers: stalled},
		},
		"the canary is done": {
			status: Status{AwaitingApproval: true},
			want:   Status{Phase: PhaseAwaitingApproval, Message: "the canary is done; awaiting approval", AwaitingApproval: true},
		},
		"an abort outranks a pause and an approval": {
			status: Status{Aborting: true, Paused: true, AwaitingApproval: true}, own: Wait{WaitingFor: "rolling back"},
			want: Status{Phase: PhaseRunning, Message: "aborting; rolling back", Aborting: true, Paused: true, AwaitingApproval: true},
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

func TestConcurrentMovesAddUpAndEndWithTheSlowest(t *testing.T) {
	move := func(n int, remaining *Duration) Task {
		return Task{State: TaskRunning, Steps: []StepRecord{{Step: StepMove}}, Wait: Wait{Progress: &Progress{
			ReplicasLeft: n, ReplicasTotal: 2 * n, BytesLeft: Bytes(10 * n), BytesTotal: Bytes(20 * n), BytesPerSecond: Bytes(n),
			TimeRemaining: remaining, StartedAt: time.Unix(int64(n), 0), AdvancedAt: time.Unix(int64(n), 0),
		}}}
	}
	status := Status{Nodes: []Task{move(1, new(Duration(9))), move(2, new(Duration(4)))}}
	status.RollUp(Wait{})
	require.Equal(t, &Progress{
		ReplicasLeft: 3, ReplicasTotal: 6, BytesLeft: 30, BytesTotal: 60, BytesPerSecond: 3,
		TimeRemaining: new(Duration(9)), StartedAt: time.Unix(1, 0), AdvancedAt: time.Unix(2, 0),
	}, status.Progress)
	require.Equal(t, 1, status.Nodes[0].Progress.ReplicasLeft, "a task keeps its own figures")

	status.Nodes = append(status.Nodes, move(3, nil))
	status.RollUp(Wait{})
	require.Nil(t, status.Progress.TimeRemaining, "one move has no estimate")
}

func TestASummaryLeavesOutSkippedNodes(t *testing.T) {
	summary := Status{Nodes: []Task{{State: TaskDone}, {State: TaskSkipped}, {State: TaskSetAside}, {State: TaskAborted, Upgraded: true}}}.Summary()
	require.Equal(t, Summary{NodesDone: 2, NodesTotal: 3}, summary)
}

func TestConcurrentMovesShowTheThrottleThatMattersMost(t *testing.T) {
	throttled := func(limit Bytes, cause ThrottleCause) *Progress {
		return &Progress{Throttle: limit, ThrottleCause: cause, ThrottleReason: "because " + string(cause), ResponseTime: Duration(limit)}
	}
	inOrder := []*Progress{throttled(50, ThrottleFloor), throttled(10, ThrottleLowered), throttled(90, ThrottleRaised), throttled(0, ThrottleLifted), {}}
	for i, first := range inOrder {
		for _, other := range inOrder[i:] {
			want := *first
			want.ResponseTime = max(first.ResponseTime, other.ResponseTime)
			require.Equal(t, &want, combineProgress(first, other))
			require.Equal(t, &want, combineProgress(other, first))
		}
	}
}

func TestDescribeTimeRemaining(t *testing.T) {
	left := func(d time.Duration) *Duration { return new(Duration(d)) }
	for want, status := range map[string]Status{
		"":                            {Phase: PhaseRunning},
		"about 40s":                   {Phase: PhaseRunning, TimeRemaining: left(40 * time.Second)},
		"about 2h10m":                 {Phase: PhaseRunning, TimeRemaining: left(130 * time.Minute)},
		"about 30h once it continues": {Phase: PhasePaused, TimeRemaining: left(30 * time.Hour)},
		"about 10m, partly from the plan's assumptions": {Phase: PhaseRunning, TimeRemaining: left(10 * time.Minute), TimeRemainingAssumed: true},
	} {
		require.Equal(t, want, status.DescribeTimeRemaining())
	}
}
