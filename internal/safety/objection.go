package safety

import (
	"context"

	"github.com/decant/decant/upgrade"
)

// Checks is a list of named checks on one kind of case. They run in order, and each may rely on the checks before it.
type Checks[Case any] []struct {
	Name string
	// Object returns nil if the case passes.
	Object func(context.Context, Case) (*Objection, error)
}

// Run returns the first objection or the first error. The step may go ahead only if it returns neither.
func (checks Checks[Case]) Run(ctx context.Context, c Case) (*Objection, error) {
	for _, check := range checks {
		objection, err := check.Object(ctx, c)
		if err != nil {
			return nil, err
		}
		if objection != nil {
			objection.Check = check.Name
			return objection, nil
		}
	}
	return nil, nil
}

// Objection is why a step may not go ahead. Exactly one of Blockers, Pending and Refusal is set.
type Objection struct {
	// Check is the name of the check that objects.
	Check string
	// Blockers make the step wait until they have cleared.
	Blockers []upgrade.Blocker
	// Pending makes the step wait for something that happens by itself. It is a phrase that follows "waiting for".
	// If it takes too long, the blocker gets the Detail and the Fix, where those are set.
	Pending, Detail, Fix string
	// Refusal ends the step. The member must run again, and be emptied again, before the step is tried once more.
	Refusal string
	// MayBeElection is true if the Refusal may be caused only by the leader election that follows a member's stop.
	MayBeElection bool
}

// blockOn returns no objection if there are no blockers.
func blockOn(blockers ...upgrade.Blocker) (*Objection, error) {
	if len(blockers) == 0 {
		return nil, nil
	}
	return &Objection{Blockers: blockers}, nil
}

func refuseIf(failed bool, why string) (*Objection, error) {
	if !failed {
		return nil, nil
	}
	return &Objection{Refusal: why}, nil
}
