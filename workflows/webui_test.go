package workflows

import (
	"testing"

	"github.com/stretchr/testify/assert"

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
