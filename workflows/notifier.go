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
	// quietFor keeps a blocker that comes and goes from paging somebody each time.
	quietFor = 10 * time.Minute
	// After promptEvents, each event waits a little longer than the last, and those of a kind merge meanwhile. That bounds the history.
	promptEvents = 200
	eventSpacing = 5 * time.Second
	maxListed    = 20
)

// notifier turns the changes of a status into events. Until it is opened with receivers, it does nothing.
type notifier struct {
	receivers []string
	queue     []upgrade.Event
	// sent counts the events that have been given to a workflow, and starting those whose workflow has yet to start.
	sent, starting int
	closing        bool

	last upgrade.Status
	// told are the kinds of blocker that have stood since they were told, and toldAt says when each kind last was.
	told        []string
	toldAt      map[string]time.Time
	lookAgainAt time.Time
}

func (h *notifier) open(ctx workflow.Context, receivers []string, status upgrade.Status) {
	if len(receivers) == 0 {
		return
	}
	h.receivers, h.toldAt = receivers, map[string]time.Time{}
	h.add(ctx, status, upgrade.Event{Kind: upgrade.EventStarted})
	workflow.Go(uninterruptible(ctx), h.keepSending)
	workflow.Go(uninterruptible(ctx), h.keepLooking)
}

func (h *notifier) observe(ctx workflow.Context, status upgrade.Status) {
	if h.receivers == nil || status.Phase.Ended() {
		return
	}
	for _, alarm := range status.Alarms[len(h.last.Alarms):] {
		h.add(ctx, status, upgrade.Event{Kind: upgrade.EventAlarm, Alarm: &alarm})
	}
	if h.hasNewBlocker(workflow.Now(ctx), status.Blockers) {
		h.add(ctx, status, upgrade.Event{Kind: upgrade.EventBlocked, Blockers: status.Blockers[:min(len(status.Blockers), maxListed)]})
	}
	if status.AwaitingApproval && !h.last.AwaitingApproval {
		h.add(ctx, status, upgrade.Event{Kind: upgrade.EventAwaitingApproval})
	}
	if ready := slices.DeleteFunc(slices.Clone(status.AwaitingNodes), func(node string) bool { return slices.Contains(h.last.AwaitingNodes, node) }); len(ready) > 0 {
		h.add(ctx, status, upgrade.Event{Kind: upgrade.EventMachineReady, Nodes: ready})
	}
	h.last = status
}

// hasNewBlocker puts off one that has come back within its quiet time. It is told then, if it is still there.
func (h *notifier) hasNewBlocker(now time.Time, blockers []upgrade.Blocker) (found bool) {
	var told []string
	h.lookAgainAt = time.Time{}
	for _, blocker := range blockers {
		kind := string(blocker.Reason) + " " + blocker.Subject
		switch quietUntil := h.toldAt[kind].Add(quietFor); {
		case blocker.Reason == upgrade.ReasonHoldLost: // it has its alarm
		case slices.Contains(h.told, kind):
			told = append(told, kind)
		case now.Before(quietUntil):
			h.lookAgainAt = quietUntil
		default:
			h.toldAt[kind], told, found = now, append(told, kind), true
		}
	}
	h.told = told
	return found
}

func (h *notifier) keepLooking(ctx workflow.Context) {
	for {
		awaitAnyway(ctx, func() bool { return !h.lookAgainAt.IsZero() })
		if workflow.Sleep(ctx, max(time.Second, h.lookAgainAt.Sub(workflow.Now(ctx)))) != nil || h.closing {
			return
		}
		h.observe(ctx, h.last)
	}
}

func (h *notifier) add(ctx workflow.Context, status upgrade.Status, event upgrade.Event) {
	event.At, event.Upgrade, event.Phase, event.Targets, event.Message = workflow.Now(ctx), status.ID, status.Phase, status.Request.Targets(), status.Message
	event.By, _ = status.Sender(upgrade.ActionStart)
	if status.Phase == upgrade.PhaseAborted {
		event.By, _ = status.Sender(upgrade.SignalAbort)
	}
	if i := slices.IndexFunc(h.queue, func(queued upgrade.Event) bool { return queued.Kind == event.Kind }); i >= 0 && event.Kind != upgrade.EventAlarm {
		event.Nodes = append(h.queue[i].Nodes, event.Nodes...)
		h.queue = slices.Delete(h.queue, i, i+1)
	}
	h.queue = append(h.queue, event)
}

func (h *notifier) keepSending(ctx workflow.Context) {
	for {
		awaitAnyway(ctx, func() bool { return len(h.queue) > 0 })
		if pause := time.Duration(h.sent-promptEvents) * eventSpacing; pause > 0 {
			_, _ = workflow.AwaitWithTimeout(ctx, pause, func() bool { return h.closing }) // either way it is time to send
		}
		for _, event := range h.queue {
			h.send(ctx, event)
		}
		h.queue = nil
	}
}

func (h *notifier) send(ctx workflow.Context, event upgrade.Event) {
	h.sent, h.starting = h.sent+1, h.starting+1
	event.Sequence, event.ID = h.sent, fmt.Sprintf("%s-%d", workflow.GetInfo(ctx).OriginalRunID, h.sent)
	child := workflow.ExecuteChildWorkflow(workflow.WithChildOptions(ctx, workflow.ChildWorkflowOptions{
		WorkflowID: event.Upgrade + ".notify." + event.ID, StaticSummary: "Notify: " + string(event.Kind), ParentClosePolicy: enumspb.PARENT_CLOSE_POLICY_ABANDON,
	}), Notify, Notification{Event: event, Receivers: h.receivers})
	workflow.Go(ctx, func(ctx workflow.Context) {
		if err := child.GetChildWorkflowExecution().Get(ctx, nil); err != nil {
			workflow.GetLogger(ctx).Warn("Could not start a notification.", "error", err)
		}
		h.starting--
	})
}

// close tells of the end, and waits only until Temporal has every event.
func (h *notifier) close(ctx workflow.Context, status upgrade.Status) {
	if h.receivers == nil {
		return
	}
	h.add(ctx, status, upgrade.Event{Kind: upgrade.EventEnded, Notes: status.Notes[:min(len(status.Notes), maxListed)]})
	h.closing = true
	awaitAnyway(ctx, func() bool { return len(h.queue)+h.starting == 0 })
}
