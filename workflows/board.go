package workflows

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/upgrade"
)

// board is the upgrade as people see and steer it: its status, its page in the web UI, and its signals.
type board struct {
	status upgrade.Status
	// doing is what the upgrade itself is at, and own is what holds that up.
	doing   string
	own     upgrade.Wait
	reports workflow.ReceiveChannel
	serials map[string]int
	// headline and memo are as last recorded.
	headline string
	memo     upgrade.Summary
}

func newBoard(ctx workflow.Context) *board {
	info := workflow.GetInfo(ctx)
	return &board{
		status:  upgrade.Status{ID: info.WorkflowExecution.ID, Phase: upgrade.PhaseRunning, StartedAt: info.WorkflowStartTime, Nodes: []upgrade.Task{}},
		reports: workflow.GetSignalChannelWithOptions(ctx, signalReport, workflow.SignalChannelOptions{Description: "Sent by Decant's own child workflows; not for people."}),
		serials: map[string]int{},
	}
}

// listen answers queries and signals from now on. The context that it returns ends at an abort or a cancellation.
func (b *board) listen(ctx workflow.Context) (workflow.Context, error) {
	work, abort := workflow.WithCancel(ctx)
	selector := workflow.NewSelector(ctx)
	selector.AddReceive(b.reports, func(workflow.ReceiveChannel, bool) { b.takeReports() })
	aborts := workflow.GetSignalChannelWithOptions(ctx, upgrade.SignalAbort, workflow.SignalChannelOptions{
		Description: "End the upgrade safely. Takes no input. Never use Terminate, which undoes nothing.",
	})
	selector.AddReceive(aborts, func(workflow.ReceiveChannel, bool) {
		aborts.ReceiveAsync(nil)
		abort()
	})
	nodesDone := workflow.GetSignalChannelWithOptions(ctx, upgrade.SignalNodeDone, workflow.SignalChannelOptions{
		Description: `The awaited machine has been upgraded. Takes the node's name, such as "old-0", or no input.`,
	})
	selector.AddReceive(nodesDone, func(workflow.ReceiveChannel, bool) {
		var argument any
		if nodesDone.ReceiveAsync(&argument) {
			b.passOnNodeDone(ctx, argument)
		}
	})
	workflow.Go(uninterruptible(ctx), func(ctx workflow.Context) {
		for {
			selector.Select(ctx)
			b.show(ctx)
		}
	})
	workflow.Go(work, func(work workflow.Context) {
		work.Done().Receive(work, nil)
		b.status.Aborting = !b.status.Phase.Ended()
		b.show(work)
	})
	return work, workflow.SetQueryHandlerWithOptions(ctx, upgrade.QueryStatus, func() (upgrade.Status, error) { return b.status, nil },
		workflow.QueryHandlerOptions{Description: "The phase, each node's steps, and what blocks."})
}

// passOnNodeDone ignores a signal for a node that is not awaited, so that an early one cannot skip its upgrade.
func (b *board) passOnNodeDone(ctx workflow.Context, argument any) {
	if fields, ok := argument.(map[string]any); ok && fields["node"] != nil {
		argument = fields["node"]
	}
	name, _ := argument.(string)
	for _, node := range b.status.Nodes {
		if node.Awaited && (argument == nil || name == node.Name) {
			workflow.SignalExternalWorkflow(ctx, node.WorkflowID, "", upgrade.SignalNodeDone, nil)
			return
		}
	}
	workflow.GetLogger(ctx).Warn("Ignored node-done for a node that is not awaited.", "node", name)
}

// lay puts the planned nodes on the board.
func (b *board) lay(ctx workflow.Context, decision plan.Decision) {
	for _, node := range decision.Plan.Nodes {
		b.status.Nodes = append(b.status.Nodes, upgrade.Task{Name: node.Name, State: upgrade.TaskPending, Ahead: node.Steps})
	}
	b.show(ctx)
}

func (b *board) announce(ctx workflow.Context, doing string) {
	b.doing = doing
	b.setWait(ctx, upgrade.Wait{})
}

func (b *board) setWait(ctx workflow.Context, wait upgrade.Wait) {
	b.own = wait
	b.show(ctx)
}

func (b *board) takeReports() {
	for {
		var r report
		if !b.reports.ReceiveAsync(&r) {
			return
		}
		if r.Serial <= b.serials[r.Task.WorkflowID] || r.OfGroup && len(r.Task.Steps) == 0 {
			continue
		}
		b.serials[r.Task.WorkflowID] = r.Serial
		tasks := &b.status.Nodes
		if r.OfGroup {
			tasks = &b.status.Clusters
		}
		if i := slices.IndexFunc(*tasks, func(task upgrade.Task) bool { return task.Name == r.Task.Name }); i >= 0 {
			(*tasks)[i] = r.Task
		} else {
			*tasks = append(*tasks, r.Task)
		}
		for _, note := range r.Task.Notes {
			if !slices.Contains(b.status.Notes, note) {
				b.status.Notes = append(b.status.Notes, note)
			}
		}
	}
}

// show brings the status, the web UI and the listing up to date.
func (b *board) show(ctx workflow.Context) {
	if !b.status.Phase.Ended() {
		b.status.RollUp(upgrade.Wait{WaitingFor: b.doing, Blockers: b.own.Blockers})
	}
	workflow.SetCurrentDetails(ctx, describeUpgrade(ctx, b.status))
	// The UI opens on the timeline, where a signal shows only its name. A marker can have a label.
	if headline := describeHeadline(b.status); headline != b.headline {
		b.headline = headline
		workflow.SideEffectWithOptions(ctx, workflow.SideEffectOptions{Summary: headline}, func(workflow.Context) any { return headline })
	}
	if summary := b.status.Summary(); summary != b.memo {
		b.memo = summary
		if err := workflow.UpsertMemo(ctx, map[string]any{upgrade.MemoSummary: summary}); err != nil {
			workflow.GetLogger(ctx).Warn("Could not update the listing.", "error", err)
		}
	}
}

// conclude closes the workflow, with the last status as its result or as its error's details.
func (b *board) conclude(work workflow.Context, err error) (upgrade.Status, error) {
	b.takeReports()
	s := &b.status
	s.FinishedAt, s.Aborting, s.Blockers, s.Progress, s.AwaitingNodes = workflow.Now(work), false, nil, nil, nil
	done := s.Summary().NodesDone
	switch {
	case temporal.IsCanceledError(err):
		if done > 0 && done == len(s.Nodes) {
			s.Abort = upgrade.AbortRolledForward
		}
		s.Phase, s.Abort = upgrade.PhaseAborted, cmp.Or(s.Abort, upgrade.AbortRolledBack)
		s.Message = fmt.Sprintf("%s; %d of %d nodes were upgraded", describeAbort(s.Abort), done, len(s.Nodes))
		err = temporal.NewCanceledError(*s)
	case err != nil:
		s.Phase, s.Message = upgrade.PhaseFailed, causeOf(err)
		err = temporal.NewNonRetryableApplicationError(s.Message, failureType(err), nil, *s)
	case s.Plan != nil && s.Plan.Blocked():
		s.Phase, s.Blockers, s.Message = upgrade.PhaseSucceeded, s.Plan.Blockers, "dry run: the plan is blocked; nothing was changed"
	case s.Plan != nil:
		s.Phase, s.Message = upgrade.PhaseSucceeded, "dry run: nothing was changed"
	default:
		s.Phase, s.Message = upgrade.PhaseSucceeded, fmt.Sprintf("%d of %d nodes upgraded", done, len(s.Nodes))
	}
	b.show(work)
	return *s, err
}

func describeAbort(outcome upgrade.AbortOutcome) string {
	if outcome == upgrade.AbortRolledForward {
		return "aborted after the point of no return: what had been given up was replaced, and Decant's other changes were undone"
	}
	return "aborted before the point of no return: the node in work kept its data, and Decant's changes to it were undone"
}

func failureType(err error) string {
	if failure, ok := errors.AsType[*temporal.ApplicationError](err); ok && (failure.Type() == upgrade.ErrorBadInput || failure.Type() == upgrade.ErrorInProgress) {
		return failure.Type()
	}
	return upgrade.ErrorFailed
}
