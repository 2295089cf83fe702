package redpanda

import (
	"cmp"
	"context"
	"slices"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/upgrade"
)

// rateProperty limits the bytes per second that each leader sends to new replicas. Decant throttles moves with it.
const rateProperty = "raft_learner_recovery_rate"

var _ system.Pacer = (*cluster)(nil)

// throttleState is rateProperty as one broker shows it, with the undo log.
type throttleState struct {
	property
	entries undoEntries
	undoLog system.UndoLog
}

func (c *cluster) readThrottle(ctx context.Context, view brokerView, undoLog system.UndoLog) (t throttleState, err error) {
	t.undoLog = undoLog
	if err := undoLog.Load(&t.entries); err != nil {
		return t, err
	}
	t.property, err = c.readProperty(ctx, view, rateProperty)
	return t, err
}

// isDecants reports whether the rate in force is one that Decant has set.
func (t throttleState) isDecants() bool {
	return t.inForce != 0 && (t.inForce == t.entries.Applied || t.inForce == t.entries.LastUndone || slices.Contains(t.entries.EarlierRates, t.inForce))
}

func (t throttleState) isChangedByPerson() bool {
	return t.entries.Applied != 0 && !t.isDecants() && !t.matches(t.entries.Before)
}

// limits returns the rate that the cluster would have without Decant. Redpanda always has one.
func (t throttleState) limits() observed.ThrottleLimits {
	switch {
	case t.isChangedByPerson():
		return observed.ThrottleLimits{LeftAlone: "somebody has changed " + rateProperty + ", so Decant leaves it alone", LeftAloneRate: upgrade.Rate(t.inForce)}
	case !t.isDecants():
		return observed.ThrottleLimits{Ceiling: upgrade.Rate(t.inForce)}
	case t.entries.Before != nil:
		return observed.ThrottleLimits{Ceiling: upgrade.Rate(*t.entries.Before)}
	}
	return observed.ThrottleLimits{Ceiling: upgrade.Rate(t.entries.DefaultRate)}
}

// setRate records the rate and the earlier value in the undo log, and then sets the rate.
func (c *cluster) setRate(ctx context.Context, view brokerView, t throttleState, rate int64) error {
	entries := &t.entries
	if t.isChangedByPerson() || entries.Applied != 0 && t.inForce == rate {
		return nil
	}
	if entries.Applied == 0 && !t.isDecants() {
		if entries.Before = t.override; t.override == nil {
			entries.DefaultRate = t.inForce
		}
	}
	if entries.Applied == 0 || entries.Applied != rate && !slices.Contains(entries.EarlierRates, rate) {
		if entries.Applied != 0 {
			entries.EarlierRates = lists.AppendNew(entries.EarlierRates, entries.Applied)
		}
		entries.Applied = rate
		if err := t.undoLog.Save(ctx, entries); err != nil {
			return err
		}
	}
	return c.setProperty(ctx, view, rateProperty, &rate)
}

// applyThrottle sets the limit for a move that is about to start.
func (c *cluster) applyThrottle(ctx context.Context, view brokerView, options system.MoveOptions) error {
	if options.Throttle == 0 {
		return nil
	}
	t, err := c.readThrottle(ctx, view, options.UndoLog)
	if err != nil {
		return err
	}
	if t.entries.IsPaced = options.IsPaced; options.IsPaced {
		options.Throttle = min(options.Throttle, cmp.Or(t.limits().Ceiling, options.Throttle))
	}
	return c.setRate(ctx, view, t, int64(options.Throttle))
}

// ThrottleLimits reads the cluster's own rate.
func (c *cluster) ThrottleLimits(ctx context.Context) (observed.ThrottleLimits, error) {
	view, err := c.readViewExcluding(ctx, noBroker)
	if err != nil {
		return observed.ThrottleLimits{}, err
	}
	current, err := c.readProperty(ctx, view, rateProperty)
	return throttleState{property: current}.limits(), err
}

// Pace sets rateProperty while replicas are moving.
func (c *cluster) Pace(ctx context.Context, undoLog system.UndoLog, decide func(observed.Load) (upgrade.Rate, error)) error {
	view, err := c.readViewExcluding(ctx, noBroker)
	if err != nil {
		return err
	}
	t, err := c.readThrottle(ctx, view, undoLog)
	if err != nil {
		return err
	}
	load, err := c.readLoad(ctx, view)
	if err != nil {
		return err
	}
	load.ThrottleLimits, load.CeilingAlwaysApplies = t.limits(), true
	switch rate, err := decide(load); {
	case err != nil:
		return err
	case rate == 0:
		return c.liftThrottle(ctx, undoLog)
	case len(load.Throttled) > 0:
		t.entries.IsPaced = true
		return c.setRate(ctx, view, t, int64(rate))
	}
	return nil
}

// Unthrottle calls liftThrottle, unless the throttle must stay for the rebalance after the next join.
func (c *cluster) Unthrottle(ctx context.Context, undoLog system.UndoLog, only ...int32) error {
	if len(only) > 0 {
		return nil // the throttle applies to the whole cluster, so it cannot be lifted for only some brokers
	}
	var entries undoEntries
	if err := undoLog.Load(&entries); err != nil || entries.Hold.KeepsThrottle {
		return err
	}
	return c.liftThrottle(ctx, undoLog)
}

// liftThrottle restores rateProperty, unless somebody has changed the property since Decant set it. Pace lifts a
// throttle without waiting for late writes, so a paced throttle is checked again even after it has been lifted.
func (c *cluster) liftThrottle(ctx context.Context, undoLog system.UndoLog) error {
	var entries undoEntries
	if err := undoLog.Load(&entries); err != nil || entries.Applied == 0 && !entries.IsPaced {
		return err
	}
	view, err := c.readViewExcluding(ctx, noBroker)
	if err != nil {
		return err
	}
	t, err := c.readThrottle(ctx, view, undoLog)
	if err != nil {
		return err
	}
	if entries.Applied == 0 {
		if !t.isDecants() || t.matches(entries.Before) {
			return nil
		}
		return c.setProperty(ctx, view, rateProperty, entries.Before)
	}
	// Write the earlier value even if the broker already shows it, because the broker's answer may be stale.
	if !t.isChangedByPerson() {
		if err := c.setProperty(ctx, view, rateProperty, entries.Before); err != nil {
			return err
		}
	}
	if entries.LastUndone != 0 {
		entries.EarlierRates = lists.AppendNew(entries.EarlierRates, entries.LastUndone)
	}
	entries.Applied, entries.LastUndone = 0, entries.Applied
	return undoLog.Save(ctx, entries)
}
