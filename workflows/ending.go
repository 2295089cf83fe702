package workflows

import (
	"cmp"
	"errors"
	"fmt"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/upgrade"
)

// finish closes the workflow, with the last status as its result or as its error's details.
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
		return "aborted after the point of no return: what had been given up was replaced, and Decant's other changes were undone"
	}
	return "aborted before the point of no return: the nodes in work kept their data, and Decant's changes to them were undone"
}

func failureType(err error) string {
	if failure, ok := errors.AsType[*temporal.ApplicationError](err); ok && (failure.Type() == upgrade.ErrorBadInput || failure.Type() == upgrade.ErrorInProgress) {
		return failure.Type()
	}
	return upgrade.ErrorFailed
}
