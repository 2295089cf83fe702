package activities

import (
	"errors"
	"fmt"
	"time"

	"go.temporal.io/sdk/temporal"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/upgrade"
)

// errorGracePeriod is how long an error may last before it blocks. A leader election or a restart should not be
// reported.
const errorGracePeriod = 15 * time.Second

// shortGracePeriod is errorGracePeriod, unless the worker's StallAfter is even shorter.
func (a *Activities) shortGracePeriod() time.Duration { return min(errorGracePeriod, a.StallAfter) }

// pollResult is the result of one poll: either the step is done and has a value, or there is a reason to wait.
type pollResult[T any] struct {
	done  bool
	value T
	waitReason
}

// waitReason is why a step is not done yet.
type waitReason struct {
	waitingFor string
	progress   *upgrade.Progress
	// blockers are reported once every poll has found them for the length of gracePeriod.
	blockers    []upgrade.Blocker
	gracePeriod time.Duration
	// pollFailed is true if the poll failed, and so cannot show that an earlier blocker has cleared.
	pollFailed bool
	// alwaysReported is true if the wait is reported to the workflow even though nothing blocks.
	alwaysReported bool
}

func done[T any](value T) (pollResult[T], error) { return pollResult[T]{done: true, value: value}, nil }

// doneOrError completes a step that has no value, unless err is set.
func doneOrError(err error) (pollResult[Nothing], error) {
	return pollResult[Nothing]{done: err == nil}, err
}

func failed[T any](err error) (pollResult[T], error) { return pollResult[T]{}, err }

func waitFor[T any](reason waitReason) (pollResult[T], error) {
	return pollResult[T]{waitReason: reason}, nil
}

// valueOrError completes the step with a value, unless err is set.
func valueOrError[T any](value T, err error) (pollResult[T], error) {
	return pollResult[T]{done: true, value: value}, err
}

// waitOrError makes the step wait for the given reason. If err is set, the error becomes the reason instead.
func waitOrError[T any](reason waitReason, err error) (pollResult[T], error) {
	return pollResult[T]{waitReason: reason}, err
}

// expecting is the wait for something that should happen by itself. It blocks only after StallAfter.
func (a *Activities) expecting(subject, format string, args ...any) waitReason {
	what := fmt.Sprintf(format, args...)
	return waitReason{waitingFor: what, gracePeriod: a.StallAfter, blockers: []upgrade.Blocker{{
		Reason: upgrade.ReasonOverdue, Subject: subject,
		Message: fmt.Sprintf("waited over %s for %s", a.StallAfter, what),
		Fix:     "Check the events and logs of " + subject + ". Decant continues by itself once the wait is over.",
	}}}
}

// awaitingStop is the wait for a pod that is being deleted, or is about to be. It never blocks within the pod's grace
// period.
func (a *Activities) awaitingStop(pod *corev1.Pod) waitReason {
	if deadline := pod.DeletionTimestamp; deadline != nil && a.Clock.Now().Before(deadline.Time) {
		endsAt := deadline.UTC().Format(time.TimeOnly + " MST")
		return waitReason{waitingFor: fmt.Sprintf("pod %s to stop, within its grace period, which ends at %s", pod.Name, endsAt)}
	}
	return a.expecting(inventory.NameOf(pod), "pod %s to stop", pod.Name)
}

// blockedBy is the wait for blockers to clear. They are reported unless they clear within a short grace period.
func (a *Activities) blockedBy(blockers ...upgrade.Blocker) waitReason {
	return waitReason{waitingFor: "this to clear: " + blockers[0].String(), blockers: blockers, gracePeriod: a.shortGracePeriod()}
}

// blockerError is an error that is already worded as a blocker.
type blockerError struct {
	upgrade.Blocker
	// isDefinite is true if the error is an answer, such as a refusal, and not the lack of an answer. It blocks at
	// once.
	isDefinite bool
}

func (e *blockerError) Error() string { return e.String() }

// waitError is a reason to wait, in the form of an error, so that a helper can end a poll. It is not a failure.
type waitError struct{ waitReason }

func (e *waitError) Error() string { return "waiting for " + e.waitingFor }

// waitReasonForError turns the error of a poll into a reason to wait. Only three kinds of error fail the activity
// instead: a bad request, a lock that another upgrade has, and the end of the activity's own upgrade.
func (a *Activities) waitReasonForError(err error) (waitReason, error) {
	if input, ok := errors.AsType[*upgrade.InputError](err); ok {
		return waitReason{}, temporal.NewNonRetryableApplicationError(input.Reason, upgrade.ErrorBadInput, nil)
	}
	if locked, ok := errors.AsType[*kube.LockedError](err); ok {
		return waitReason{}, temporal.NewNonRetryableApplicationError(locked.Error(), upgrade.ErrorInProgress, nil)
	}
	if errors.Is(err, errEnded) {
		return waitReason{}, temporal.NewNonRetryableApplicationError(err.Error(), ErrorEnded, nil)
	}
	if wait, ok := errors.AsType[*waitError](err); ok {
		return wait.waitReason, nil
	}
	described := asBlockerError(err)
	reason := a.blockedBy(described.Blocker)
	reason.pollFailed = !described.isDefinite
	if described.isDefinite {
		reason.gracePeriod = 0
	}
	return reason, nil
}

// asBlockerError describes an error to a person. An error that does not name its source is taken to be from Kubernetes.
func asBlockerError(err error) *blockerError {
	if change, ok := errors.AsType[*kube.InterferenceError](err); ok {
		blocker := upgrade.Blocker{Reason: upgrade.ReasonInterference, Subject: change.Subject, Message: change.Change, Fix: change.Fix}
		return &blockerError{Blocker: blocker, isDefinite: true}
	}
	if described, ok := errors.AsType[*blockerError](err); ok {
		return described
	}
	reason, fix := upgrade.ReasonUnreachable, "Check that the worker can reach the API server."
	if denial := kube.DenialOf(err); denial == kube.DeniedByRBAC {
		reason, fix = upgrade.ReasonPermission, "Grant this permission to the user or ServiceAccount that the worker runs as."
	} else if denial != kube.NotDenied {
		reason, fix = upgrade.ReasonAdmission, "Fix the policy, webhook or quota that the message names. Decant keeps retrying."
	}
	return &blockerError{Blocker: upgrade.Blocker{Reason: reason, Subject: "Kubernetes", Message: err.Error(), Fix: fix}}
}
