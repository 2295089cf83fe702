package kube

import (
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/decant/decant/internal/wording"
)

// HeldError says that another upgrade holds a node or a cluster.
type HeldError struct{ Subject, Holder string }

func (e *HeldError) Error() string { return e.Subject + " is held by upgrade " + e.Holder }

// InterferenceError says that somebody changed what Decant relies on.
type InterferenceError struct{ Subject, Change, Fix string }

func (e *InterferenceError) Error() string { return e.Subject + ": " + e.Change }

func lockLost(subject string) error {
	return &InterferenceError{subject, "this upgrade no longer holds its lock", "Somebody removed Decant's marks. Put them back, or terminate the workflow and run `decant cleanup " + wording.ThisUpgrade + "`."}
}

// IgnoreNotFound returns nil in place of a "not found" error.
func IgnoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// ignoreGone also accepts a failed UID precondition: the object that was meant no longer exists.
func ignoreGone(err error) error {
	if apierrors.IsConflict(err) {
		return nil
	}
	return IgnoreNotFound(err)
}

func orNil[T any](object *T, err error) (*T, error) {
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return object, err
}
