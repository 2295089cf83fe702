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

// Decommission asks Redpanda to drain a broker. It judges success by the broker's state, and not by the response:
// Redpanda answers a repeated request with 400 while the broker drains, and with 404 once the broker is removed.
func (c *cluster) Decommission(ctx context.Context, id int32, options system.MoveOptions) error {
	view, err := c.readView(ctx, id)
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
	// Only a draining or removed broker has a status.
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

// Evacuate only reads the progress, because Redpanda moves the replicas itself.
func (c *cluster) Evacuate(ctx context.Context, id int32, _ system.MoveOptions) (system.MoveStatus, error) {
	view, err := c.readView(ctx, id)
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
		if !m.isAlive() {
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
	if usages, _ := c.readUsages(ctx, view, s, map[int32]replicasOnDisk{id: {complete: replicas}}); usages[0] != nil {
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

// Recommission cancels a decommission. It sends the request whatever the broker's state seems to be, because the
// request goes to the controller, while a read might not show the decommission yet.
func (c *cluster) Recommission(ctx context.Context, id int32, _ system.UndoLog) (bool, error) {
	view, err := c.readView(ctx, id)
	if err != nil {
		return false, err
	}
	// The answer is 400 both for an active broker and for a removed one.
	if err := c.admin.put(ctx, view.pod, brokerPath(id, "recommission"), nil); err != nil && !hasStatus(err, http.StatusBadRequest) {
		return false, err
	}
	if view, err = c.readView(ctx, id); err != nil {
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

func (c *cluster) CheckEmpty(ctx context.Context, id int32) (system.EmptyCheck, error) {
	view, err := c.readView(ctx, id)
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

// RestorePlacement moves nothing, because Redpanda rebalances when a broker joins or when Rebalance asks. It undoes
// every remaining DelayRecovery, because a cleanup does not know which brokers a terminated run had stopped.
func (c *cluster) RestorePlacement(ctx context.Context, _ []model.Replacement, options system.MoveOptions) (system.MoveStatus, error) {
	var entries undoEntries
	err := options.UndoLog.Load(&entries)
	for err == nil && len(entries.Stopped) > 0 {
		err = c.resumeRecovery(ctx, entries.Stopped[0], &entries, options.UndoLog)
	}
	return system.MoveStatus{Done: err == nil}, err
}
