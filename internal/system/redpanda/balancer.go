package redpanda

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/decant/decant/internal/system"
)

const (
	availabilityTimeoutProperty = "partition_autobalancing_node_availability_timeout_sec"
	// recoveryDelaySeconds is how long the balancer must wait before it empties a stopped broker. It is longer than a
	// slow upgrade of a machine, and finite so that Redpanda still replaces the replicas if the machine never returns.
	recoveryDelaySeconds = int64(6 * time.Hour / time.Second)
)

// DelayRecovery raises the time after which Redpanda's partition balancer empties a broker that is down. It acts only
// if the balancer's mode is "continuous". In that mode the balancer empties such a broker after 15 minutes, even if the
// broker is in maintenance mode, and never fills it again. Decant does not switch to another mode instead, because
// switching back to "continuous" needs a valid licence.
func (c *cluster) DelayRecovery(ctx context.Context, id int32, undoLog system.UndoLog) error {
	var entries undoEntries
	if err := undoLog.Load(&entries); err != nil {
		return err
	}
	view, err := c.readViewExcluding(ctx, noBroker)
	if err != nil {
		return err
	}
	s, err := c.readBalancerSettings(ctx, view)
	ownMode := entries.Hold.ownMode(balancerMode{Name: s.Mode}).Name
	entry := &entries.AvailabilityTimeout
	isAlreadyLongEnough := s.AvailabilityTimeout >= recoveryDelaySeconds && s.AvailabilityTimeout != cmp.Or(entry.Applied, entry.LastUndone)
	if err != nil || ownMode != modeContinuous || isAlreadyLongEnough {
		return err
	}
	save := func() error { return undoLog.Save(ctx, entries) }
	if !slices.Contains(entries.RecoveryDelayedFor, id) {
		entries.RecoveryDelayedFor = append(entries.RecoveryDelayedFor, id)
		if err := save(); err != nil {
			return err
		}
	}
	err = c.overrideProperty(ctx, view, availabilityTimeoutProperty, recoveryDelaySeconds, entry, save)
	if hasStatus(err, http.StatusBadRequest) {
		return nil // another property forbids this timeout, and the broker can safely stop without it
	}
	return err
}

// resumeRecovery undoes DelayRecovery for one broker. It restores the timeout once no stopped broker needs the delay.
func (c *cluster) resumeRecovery(ctx context.Context, id int32, entries *undoEntries, undoLog system.UndoLog) error {
	if !slices.Contains(entries.RecoveryDelayedFor, id) {
		return nil
	}
	entries.RecoveryDelayedFor = slices.DeleteFunc(entries.RecoveryDelayedFor, func(stopped int32) bool { return stopped == id })
	if len(entries.RecoveryDelayedFor) == 0 && entries.AvailabilityTimeout.Applied != 0 {
		if err := c.restoreProperty(ctx, availabilityTimeoutProperty, &entries.AvailabilityTimeout); err != nil {
			return err
		}
	}
	return undoLog.Save(ctx, entries)
}

// Rebalance moves replicas onto the brokers that have just joined, in a run that does not hold the balancer off. It acts
// only if the balancer's mode is "off", because those brokers would then stay empty. It reports Done once each of them
// has been assigned half the average number of replicas per broker, or once the balancer finds nothing more to move.
// Redpanda then finishes the rebalance by itself.
func (c *cluster) Rebalance(ctx context.Context, joined []int32) (system.MoveStatus, error) {
	view, err := c.readViewExcluding(ctx, noBroker)
	if err != nil {
		return system.MoveStatus{}, err
	}
	if s, err := c.readBalancerSettings(ctx, view); err != nil || s.Mode != modeOff {
		return system.MoveStatus{Done: err == nil}, err
	}
	layout, err := c.readLayout(ctx, view)
	if err != nil {
		return system.MoveStatus{}, err
	}
	progress := layout.rebalanceStatus(joined, view.members)
	switch {
	case progress.Done:
	case len(layout.moves) > 0:
		c.rebalanceAskedAt = time.Time{} // ask again if these moves are not enough, because a new controller leader forgets the request
	case c.rebalanceAskedAt.IsZero():
		err = c.askForRebalance(ctx, view)
	default:
		progress.Done, err = c.isBalancerIdleSince(ctx, view, c.rebalanceAskedAt)
	}
	return progress, err
}

// rebalanceStatus returns the progress of Rebalance. ReplicasLeft is the number of replicas that the joined brokers
// still need to reach half the average, plus the number of moves in flight.
func (l layout) rebalanceStatus(joined []int32, members []member) system.MoveStatus {
	assigned, totalReplicas, missingReplicas := l.assignedCounts(), 0, 0
	for _, count := range assigned {
		totalReplicas += count
	}
	for _, m := range members {
		if slices.Contains(joined, *m.ID) && m.isActive() {
			missingReplicas += max(0, (totalReplicas/len(members)+1)/2-assigned[*m.ID])
		}
	}
	if missingReplicas == 0 {
		return system.MoveStatus{Done: true}
	}
	progress := system.MoveStatus{ReplicasLeft: missingReplicas + len(l.moves)}
	for _, move := range l.moves {
		progress.BytesLeft += move.BytesLeft + move.Size*int64(missingReplicas)/int64(len(l.moves))
	}
	return progress
}
