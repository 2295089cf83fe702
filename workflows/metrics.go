package workflows

import (
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/upgrade"
)

// recordStepDuration reports a step that has run to its end. That is no command, and the SDK drops it on a replay.
func recordStepDuration(ctx workflow.Context, record upgrade.StepRecord) {
	if !record.Interrupted {
		tagged := workflow.GetMetricsHandler(ctx).WithTags(map[string]string{upgrade.MetricTagStep: string(record.Step)})
		tagged.Timer(upgrade.MetricStepDuration).Record(record.FinishedAt.Sub(record.StartedAt))
	}
}

// blockedSince keeps the times of the reasons that still block, and gives new ones the present.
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
