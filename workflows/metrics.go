package workflows

import (
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/upgrade"
)

// recordStepDuration records the metric of a step that ran to its end. A metric is not a command, and the SDK drops it
// during a replay.
func recordStepDuration(ctx workflow.Context, record upgrade.StepRecord) {
	if !record.Interrupted {
		tagged := workflow.GetMetricsHandler(ctx).WithTags(map[string]string{upgrade.MetricTagStep: string(record.Step)})
		tagged.Timer(upgrade.MetricStepDuration).Record(record.FinishedAt.Sub(record.StartedAt))
	}
}

// blockedSince returns, for each reason that blocks the upgrade now, the time since when it has done so.
func blockedSince(status upgrade.Status, now time.Time) map[upgrade.Reason]time.Time {
	if len(status.Blockers) == 0 || status.Phase.Ended() {
		return nil
	}
	times := map[upgrade.Reason]time.Time{}
	for _, blocker := range status.Blockers {
		since, known := status.BlockedSince[blocker.Reason]
		if !known {
			since = now
		}
		times[blocker.Reason] = since
	}
	return times
}
