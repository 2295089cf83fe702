package redpanda

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/system"
)

func brokerPath(id int32, action string) string { return fmt.Sprintf("/v1/brokers/%d/%s", id, action) }

// Decommission is not idempotent in Redpanda: a repeat gets 400 while the broker drains
// and 404 once it is removed. So the membership decides, and never the answer to the call.
func (c *cluster) Decommission(ctx context.Context, id int32, terms system.MoveOptions) error {
	w, err := c.witness(ctx, id)
	if err != nil {
		return err
	}
	if m, listed := w.member(id); listed && m.active() {
		if err := c.throttle(ctx, w, terms); err != nil {
			return err
		}
		err := c.admin.put(ctx, w.pod, brokerPath(id, "decommission"), nil)
		if err != nil && !hasStatus(err, http.StatusBadRequest) && !hasStatus(err, http.StatusNotFound) {
			return err
		}
	}
	// Only a draining or removed broker has a status.
	_, err = c.status(ctx, w, id)
	return err
}

func (c *cluster) status(ctx context.Context, w witness, id int32) (decommissionStatus, error) {
	var status decommissionStatus
	err := c.admin.get(ctx, w.pod, brokerPath(id, "decommission"), &status)
	if err == nil && (status.Finished == nil || status.ReplicasLeft == nil) {
		err = fmt.Errorf("%s gave an incomplete decommission status for broker %d", w.pod.Name, id)
	}
	return status, err
}

// removed needs both the status and the member list to say so.
func removed(w witness, id int32, status decommissionStatus) bool {
	_, listed := w.member(id)
	return *status.Finished && !listed
}

// Evacuate only watches, since Redpanda places replicas itself.
func (c *cluster) Evacuate(ctx context.Context, id int32, _ system.MoveOptions) (system.Movement, error) {
	w, err := c.witness(ctx, id)
	if err != nil {
		return system.Movement{}, err
	}
	status, err := c.status(ctx, w, id)
	if hasStatus(err, http.StatusBadRequest) {
		err = fmt.Errorf("broker %d is active again: %w", id, system.ErrRecommissioned)
	}
	if err != nil {
		return system.Movement{}, err
	}
	movement := system.Movement{
		Done: removed(w, id, status), ReplicasLeft: *status.ReplicasLeft,
		BytesLeft: status.bytesLeft(func() int64 { return c.heldBy(ctx, w, id, *status.ReplicasLeft) }), Obstacles: status.obstacles(),
	}
	stuck := len(movement.Obstacles) > 0
	if len(status.AllocationFailures) > 0 {
		movement.Obstacles = append(movement.Obstacles, c.limitsInForce(ctx, w)...)
	}
	for _, m := range w.members {
		if stuck && !m.active() && *m.ID != id {
			movement.Obstacles = append(movement.Obstacles, fmt.Sprintf("broker %d is being decommissioned too", *m.ID))
		}
		if !m.alive() {
			movement.Obstacles = append(movement.Obstacles, fmt.Sprintf("broker %d is down", *m.ID))
		}
	}
	return movement, nil
}

// heldBy is the bytes that a broker has to give away, or zero if it does not tell.
func (c *cluster) heldBy(ctx context.Context, w witness, id int32, replicas int) int64 {
	leaving, listed := w.member(id)
	s, err := c.settings(ctx, w)
	if err != nil || !listed {
		return 0
	}
	w.members = []member{leaving}
	if usages, _ := c.usages(ctx, w, s, map[int32]load{id: {whole: replicas}}); usages[0] != nil {
		return usages[0].kept()
	}
	return 0
}

// limitsInForce may explain why the balancer finds no broker for a replica, as it does not say so itself.
func (c *cluster) limitsInForce(ctx context.Context, w witness) []string {
	s, err := c.settings(ctx, w)
	i := slices.IndexFunc(w.members, func(m member) bool { return len(m.Disks) > 0 })
	if err != nil || i < 0 {
		return nil
	}
	limits := s.limits(w.members[i].Disks[0].Total)
	return []string{limits.Disk.Cause, limits.Replicas.Cause}
}

// Recommission asks first and reads afterwards: the write goes to the controller, while a read can lag behind the decommission.
func (c *cluster) Recommission(ctx context.Context, id int32, _ system.UndoLog) (bool, error) {
	w, err := c.witness(ctx, id)
	if err != nil {
		return false, err
	}
	// The answer is 400 both for an active broker and for a removed one.
	if err := c.admin.put(ctx, w.pod, brokerPath(id, "recommission"), nil); err != nil && !hasStatus(err, http.StatusBadRequest) {
		return false, err
	}
	if w, err = c.witness(ctx, id); err != nil {
		return false, err
	}
	status, err := c.status(ctx, w, id)
	m, _ := w.member(id)
	switch {
	case hasStatus(err, http.StatusBadRequest) && m.active():
		return false, nil
	case err == nil && removed(w, id, status):
		return true, nil
	}
	return false, fmt.Errorf("%s does not show broker %d as active or as removed yet", w.pod.Name, id)
}

func (c *cluster) CheckEmpty(ctx context.Context, id int32) (system.EmptyCheck, error) {
	w, err := c.witness(ctx, id)
	if err != nil {
		return system.EmptyCheck{}, err
	}
	status, err := c.status(ctx, w, id)
	if err != nil {
		return system.EmptyCheck{}, err
	}
	if !removed(w, id, status) {
		return system.EmptyCheck{Evidence: fmt.Sprintf("%s still has broker %d as a member", w.pod.Name, id)}, nil
	}
	var ids []int32
	for _, m := range w.members {
		ids = append(ids, *m.ID)
	}
	return system.EmptyCheck{Empty: true, Out: true, Evidence: fmt.Sprintf(
		"%s, an active member of cluster %s, reports the decommission of broker %d finished and lists the members %v", w.pod.Name, w.clusterID, id, ids)}, nil
}

// RestorePlacement moves nothing: Redpanda rebalances onto a broker when it joins, or else on Rebalance.
// It ends any delay of the recovery, since a cleanup does not know which brokers a terminated run had stopped.
func (c *cluster) RestorePlacement(ctx context.Context, _ []model.Replacement, terms system.MoveOptions) (system.Movement, error) {
	var entries ledger
	err := terms.UndoLog.Load(&entries)
	for err == nil && len(entries.Away) > 0 {
		err = c.resumeRecovery(ctx, entries.Away[0], &entries, terms.UndoLog)
	}
	return system.Movement{Done: err == nil}, err
}
