package redpanda

import (
	"context"

	"github.com/decant/decant/internal/system"
)

// rateProperty limits what each leader sends to new replicas.
const rateProperty = "raft_learner_recovery_rate"

func (c *cluster) throttle(ctx context.Context, w witness, terms system.MoveOptions) error {
	if terms.Throttle == 0 {
		return nil
	}
	var entries ledger
	if err := terms.UndoLog.Load(&entries); err != nil {
		return err
	}
	return c.override(ctx, w, rateProperty, int64(terms.Throttle), entries.rate(), func() error { return terms.UndoLog.Save(ctx, entries) })
}

// Unthrottle leaves a rate that somebody has changed since.
func (c *cluster) Unthrottle(ctx context.Context, book system.UndoLog, only ...int32) error {
	if len(only) > 0 {
		return nil // the limit is the whole cluster's
	}
	var entries ledger
	if err := book.Load(&entries); err != nil || entries.rate().Set == 0 {
		return err
	}
	if err := c.restore(ctx, rateProperty, entries.rate()); err != nil {
		return err
	}
	return book.Save(ctx, entries)
}
