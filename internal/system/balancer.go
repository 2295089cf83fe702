package system

import "context"

// BalancerHolder is a Balancer that Decant can hold off while it replaces brokers. Such a balancer would otherwise fill
// each new broker from all the others, including brokers whose replicas must move again later.
//
// Calls that may switch the balancer on or off must not overlap.
type BalancerHolder interface {
	// DescribeHold says what a hold would do, in a sentence or two for the plan. It changes nothing.
	DescribeHold(ctx context.Context) (string, error)
	// HoldBalancer begins the hold, before the first new broker joins. If the balancer cannot be switched off, it applies
	// the throttle instead, which then stays in force until ReleaseBalancer.
	HoldBalancer(ctx context.Context, options MoveOptions) (HoldStatus, error)
	// WatchBalancer switches the balancer on while a broker is down, so that the cluster can heal itself, and off again
	// once all brokers are up. The caller repeats it for as long as the hold lasts.
	WatchBalancer(ctx context.Context, undoLog UndoLog) (HoldStatus, error)
	// ReleaseBalancer ends the hold, and restores the balancer's setting unless somebody else has changed it. No write
	// of an earlier call may still be in flight.
	ReleaseBalancer(ctx context.Context, options MoveOptions) (HoldStatus, error)
	// RebalanceAfterHold runs the rebalance that the hold has postponed, under the throttle. It is done once the
	// rebalance's moves have ended, and also at once before ReleaseBalancer. hadHold is false if no hold was ever begun.
	RebalanceAfterHold(ctx context.Context, options MoveOptions) (_ MoveStatus, hadHold bool, _ error)
}

// HoldStatus is the result of the methods of a BalancerHolder.
type HoldStatus struct {
	// Readiness is pending if the call must be repeated.
	Readiness
	// HasHold is true if the undo log shows a hold, including one that has ended.
	HasHold bool
	// Note tells people that the balancer could not be switched off, or that its setting could not be restored.
	Note string
}
