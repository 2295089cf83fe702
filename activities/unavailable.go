package activities

import (
	"context"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/wording"
)

// UnavailableCheck asks whether one more node may go out of service.
type UnavailableCheck struct {
	MaxUnavailable model.MaxUnavailable `json:"budget"`
	Next           model.PoolNode       `json:"next"`
	// OutOfService are the nodes that the upgrade itself has out of service.
	OutOfService []model.PoolNode `json:"out,omitempty"`
}

// AwaitMaxUnavailable waits until the budget has room beside the nodes in work and those that are down, and the gate is open.
func (a *Activities) AwaitMaxUnavailable(ctx context.Context, call Call, in UnavailableCheck) (Outcome[Nothing], error) {
	return poll(ctx, a, call, func(ctx context.Context) (pollResult[Nothing], error) {
		down, err := a.Kube.NotReadyNodes(ctx, call.Owner)
		switch down = model.WithoutNode(down, in.Next.Name); {
		case err != nil:
			return doneUnless(err)
		case in.MaxUnavailable.Allows(in.Next, append(down, in.OutOfService...)):
			return doneUnless(a.requireOpenGate(ctx, call.Gate))
		case len(in.OutOfService) > 0:
			return waitFor[Nothing](waitReason{waitingFor: "a node to finish, as some are down: " + wording.Enumerate(model.NamesOf(down))})
		}
		return waitFor[Nothing](a.blockedBy(plan.MaxUnavailableBlocker(down)))
	})
}
