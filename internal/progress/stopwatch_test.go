package progress

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/decant/decant/upgrade"
)

func at(seconds int) time.Time { return time.Date(2026, 1, 2, 0, 0, seconds, 0, time.UTC) }

func seconds(n int) upgrade.Duration { return upgrade.Duration(time.Duration(n) * time.Second) }

func TestAStopwatchSeparatesWaitsAndMovesFromTheWorkOfEachStep(t *testing.T) {
	var watch Stopwatch
	var task upgrade.Task
	begin := func(step upgrade.Step, now int) {
		if n := len(task.Steps); n > 0 {
			task.Steps[n-1].FinishedAt = at(now)
		}
		task.Steps, task.Progress = append(task.Steps, upgrade.StepRecord{Step: step, StartedAt: at(now)}), nil
		watch.Observe(&task, false, at(now))
	}
	begin(upgrade.StepAddMachine, 0)
	watch.Observe(&task, true, at(10))
	watch.Observe(&task, true, at(20))
	watch.Observe(&task, false, at(30))
	watch.Observe(&task, true, at(35))
	begin(upgrade.StepMove, 40)
	task.Progress = &upgrade.Progress{BytesTotal: 700, AdvancedAt: at(41)}
	watch.Observe(&task, false, at(42))
	// The move stands still from second 100, is reported as stalled at second 400, and continues at second 500.
	task.Progress = &upgrade.Progress{BytesTotal: 700, AdvancedAt: at(100)}
	watch.Observe(&task, true, at(400))
	watch.Observe(&task, false, at(500))
	begin(upgrade.StepDrain, 512)

	assert.Equal(t, []upgrade.StepRecord{
		{Step: upgrade.StepAddMachine, StartedAt: at(0), FinishedAt: at(40), Waited: seconds(25)},
		{Step: upgrade.StepMove, StartedAt: at(40), FinishedAt: at(512), Waited: seconds(400), Copying: seconds(70), Copied: 700},
		{Step: upgrade.StepDrain, StartedAt: at(512)},
	}, task.Steps)
}

func TestAStopwatchMeasuresWhatAGentleStartCost(t *testing.T) {
	for cause, want := range map[upgrade.ThrottleCause]upgrade.Duration{upgrade.ThrottleStarting: seconds(20), upgrade.ThrottleRaised: 0} {
		var watch Stopwatch
		task := upgrade.Task{Steps: []upgrade.StepRecord{{Step: upgrade.StepMove, StartedAt: at(0)}}}
		for _, report := range []struct{ at, left int }{{0, 100}, {20, 90}, {30, 50}, {38, 10}} {
			task.Progress = &upgrade.Progress{
				ReplicasLeft: 1, BytesTotal: 100, BytesLeft: upgrade.Bytes(report.left), StartedAt: at(0), AdvancedAt: at(report.at), ThrottleCause: cause,
			}
			watch.Observe(&task, false, at(report.at))
			cause = upgrade.ThrottleRaised
		}
		task.Progress = nil
		watch.Observe(&task, false, at(40))
		assert.Equal(t, seconds(40), task.Steps[0].Copying)
		assert.Equal(t, want, task.Steps[0].RampUp)
	}
}
