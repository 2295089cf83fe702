package workflows

import (
	"cmp"
	"errors"
	"slices"

	"go.temporal.io/sdk/temporal"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/upgrade"
)

// errGaveUp is the error of an activity that was cancelled by the condition given to runner.givingUpWhen.
var errGaveUp = errors.New("the wait was given up")

func ignoreGaveUp(err error) error {
	if errors.Is(err, errGaveUp) {
		return nil
	}
	return err
}

// errorAbandoned is the type of a failure after which nothing may be undone, because a child ended without rolling back
// and the state of its brokers is unknown.
const errorAbandoned = activities.ErrorEnded

// abandon returns an error of the type errorAbandoned, which ends the upgrade and leaves everything for `decant cleanup`.
func abandon(upgradeID, subject string, cause error) error {
	message := subject + " ended without rolling back, so its cordons, surge brokers and locks are left in place. " +
		"Run `decant cleanup " + upgrade.ShellWord(upgradeID) + "` to undo them. The cause: " + causeOf(cause)
	return temporal.NewNonRetryableApplicationError(message, errorAbandoned, nil)
}

func isAbandoned(err error) bool {
	failure, ok := errors.AsType[*temporal.ApplicationError](err)
	return ok && failure.Type() == errorAbandoned
}

// mostSevere returns the error that decides how the upgrade ends: an abandonment, or else a failure, or else a cancellation.
func mostSevere(errs ...error) error {
	if i := slices.IndexFunc(errs, isAbandoned); i >= 0 {
		return errs[i]
	}
	if i := slices.IndexFunc(errs, func(err error) bool { return err != nil && !temporal.IsCanceledError(err) }); i >= 0 {
		return errs[i]
	}
	return cmp.Or(errs...)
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
