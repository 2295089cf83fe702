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
