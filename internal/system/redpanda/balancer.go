package redpanda

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/decant/decant/internal/system"
)

const (
	timeoutProperty = "partition_autobalancing_node_availability_timeout_sec"
	// recoveryDelay is longer than a slow upgrade of a machine. It is finite so that Redpanda still recovers if the
	// machine never returns.
	recoveryDelay = int64(6 * time.Hour / time.Second)
)

// DelayRecovery raises the time after which the balancer empties a broker that is down. That matters only if the
// balancer's mode is "continuous": the balancer then empties such a broker after 15 minutes, even in maintenance mode,
// and never fills it again. Decant does not change the balancer's mode, because setting it back needs a valid licence.
func (c *cluster) DelayRecovery(ctx context.Context, id int32, undoLog system.UndoLog) error {
	var entries undoEntries
	if err := undoLog.Load(&entries); err != nil {
		return err
	}
	view, err := c.readView(ctx, noBroker)
	if err != nil {
		return err
	}
	s, err := c.readBalancerSettings(ctx, view)
	entry := &entries.AvailabilityTimeout
	isAlreadyLongEnough := s.AvailabilityTimeout >= recoveryDelay && s.AvailabilityTimeout != cmp.Or(entry.Set, entry.Restored)
	if err != nil || s.Mode != "continuous" || isAlreadyLongEnough {
		return err
	}
	save := func() error { return undoLog.Save(ctx, entries) }
	if !slices.Contains(entries.Stopped, id) {
		entries.Stopped = append(entries.Stopped, id)
		if err := save(); err != nil {
			return err
		}
	}
	err = c.overrideProperty(ctx, view, timeoutProperty, recoveryDelay, entry, save)
	if hasStatus(err, http.StatusBadRequest) {
		return nil // another property forbids the value, and stopping the broker is safe without the delay
	}
	return err
}

// resumeRecovery undoes DelayRecovery for one broker. It restores the timeout once no stopped broker needs the delay.
func (c *cluster) resumeRecovery(ctx context.Context, id int32, entries *undoEntries, undoLog system.UndoLog) error {
	if !slices.Contains(entries.Stopped, id) {
		return nil
	}
	entries.Stopped = slices.DeleteFunc(entries.Stopped, func(stopped int32) bool { return stopped == id })
	if len(entries.Stopped) == 0 && entries.AvailabilityTimeout.Set != 0 {
		if err := c.restoreProperty(ctx, timeoutProperty, &entries.AvailabilityTimeout); err != nil {
			return err
		}
	}
	return undoLog.Save(ctx, entries)
}

// Rebalance starts a rebalance if the balancer's mode is "off", in which a broker that joins stays empty. It reports
// Done once each joined broker has been assigned half the average number of replicas, or the balancer finds nothing
// more to move. Redpanda then finishes the rebalance by itself.
func (c *cluster) Rebalance(ctx context.Context, joined []int32) (system.MoveStatus, error) {
	view, err := c.readView(ctx, noBroker)
	if err != nil {
		return system.MoveStatus{}, err
	}
	if s, err := c.readBalancerSettings(ctx, view); err != nil || s.Mode != "off" {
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
		c.rebalanceAskedAt = time.Time{} // a new controller leader loses the request, so ask again if these moves are not enough
	case c.rebalanceAskedAt.IsZero():
		err = c.admin.call(ctx, view.pod, http.MethodPost, "/v1/partitions/rebalance", nil, nil)
		if answer, ok := errors.AsType[*apiError](err); err == nil || ok && strings.Contains(answer.message, "in progress") {
			c.rebalanceAskedAt, err = time.Now(), nil
		}
	default:
		progress.Done, err = c.isBalancerIdleSince(ctx, view, c.rebalanceAskedAt)
	}
	return progress, err
}

// rebalanceStatus counts as left to move the replicas that the joined brokers need to reach half the average, plus the
// moves in flight.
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

// isBalancerIdleSince reports whether the balancer has run since the given time and found nothing to move.
func (c *cluster) isBalancerIdleSince(ctx context.Context, view brokerView, moment time.Time) (bool, error) {
	var balancer struct {
		Status string `json:"status"`
		Age    *int   `json:"seconds_since_last_tick"`
	}
	waited := time.Since(moment)
	err := c.admin.get(ctx, view.pod, "/v1/cluster/partition_balancer/status", &balancer)
	isIdle := balancer.Status == "ready" || balancer.Status == "stalled"
	return err == nil && isIdle && balancer.Age != nil && time.Duration(*balancer.Age+1)*time.Second < waited, err
}
