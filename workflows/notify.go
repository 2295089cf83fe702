package workflows

import (
	"fmt"
	"slices"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/upgrade"
)

// deliveryTimeout is how long the delivery to one receiver is retried.
const deliveryTimeout = time.Hour

// Notification is the input of Notify.
type Notification struct {
	Event     upgrade.Event `json:"event"`
	Receivers []string      `json:"receivers"`
}

// Notify delivers one event to every receiver. It may outlive its upgrade, so an upgrade never waits for a receiver.
func Notify(ctx workflow.Context, in Notification) error {
	return inParallel(ctx, in.Receivers, func(ctx workflow.Context, receiver string) error {
		ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
			Summary: "notify " + receiver, StartToCloseTimeout: time.Minute, ScheduleToCloseTimeout: deliveryTimeout,
			RetryPolicy: &temporal.RetryPolicy{InitialInterval: time.Second, MaximumInterval: 5 * time.Minute},
		})
		return workflow.ExecuteActivity(ctx, activities.DeliverName, activities.Delivery{Receiver: receiver, Event: in.Event}).Get(ctx, nil)
	})
}

const (
	// quietPeriod is the least time between two events for the same blocker, so that a blocker which comes and goes
	// does not page somebody each time.
	quietPeriod = 10 * time.Minute
	// After maxImmediateEvents, each event waits eventSpacing longer than the previous event did, and waiting events of
	// the same kind are merged. This limits the size of the history.
	maxImmediateEvents = 200
	eventSpacing       = 5 * time.Second
	maxItemsPerEvent   = 20
)

// notifier turns the changes of the status into events, and starts a Notify workflow for each event. It does nothing
// until it is opened with receivers.
type notifier struct {
	receivers []string
	queue     []upgrade.Event
	// sent counts the events for which a Notify workflow has been requested. starting counts the requested workflows
	// that have not started yet.
	sent, starting int
	closing        bool

	lastStatus upgrade.Status
	// notifiedBlockers lists, by reason and subject, the blockers that have caused an event and have not cleared since.
	notifiedBlockers []string
	// notifiedAt says when each blocker last caused an event.
	notifiedAt map[string]time.Time
	// recheckAt is when the quiet period of a current blocker ends, or zero.
	recheckAt time.Time
}

func (n *notifier) open(ctx workflow.Context, receivers []string, status upgrade.Status) {
	if len(receivers) == 0 {
		return
	}
	n.receivers, n.notifiedAt = receivers, map[string]time.Time{}
	n.enqueue(ctx, status, upgrade.Event{Kind: upgrade.EventStarted})
	workflow.Go(withoutCancel(ctx), n.sendLoop)
	workflow.Go(withoutCancel(ctx), n.recheckLoop)
}

// observe compares the status with the previous status, and queues an event for each change that people must know of.
func (n *notifier) observe(ctx workflow.Context, status upgrade.Status) {
	if n.receivers == nil || status.Phase.Ended() {
		return
	}
	for _, alarm := range status.Alarms[len(n.lastStatus.Alarms):] {
		n.enqueue(ctx, status, upgrade.Event{Kind: upgrade.EventAlarm, Alarm: &alarm})
	}
	if n.trackBlockers(workflow.Now(ctx), status.Blockers) {
		n.enqueue(ctx, status, upgrade.Event{Kind: upgrade.EventBlocked, Blockers: status.Blockers[:min(len(status.Blockers), maxItemsPerEvent)]})
	}
	if status.AwaitingApproval && !n.lastStatus.AwaitingApproval {
		n.enqueue(ctx, status, upgrade.Event{Kind: upgrade.EventAwaitingApproval})
	}
	wasAwaited := func(node string) bool { return slices.Contains(n.lastStatus.AwaitingNodes, node) }
	if ready := slices.DeleteFunc(slices.Clone(status.AwaitingNodes), wasAwaited); len(ready) > 0 {
		n.enqueue(ctx, status, upgrade.Event{Kind: upgrade.EventMachineReady, Nodes: ready})
	}
	n.lastStatus = status
}

// trackBlockers records the current blockers, and reports whether any of them calls for an event. A blocker that
// returns within its quiet period causes an event only if it is still present when that period ends.
func (n *notifier) trackBlockers(now time.Time, blockers []upgrade.Blocker) (hasNew bool) {
	var notified []string
	n.recheckAt = time.Time{}
	for _, blocker := range blockers {
		key := string(blocker.Reason) + " " + blocker.Subject
		switch quietUntil := n.notifiedAt[key].Add(quietPeriod); {
		case blocker.Reason == upgrade.ReasonHoldLost: // the alarm has its own event
		case slices.Contains(n.notifiedBlockers, key):
			notified = append(notified, key)
		case now.Before(quietUntil):
			n.recheckAt = quietUntil
		default:
			n.notifiedAt[key], notified, hasNew = now, append(notified, key), true
		}
	}
	n.notifiedBlockers = notified
	return hasNew
}

func (n *notifier) recheckLoop(ctx workflow.Context) {
	for {
		awaitWithoutCancel(ctx, func() bool { return !n.recheckAt.IsZero() })
		if workflow.Sleep(ctx, max(time.Second, n.recheckAt.Sub(workflow.Now(ctx)))) != nil || n.closing {
			return
		}
		n.observe(ctx, n.lastStatus)
	}
}

// enqueue fills in an event's common fields from the status, and queues the event. The event replaces a queued event of
// the same kind, unless it is an alarm.
func (n *notifier) enqueue(ctx workflow.Context, status upgrade.Status, event upgrade.Event) {
	event.At, event.Upgrade, event.Targets = workflow.Now(ctx), status.ID, status.Request.Targets()
	event.Phase, event.Message = status.Phase, status.Message
	event.By, _ = status.Sender(upgrade.ActionStart)
	if status.Phase == upgrade.PhaseAborted {
		event.By, _ = status.Sender(upgrade.SignalAbort)
	}
	i := slices.IndexFunc(n.queue, func(queued upgrade.Event) bool { return queued.Kind == event.Kind })
	if i >= 0 && event.Kind != upgrade.EventAlarm {
		event.Nodes = append(n.queue[i].Nodes, event.Nodes...)
		n.queue = slices.Delete(n.queue, i, i+1)
	}
	n.queue = append(n.queue, event)
}

func (n *notifier) sendLoop(ctx workflow.Context) {
	for {
		awaitWithoutCancel(ctx, func() bool { return len(n.queue) > 0 })
		if pause := time.Duration(n.sent-maxImmediateEvents) * eventSpacing; pause > 0 {
			_, _ = workflow.AwaitWithTimeout(ctx, pause, func() bool { return n.closing }) // either way it is time to send
		}
		for _, event := range n.queue {
			n.send(ctx, event)
		}
		n.queue = nil
	}
}

func (n *notifier) send(ctx workflow.Context, event upgrade.Event) {
	n.sent++
	n.starting++
	event.Sequence, event.ID = n.sent, fmt.Sprintf("%s-%d", workflow.GetInfo(ctx).OriginalRunID, n.sent)
	child := workflow.ExecuteChildWorkflow(workflow.WithChildOptions(ctx, workflow.ChildWorkflowOptions{
		WorkflowID: event.Upgrade + ".notify." + event.ID, StaticSummary: "Notify: " + string(event.Kind),
		ParentClosePolicy: enumspb.PARENT_CLOSE_POLICY_ABANDON,
	}), Notify, Notification{Event: event, Receivers: n.receivers})
	workflow.Go(ctx, func(ctx workflow.Context) {
		if err := child.GetChildWorkflowExecution().Get(ctx, nil); err != nil {
			workflow.GetLogger(ctx).Warn("Could not start a notification.", "error", err)
		}
		n.starting--
	})
}

// close sends the final event. It waits until every Notify workflow has started, but not for the deliveries.
func (n *notifier) close(ctx workflow.Context, status upgrade.Status) {
	if n.receivers == nil {
		return
	}
	n.enqueue(ctx, status, upgrade.Event{Kind: upgrade.EventEnded, Notes: status.Notes[:min(len(status.Notes), maxItemsPerEvent)]})
	n.closing = true
	awaitWithoutCancel(ctx, func() bool { return len(n.queue)+n.starting == 0 })
}
