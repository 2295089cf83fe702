package provider

import (
	"context"
	"errors"
	"time"

	"github.com/decant/decant/internal/model"
)

// LifecycleHookManager is a Provider whose own removals of machines wait at a hook until Decant lets them go on.
type LifecycleHookManager interface {
	// ActiveHooks lists the machines that wait at Decant's hook now. With no hook configured it makes no request and lists none.
	ActiveHooks(ctx context.Context) ([]LifecycleHook, error)
	// Renew keeps a hold from timing out. It returns ErrHookLost once the machine no longer waits.
	Renew(ctx context.Context, hold LifecycleHook) error
	// Release lets the removal go on. A hold that has ended is no error.
	Release(ctx context.Context, hold LifecycleHook) error
}

// LifecycleHook is a removal that waits for Decant.
type LifecycleHook struct {
	// ProviderID is as on the machine's Node.
	ProviderID string
	// Node is the name that Add gives such a machine, by which one that never joined is known. It may be empty.
	Node string
	// Description names what holds it, for people.
	Description string
	// Handle is the provider's own means of finding the hold again.
	Handle string
	// RenewEvery leaves room for a few renewals to fail. It is zero if the hold needs none.
	RenewEvery time.Duration
	// ExpiresAt is when the hold ends in spite of renewals. It is zero if it never does.
	ExpiresAt time.Time
}

// IsFor reports whether the hold is on this very machine.
func (h LifecycleHook) IsFor(machine model.Machine) bool {
	if machine.ProviderID != "" {
		return h.ProviderID == machine.ProviderID
	}
	return machine.UID == "" && h.Node == machine.Node
}

// ErrHookLost means that a removal has gone on without Decant's leave.
var ErrHookLost = errors.New("the machine no longer waits at the hook")
