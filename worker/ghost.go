package worker

import (
	"context"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/upgrade"
)

// Ghosts reports on the cluster of the given namespace/name, or on all for "". It changes nothing and needs no Temporal.
func (w *Worker) Ghosts(ctx context.Context, cluster string) ([]upgrade.GhostReport, error) {
	return activities.ReportGhosts(ctx, w.activities, cluster)
}
