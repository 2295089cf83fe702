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

// history is the events of one run. It is never empty.
type history []*historypb.HistoryEvent

func (h history) start() *historypb.WorkflowExecutionStartedEventAttributes {
	return h[0].GetWorkflowExecutionStartedEventAttributes()
}

func (h history) last() *historypb.HistoryEvent { return h[len(h)-1] }

// next is the id of the run that continues or retries this one, if there is one.
func (h history) next() string {
	end := h.last()
	return end.GetWorkflowExecutionContinuedAsNewEventAttributes().GetNewExecutionRunId() +
		end.GetWorkflowExecutionFailedEventAttributes().GetNewExecutionRunId() + end.GetWorkflowExecutionTimedOutEventAttributes().GetNewExecutionRunId()
}

// decoder keeps its first failure, since a payload that was passed over could hide a deletion.
type decoder struct{ failure error }

// decode returns the zero value for a payload that is not there.
func decode[T any](d *decoder, what string, payload *commonpb.Payload) (value T) {
	if data := payload.GetData(); len(data) > 0 {
		if err := json.Unmarshal(data, &value); err != nil && d.failure == nil {
			d.failure = fmt.Errorf("%s: %w", what, err)
		}
	}
	return value
}

func nth(payloads *commonpb.Payloads, n int) *commonpb.Payload {
	if n >= len(payloads.GetPayloads()) {
		return nil
	}
	return payloads.GetPayloads()[n]
}

func timeOf(event *historypb.HistoryEvent) time.Time { return event.GetEventTime().AsTime() }

// closing are the types of event with which a run ends.
var closing = []enumspb.EventType{
	enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED, enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_FAILED, enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_CANCELED,
	enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_TERMINATED, enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_TIMED_OUT, enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_CONTINUED_AS_NEW,
}

func (h history) span(now time.Time) Span {
	if slices.Contains(closing, h.last().GetEventType()) {
		return Span{From: timeOf(h[0]), Until: timeOf(h.last())}
	}
	return Span{From: timeOf(h[0]), Until: now, Open: true}
}
