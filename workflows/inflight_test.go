package workflows

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

func TestAnUnansweredLeadershipTransferIsAwaitedOnlyOnceItsBrokerIsBack(t *testing.T) {
	calls := callsOf(t, answers{"StopMembers": {unansweredWrite}}, func(ctx workflow.Context, task *task) error {
		n := &nodeRun{task: task, decision: model.NodeDecision{Members: []model.Member{{DiskAction: upgrade.FateKeep}}}}
		return mostSevere(n.stopMembersThatKeepDisks(ctx), n.awaitMembers(ctx, n.membersKeepingDisks(), false))
	})
	assert.Equal(t, "StopMembers StopMembers AwaitStopped AwaitReturn AwaitCatchUp Outwait StepUp", calls)
}

func TestTheStatusShowsTheWaitForAnUnansweredLockWrite(t *testing.T) {
	var run *topWorkflow
	var shown upgrade.Status
	readStatus := func(json.RawMessage) any {
		shown = run.status
		return nil
	}
	script := answers{"Lock": {unansweredWrite, failure}, "Outwait": {upgrade.Wait{WaitingFor: "a write"}, readStatus}}
	callsOfTop(t, script, func(ctx workflow.Context, top *topWorkflow) error {
		run = top
		top.showCurrentWork(ctx, "taking the locks")
		_ = perform(ctx, top.runner, "lock", activities.AcquireLocks, activities.LockTargets{})
		return top.unlock(ctx, nil, nil)
	})
	assert.Equal(t, "releasing the locks: waiting for a write", shown.Message)
	assert.Empty(t, shown.Blockers)
}

func TestEveryStepWaitsForAnEarlierUnansweredWriteOnce(t *testing.T) {
	calls := callsOf(t, answers{"Steer": {unansweredWrite}}, func(ctx workflow.Context, task *task) error {
		return mostSevere(
			perform(ctx, task.runner, "steer", activities.SteerNewPods, activities.Steering{}),
			perform(ctx, task.runner, "scale", activities.ScaleUp, model.Surge{}),
			perform(ctx, task.runner, "end", activities.EndSurge, activities.SurgeEnd{}),
		)
	})
	assert.Equal(t, "Steer Steer Outwait ScaleUp EndSurge", calls)
}

func TestAnActivityThatOnlyWaitsLeavesNoWriteToWaitFor(t *testing.T) {
	for _, pods := range [][]model.NodeLocalPod{nil, {{}}} {
		calls := callsOf(t, answers{}, func(ctx workflow.Context, task *task) error {
			task.podsToKeepScheduled = pods
			polls := 0
			cancelledAtOnce := task.waitingOnlyUntil(func(upgrade.Wait) bool { polls++; return polls > 1 })
			err := perform(ctx, cancelledAtOnce, "wait", activities.AwaitMaxUnavailable, activities.MaxUnavailableCheck{})
			assert.ErrorIs(t, err, errStoppedWaiting)
			return perform(ctx, task.runner, "scale", activities.ScaleUp, model.Surge{})
		})
		assert.Equal(t, pods != nil, strings.Contains(calls, activities.AwaitInFlightWrites.Name), calls)
	}
}

func TestATaskEndsOnlyOnceItsWritesHaveArrived(t *testing.T) {
	calls := callsOf(t, answers{"Finish": {unansweredWrite}}, func(ctx workflow.Context, task *task) error {
		err := perform(ctx, task.runner, "uncordon", activities.Uncordon, "old-0")
		task.end(ctx, err)
		return err
	})
	assert.Equal(t, "Finish Finish Outwait", calls)
}

func TestAnUnansweredPVCDeletionIsFencedWithoutDelay(t *testing.T) {
	calls := callsOf(t, answers{"DeleteClaims": {unansweredWrite}}, func(ctx workflow.Context, task *task) error {
		_, deleteErr := execute(ctx, task.runner, "delete", activities.DeletePVCs, model.Member{})
		_, err := execute(ctx, task.runner, "recommission", activities.Recommission, activities.RecommissionInput{})
		task.end(ctx, err)
		return mostSevere(deleteErr, err)
	})
	assert.Equal(t, "DeleteClaims DeleteClaims Recall Outwait", calls)
}
