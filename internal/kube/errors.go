package kube

import (
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/decant/decant/internal/wording"
)

// LockedError means that another upgrade has locked a node or a cluster.
type LockedError struct{ Subject, Holder string }

func (e *LockedError) Error() string {
	return "the lock on " + e.Subject + " is held by upgrade " + e.Holder
}

// InterferenceError means that somebody changed an object that Decant relies on. It is shown as a blocker.
type InterferenceError struct{ Subject, Change, Fix string }

func (e *InterferenceError) Error() string { return e.Subject + ": " + e.Change }

func lockLostError(subject string) error {
	return &InterferenceError{
		Subject: subject, Change: "this upgrade no longer holds its lock",
		Fix: "Somebody removed Decant's annotations or its lock ConfigMap. Restore them, or terminate the workflow and run `decant cleanup " +
			wording.ThisUpgrade + "`.",
	}
}

// IgnoreNotFound returns nil in place of a "not found" error.
func IgnoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// ignoreGoneOrChanged is like IgnoreNotFound, but also ignores a conflict. The API server answers with a conflict when
// a precondition fails, which means that the object has been replaced or changed since the caller read it.
func ignoreGoneOrChanged(err error) error {
	if apierrors.IsConflict(err) {
		return nil
	}
	return IgnoreNotFound(err)
}

func nilIfNotFound[T any](object *T, err error) (*T, error) {
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return object, err
}
