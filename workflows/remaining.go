package workflows

import (
	"slices"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/progress"
	"github.com/decant/decant/upgrade"
)

// This file feeds the estimate of the whole upgrade's time remaining. The children time their steps, and the top
// workflow estimates from their reports. None of it issues a command, so a new release may estimate differently.

// stepTimer is the state with which a child workflow times the steps of its tasks.
type stepTimer struct {
	stopwatches map[*task]*progress.Stopwatch
	// heldByPause counts, by the name of their task, the activities that wait for a resume.
	heldByPause map[string]int
}

func (c *childWorkflow) startTimingSteps() {
	c.stepTimer = stepTimer{stopwatches: map[*task]*progress.Stopwatch{}, heldByPause: map[string]int{}}
	c.onHeldByPause = func(ctx workflow.Context, name string, change int) {
		c.heldByPause[name] += change
		for _, t := range c.tasks {
			if t.name == name && c.runs(t) {
				c.timeSteps(ctx, t)
			}
		}
	}
}

// timeSteps lets a task's stopwatch see that the task has changed. The nodes of a wave are prepared together, so they
// all wait if one of them does.
func (c *childWorkflow) timeSteps(ctx workflow.Context, changed *task) {
	together := lists.Filter(c.tasks, func(t *task) bool {
		return t == changed || c.runs(t) && len(t.Task.Members) > 0 && len(changed.Task.Members) > 0
	})
	waiting := slices.ContainsFunc(together, func(t *task) bool { return len(t.Task.Blockers) > 0 || c.heldByPause[t.name] > 0 })
	for _, t := range together {
		if c.stopwatches[t] == nil {
			c.stopwatches[t] = &progress.Stopwatch{}
		}
		c.stopwatches[t].Observe(&t.Task, waiting, workflow.Now(ctx))
	}
}

// logEntry records a reported task for the estimate.
func (s *statusTracker) logEntry(e taskEntry) {
	s.log.Clusters = s.status.Clusters
	if len(e.TimedSteps) > 0 {
		e.Task.Steps = e.TimedSteps
	}
	if !e.IsClusterTask {
		s.log.RecordNode(e.Task)
	}
}

// estimate returns the time that the upgrade still needs, given what it has done.
func (s *statusTracker) estimate(log progress.Log, now time.Time) progress.Estimate {
	if s.status.Aborting || s.status.Phase.Ended() {
		return progress.Estimate{}
	}
	return s.work.Remaining(log, now)
}

// estimateFromPlan makes the status show the time remaining from now on.
func (top *topWorkflow) estimateFromPlan(ctx workflow.Context) {
	top.work, top.log = progress.WorkOf(top.decision, top.status.Request), progress.Log{}
	err := workflow.SetQueryHandlerWithOptions(ctx, upgrade.QueryTimeRemaining, func(live progress.LiveTasks) (progress.Estimate, error) {
		return top.estimate(top.log.WithLive(live.Tasks), live.At), nil
	}, workflow.QueryHandlerOptions{Description: "Internal to Decant's clients. The status query has the time remaining."})
	if err != nil {
		workflow.GetLogger(ctx).Warn("Cannot answer the query for the time remaining.", "error", err)
	}
}
