package histories

import (
	"context"
	"slices"

	historypb "go.temporal.io/api/history/v1"
)

// Saved contains the histories from one file. Tests of code that reads histories use it in place of a Temporal server.
type Saved []*historypb.History

// Open reads a file that Save wrote.
func Open(path string) (Saved, error) { return load(path) }

// Events returns the events of a workflow run, or of the workflow's latest run if runID is empty. It returns no events
// if there is no such run.
func (s Saved) Events(_ context.Context, workflowID, runID string) (events []*historypb.HistoryEvent, _ error) {
	byAge := func(a, b *historypb.History) int {
		return a.GetEvents()[0].GetEventTime().AsTime().Compare(b.GetEvents()[0].GetEventTime().AsTime())
	}
	for _, history := range slices.SortedFunc(slices.Values(s), byAge) {
		if start := startAttributes(history); start.GetWorkflowId() == workflowID && (runID == "" || start.GetOriginalExecutionRunId() == runID) {
			events = history.GetEvents()
		}
	}
	return events, nil
}
