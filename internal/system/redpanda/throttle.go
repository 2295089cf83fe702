package redpanda

import (
	"context"

	"github.com/decant/decant/internal/system"
)

// rateProperty limits the bytes per second that each leader sends to new replicas. Decant throttles moves with it.
const rateProperty = "raft_learner_recovery_rate"

func (c *cluster) applyThrottle(ctx context.Context, view brokerView, options system.MoveOptions) error {
	if options.Throttle == 0 {
		return nil
	}
	var entries undoEntries
	if err := options.UndoLog.Load(&entries); err != nil {
		return err
	}
	save := func() error { return options.UndoLog.Save(ctx, entries) }
	return c.overrideProperty(ctx, view, rateProperty, int64(options.Throttle), entries.throttle(), save)
}

// Unthrottle restores rateProperty, unless somebody has changed the property since Decant set it.
func (c *cluster) Unthrottle(ctx context.Context, undoLog system.UndoLog, only ...int32) error {
	if len(only) > 0 {
		return nil // the throttle applies to the whole cluster, so it cannot be lifted for only some brokers
	}
	var entries undoEntries
	if err := undoLog.Load(&entries); err != nil || entries.throttle().Applied == 0 {
		return err
	}
	if err := c.restoreProperty(ctx, rateProperty, entries.throttle()); err != nil {
		return err
	}
	return undoLog.Save(ctx, entries)
}
