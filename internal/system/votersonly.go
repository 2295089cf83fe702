package system

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
)

// ErrNoBrokers answers a question about a broker, put to a system that has only voters.
var ErrNoBrokers = errors.New("this cluster has only voters, and no brokers")

// VotersOnly supplies all of Cluster and Restarts but Observe, for a system whose members each hold everything.
type VotersOnly struct{}

// Identify fails.
func (VotersOnly) Identify(context.Context, *corev1.Pod) (observed.Identity, error) {
	return observed.Identity{}, ErrNoBrokers
}

// Decommission fails.
func (VotersOnly) Decommission(context.Context, int32, MoveOptions) error { return ErrNoBrokers }

// Evacuate fails.
func (VotersOnly) Evacuate(context.Context, int32, MoveOptions) (Movement, error) {
	return Movement{}, ErrNoBrokers
}

// Recommission fails.
func (VotersOnly) Recommission(context.Context, int32, UndoLog) (bool, error) {
	return false, ErrNoBrokers
}

// CheckEmpty fails: a voter is never empty.
func (VotersOnly) CheckEmpty(context.Context, int32) (EmptyCheck, error) {
	return EmptyCheck{}, ErrNoBrokers
}

// Copies fails: Observe says whether the other voters are caught up.
func (VotersOnly) Copies(context.Context, int32) (observed.Copies, error) {
	return observed.Copies{}, ErrNoBrokers
}

// Unregister fails.
func (VotersOnly) Unregister(context.Context, int32) error { return ErrNoBrokers }

// TransferLeadership fails.
func (VotersOnly) TransferLeadership(context.Context, int32, UndoLog) (Readiness, error) {
	return Readiness{}, ErrNoBrokers
}

// CatchUp fails: Observe says whether a voter is caught up.
func (VotersOnly) CatchUp(context.Context, int32) (Readiness, error) {
	return Readiness{}, ErrNoBrokers
}

// RestoreLeadership fails.
func (VotersOnly) RestoreLeadership(context.Context, int32, UndoLog) (Readiness, error) {
	return Readiness{}, ErrNoBrokers
}

// RestorePlacement has nothing to do.
func (VotersOnly) RestorePlacement(context.Context, []model.Replacement, MoveOptions) (Movement, error) {
	return Movement{Done: true}, nil
}

// Unthrottle has nothing to do.
func (VotersOnly) Unthrottle(context.Context, UndoLog, ...int32) error { return nil }

// ClearStaleMaintenance has nothing to do.
func (VotersOnly) ClearStaleMaintenance(context.Context) (string, error) { return "", nil }

// ReplaceVoter has nothing to do: a voter on a blank disk takes its seat by itself.
func (VotersOnly) ReplaceVoter(context.Context, model.Voter) (Readiness, error) {
	return Readiness{}, nil
}

// Close has nothing to do.
func (VotersOnly) Close() {}
