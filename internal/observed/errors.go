package observed

import (
	"errors"
	"fmt"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// AdvisedError is a failure to read a cluster, together with the fix to show in the blocker.
type AdvisedError struct {
	Err error
	Fix string
}

func (e *AdvisedError) Error() string { return e.Err.Error() }

func (e *AdvisedError) Unwrap() error { return e.Err }

// RefusedError is an error that a broker returned and would return again, such as a rejected login.
type RefusedError struct{ Err error }

func (e RefusedError) Error() string { return e.Err.Error() }

func (e RefusedError) Unwrap() error { return e.Err }

// UnsupportedError means that a cluster's release is too old. It is an error so that nothing acts on the incomplete
// state that such a cluster reports.
type UnsupportedError struct{ System, Version, Minimum string }

func (e *UnsupportedError) Error() string {
	return fmt.Sprintf("a broker runs %s %s, and Decant needs %s or later", e.System, e.Version, e.Minimum)
}

// UnreachableBlocker is the blocker for a cluster that could not be read. The type of the error decides the reason and
// the fix.
func UnreachableBlocker(cluster model.ClusterRef, err error) upgrade.Blocker {
	blocker := upgrade.Blocker{
		Reason: upgrade.ReasonUnreachable, Subject: cluster.String(),
		Message: fmt.Sprintf("cannot read the %s cluster: %v", cluster.System, err),
		Fix: "Check that the brokers are running, and that Decant may port-forward to their pods or can reach them directly. " +
			"Then check the port, TLS and credentials under clusters in the worker's configuration.",
	}
	if _, refused := errors.AsType[RefusedError](err); refused {
		blocker.Reason, blocker.Message = upgrade.ReasonRefused, fmt.Sprintf("the %s cluster refuses Decant: %v", cluster.System, err)
		blocker.Fix = "Fix what the broker's error names: the login in the worker's configuration, that login's permissions, " +
			"or the cluster's setting or policy. Decant keeps retrying."
	}
	if advised, ok := errors.AsType[*AdvisedError](err); ok {
		blocker.Fix = advised.Fix
	}
	if unsupported, ok := errors.AsType[*UnsupportedError](err); ok {
		blocker.Reason, blocker.Message = upgrade.ReasonUnsupportedVersion, unsupported.Error()
		blocker.Fix = fmt.Sprintf("Upgrade every broker to %s %s or later first.", unsupported.System, unsupported.Minimum)
	}
	return blocker
}
