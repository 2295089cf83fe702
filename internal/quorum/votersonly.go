package quorum

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/plan"
)

// ErrNoBrokers answers a question about a broker, put to a system that has only voters.
var ErrNoBrokers = errors.New("this cluster has only voters, and no brokers")

// VotersOnly supplies all of Cluster and Restarts but Observe, for a system whose members each hold everything.
type VotersOnly struct{}

// Identify fails.
func (VotersOnly) Identify(context.Context, *corev1.Pod) (plan.Identity, error) {
	return plan.Identity{}, ErrNoBrokers
}

// Decommission fails.
func (VotersOnly) Decommission(context.Context, int32, Terms) error { return ErrNoBrokers }

// Evacuate fails.
func (VotersOnly) Evacuate(context.Context, int32, Terms) (Movement, error) {
	return Movement{}, ErrNoBrokers
}

// Recall fails.
func (VotersOnly) Recall(context.Context, int32, Ledger) (bool, error) { return false, ErrNoBrokers }

// Vacancy fails: a voter is never empty.
func (VotersOnly) Vacancy(context.Context, int32) (Vacancy, error) { return Vacancy{}, ErrNoBrokers }

// Copies fails: Observe says whether the other voters are caught up.
func (VotersOnly) Copies(context.Context, int32) (plan.Copies, error) {
	return plan.Copies{}, ErrNoBrokers
}

// Forget fails.
func (VotersOnly) Forget(context.Context, int32) error { return ErrNoBrokers }

// StepDown fails.
func (VotersOnly) StepDown(context.Context, int32, Ledger) (Readiness, error) {
	return Readiness{}, ErrNoBrokers
}

// CatchUp fails: Observe says whether a voter is caught up.
func (VotersOnly) CatchUp(context.Context, int32) (Readiness, error) {
	return Readiness{}, ErrNoBrokers
}

// StepUp fails.
func (VotersOnly) StepUp(context.Context, int32, Ledger) (Readiness, error) {
	return Readiness{}, ErrNoBrokers
}

// HandBack has nothing to do.
func (VotersOnly) HandBack(context.Context, []plan.Bequest, Terms) (Movement, error) {
	return Movement{Done: true}, nil
}

// Unthrottle has nothing to do.
func (VotersOnly) Unthrottle(context.Context, Ledger, ...int32) error { return nil }

// ClearStale has nothing to do.
func (VotersOnly) ClearStale(context.Context) (string, error) { return "", nil }

// Reseat has nothing to do: a voter on a blank disk takes its seat by itself.
func (VotersOnly) Reseat(context.Context, plan.Voter) (Readiness, error) { return Readiness{}, nil }

// Close has nothing to do.
func (VotersOnly) Close() {}
