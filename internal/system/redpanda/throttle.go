package redpanda

import (
	"context"

	"github.com/decant/decant/internal/system"
)

// rateProperty limits what each leader sends to new replicas.
const rateProperty = "raft_learner_recovery_rate"

func (c *cluster) throttle(ctx context.Context, view brokerView, options system.MoveOptions) error {
	if options.Throttle == 0 {
		return nil
	}
	var entries undoEntries
	if err := options.UndoLog.Load(&entries); err != nil {
		return err
	}
	return c.overrideProperty(ctx, view, rateProperty, int64(options.Throttle), entries.rate(), func() error { return options.UndoLog.Save(ctx, entries) })
}

// Unthrottle restores the rate, unless somebody has changed it since.
func (c *cluster) Unthrottle(ctx context.Context, undoLog system.UndoLog, only ...int32) error {
	if len(only) > 0 {
		return nil // the limit applies to the whole cluster
	}
	var entries undoEntries
	if err := undoLog.Load(&entries); err != nil || entries.rate().Set == 0 {
		return err
	}
	if err := c.restoreProperty(ctx, rateProperty, entries.rate()); err != nil {
		return err
	}
	return undoLog.Save(ctx, entries)
}
