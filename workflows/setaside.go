package workflows

import (
	"errors"
	"fmt"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// The ways in which a node leaves the runbook early without anything having failed. Each holds the reason.
type (
	skipError     string
	setAsideError string
)

func (s skipError) Error() string { return string(s) }

func (s setAsideError) Error() string { return string(s) }

func ignoreGaveUp(err error) error {
	if errors.Is(err, errGaveUp) {
		return nil
	}
	return err
}

// handleSkipOrSetAside does what is left to do for a node that is skipped or set aside. Any other error it passes on.
func (n *nodeRun) handleSkipOrSetAside(ctx workflow.Context, err error) error {
	if why, ok := errors.AsType[skipError](err); ok {
		return n.skip(ctx, string(why))
	}
	if why, ok := errors.AsType[setAsideError](err); ok {
		return n.setAside(ctx, string(why))
	}
	return err
}

// nodeSpecificReasons are the reasons that hold up one node, and would not hold up the next.
var nodeSpecificReasons = []upgrade.Reason{upgrade.ReasonEviction, upgrade.ReasonBarePod, upgrade.ReasonLocalData, upgrade.ReasonOverdue, upgrade.ReasonUnhealthy, upgrade.ReasonNodeDown, upgrade.ReasonLayout}

func hasBlocker(wait upgrade.Wait, reasons ...upgrade.Reason) bool {
	return slices.ContainsFunc(wait.Blockers, func(b upgrade.Blocker) bool { return slices.Contains(reasons, b.Reason) })
}

// givingUpIfNodeBlocks gives up on a step that the node itself blocks, so that the others need not wait. It cannot
// if a replaced member needs this very machine back, or one that is added only when this one has gone.
func (n *nodeRun) givingUpIfNodeBlocks(r *runner) *runner {
	needsMachine := slices.ContainsFunc(n.wiped, func(m model.Member) bool { return m.DiskAction != upgrade.FateRetire })
	if n.parent.NoSetAside || n.decision.Down || needsMachine && n.Task.NewMachine == "" {
		return r
	}
	// A member on a node that is down keeps every other node waiting in any case.
	return r.givingUpWhen(func(last upgrade.Wait) bool {
		return hasBlocker(last, nodeSpecificReasons...) && (len(n.keepingDisks()) == 0 || !hasBlocker(last, upgrade.ReasonNodeDown))
	})
}

func (n *nodeRun) setAsideIfGaveUp(err error) error {
	if errors.Is(err, errGaveUp) {
		return setAsideError(n.Task.Blockers[0].String())
	}
	return err
}

func (n *nodeRun) skip(ctx workflow.Context, why string) error {
	if why == model.SkipNodeGone {
		if err := n.deletePVCsOfGoneNode(ctx); err != nil {
			return err
		}
	}
	if len(n.decision.Members) > 0 {
		n.beginStep(ctx, upgrade.StepWaitHealthy)
		if err := n.awaitHealth(ctx); err != nil {
			return err
		}
	} else if n.Task.NewMachine != "" {
		n.result.SurplusMachines, n.Task.NewMachine = append(n.result.SurplusMachines, n.Task.NewMachine), ""
	}
	n.Task.Why = why
	n.endState = upgrade.TaskSkipped
	return n.uncordon(ctx)
}

// setAside opens the node again, unless the whole pool is cordoned or it has lost a member that must not come back to it.
func (n *nodeRun) setAside(ctx workflow.Context, why string) error {
	n.endStep(ctx, true)
	if len(n.wiped) > 0 {
		n.decision.Members = n.wiped
		n.beginStep(ctx, upgrade.StepWaitHealthy)
		if err := n.awaitHealth(ctx); err != nil {
			return err
		}
	}
	note := fmt.Sprintf("Node %s was set aside, to be tried again at the end: %s.", n.Task.Name, why)
	if n.Task.NewMachine != "" {
		note += " Machine " + n.Task.NewMachine + ", which was added for it, stays."
	}
	n.addNote(ctx, note)
	n.Task.Why, n.endState = why, upgrade.TaskSetAside
	return perform(ctx, n.runner, "set "+n.Task.Name+" aside", activities.Postpone, activities.Postponement{Node: n.Task.Name, KeepCordon: n.parent.EarlyCordon || len(n.wiped) > 0})
}

// resetToPending puts a node whose work has not begun back among the pending.
func (n *nodeRun) resetToPending(ctx workflow.Context) {
	if n.Task.State == upgrade.TaskRunning {
		n.endStep(ctx, true)
		n.Task.State = upgrade.TaskPending
		n.parent.publish(ctx, n.task, urgentChange)
	}
}
