package report

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// history is the list of events of one Temporal run of a workflow. It is never empty.
type history []*historypb.HistoryEvent

func (h history) start() *historypb.WorkflowExecutionStartedEventAttributes {
	return h[0].GetWorkflowExecutionStartedEventAttributes()
}

func (h history) last() *historypb.HistoryEvent { return h[len(h)-1] }

// nextRunID returns the id of the run that continues or retries this run, or "" if there is none.
func (h history) nextRunID() string {
	end := h.last()
	return end.GetWorkflowExecutionContinuedAsNewEventAttributes().GetNewExecutionRunId() +
		end.GetWorkflowExecutionFailedEventAttributes().GetNewExecutionRunId() +
		end.GetWorkflowExecutionTimedOutEventAttributes().GetNewExecutionRunId()
}

// decoder remembers the first error in decoding a payload. Build fails if there is such an error, because a report that
// skipped a payload could leave out the deletion of a disk.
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
	enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_TERMINATED, enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_TIMED_OUT,
	enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_CONTINUED_AS_NEW,
}

func (h history) span(now time.Time) Span {
	if slices.Contains(closingEvents, h.last().GetEventType()) {
		return Span{From: timeOf(h[0]), Until: timeOf(h.last())}
	}
	return Span{From: timeOf(h[0]), Until: now, Open: true}
}

// activityCall is one execution of an activity. An activity that waits returns whenever it has something new to report,
// and the workflow then calls it again. One long wait therefore consists of many calls.
type activityCall struct {
	activity, summary string
	// task is the name of the node or cluster that the call works on. In the root workflow, it is "upgrade" for a step
	// of the run, and another name for background work.
	task             string
	isInRootWorkflow bool
	Span
	// earlierCalls counts the earlier calls that belong to the same wait. previousWait is what the last of those calls
	// reported.
	earlierCalls int
	previousWait upgrade.Wait
	// done is true if the activity finished its work in this call. If the activity returned without finishing, wait
	// says what it is waiting for.
	done bool
	wait upgrade.Wait
	// throttle has no samples unless the call waited for a throttled move, and returned a result.
	throttle model.ThrottleTrace

	payloads      *decoder
	input, result *commonpb.Payload
}

// isRootStep reports whether the call is a step of the root workflow, and not an activity that the root workflow runs
// in the background.
func (c *activityCall) isRootStep() bool { return c.isInRootWorkflow && c.task == "upgrade" }

func inputOf[T any](c *activityCall) T {
	return decode[T](c.payloads, "the input of "+c.activity, c.input)
}

func resultOf[T any](c *activityCall) T {
	return decode[activities.Outcome[T]](c.payloads, "the result of "+c.activity, c.result).Value
}

// readActivityCalls lists the activity calls of all the histories, in the order in which they were made.
func readActivityCalls(h Histories, payloads *decoder, now time.Time) (calls []*activityCall) {
	for i, run := range slices.Concat(h.root, h.children) {
		byEvent, historyEnd := map[int64]*activityCall{}, run.span(now).Until
		for _, event := range run {
			if event.GetEventType() == enumspb.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED {
				c := callScheduledBy(event, payloads)
				c.isInRootWorkflow, c.Until = i < len(h.root), historyEnd
				calls, byEvent[event.GetEventId()] = append(calls, c), c
			} else if c := byEvent[scheduledEventIDOf(event)]; c != nil {
				c.recordEnd(event)
			}
		}
	}
	slices.SortStableFunc(calls, func(a, b *activityCall) int { return a.From.Compare(b.From) })
	return calls
}

func callScheduledBy(event *historypb.HistoryEvent, payloads *decoder) *activityCall {
	scheduled := event.GetActivityTaskScheduledEventAttributes()
	c := &activityCall{
		activity: scheduled.GetActivityType().GetName(), Span: Span{From: timeOf(event), Open: true},
		payloads: payloads, input: payloadAt(scheduled.GetInput(), 1),
	}
	c.task, _, _ = strings.Cut(scheduled.GetActivityId(), "#")
	c.summary = cmp.Or(decode[string](payloads, "the summary of "+c.activity, event.GetUserMetadata().GetSummary()), c.activity)
	callInfo := decode[activities.Call](payloads, "the call of "+c.activity, payloadAt(scheduled.GetInput(), 0))
	c.earlierCalls, c.previousWait = callInfo.ReportCount, callInfo.LastReport
	return c
}

// scheduledEventIDOf returns, for an event that ends an activity call, the id of the event that scheduled the call. It
// returns 0 for any other event.
func scheduledEventIDOf(event *historypb.HistoryEvent) int64 {
	return cmp.Or(
		event.GetActivityTaskCompletedEventAttributes().GetScheduledEventId(), event.GetActivityTaskCanceledEventAttributes().GetScheduledEventId(),
		event.GetActivityTaskFailedEventAttributes().GetScheduledEventId(), event.GetActivityTaskTimedOutEventAttributes().GetScheduledEventId())
}

func (c *activityCall) recordEnd(event *historypb.HistoryEvent) {
	c.Until, c.Open, c.result = timeOf(event), false, payloadAt(event.GetActivityTaskCompletedEventAttributes().GetResult(), 0)
	outcome := decode[activities.Outcome[json.RawMessage]](c.payloads, "the result of "+c.activity, c.result)
	c.done, c.wait, c.throttle = outcome.Done, outcome.Wait, outcome.Throttle
}

// lastRootResult returns the result of the root workflow's last completed call of an activity.
func lastRootResult[T any](calls []*activityCall, activity string) (value T) {
	for _, c := range slices.Backward(calls) {
		if c.isRootStep() && c.done && c.activity == activity {
			return resultOf[T](c)
		}
	}
	return value
}
