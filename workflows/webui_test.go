package workflows

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"go.temporal.io/sdk/testsuite"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// A replay compares these names, so a change to one needs a new version.
func TestAReportIsNamedAfterWhatHappened(t *testing.T) {
	moving := upgrade.Task{Name: "old-0", State: upgrade.TaskRunning, Steps: []upgrade.StepRecord{{Step: upgrade.StepMove}}}
	halfway, blocked := moving, moving
	halfway.Progress = &upgrade.Progress{BytesTotal: 100, BytesLeft: 50, ReplicasTotal: 2, ReplicasLeft: 1}
	blocked.Blockers = []upgrade.Blocker{{Reason: upgrade.ReasonStalled}}
	done := upgrade.Task{Name: "old-1", State: upgrade.TaskDone}

	for name, r := range map[string]report{
		"old-0: wait for partition movement":                              {Entries: []taskEntry{{Task: moving}}},
		"old-0: wait for partition movement 50%":                          {Entries: []taskEntry{{Task: halfway}}},
		"old-0: wait for partition movement, BLOCKED (stalled) (+1 more)": {Entries: []taskEntry{{Task: done}, {Task: blocked}}},
		"old-1: done":              {Entries: []taskEntry{{Task: done}}},
		"test.node.old-0: running": {From: "test.node.old-0"},
		"test.node.old-0: ended":   {From: "test.node.old-0", Ended: true},
	} {
		assert.Equal(t, name, r.signalName())
		assert.True(t, model.IsReportSignal(name))
	}
	assert.False(t, model.IsReportSignal(upgrade.SignalAbort))
}

func TestTheWebUIShowsTheTimeRemainingAndTheThrottle(t *testing.T) {
	move := &upgrade.Progress{ReplicasLeft: 1, Throttle: 1 << 20, ThrottleCause: upgrade.ThrottleFloor, ThrottleReason: "__consumer_offsets lags"}
	status := upgrade.Status{TimeRemaining: new(upgrade.Duration(time.Hour)), Nodes: []upgrade.Task{
		{Name: "old-0", State: upgrade.TaskRunning, Steps: []upgrade.StepRecord{{Step: upgrade.StepMove}}, Wait: upgrade.Wait{Progress: move}},
	}}
	status.RollUp(upgrade.Wait{})
	env := (&testsuite.WorkflowTestSuite{}).NewTestWorkflowEnvironment()
	env.SetStartTime(time.Date(2026, 1, 2, 3, 4, 0, 0, time.UTC))
	var page string
	env.ExecuteWorkflow(func(ctx workflow.Context) error {
		page = describeUpgrade(ctx, status)
		return nil
	})
	assert.Contains(t, page, "**Time remaining** at 2 Jan 03:04 UTC: about 1h\n")
	assert.Contains(t, page, upgrade.FloorWarning)
	assert.Contains(t, page, `throttle 1 MiB/s (floor): \_\_consumer\_offsets lags`)
}
