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

// errorGracePeriod is how long an error may last before it blocks: a leader election or a restart should pass unremarked.
const errorGracePeriod = 15 * time.Second

// pollResult is the result of one look.
type pollResult[T any] struct {
	done  bool
	value T
	waitReason
}

// waitReason is why a step is not done yet.
type waitReason struct {
	waitingFor string
	progress   *upgrade.Progress
	// blockers are reported once they have been found for as long as patience.
	blockers    []upgrade.Blocker
	gracePeriod time.Duration
	// pollFailed is true if the look failed, and so cannot tell that an earlier blocker has cleared.
	pollFailed bool
	// alwaysReported is true if the workflow is told of it although nothing blocks.
	alwaysReported bool
}

func done[T any](value T) (pollResult[T], error) { return pollResult[T]{done: true, value: value}, nil }

func doneUnless(err error) (pollResult[Nothing], error) {
	return pollResult[Nothing]{done: err == nil}, err
}

func failed[T any](err error) (pollResult[T], error) { return pollResult[T]{}, err }

func waitFor[T any](reason waitReason) (pollResult[T], error) {
	return pollResult[T]{waitReason: reason}, nil
}

// expecting is a wait for something that happens by itself. It blocks only when that is overdue.
func (a *Activities) expecting(subject, format string, args ...any) waitReason {
	what := fmt.Sprintf(format, args...)
	return waitReason{waitingFor: what, gracePeriod: a.StallAfter, blockers: []upgrade.Blocker{{
		Reason: upgrade.ReasonOverdue, Subject: subject,
		Message: fmt.Sprintf("waited over %s for %s", a.StallAfter, what),
		Fix:     "Look at its events and logs. Decant goes on by itself once it happens.",
	}}}
}

// awaitingStop is a wait for a pod that is being deleted, or is about to be. Nothing is overdue within its grace period.
func (a *Activities) awaitingStop(pod *corev1.Pod) waitReason {
	if deadline := pod.DeletionTimestamp; deadline != nil && a.Clock.Now().Before(deadline.Time) {
		return waitReason{waitingFor: fmt.Sprintf("pod %s to stop, within its grace period, which ends at %s", pod.Name, deadline.UTC().Format(time.TimeOnly+" MST"))}
	}
	return a.expecting(inventory.NameOf(pod), "pod %s to stop", pod.Name)
}

// blockedBy reports the blockers unless they pass in a moment.
func (a *Activities) blockedBy(blockers ...upgrade.Blocker) waitReason {
	return waitReason{waitingFor: "this to clear: " + blockers[0].String(), blockers: blockers, gracePeriod: min(errorGracePeriod, a.StallAfter)}
}

// blockerError is an error that already knows how to describe itself to a person.
type blockerError struct {
	upgrade.Blocker
	// isDefinite is true if it is an answer, and not the lack of one.
	isDefinite bool
}

func (e *blockerError) Error() string { return e.String() }

// waitReasonForError turns an error into a hold-up. Only a wrong request, another upgrade and the end of its own end the activity.
func (a *Activities) waitReasonForError(err error) (waitReason, error) {
	if input, ok := errors.AsType[*upgrade.InputError](err); ok {
		return waitReason{}, temporal.NewNonRetryableApplicationError(input.Reason, upgrade.ErrorBadInput, nil)
	}
	if holder, ok := errors.AsType[*kube.LockedError](err); ok {
		return waitReason{}, temporal.NewNonRetryableApplicationError(holder.Error(), upgrade.ErrorInProgress, nil)
	}
	if errors.Is(err, errEnded) {
		return waitReason{}, temporal.NewNonRetryableApplicationError(err.Error(), ErrorEnded, nil)
	}
	if closed, ok := errors.AsType[*waitError](err); ok {
		return closed.waitReason, nil
	}
	described := &blockerError{Blocker: upgrade.Blocker{
		Reason: upgrade.ReasonUnreachable, Subject: "Kubernetes", Message: err.Error(),
		Fix: "Check that the worker reaches the API server.",
	}}
	if denial := kube.DenialOf(err); denial == kube.DeniedByRBAC {
		described.Reason, described.Fix = upgrade.ReasonPermission, "Grant that to the user or ServiceAccount that the worker runs as."
	} else if denial != kube.NotDenied {
		described.Reason, described.Fix = upgrade.ReasonAdmission, "Fix the policy, webhook or quota that it names. Decant keeps asking."
	}
	if interference, ok := errors.AsType[*kube.InterferenceError](err); ok {
		described = &blockerError{upgrade.Blocker{Reason: upgrade.ReasonInterference, Subject: interference.Subject, Message: interference.Change, Fix: interference.Fix}, true}
	} else if own, ok := errors.AsType[*blockerError](err); ok {
		described = own
	}
	reason := a.blockedBy(described.Blocker)
	if reason.pollFailed = !described.isDefinite; described.isDefinite {
		reason.gracePeriod = 0
	}
	return reason, nil
}
