package redpanda

import (
	"context"
	"fmt"
	"net/http"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/system"
)

func brokerPath(id int32, action string) string { return fmt.Sprintf("/v1/brokers/%d/%s", id, action) }

// Decommission asks Redpanda to move all replicas off a broker and then remove the broker. It judges success by the
// broker's state, and not by the response, because Redpanda answers a repeated request with an error: 400 while the
// replicas are moving, and 404 once the broker is removed.
func (c *cluster) Decommission(ctx context.Context, id int32, options system.MoveOptions) error {
	view, err := c.readViewExcluding(ctx, id)
	if err != nil {
		return err
	}
	if m, listed := view.member(id); listed && m.isActive() {
		if err := c.applyThrottle(ctx, view, options); err != nil {
			return err
		}
		err := c.admin.put(ctx, view.pod, brokerPath(id, "decommission"), nil)
		if err != nil && !hasStatus(err, http.StatusBadRequest) && !hasStatus(err, http.StatusNotFound) {
			return err
		}
	}
	// Confirm that the decommission has begun. This read fails unless the broker is being decommissioned or has been
	// removed.
	_, err = c.readDecommissionStatus(ctx, view, id)
	return err
}

func (c *cluster) readDecommissionStatus(ctx context.Context, view brokerView, id int32) (decommissionStatus, error) {
	var status decommissionStatus
	err := c.admin.get(ctx, view.pod, brokerPath(id, "decommission"), &status)
	if err == nil && (status.Finished == nil || status.ReplicasLeft == nil) {
		err = fmt.Errorf("%s gave an incomplete decommission status for broker %d", view.pod.Name, id)
	}
	return status, err
}

// isRemoved reports whether both the decommission status and the member list show the broker as removed.
func isRemoved(view brokerView, id int32, status decommissionStatus) bool {
	_, listed := view.member(id)
	return *status.Finished && !listed
}

// ContinueDecommission returns the progress of a decommission. It changes nothing, because Redpanda moves the replicas itself.
func (c *cluster) ContinueDecommission(ctx context.Context, id int32, options system.MoveOptions) (system.MoveStatus, error) {
	view, err := c.readViewExcluding(ctx, id)
	if err != nil {
		return system.MoveStatus{}, err
	}
	status, err := c.readDecommissionStatus(ctx, view, id)
	if hasStatus(err, http.StatusBadRequest) {
		err = fmt.Errorf("broker %d is active again: %w", id, system.ErrRecommissioned)
	}
	if err != nil {
		return system.MoveStatus{}, err
	}
	progress := system.MoveStatus{Done: isRemoved(view, id, status), ReplicasLeft: *status.ReplicasLeft, Obstacles: status.obstacles()}
	if len(status.Moving) > 0 {
		progress.BytesLeft = status.bytesLeft()
	} else if *status.ReplicasLeft != 0 {
		progress.BytesLeft = c.bytesToMoveOff(ctx, view, id, *status.ReplicasLeft)
	}
	isStuck := len(progress.Obstacles) > 0
	if len(status.AllocationFailures) > 0 {
		progress.Obstacles = append(progress.Obstacles, c.describeLimits(ctx, view)...)
	}
	for _, m := range view.members {
		if isStuck && !m.isActive() && *m.ID != id {
			progress.Obstacles = append(progress.Obstacles, fmt.Sprintf("broker %d is being decommissioned too", *m.ID))
		}
		if isExpectedDown := options.DiskIsGone && *m.ID == id; !m.isAlive() && !isExpectedDown {
			progress.Obstacles = append(progress.Obstacles, fmt.Sprintf("broker %d is down", *m.ID))
		}
	}
	return progress, nil
}

// bytesToMoveOff returns the size of the data that must move off a broker, or zero if the broker does not report it.
func (c *cluster) bytesToMoveOff(ctx context.Context, view brokerView, id int32, replicas int) int64 {
	leaving, listed := view.member(id)
	s, err := c.readBalancerSettings(ctx, view)
	if err != nil || !listed {
		return 0
	}
	view.members = []member{leaving}
	if usages, _ := c.readUsages(ctx, view, s, map[int32]replicasOnDisk{id: {fullyPresent: replicas}}); usages[0] != nil {
		return usages[0].retainedBytes()
	}
	return 0
}

// describeLimits describes the limits that may explain why the balancer finds no broker for a replica. The balancer
// itself gives no reason.
func (c *cluster) describeLimits(ctx context.Context, view brokerView) []string {
	s, err := c.readBalancerSettings(ctx, view)
	m, hasDisk := lists.Find(view.members, func(m member) bool { return len(m.Disks) > 0 })
	if err != nil || !hasDisk {
		return nil
	}
	limits := s.limits(m.Disks[0].Total)
	return []string{limits.Disk.Cause, limits.Replicas.Cause}
}

// Recommission cancels a decommission, and returns true if that is too late because the broker has been removed. It
// sends the request even if the broker seems active: the request goes to Redpanda's controller, which may know of a
// decommission that a read does not show yet.
func (c *cluster) Recommission(ctx context.Context, id int32, _ system.UndoLog) (bool, error) {
	view, err := c.readViewExcluding(ctx, id)
	if err != nil {
		return false, err
	}
	// The answer is 400 both for an active broker and for a removed one.
	if err := c.admin.put(ctx, view.pod, brokerPath(id, "recommission"), nil); err != nil && !hasStatus(err, http.StatusBadRequest) {
		return false, err
	}
	if view, err = c.readViewExcluding(ctx, id); err != nil {
		return false, err
	}
	status, err := c.readDecommissionStatus(ctx, view, id)
	m, _ := view.member(id)
	switch {
	case hasStatus(err, http.StatusBadRequest) && m.isActive():
		return false, nil
	case err == nil && isRemoved(view, id, status):
		return true, nil
	}
	return false, fmt.Errorf("%s does not show broker %d as active or as removed yet", view.pod.Name, id)
}

// CheckEmpty reports a broker as empty only once another broker shows that the decommission has finished and removed
// it.
func (c *cluster) CheckEmpty(ctx context.Context, id int32) (system.EmptyCheck, error) {
	view, err := c.readViewExcluding(ctx, id)
	if err != nil {
		return system.EmptyCheck{}, err
	}
	status, err := c.readDecommissionStatus(ctx, view, id)
	if err != nil {
		return system.EmptyCheck{}, err
	}
	if !isRemoved(view, id, status) {
		return system.EmptyCheck{Evidence: fmt.Sprintf("%s still has broker %d as a member", view.pod.Name, id)}, nil
	}
	ids := lists.Map(view.members, func(m member) int32 { return *m.ID })
	evidence := fmt.Sprintf("%s, an active member of cluster %s, reports the decommission of broker %d finished and lists the members %v",
		view.pod.Name, view.clusterID, id, ids)
	return system.EmptyCheck{Empty: true, OutOfService: true, Evidence: evidence}, nil
}

// RestorePlacement moves no replica, because Redpanda moves them itself when RebalanceAfterHold or Rebalance asks it
// to. RestorePlacement only undoes DelayRecovery for every broker that is still in the undo log, because a cleanup
// does not know which brokers a terminated run had stopped.
func (c *cluster) RestorePlacement(ctx context.Context, _ []model.Replacement, options system.MoveOptions) (system.MoveStatus, error) {
	var entries undoEntries
	err := options.UndoLog.Load(&entries)
	for err == nil && len(entries.RecoveryDelayedFor) > 0 {
		err = c.resumeRecovery(ctx, entries.RecoveryDelayedFor[0], &entries, options.UndoLog)
	}
	return system.MoveStatus{Done: err == nil}, err
}
