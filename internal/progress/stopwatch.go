package progress

import (
	"time"

	"github.com/decant/decant/upgrade"
)

// Stopwatch follows one task, and notes in its step records how long each step was blocked or paused, and how long it
// spent copying. The rest of a step's time is its ordinary work.
type Stopwatch struct {
	// step is the index of the record that the other fields are about.
	step int
	// waitingSince is zero unless the step is blocked or paused.
	waitingSince time.Time
	// move is the last progress of the step's running move, if any. waitedBeforeMove is the record's Waited at movingSince.
	move             *upgrade.Progress
	movingSince      time.Time
	waitedBeforeMove upgrade.Duration
}

// Observe must be called whenever the task changes, and whenever a blocker or a pause begins or ceases to hold it up.
func (w *Stopwatch) Observe(task *upgrade.Task, waiting bool, now time.Time) {
	last := len(task.Steps) - 1
	if w.step > last {
		*w = Stopwatch{} // the task has lost its steps, because it is pending again
	}
	if last < 0 {
		return
	}
	stepEnded := w.step != last || task.Current() == ""
	record := &task.Steps[w.step]
	if !w.waitingSince.IsZero() && (stepEnded || !waiting) {
		record.Waited += max(0, upgrade.Duration(now.Sub(w.waitingSince)))
		w.waitingSince = time.Time{}
	}
	if w.move != nil && (stepEnded || task.Progress == nil) {
		record.Copying += max(0, upgrade.Duration(now.Sub(w.movingSince))-(record.Waited-w.waitedBeforeMove))
		record.Copied += w.move.BytesTotal
		w.move = nil
	}
	if w.step = last; task.Current() == "" {
		return
	}
	if task.Progress != nil && w.move == nil {
		w.movingSince, w.waitedBeforeMove = now, task.Steps[last].Waited
	}
	if waiting && w.waitingSince.IsZero() {
		w.waitingSince = now
		// A move is reported as stalled only after it has stood still for some minutes.
		if move := task.Progress; move != nil && move.AdvancedAt.After(w.movingSince) && move.AdvancedAt.Before(now) {
			w.waitingSince = move.AdvancedAt
		}
	}
	w.move = task.Progress
}
