package workflows

import (
	"cmp"
	"errors"
	"fmt"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/upgrade"
)

// conclude closes the workflow, with the last status as its result or as its error's details.
func (b *statusTracker) conclude(work workflow.Context, err error) (upgrade.Status, error) {
	s := &b.status
	s.FinishedAt, s.Aborting, s.Blockers, s.Progress, s.AwaitingNodes = workflow.Now(work), false, nil, nil, nil
	s.Pausing, s.Paused, s.AwaitingApproval, s.BlockedSince = false, false, false, nil
	done, total := s.Summary().NodesDone, s.Summary().NodesTotal
	switch {
	case temporal.IsCanceledError(err):
		if done > 0 && done == total {
			s.Abort = upgrade.AbortRolledForward
		}
		s.Phase, s.Abort = upgrade.PhaseAborted, cmp.Or(s.Abort, upgrade.AbortRolledBack)
		s.Message = fmt.Sprintf("%s; %d of %d nodes were upgraded", describeAbort(s.Abort), done, total)
	case err != nil:
		s.Phase, s.Message = upgrade.PhaseFailed, causeOf(err)
		err = temporal.NewNonRetryableApplicationError(s.Message, failureType(err), nil, *s)
	case s.Plan != nil && s.Plan.Blocked():
		s.Phase, s.Blockers, s.Message = upgrade.PhaseSucceeded, s.Plan.Blockers, "dry run: the plan is blocked; nothing was changed"
	case s.Plan != nil:
		s.Phase, s.Message = upgrade.PhaseSucceeded, "dry run: nothing was changed"
	case len(s.Nodes) == 0:
		s.Phase, s.Message = upgrade.PhaseSucceeded, "cleaned up"
	default:
		s.Phase, s.Message = upgrade.PhaseSucceeded, fmt.Sprintf("%d of %d nodes upgraded", done, total)
		if skipped := len(s.Nodes) - total; skipped > 0 {
			s.Message += fmt.Sprintf(", and %d skipped", skipped)
		}
	}
	if b.finalMessage != nil && s.Phase != upgrade.PhaseFailed {
		s.Message = b.finalMessage(*s)
	}
	if s.Phase == upgrade.PhaseAborted {
		err = temporal.NewCanceledError(*s)
	}
	b.refresh(work)
	b.notifier.close(work, *s)
	return *s, err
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
