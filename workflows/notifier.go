package workflows

import (
	"fmt"
	"slices"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/upgrade"
)

const (
	// quietPeriod keeps a blocker that comes and goes from paging somebody each time.
	quietPeriod = 10 * time.Minute
	// After maxImmediateEvents, each event waits a little longer than the last, and those of a kind merge meanwhile. That bounds the history.
	maxImmediateEvents = 200
	eventSpacing       = 5 * time.Second
	maxListed          = 20
)

// notifier turns the changes of a status into events. Until it is opened with receivers, it does nothing.
type notifier struct {
	receivers []string
	queue     []upgrade.Event
	// sent counts the events that have been given to a workflow, and starting those whose workflow has yet to start.
	sent, starting int
	closing        bool

	last upgrade.Status
	// notified are the kinds of blocker that have stood since they were told, and notifiedAt says when each kind last was.
	notified   []string
	notifiedAt map[string]time.Time
	recheckAt  time.Time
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

func (n *notifier) observe(ctx workflow.Context, status upgrade.Status) {
	if n.receivers == nil || status.Phase.Ended() {
		return
	}
	for _, alarm := range status.Alarms[len(n.last.Alarms):] {
		n.enqueue(ctx, status, upgrade.Event{Kind: upgrade.EventAlarm, Alarm: &alarm})
	}
	if n.trackBlockers(workflow.Now(ctx), status.Blockers) {
		n.enqueue(ctx, status, upgrade.Event{Kind: upgrade.EventBlocked, Blockers: status.Blockers[:min(len(status.Blockers), maxListed)]})
	}
	if status.AwaitingApproval && !n.last.AwaitingApproval {
		n.enqueue(ctx, status, upgrade.Event{Kind: upgrade.EventAwaitingApproval})
	}
	if ready := slices.DeleteFunc(slices.Clone(status.AwaitingNodes), func(node string) bool { return slices.Contains(n.last.AwaitingNodes, node) }); len(ready) > 0 {
		n.enqueue(ctx, status, upgrade.Event{Kind: upgrade.EventMachineReady, Nodes: ready})
	}
	n.last = status
}

// trackBlockers puts off one that has come back within its quiet time. It is told then, if it is still there.
func (n *notifier) trackBlockers(now time.Time, blockers []upgrade.Blocker) (found bool) {
	var told []string
	n.recheckAt = time.Time{}
	for _, blocker := range blockers {
		kind := string(blocker.Reason) + " " + blocker.Subject
		switch quietUntil := n.notifiedAt[kind].Add(quietPeriod); {
		case blocker.Reason == upgrade.ReasonHoldLost: // it has its alarm
		case slices.Contains(n.notified, kind):
			told = append(told, kind)
		case now.Before(quietUntil):
			n.recheckAt = quietUntil
		default:
			n.notifiedAt[kind], told, found = now, append(told, kind), true
		}
	}
	n.notified = told
	return found
}

func (n *notifier) recheckLoop(ctx workflow.Context) {
	for {
		awaitWithoutCancel(ctx, func() bool { return !n.recheckAt.IsZero() })
		if workflow.Sleep(ctx, max(time.Second, n.recheckAt.Sub(workflow.Now(ctx)))) != nil || n.closing {
			return
		}
		n.observe(ctx, n.last)
	}
}

func (n *notifier) enqueue(ctx workflow.Context, status upgrade.Status, event upgrade.Event) {
	event.At, event.Upgrade, event.Phase, event.Targets, event.Message = workflow.Now(ctx), status.ID, status.Phase, status.Request.Targets(), status.Message
	event.By, _ = status.Sender(upgrade.ActionStart)
	if status.Phase == upgrade.PhaseAborted {
		event.By, _ = status.Sender(upgrade.SignalAbort)
	}
	if i := slices.IndexFunc(n.queue, func(queued upgrade.Event) bool { return queued.Kind == event.Kind }); i >= 0 && event.Kind != upgrade.EventAlarm {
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
	n.sent, n.starting = n.sent+1, n.starting+1
	event.Sequence, event.ID = n.sent, fmt.Sprintf("%s-%d", workflow.GetInfo(ctx).OriginalRunID, n.sent)
	child := workflow.ExecuteChildWorkflow(workflow.WithChildOptions(ctx, workflow.ChildWorkflowOptions{
		WorkflowID: event.Upgrade + ".notify." + event.ID, StaticSummary: "Notify: " + string(event.Kind), ParentClosePolicy: enumspb.PARENT_CLOSE_POLICY_ABANDON,
	}), Notify, Notification{Event: event, Receivers: n.receivers})
	workflow.Go(ctx, func(ctx workflow.Context) {
		if err := child.GetChildWorkflowExecution().Get(ctx, nil); err != nil {
			workflow.GetLogger(ctx).Warn("Could not start a notification.", "error", err)
		}
		n.starting--
	})
}

// close tells of the end, and waits only until Temporal has every event.
func (n *notifier) close(ctx workflow.Context, status upgrade.Status) {
	if n.receivers == nil {
		return
	}
	n.enqueue(ctx, status, upgrade.Event{Kind: upgrade.EventEnded, Notes: status.Notes[:min(len(status.Notes), maxListed)]})
	n.closing = true
	awaitWithoutCancel(ctx, func() bool { return len(n.queue)+n.starting == 0 })
}
