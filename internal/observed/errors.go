package observed

import (
	"errors"
	"fmt"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// AdvisedError is a failure to read a cluster that knows its own fix.
type AdvisedError struct {
	Err error
	Fix string
}

func (e *AdvisedError) Error() string { return e.Err.Error() }

func (e *AdvisedError) Unwrap() error { return e.Err }

// RefusedError is an error that a broker has answered with, and would again.
type RefusedError struct{ Err error }

func (e RefusedError) Error() string { return e.Err.Error() }

func (e RefusedError) Unwrap() error { return e.Err }

// UnsupportedError is the failure to read a cluster whose release is too old. It is an error, so that nothing acts on half a state.
type UnsupportedError struct{ System, Version, Minimum string }

func (e *UnsupportedError) Error() string {
	return fmt.Sprintf("a broker runs %s %s, and Decant needs %s or later", e.System, e.Version, e.Minimum)
}

// UnreachableBlocker words a broker cluster's silence, or its refusal.
func UnreachableBlocker(cluster model.ClusterRef, err error) upgrade.Blocker {
	blocker := upgrade.Blocker{
		Reason: upgrade.ReasonUnreachable, Subject: cluster.String(),
		Message: fmt.Sprintf("cannot read the %s cluster: %v", cluster.System, err),
		Fix:     "Check that the brokers run, that Decant may port-forward to their pods or reach them directly, and the port, TLS and credentials under clusters in its configuration.",
	}
	if _, refused := errors.AsType[RefusedError](err); refused {
		blocker.Reason, blocker.Message = upgrade.ReasonRefused, fmt.Sprintf("the %s cluster refuses Decant: %v", cluster.System, err)
		blocker.Fix = "Fix what the broker names: the login in the worker's configuration, its rights, or the setting or policy that refuses. Decant keeps asking."
	}
	if advised, ok := errors.AsType[*AdvisedError](err); ok {
		blocker.Fix = advised.Fix
	}
	if old, ok := errors.AsType[*UnsupportedError](err); ok {
		blocker.Reason, blocker.Message = upgrade.ReasonUnsupportedVersion, old.Error()
		blocker.Fix = fmt.Sprintf("Upgrade every broker to %s %s or later first.", old.System, old.Minimum)
	}
	return blocker
}
