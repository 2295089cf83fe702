package activities

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"go.temporal.io/sdk/temporal"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/upgrade"
)

// errorGracePeriod is how long an error may last before it is reported as a blocker. It is longer than a leader
// election or a restart takes.
const errorGracePeriod = 15 * time.Second

// shortGracePeriod is errorGracePeriod, unless the worker's StallAfter is even shorter.
func (a *Activities) shortGracePeriod() time.Duration { return min(errorGracePeriod, a.StallAfter) }

// waitError says why a step is not done yet. It does not mean that anything failed. It is an error only so that any
// helper can end a poll by returning it.
type waitError struct {
	waitingFor string
	progress   *upgrade.Progress
	// blockers are reported only after they have lasted for gracePeriod without a break.
	blockers    []upgrade.Blocker
	gracePeriod time.Duration
	// pollFailed is true if the poll failed, and so cannot show that an earlier blocker has cleared.
	pollFailed bool
	// alwaysReported is true if the wait is reported to the workflow even when it has no blockers.
	alwaysReported bool
	// duringPause, unless nil, runs in the pause before the next poll, which is due at the given time.
	duringPause func(ctx context.Context, until time.Time)
}

func (w waitError) Error() string { return "waiting for " + w.waitingFor }

// waitOrError returns err if it is set, and otherwise the wait. It never returns nil.
func waitOrError(wait waitError, err error) error { return cmp.Or[error](err, wait) }

// waitFor returns a wait that never becomes a blocker, however long it lasts.
func waitFor(format string, args ...any) waitError {
	return waitError{waitingFor: fmt.Sprintf(format, args...)}
}

// expecting returns the wait for something that should happen by itself. The wait is reported as a blocker only after
// StallAfter.
func (a *Activities) expecting(subject, format string, args ...any) waitError {
	what := fmt.Sprintf(format, args...)
	return waitError{waitingFor: what, gracePeriod: a.StallAfter, blockers: []upgrade.Blocker{{
		Reason: upgrade.ReasonOverdue, Subject: subject,
		Message: fmt.Sprintf("waited over %s for %s", a.StallAfter, what),
		Fix:     "Check the events and logs of " + subject + ". Decant continues by itself once the wait is over.",
	}}}
}

// awaitingStop returns the wait for a pod that is being deleted, or is about to be. The wait can become a blocker only
// after the pod's termination grace period.
func (a *Activities) awaitingStop(pod *corev1.Pod) waitError {
	if deadline := pod.DeletionTimestamp; deadline != nil && a.Clock.Now().Before(deadline.Time) {
		return waitFor("pod %s to stop, within its grace period, which ends at %s", pod.Name, deadline.UTC().Format(time.TimeOnly+" MST"))
	}
	return a.expecting(inventory.NameOf(pod), "pod %s to stop", pod.Name)
}

// blockedBy returns the wait for blockers to clear. They are reported unless they clear within a short grace period.
func (a *Activities) blockedBy(blockers ...upgrade.Blocker) waitError {
	return waitError{waitingFor: "this problem to clear: " + blockers[0].String(), blockers: blockers, gracePeriod: a.shortGracePeriod()}
}

// requireNoBlockers returns err if it is set. Otherwise it returns a wait if there are blockers, and nil if there are
// none.
func (a *Activities) requireNoBlockers(blockers []upgrade.Blocker, err error) error {
	if err != nil || len(blockers) == 0 {
		return err
	}
	return a.blockedBy(blockers...)
}

// blockerError is an error that is already worded as a blocker.
type blockerError struct {
	upgrade.Blocker
	// isDefinite is true if the error is a clear answer, such as a refusal, and false if no answer came. A definite
	// error is reported at once, without a grace period.
	isDefinite bool
}

func (e *blockerError) Error() string { return e.String() }

// errorAsWait turns the error of a poll into a wait. Only three kinds of error fail the activity instead: a bad
// request, a lock that another upgrade has, and the end of the activity's own upgrade.
func (a *Activities) errorAsWait(err error) (waitError, error) {
	if input, ok := errors.AsType[*upgrade.InputError](err); ok {
		return waitError{}, temporal.NewNonRetryableApplicationError(input.Reason, upgrade.ErrorBadInput, nil)
	}
	if locked, ok := errors.AsType[*kube.LockedError](err); ok {
		return waitError{}, temporal.NewNonRetryableApplicationError(locked.Error(), upgrade.ErrorInProgress, nil)
	}
	if errors.Is(err, errEnded) {
		return waitError{}, temporal.NewNonRetryableApplicationError(err.Error(), ErrorEnded, nil)
	}
	if wait, ok := errors.AsType[waitError](err); ok {
		return wait, nil
	}
	described := asBlockerError(err)
	reason := a.blockedBy(described.Blocker)
	reason.pollFailed = !described.isDefinite
	if described.isDefinite {
		reason.gracePeriod = 0
	}
	return reason, nil
}

// asBlockerError turns any error into a blocker. An error of an unknown type is assumed to come from Kubernetes.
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

// providerError describes the error of a provider as a blocker. It returns nil for nil.
func providerError(name string, err error) error {
	if err == nil {
		return nil
	}
	reason, fix := upgrade.ReasonUnreachable, "Check that the provider's service is running, and check its entry in the worker's configuration."
	refused := provider.IsRefusal(err)
	if refused {
		reason, fix = upgrade.ReasonProvider, "Fix the problem that the provider reports. Decant keeps retrying."
	}
	return &blockerError{Blocker: upgrade.Blocker{Reason: reason, Subject: "provider " + name, Message: err.Error(), Fix: fix}, isDefinite: refused}
}

// eventQuoter adds Kubernetes' Warning Events to the blockers of a wait that is overdue.
type eventQuoter struct {
	a *Activities
	// warnings caches the Events by the blocker's subject, a pod or a node. readAt is when the cache was last emptied.
	warnings map[string]kube.Warnings
	readAt   time.Time
}

func (q *eventQuoter) addEvents(ctx context.Context, reason waitError) waitError {
	if q.a.Clock.Since(q.readAt) >= q.a.shortGracePeriod() {
		q.warnings, q.readAt = map[string]kube.Warnings{}, q.a.Clock.Now()
	}
	reason.blockers = slices.Clone(reason.blockers)
	for i := range reason.blockers {
		blocker := &reason.blockers[i]
		namespace, name := path.Split(blocker.Subject)
		namespace = strings.TrimSuffix(namespace, "/")
		if blocker.Reason != upgrade.ReasonOverdue || len(validation.IsDNS1123Subdomain(name)) > 0 {
			continue
		}
		warnings := q.warningsAbout(ctx, namespace, name)
		if len(warnings.Quotes) == 0 {
			continue
		}
		quote := "Kubernetes says: " + strings.Join(warnings.Quotes, "; ")
		blocker.Message, reason.waitingFor = blocker.Message+". "+quote, reason.waitingFor+". "+quote
		if warnings.CreationFailing { // waiting longer will not help
			blocker.Reason, blocker.Message = upgrade.ReasonAdmission, "its controller cannot create this pod. "+quote
			blocker.Fix = "Fix the problem that Kubernetes reports. The controller keeps retrying, at intervals that grow to 16 minutes."
			reason.gracePeriod = min(reason.gracePeriod, errorGracePeriod)
		}
	}
	return reason
}

// warningsAbout returns the Warning Events of a pod or a node, from the cache if possible. It ignores errors, because
// the blocker makes sense without the Events.
func (q *eventQuoter) warningsAbout(ctx context.Context, namespace, name string) kube.Warnings {
	warnings, isCached := q.warnings[namespace+"/"+name]
	if !isCached {
		ctx, cancel := context.WithTimeout(ctx, errorGracePeriod)
		defer cancel()
		warnings, _ = q.a.Kube.WarningsAbout(ctx, namespace, name)
		q.warnings[namespace+"/"+name] = warnings
	}
	return warnings
}

func temporalError(message string) error {
	return &blockerError{Blocker: upgrade.Blocker{
		Reason: upgrade.ReasonUnreachable, Subject: "Temporal", Message: message, Fix: "Check that the worker can reach Temporal.",
	}}
}
