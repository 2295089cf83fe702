package main

import (
	"context"
	"fmt"

	"go.temporal.io/api/common/v1"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/proxy"
	"go.temporal.io/sdk/client"
)

// historyStats summarizes the histories of a workflow and of all its descendants, including each continue-as-new.
type historyStats struct {
	runs           int // the number of Temporal runs
	maxEvents      int // the length of the longest history
	largestPayload int // in bytes
}

// readHistoryStats summarizes the workflow with this id. It finds the child workflows and later runs through the events
// in the histories, because Temporal's visibility listing may lag.
func readHistoryStats(ctx context.Context, temporal client.Client, id string) (h historyStats, err error) {
	root, err := temporal.DescribeWorkflow(ctx, id, "")
	if err != nil {
		return h, err
	}
	err = h.read(ctx, temporal, id, root.RawResponse.GetWorkflowExecutionInfo().GetFirstRunId())
	return h, err
}

// read adds one Temporal run to the statistics, and then its children and the run that continues it.
func (h *historyStats) read(ctx context.Context, temporal client.Client, id, run string) error {
	h.runs++
	for events := temporal.GetWorkflowHistory(ctx, id, run, false, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); events.HasNext(); {
		event, err := events.Next()
		if err != nil {
			return fmt.Errorf("read the history of %s: %w", id, err)
		}
		h.maxEvents = max(h.maxEvents, int(event.EventId))
		if err := proxy.VisitPayloads(ctx, event, proxy.VisitPayloadsOptions{Visitor: h.recordPayloadSizes}); err != nil {
			return err
		}
		if child := event.GetChildWorkflowExecutionStartedEventAttributes().GetWorkflowExecution(); child != nil {
			err = h.read(ctx, temporal, child.WorkflowId, child.RunId)
		} else if next := event.GetWorkflowExecutionContinuedAsNewEventAttributes(); next != nil {
			err = h.read(ctx, temporal, id, next.NewExecutionRunId)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (h *historyStats) recordPayloadSizes(_ *proxy.VisitPayloadsContext, payloads []*common.Payload) ([]*common.Payload, error) {
	for _, payload := range payloads {
		h.largestPayload = max(h.largestPayload, payload.Size())
	}
	return payloads, nil
}
