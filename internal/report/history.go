package report

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"
)

// history is the list of events of one workflow run. It is never empty.
type history []*historypb.HistoryEvent

func (h history) start() *historypb.WorkflowExecutionStartedEventAttributes {
	return h[0].GetWorkflowExecutionStartedEventAttributes()
}

func (h history) last() *historypb.HistoryEvent { return h[len(h)-1] }

// nextRunID returns the id of the run that continues or retries this run, or "" if there is none.
func (h history) nextRunID() string {
	end := h.last()
	return end.GetWorkflowExecutionContinuedAsNewEventAttributes().GetNewExecutionRunId() +
		end.GetWorkflowExecutionFailedEventAttributes().GetNewExecutionRunId() + end.GetWorkflowExecutionTimedOutEventAttributes().GetNewExecutionRunId()
}

// decoder remembers the first payload that could not be decoded. Build then fails, because a skipped payload could hide
// a deletion.
type decoder struct{ failure error }

// decode decodes a JSON payload. It returns the zero value for a missing payload.
func decode[T any](d *decoder, what string, payload *commonpb.Payload) (value T) {
	if data := payload.GetData(); len(data) > 0 {
		if err := json.Unmarshal(data, &value); err != nil && d.failure == nil {
			d.failure = fmt.Errorf("%s: %w", what, err)
		}
	}
	return value
}

func payloadAt(payloads *commonpb.Payloads, n int) *commonpb.Payload {
	if n >= len(payloads.GetPayloads()) {
		return nil
	}
	return payloads.GetPayloads()[n]
}

func timeOf(event *historypb.HistoryEvent) time.Time { return event.GetEventTime().AsTime() }

// closingEvents are the types of event that end a run.
var closingEvents = []enumspb.EventType{
	enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED, enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_FAILED, enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_CANCELED,
	enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_TERMINATED, enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_TIMED_OUT, enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_CONTINUED_AS_NEW,
}

func (h history) span(now time.Time) Span {
	if slices.Contains(closingEvents, h.last().GetEventType()) {
		return Span{From: timeOf(h[0]), Until: timeOf(h.last())}
	}
	return Span{From: timeOf(h[0]), Until: now, Open: true}
}
