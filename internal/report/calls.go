package report

import (
	"cmp"
	"encoding/json"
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

// call is one scheduling of an activity. A long wait is many, as it returns whenever it has news.
type call struct {
	activity, summary string
	// task is the node or cluster that it works for. Those of the top workflow have names of their own.
	task  string
	ofTop bool
	Span
	// round counts the step's earlier calls, and seen is what the last of them reported.
	round int
	seen  upgrade.Wait
	// done is true if the step has had its effect. Otherwise news is what it waits for, if it has answered at all.
	done bool
	news upgrade.Wait

	payloads      *decoder
	input, result *commonpb.Payload
}

// isOwn tells the steps of the top workflow from the watches that it keeps beside them.
func (c *call) isOwn() bool { return c.ofTop && c.task == "upgrade" }

func inputOf[T any](c *call) T { return decode[T](c.payloads, "the input of "+c.activity, c.input) }

func valueOf[T any](c *call) T {
	return decode[activities.Outcome[T]](c.payloads, "the result of "+c.activity, c.result).Value
}

// readCalls lists the calls of all the histories, in the order in which they were made.
func readCalls(h Histories, payloads *decoder, now time.Time) (calls []*call) {
	for i, run := range slices.Concat(h.own, h.children) {
		byEvent, recordEnds := map[int64]*call{}, run.span(now).Until
		for _, event := range run {
			if event.GetEventType() == enumspb.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED {
				c := scheduledBy(event, payloads)
				c.ofTop, c.Until = i < len(h.own), recordEnds
				calls, byEvent[event.GetEventId()] = append(calls, c), c
			} else if c := byEvent[callEndedBy(event)]; c != nil {
				c.end(event)
			}
		}
	}
	slices.SortStableFunc(calls, func(a, b *call) int { return a.From.Compare(b.From) })
	return calls
}

func scheduledBy(event *historypb.HistoryEvent, payloads *decoder) *call {
	scheduled := event.GetActivityTaskScheduledEventAttributes()
	c := &call{activity: scheduled.GetActivityType().GetName(), Span: Span{From: timeOf(event), Open: true}, payloads: payloads, input: nth(scheduled.GetInput(), 1)}
	c.task, _, _ = strings.Cut(scheduled.GetActivityId(), "#")
	c.summary = cmp.Or(decode[string](payloads, "the summary of "+c.activity, event.GetUserMetadata().GetSummary()), c.activity)
	told := decode[activities.Call](payloads, "the call of "+c.activity, nth(scheduled.GetInput(), 0))
	c.round, c.seen = told.Round, told.Seen
	return c
}

// callEndedBy is the id of the event that scheduled the call, or 0 if this event ends none.
func callEndedBy(event *historypb.HistoryEvent) int64 {
	return cmp.Or(
		event.GetActivityTaskCompletedEventAttributes().GetScheduledEventId(), event.GetActivityTaskCanceledEventAttributes().GetScheduledEventId(),
		event.GetActivityTaskFailedEventAttributes().GetScheduledEventId(), event.GetActivityTaskTimedOutEventAttributes().GetScheduledEventId())
}

func (c *call) end(event *historypb.HistoryEvent) {
	c.Until, c.Open, c.result = timeOf(event), false, nth(event.GetActivityTaskCompletedEventAttributes().GetResult(), 0)
	outcome := decode[activities.Outcome[json.RawMessage]](c.payloads, "the result of "+c.activity, c.result)
	c.done, c.news = outcome.Done, outcome.Wait
}

// lastOwn is the value of the top workflow's last finished call of an activity.
func lastOwn[T any](calls []*call, activity string) (value T) {
	for _, c := range slices.Backward(calls) {
		if c.isOwn() && c.done && c.activity == activity {
			return valueOf[T](c)
		}
	}
	return value
}

func planOf(calls []*call) upgrade.Plan {
	return lastOwn[model.Decision](calls, activities.Plan.Name).Plan
}

func requestOf(calls []*call) upgrade.Request {
	return lastOwn[activities.ParsedRequest](calls, activities.ReadRequest.Name).Request
}
