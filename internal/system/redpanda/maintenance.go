package redpanda

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/system"
)

// memberInMaintenance returns the member that is in maintenance mode. Redpanda allows only one at a time, even if that
// member is dead.
func (view brokerView) memberInMaintenance() (member, bool) {
	return lists.Find(view.members, func(m member) bool { return m.Maintenance.Draining })
}

func (view brokerView) describe(m member) string {
	place, state := "no pod", "dead"
	if pod := system.PodAt(view.pods, m.Address); pod != nil {
		place = "pod " + pod.Name
	}
	if m.isAlive() {
		state = "alive"
	}
	return fmt.Sprintf("broker %d (%s, %s)", *m.ID, place, state)
}

func (c *cluster) TransferLeadership(ctx context.Context, id int32, undoLog system.UndoLog) (system.Readiness, error) {
	var entries undoEntries
	if err := undoLog.Load(&entries); err != nil {
		return system.Readiness{}, err
	}
	view, self, err := c.findMember(ctx, id)
	if err != nil {
		return system.Readiness{}, err
	}
	flagged, inUse := view.memberInMaintenance()
	byOtherBroker := inUse && *flagged.ID != id
	if byOtherBroker && !entries.ownsMaintenance(*flagged.ID) {
		// Nothing is recorded yet, so that Decant will not clear a flag that somebody else sets during this wait.
		return system.Pendingf("%s to leave maintenance mode, which Redpanda allows to one broker at a time", view.describe(flagged)), nil
	}
	if !self.Maintenance.Draining && !entries.ownsMaintenance(id) {
		entries.InMaintenance = append(entries.InMaintenance, id)
		if err := undoLog.Save(ctx, entries); err != nil {
			return system.Readiness{}, err
		}
	}
	pod, err := c.confirmedPod(ctx, view, self)
	switch {
	case err != nil && self.isDead():
		return system.Readiness{}, nil // a dead broker leads nothing, so stopping it does no harm
	case err != nil:
		return system.Readiness{}, err
	case byOtherBroker || len(view.members) == 1:
		return c.probeRisks(ctx, pod)
	}
	if !self.Maintenance.Draining {
		err := c.admin.put(ctx, view.pod, brokerPath(id, "maintenance"), nil)
		if hasStatus(err, http.StatusBadRequest) { // the member list did not yet show another broker in maintenance mode
			return system.Pendingf("Redpanda to let broker %d into maintenance mode (%v)", id, err), nil
		}
		if err != nil {
			return system.Readiness{}, err
		}
	}
	// The member list has this status too, but from a cached report that may describe an earlier drain.
	var own maintenanceStatus
	switch err := c.admin.get(ctx, pod, "/v1/maintenance", &own); {
	case err != nil:
		return system.Readiness{}, err
	case own.Draining && own.Finished:
		return c.probeRisks(ctx, pod)
	case own.Failed > 0:
		return system.Pendingf("broker %d to transfer its leadership, which has failed for %d partitions", id, own.Failed), nil
	}
	return system.Pendingf("broker %d to transfer its leadership", id), nil
}

// RestoreLeadership ends maintenance mode. It keeps the undo log's entry until the flag reads as cleared, because a
// repeated call would otherwise take the flag for somebody else's.
func (c *cluster) RestoreLeadership(ctx context.Context, id int32, undoLog system.UndoLog) (system.Readiness, error) {
	var entries undoEntries
	if err := undoLog.Load(&entries); err != nil {
		return system.Readiness{}, err
	}
	if err := c.resumeRecovery(ctx, id, &entries, undoLog); err != nil || !entries.ownsMaintenance(id) {
		return system.Readiness{}, err
	}
	view, err := c.readView(ctx, noBroker)
	if err != nil {
		return system.Readiness{}, err
	}
	self, _ := view.member(id)
	if pod := system.PodAt(view.pods, self.Address); pod != nil && pod.DeletionTimestamp != nil && self.isAlive() {
		return system.Pendingf("%s to stop, as its preStop hook may still enter maintenance mode", pod.Name), nil
	}
	// The write is sent whatever the member list shows, because the list may not show the flag yet.
	if len(view.members) > 1 || self.Maintenance.Draining {
		if err := c.leaveMaintenance(ctx, view, id); err != nil {
			return system.Readiness{}, err
		}
		if view, err = c.readView(ctx, noBroker); err != nil {
			return system.Readiness{}, err
		}
	}
	if self, _ := view.member(id); self.Maintenance.Draining {
		return system.Pendingf("broker %d to leave maintenance mode", id), nil
	}
	entries.InMaintenance = slices.DeleteFunc(entries.InMaintenance, func(entry int32) bool { return entry == id })
	return system.Readiness{}, undoLog.Save(ctx, entries)
}

func (c *cluster) leaveMaintenance(ctx context.Context, view brokerView, id int32) error {
	err := c.admin.call(ctx, view.pod, http.MethodDelete, brokerPath(id, "maintenance"), nil, nil)
	if hasStatus(err, http.StatusNotFound) { // a removed member has no flag
		return nil
	}
	return err
}

// ClearStaleMaintenance takes a ghost broker out of maintenance mode. A ghost stays in that mode under charts whose
// postStart hook clears only the flag of the broker's current id.
func (c *cluster) ClearStaleMaintenance(ctx context.Context) (string, error) {
	view, err := c.readView(ctx, noBroker)
	if err != nil {
		return "", err
	}
	flagged, inUse := view.memberInMaintenance()
	if !inUse || !flagged.isDead() {
		return "", nil
	}
	replacement, proven := c.replacementOf(ctx, view, flagged)
	if !proven {
		return "", nil
	}
	if err := c.leaveMaintenance(ctx, view, *flagged.ID); err != nil {
		return "", err
	}
	return fmt.Sprintf("took dead broker %d out of maintenance mode, since %s has replaced it", *flagged.ID, view.describe(replacement)), nil
}

// replacementOf returns the live member that now runs in the pod at a dead member's address. The pod itself must
// confirm that, so a pod that does not answer proves nothing.
func (c *cluster) replacementOf(ctx context.Context, view brokerView, dead member) (member, bool) {
	pod, err := view.runningPod(dead)
	if err != nil {
		return member{}, false
	}
	identity, err := c.Identify(ctx, pod)
	if err != nil || identity.ClusterID != view.clusterID || identity.BrokerID == *dead.ID {
		return member{}, false
	}
	m, _ := view.member(identity.BrokerID)
	return m, m.isAlive() && inventory.HasAddress(pod, m.Address)
}
