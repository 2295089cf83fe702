package provider

import (
	"context"
	"errors"
	"time"

	"github.com/decant/decant/internal/model"
)

// LifecycleHookManager is a Provider whose cloud pauses its own removal of a machine at a lifecycle hook until Decant
// releases the hook.
type LifecycleHookManager interface {
	// ActiveHooks returns an entry for each machine that is waiting at Decant's hook. If no hook is configured, it
	// returns nothing and makes no request.
	ActiveHooks(ctx context.Context) ([]LifecycleHook, error)
	// Renew keeps the hook from timing out. It returns ErrHookLost if the machine is no longer waiting.
	Renew(ctx context.Context, hook LifecycleHook) error
	// Release lets the removal continue. Releasing a hook that has already ended is not an error.
	Release(ctx context.Context, hook LifecycleHook) error
}

// LifecycleHook is a lifecycle hook at which the removal of one machine is waiting for Decant.
type LifecycleHook struct {
	// ProviderID is the spec.providerID of the machine's Node.
	ProviderID string
	// Node is the name that Add would return for the machine, which identifies a machine that never joined. It may be
	// empty.
	Node string
	// Description names the hook in messages.
	Description string
	// Handle is an opaque value with which the provider finds the hook again.
	Handle string
	// RenewEvery is the interval between renewals. It is short enough for the hook to survive a few failed renewals. It
	// is zero if the hook needs no renewal.
	RenewEvery time.Duration
	// ExpiresAt is when the hook ends even if it is renewed. It is zero if the hook never expires.
	ExpiresAt time.Time
}

// IsFor reports whether the given machine is the one that waits at the hook.
func (h LifecycleHook) IsFor(machine model.Machine) bool {
	if machine.ProviderID != "" {
		return h.ProviderID == machine.ProviderID
	}
	return machine.UID == "" && h.Node == machine.Node
}

// ErrHookLost means that the cloud has continued a removal without Decant's permission.
var ErrHookLost = errors.New("the machine no longer waits at the hook")
