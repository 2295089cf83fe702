package histories

import (
	"context"
	"slices"

	historypb "go.temporal.io/api/history/v1"
)

// Saved is the histories of one file, for tests of what reads them from Temporal.
type Saved []*historypb.History

// Open reads a file that Save wrote.
func Open(path string) (Saved, error) { return load(path) }

// Events answers as Temporal would: with the run of the id, or for "" the workflow's latest, or else nothing.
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
