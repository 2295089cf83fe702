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
	// startedGently is true if the move began with the throttle's cause starting. warm is its first progress beyond
	// rampPercent.
	startedGently bool
	warm          *upgrade.Progress
}

// rampPercent is the part of a move after which a throttle that started gently is taken to have found its rate.
const rampPercent = 40

// rampUp returns how much sooner the move would have passed rampPercent at the rate that it had afterwards. Later moves
// begin at that rate.
func (w *Stopwatch) rampUp() upgrade.Duration {
	if !w.startedGently || w.warm == nil || w.move.BytesLeft >= w.warm.BytesLeft {
		return 0
	}
	pace := w.move.AdvancedAt.Sub(w.warm.AdvancedAt).Seconds() / float64(w.warm.BytesLeft-w.move.BytesLeft)
	lost := w.warm.AdvancedAt.Sub(w.warm.StartedAt).Seconds() - pace*float64(w.warm.BytesTotal-w.warm.BytesLeft)
	return upgrade.Duration(max(0, lost) * float64(time.Second))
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
		if record.Waited == w.waitedBeforeMove {
			record.RampUp = min(record.Copying, record.RampUp+w.rampUp())
		}
		w.move, w.warm, w.startedGently = nil, nil, false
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
	if w.move = task.Progress; w.move != nil {
		w.startedGently = w.startedGently || w.move.ThrottleCause == upgrade.ThrottleStarting
		if w.warm == nil && w.move.Percent() >= rampPercent {
			w.warm = w.move
		}
	}
}
