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

// These errors end a node's steps early although nothing has failed. The error's text says why. A node is skipped if it
// needs no upgrade or has gone. A node is set aside, to be tried again at the end, if it would otherwise keep the other
// nodes waiting.
type (
	skipError     string
	setAsideError string
)

func (s skipError) Error() string { return string(s) }

func (s setAsideError) Error() string { return string(s) }

// handleSkipOrSetAside finishes a node whose steps ended with a skipError or a setAsideError. It passes any other error on.
func (n *nodeRun) handleSkipOrSetAside(ctx workflow.Context, err error) error {
	if why, ok := errors.AsType[skipError](err); ok {
		return n.skip(ctx, string(why))
	}
	if why, ok := errors.AsType[setAsideError](err); ok {
		return n.setAside(ctx, string(why))
	}
	return err
}

// nodeSpecificReasons are the blocker reasons that concern one node, and would not block the next node.
var nodeSpecificReasons = []upgrade.Reason{
	upgrade.ReasonEviction, upgrade.ReasonBarePod, upgrade.ReasonLocalData, upgrade.ReasonOverdue,
	upgrade.ReasonUnhealthy, upgrade.ReasonNodeDown, upgrade.ReasonLayout,
}

func hasBlocker(wait upgrade.Wait, reasons ...upgrade.Reason) bool {
	return slices.ContainsFunc(wait.Blockers, func(b upgrade.Blocker) bool { return slices.Contains(reasons, b.Reason) })
}

// waitingOnlyUntilNodeBlocker returns a runner that stops waiting at a blocker which concerns only this node, so that
// the node can be set aside. It returns r unchanged if the node must not be set aside, for example because a member has
// lost its disk and has no new machine to run on.
func (n *nodeRun) waitingOnlyUntilNodeBlocker(r *runner) *runner {
	needsMachine := slices.ContainsFunc(n.wiped, func(m model.Member) bool { return m.DiskAction != upgrade.FateRetire })
	if n.workflow.NoSetAside || n.decision.RebuiltWhileDown || needsMachine && n.Task.NewMachine == "" {
		return r
	}
	return r.waitingOnlyUntil(func(last upgrade.Wait) bool {
		// If the node is down and its members keep their disks, those members stay down and block every other node too.
		// Setting this node aside would not help.
		blocksEveryNode := len(n.membersKeepingDisks()) > 0 && hasBlocker(last, upgrade.ReasonNodeDown)
		return hasBlocker(last, nodeSpecificReasons...) && !blocksEveryNode
	})
}

func (n *nodeRun) setAsideIfStoppedWaiting(err error) error {
	if errors.Is(err, errStoppedWaiting) {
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

// setAside postpones the node until the end of the upgrade, and uncordons it. The node stays cordoned in two cases:
// under an early cordon, and if a member has lost its disk and so must not return to the node.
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
	in := activities.Postponement{Node: n.Task.Name, KeepCordon: n.workflow.EarlyCordon || len(n.wiped) > 0}
	return perform(ctx, n.runner, "set "+n.Task.Name+" aside", activities.Postpone, in)
}

// resetToPending shows a node as pending again, if it was shown as running although its work never began.
func (n *nodeRun) resetToPending(ctx workflow.Context) {
	if n.Task.State == upgrade.TaskRunning {
		n.endStep(ctx, true)
		n.Task.State = upgrade.TaskPending
		n.workflow.publish(ctx, n.task, urgentChange)
	}
}
