package workflows

import (
	"cmp"
	"errors"

	"go.temporal.io/sdk/temporal"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/upgrade"
)

// errStoppedWaiting means that the workflow cancelled an activity because the condition given to
// runner.waitingOnlyUntil came true.
var errStoppedWaiting = errors.New("the wait was given up")

func ignoreStoppedWaiting(err error) error {
	if errors.Is(err, errStoppedWaiting) {
		return nil
	}
	return err
}

// failWithoutRollback returns the error for a node, group or workflow that could not be rolled back. The state of its
// brokers is unknown, so the upgrade ends without undoing anything more, and leaves the rest to `decant cleanup`.
func failWithoutRollback(upgradeID, subject string, cause error) error {
	message := subject + " ended without rolling back, so its cordons, surge brokers and locks are left in place. " +
		"Run `decant cleanup " + upgrade.ShellWord(upgradeID) + "` to undo them. The cause: " + causeOf(cause)
	return temporal.NewNonRetryableApplicationError(message, activities.ErrorEnded, nil)
}

func endedWithoutRollback(err error) bool {
	failure, ok := errors.AsType[*temporal.ApplicationError](err)
	return ok && failure.Type() == activities.ErrorEnded
}

// mostSevere returns the error that decides how the upgrade ends. An error from failWithoutRollback is the most severe,
// then any other failure, and then a cancellation.
func mostSevere(errs ...error) error {
	withoutRollback, _ := lists.Find(errs, endedWithoutRollback)
	failure, _ := lists.Find(errs, func(err error) bool { return err != nil && !temporal.IsCanceledError(err) })
	return cmp.Or(withoutRollback, failure, cmp.Or(errs...))
}

// causeOf strips Temporal's wrappers from an error's message.
func causeOf(err error) string {
	if failure, ok := errors.AsType[*temporal.ApplicationError](err); ok {
		return failure.Message()
	}
	if cause := errors.Unwrap(err); cause != nil {
		return causeOf(cause)
	}
	return err.Error()
}

// failureType returns the error type with which the top workflow fails.
func failureType(err error) string {
	failure, ok := errors.AsType[*temporal.ApplicationError](err)
	if ok && (failure.Type() == upgrade.ErrorBadInput || failure.Type() == upgrade.ErrorInProgress) {
		return failure.Type()
	}
	return upgrade.ErrorFailed
}
