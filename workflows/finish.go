package workflows

import (
	"cmp"
	"fmt"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/upgrade"
)

// finish ends the top workflow. The final status is the workflow's result, or else the details of its error.
func (s *statusTracker) finish(work workflow.Context, err error) (upgrade.Status, error) {
	status := &s.status
	status.FinishedAt, status.Aborting, status.Blockers, status.Progress, status.AwaitingNodes = workflow.Now(work), false, nil, nil, nil
	status.Pausing, status.Paused, status.AwaitingApproval, status.BlockedSince = false, false, false, nil
	done, total := status.Summary().NodesDone, status.Summary().NodesTotal
	switch {
	case temporal.IsCanceledError(err):
		if done > 0 && done == total {
			status.Abort = upgrade.AbortRolledForward
		}
		status.Phase, status.Abort = upgrade.PhaseAborted, cmp.Or(status.Abort, upgrade.AbortRolledBack)
		status.Message = fmt.Sprintf("%s; %d of %d nodes were upgraded", describeAbort(status.Abort), done, total)
	case err != nil:
		status.Phase, status.Message = upgrade.PhaseFailed, causeOf(err)
		err = temporal.NewNonRetryableApplicationError(status.Message, failureType(err), nil, *status)
	case status.Plan != nil && status.Plan.Blocked():
		status.Phase, status.Blockers, status.Message = upgrade.PhaseSucceeded, status.Plan.Blockers, "dry run: the plan is blocked; nothing was changed"
	case status.Plan != nil:
		status.Phase, status.Message = upgrade.PhaseSucceeded, "dry run: nothing was changed"
	case len(status.Nodes) == 0:
		status.Phase, status.Message = upgrade.PhaseSucceeded, "cleaned up"
	default:
		status.Phase, status.Message = upgrade.PhaseSucceeded, fmt.Sprintf("%d of %d nodes upgraded", done, total)
		if skipped := len(status.Nodes) - total; skipped > 0 {
			status.Message += fmt.Sprintf(", and %d skipped", skipped)
		}
	}
	if s.finalMessage != nil && status.Phase != upgrade.PhaseFailed {
		status.Message = s.finalMessage(*status)
	}
	if status.Phase == upgrade.PhaseAborted {
		err = temporal.NewCanceledError(*status)
	}
	s.refresh(work)
	s.notifier.close(work, *status)
	return *status, err
}

func describeAbort(outcome upgrade.AbortOutcome) string {
	if outcome == upgrade.AbortRolledForward {
		return "aborted after the point of no return: the lost disks or machines were replaced, and Decant's other changes were undone"
	}
	return "aborted before the point of no return: the nodes in progress kept their data, and Decant's changes to them were undone"
}
