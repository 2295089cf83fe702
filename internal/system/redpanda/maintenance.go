package redpanda

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/system"
)

// holder is the member in maintenance. Redpanda allows one at a time, even if that one is dead.
func (w witness) holder() (member, bool) {
	if i := slices.IndexFunc(w.members, func(m member) bool { return m.Maintenance.Draining }); i >= 0 {
		return w.members[i], true
	}
	return member{}, false
}

func (w witness) describe(m member) string {
	place, life := "no pod", "dead"
	if pod := system.PodAt(w.pods, m.Address); pod != nil {
		place = "pod " + pod.Name
	}
	if m.alive() {
		life = "alive"
	}
	return fmt.Sprintf("broker %d (%s, %s)", *m.ID, place, life)
}

func (c *cluster) TransferLeadership(ctx context.Context, id int32, book system.UndoLog) (system.Readiness, error) {
	var entries ledger
	if err := book.Load(&entries); err != nil {
		return system.Readiness{}, err
	}
	w, self, err := c.lookUp(ctx, id)
	if err != nil {
		return system.Readiness{}, err
	}
	holder, held := w.holder()
	taken := held && *holder.ID != id
	if taken && !entries.owns(*holder.ID) {
		// Nothing is entered yet, so that a flag which somebody sets during this wait stays theirs.
		return system.Pendingf("%s to leave maintenance mode, which Redpanda allows to one broker at a time", w.describe(holder)), nil
	}
	if !self.Maintenance.Draining && !entries.owns(id) {
		entries.SteppedDown = append(entries.SteppedDown, id)
		if err := book.Save(ctx, entries); err != nil {
			return system.Readiness{}, err
		}
	}
	pod, err := c.podOf(ctx, w, self)
	switch {
	case err != nil && self.dead():
		return system.Readiness{}, nil // it leads nothing, and its stop takes nothing away
	case err != nil:
		return system.Readiness{}, err
	case taken || len(w.members) == 1:
		return c.probeRisks(ctx, pod)
	}
	if !self.Maintenance.Draining {
		err := c.admin.put(ctx, w.pod, brokerPath(id, "maintenance"), nil)
		if hasStatus(err, http.StatusBadRequest) { // the member list lagged behind another broker's entry
			return system.Pendingf("Redpanda to let broker %d into maintenance mode (%v)", id, err), nil
		}
		if err != nil {
			return system.Readiness{}, err
		}
	}
	// The member list has this too, but from a cached report that may tell of an earlier drain.
	var own drain
	switch err := c.admin.get(ctx, pod, "/v1/maintenance", &own); {
	case err != nil:
		return system.Readiness{}, err
	case own.Draining && own.Finished:
		return c.probeRisks(ctx, pod)
	case own.Failed > 0:
		return system.Pendingf("broker %d to hand over its leadership, which has failed for %d partitions", id, own.Failed), nil
	}
	return system.Pendingf("broker %d to hand over its leadership", id), nil
}

// RestoreLeadership keeps the ledger's entry until the flag reads as cleared, or a repeat would take it for somebody else's.
func (c *cluster) RestoreLeadership(ctx context.Context, id int32, book system.UndoLog) (system.Readiness, error) {
	var entries ledger
	if err := book.Load(&entries); err != nil {
		return system.Readiness{}, err
	}
	if err := c.resumeRecovery(ctx, id, &entries, book); err != nil || !entries.owns(id) {
		return system.Readiness{}, err
	}
	w, err := c.witness(ctx, nobody)
	if err != nil {
		return system.Readiness{}, err
	}
	self, _ := w.member(id)
	if pod := system.PodAt(w.pods, self.Address); pod != nil && pod.DeletionTimestamp != nil && self.alive() {
		return system.Pendingf("%s to stop, as its preStop hook may still enter maintenance mode", pod.Name), nil
	}
	// The write comes first whatever the list shows, since that may lag behind the flag.
	if len(w.members) > 1 || self.Maintenance.Draining {
		if err := c.leaveMaintenance(ctx, w, id); err != nil {
			return system.Readiness{}, err
		}
		if w, err = c.witness(ctx, nobody); err != nil {
			return system.Readiness{}, err
		}
	}
	if self, _ := w.member(id); self.Maintenance.Draining {
		return system.Pendingf("broker %d to leave maintenance mode", id), nil
	}
	entries.SteppedDown = slices.DeleteFunc(entries.SteppedDown, func(entry int32) bool { return entry == id })
	return system.Readiness{}, book.Save(ctx, entries)
}

func (c *cluster) leaveMaintenance(ctx context.Context, w witness, id int32) error {
	err := c.admin.delete(ctx, w.pod, brokerPath(id, "maintenance"))
	if hasStatus(err, http.StatusNotFound) { // a removed member has no flag
		return nil
	}
	return err
}

// ClearStaleMaintenance frees the slot that a ghost keeps under charts whose postStart hook clears only the broker's own id.
func (c *cluster) ClearStaleMaintenance(ctx context.Context) (string, error) {
	w, err := c.witness(ctx, nobody)
	if err != nil {
		return "", err
	}
	holder, held := w.holder()
	if !held || !holder.dead() {
		return "", nil
	}
	successor, proven := c.successor(ctx, w, holder)
	if !proven {
		return "", nil
	}
	if err := c.leaveMaintenance(ctx, w, *holder.ID); err != nil {
		return "", err
	}
	return fmt.Sprintf("took dead broker %d out of maintenance mode, since %s has replaced it", *holder.ID, w.describe(successor)), nil
}

// successor is the live member that the pod at a dead one's address says it is. A pod that does not answer proves nothing.
func (c *cluster) successor(ctx context.Context, w witness, dead member) (member, bool) {
	pod := system.PodAt(w.pods, dead.Address)
	if pod == nil || !system.Running(pod) {
		return member{}, false
	}
	identity, err := c.Identify(ctx, pod)
	if err != nil || identity.ClusterID != w.clusterID || identity.BrokerID == *dead.ID {
		return member{}, false
	}
	m, _ := w.member(identity.BrokerID)
	return m, m.alive() && inventory.HasAddress(pod, m.Address)
}
