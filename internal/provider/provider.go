// Package provider says what Decant needs of whoever adds, removes and reboots machines.
// Its subpackages supply it. docs/extending.md tells how to add one.
package provider

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/decant/decant/internal/model"
)

// Provider acts on machines. A call that is repeated with the same key must not repeat its effect.
type Provider interface {
	// Action says whether machines are upgraded by replacing or by rebooting them.
	Action() model.MachineAction
	// Add starts a machine like the given one. It returns the new node's name, or "" while that is not known.
	Add(ctx context.Context, key string, like model.Machine) (string, error)
	// Remove orders a machine's destruction. One that never joined has only the name that Add returned, here and for State.
	Remove(ctx context.Context, key string, machine model.Machine) error
	// Reboot orders a machine's upgrade in place, which keeps its disks and ends in a new boot.
	Reboot(ctx context.Context, key string, machine model.Machine) error
	// State says Off or Gone only on proof. What is not known is an error.
	State(ctx context.Context, machine model.Machine) (State, error)
}

// OperationTracker is a Provider whose orders can fail after they were accepted, and leave something behind.
type OperationTracker interface {
	// Check returns a Refusal if the order has ended in failure. The reboot itself may look like one.
	Check(ctx context.Context, key string) error
	// CleanUp removes what the order left.
	CleanUp(ctx context.Context, key string) error
	// CleanUpRun removes what all the orders of a run left.
	CleanUpRun(ctx context.Context, run string) error
}

// Reviewer is a Provider that can tell beforehand what is wrong with a plan.
type Reviewer interface {
	// Review changes nothing. It returns what a reader of the plan should know, and a Refusal if it could not see to these machines.
	Review(ctx context.Context, machines []model.Machine) (notes []string, err error)
}

// AutoscalingSuspender is a Provider that would remove machines of its own accord unless it were kept from that.
type AutoscalingSuspender interface {
	// SuspendAutoscaling marks what it changes as the run's, at the provider, so that any worker can undo it.
	SuspendAutoscaling(ctx context.Context, run string, machines []model.Machine) error
	// ResumeAutoscaling undoes the run's changes and nobody else's. What another run still needs stays.
	ResumeAutoscaling(ctx context.Context, run string) error
}

// State is a provider's word on a machine.
type State string

// The states of a machine.
const (
	Pending State = "pending"
	Running State = "running"
	Off     State = "off"
	Gone    State = "gone"
)

// Refusal is a provider's considered no, such as an exhausted quota. The call had no effect.
type Refusal struct{ Message string }

func (r *Refusal) Error() string { return r.Message }

// Refusef returns a Refusal.
func Refusef(format string, args ...any) error {
	return &Refusal{Message: fmt.Sprintf(format, args...)}
}

// IsRefusal reports whether an error is, or wraps, a Refusal.
func IsRefusal(err error) bool {
	_, refused := errors.AsType[*Refusal](err)
	return refused
}

// RunOf returns the run that an order's key belongs to. Every key begins with its run and a slash.
func RunOf(key string) string {
	run, _, _ := strings.Cut(key, "/")
	return run
}
