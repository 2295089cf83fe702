// Package provider defines the interfaces through which Decant adds, removes and reboots machines. Each subpackage
// implements them for one cloud or tool. docs/design/extending.md explains how to add a provider.
package provider

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/decant/decant/internal/model"
)

// Provider adds, removes and reboots machines.
//
// The parameter key is an idempotency key that identifies one operation. If any worker repeats a call with the same
// key, the call must not take effect a second time. Decant finds a provider's optional interfaces, such as
// PlanReviewer, by type assertion.
type Provider interface {
	// Action reports whether the provider upgrades a machine by replacing it or by rebooting it.
	Action() model.MachineAction
	// Add starts a machine that resembles oldMachine, for example by being in the same zone. It returns the new node's
	// name. Until the name is known, Add returns "", and Decant calls Add again with the same key.
	Add(ctx context.Context, key string, oldMachine model.Machine) (string, error)
	// Remove asks for the machine to be destroyed. If the machine never joined Kubernetes, it has no provider id, and
	// Remove and State must identify it by the name that Add returned.
	Remove(ctx context.Context, key string, machine model.Machine) error
	// Reboot asks for the machine to be upgraded in place. The machine keeps its disks and gets a new boot id.
	Reboot(ctx context.Context, key string, machine model.Machine) error
	// State returns the machine's state, or an error if the state is unknown. It returns Off or Gone only if the
	// provider is certain, because Decant then force-deletes pods and deletes Nodes.
	State(ctx context.Context, machine model.Machine) (State, error)
}

// ReplaceOnly implements Action and Reboot for a Provider that can only replace machines.
type ReplaceOnly struct {
	// Kind names the provider in messages, such as "gke".
	Kind string
}

// Action returns MachineReplace.
func (ReplaceOnly) Action() model.MachineAction { return model.MachineReplace }

// Reboot always refuses.
func (r ReplaceOnly) Reboot(context.Context, string, model.Machine) error {
	return Refusef("the %s provider replaces machines, and does not reboot them", r.Kind)
}

// OperationTracker is a Provider whose operations can fail after they were accepted, and can leave objects behind.
type OperationTracker interface {
	// Check returns a Refusal if the operation with this key has failed. It can also return a Refusal for a successful
	// reboot, because the reboot may kill the process that carried it out.
	Check(ctx context.Context, key string) error
	// CleanUp deletes the objects that the operation left behind.
	CleanUp(ctx context.Context, key string) error
	// CleanUpRun deletes the objects that any operation of the run left behind.
	CleanUpRun(ctx context.Context, runID string) error
}

// PlanReviewer is a Provider that can check a plan before the upgrade starts.
type PlanReviewer interface {
	// Review returns notes for the reader of the plan, or a Refusal if the provider could not upgrade these machines.
	// It changes nothing.
	Review(ctx context.Context, machines []model.Machine) (notes []string, err error)
}

// Notes collects the notes that Review returns.
type Notes []string

// AddIf adds a formatted note if the note applies.
func (n *Notes) AddIf(applies bool, format string, args ...any) {
	if applies {
		*n = append(*n, fmt.Sprintf(format, args...))
	}
}

// AutoscalingSuspender is a Provider that has work to do at the start or at the end of a run. The usual work is to keep
// the cloud from removing machines by itself during the run. A provider that only has to clean up after a run
// implements SuspendAutoscaling as a no-op.
type AutoscalingSuspender interface {
	// SuspendAutoscaling stops the cloud from removing the machines by itself. It records in the cloud, for example in
	// tags, which run made each change, so that any worker can undo the change.
	SuspendAutoscaling(ctx context.Context, runID string, machines []model.Machine) error
	// EndRun undoes the run's SuspendAutoscaling, and cleans up what the run's operations left behind. Autoscaling
	// stays suspended if another run still needs the suspension.
	EndRun(ctx context.Context, runID string) error
}

// State is the state of a machine, as its provider reports it.
type State string

// The states of a machine.
const (
	Pending State = "pending"
	Running State = "running"
	Off     State = "off"
	Gone    State = "gone"
)

// MaxQuoteLength limits how much of a cloud's own message an error quotes.
const MaxQuoteLength = 500

// Refusal is the error for a request that the provider definitely rejected, for example because a quota is exhausted.
// It promises that the call had no effect. Any other error leaves open whether the call took effect.
//
// Add also returns a Refusal when a machine that was already requested fails to start. The provider or the cloud may
// then still be trying to start a machine for that key.
type Refusal struct{ Message string }

func (r *Refusal) Error() string { return r.Message }

// Refusef returns a Refusal with a formatted message.
func Refusef(format string, args ...any) error {
	return &Refusal{Message: fmt.Sprintf(format, args...)}
}

// IsRefusal reports whether an error is, or wraps, a Refusal.
func IsRefusal(err error) bool {
	_, refused := errors.AsType[*Refusal](err)
	return refused
}

// RunOf returns the id of the run that an idempotency key belongs to. Every key begins with that id and a slash.
func RunOf(key string) string {
	runID, _, _ := strings.Cut(key, "/")
	return runID
}

// AccessProber is a Provider that can test its credentials and settings without being given a machine.
type AccessProber interface {
	// Probe makes only read requests. It returns a Refusal if the cloud rejected a request, or if the provider's
	// settings cannot work.
	Probe(ctx context.Context) (ProbeResult, error)
}

// ProbeResult says what a probe checked, and what it could not check.
type ProbeResult struct {
	// Checked is a clause that says what succeeded, such as "read cluster main".
	Checked string
	// NotChecked names what only a real upgrade would test, such as the permission to delete machines.
	NotChecked string
	// Warnings describe settings that work, but may not do what the user intended.
	Warnings []string
}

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

// LifecycleHook describes one machine whose removal is waiting at a lifecycle hook until Decant releases the hook.
type LifecycleHook struct {
	// ProviderID is the spec.providerID of the machine's Node.
	ProviderID string
	// Node is the name that Add would return for the machine, and may be empty. It is used to identify a machine that
	// never joined Kubernetes.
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

// ErrHookLost means that the cloud has continued to remove a machine although Decant had not released the lifecycle
// hook.
var ErrHookLost = errors.New("the machine no longer waits at the hook")
