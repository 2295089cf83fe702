package adapter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/decant/decant/internal/quorum"
	"github.com/decant/decant/test/sim/brokers"
)

// holder is the member in maintenance.
func (w witness) holder() (brokers.Member, bool) {
	if i := slices.IndexFunc(w.Members, func(m brokers.Member) bool { return m.InMaintenance }); i >= 0 {
		return w.Members[i], true
	}
	return brokers.Member{}, false
}

// lookUp finds a member. It may be its own witness.
func (r *redpanda) lookUp(ctx context.Context, id int32) (witness, brokers.Member, error) {
	w, err := r.witness(ctx, brokers.Nobody)
	if err != nil {
		return w, brokers.Member{}, err
	}
	m, listed := w.listed(id)
	if !listed {
		return w, m, fmt.Errorf("%s does not list broker %d as a member", w.name, id)
	}
	return w, m, nil
}

// occupant is the broker that runs at a member's address now.
func (r *redpanda) occupant(ctx context.Context, w witness, m brokers.Member) (int32, error) {
	if pod := podNamed(w.pods, m.Pod); pod == nil || !quorum.Running(pod) {
		return brokers.Nobody, fmt.Errorf("no pod runs at the address of broker %d", m.ID)
	}
	identity, err := r.identify(ctx, m.Pod)
	return identity.BrokerID, err
}

// confirm fails unless the pod at a member's address says that it is this member.
func (r *redpanda) confirm(ctx context.Context, w witness, m brokers.Member) error {
	id, err := r.occupant(ctx, w, m)
	if err == nil && id != m.ID {
		err = fmt.Errorf("%s is now broker %d", m.Pod, id)
	}
	return err
}

func (r *redpanda) maintain(ctx context.Context, w witness, id int32, on bool) error {
	verb := brokers.LeaveMaintenance
	if on {
		verb = brokers.EnterMaintenance
	}
	return r.tell(ctx, w.target, verb, brokerName(id), func() error { return r.truth.Maintain(brokers.Decant, id, on) })
}

func (r *redpanda) StepDown(ctx context.Context, id int32, store quorum.Ledger) (quorum.Readiness, error) {
	var book redpandaLedger
	if err := store.Load(&book); err != nil {
		return quorum.Readiness{}, err
	}
	w, self, err := r.lookUp(ctx, id)
	if err != nil {
		return quorum.Readiness{}, err
	}
	holder, held := w.holder()
	taken := held && holder.ID != id
	if taken && !slices.Contains(book.SteppedDown, holder.ID) {
		return pending("broker %d to leave maintenance mode, which Redpanda allows to one broker at a time", holder.ID)
	}
	if !self.InMaintenance && !slices.Contains(book.SteppedDown, id) {
		book.SteppedDown = append(book.SteppedDown, id)
		if err := store.Save(ctx, book); err != nil {
			return quorum.Readiness{}, err
		}
	}
	switch err := r.confirm(ctx, w, self); {
	case err != nil && !self.Alive:
		return quorum.Readiness{}, nil // it leads nothing, and its stop takes nothing away
	case err != nil:
		return quorum.Readiness{}, err
	case taken || len(w.members()) == 1:
		return r.probeRisks(ctx, self)
	}
	if !self.InMaintenance {
		if err := r.maintain(ctx, w, id, true); errors.Is(err, brokers.ErrRefused) {
			return pending("Redpanda to let broker %d into maintenance mode", id)
		} else if err != nil {
			return quorum.Readiness{}, err
		}
	}
	drained, err := ask(ctx, r.link, inPod(self.Pod), "maintenance", func(p *brokers.Process, lag time.Duration) (bool, error) {
		own, _ := p.Metadata(lag).Member(p.ID())
		return own.InMaintenance && p.Drained(), nil
	})
	if err != nil {
		return quorum.Readiness{}, err
	}
	if !drained {
		return pending("broker %d to hand over its leadership", id)
	}
	return r.probeRisks(ctx, self)
}

// probeRisks names the topics that would have no majority in sync without the broker.
func (r *redpanda) probeRisks(ctx context.Context, m brokers.Member) (quorum.Readiness, error) {
	own, err := r.metadata(ctx, inPod(m.Pod))
	if err != nil {
		return quorum.Readiness{}, err
	}
	var atRisk []brokers.PartitionID
	for _, p := range own.Partitions {
		if slices.Contains(p.Replicas, m.ID) && len(without(without(p.InSync, p.Adding...), m.ID)) < p.MinInSync {
			atRisk = append(atRisk, p.PartitionID)
		}
	}
	return quorum.Readiness{AtRisk: topicsOf(atRisk)}, nil
}

func (r *redpanda) CatchUp(ctx context.Context, id int32) (quorum.Readiness, error) {
	w, self, err := r.lookUp(ctx, id)
	if err != nil {
		return quorum.Readiness{}, err
	}
	if !self.Alive {
		return pending("broker %d to rejoin", id)
	}
	if err := r.confirm(ctx, w, self); err != nil {
		return quorum.Readiness{}, err
	}
	own, err := r.metadata(ctx, inPod(self.Pod))
	if err != nil {
		return quorum.Readiness{}, err
	}
	if slices.ContainsFunc(own.Partitions, func(p brokers.Partition) bool { return slices.Contains(p.Lagging(), id) }) {
		return pending("broker %d to catch up", id)
	}
	return quorum.Readiness{}, nil
}

// StepUp keeps the ledger's entry until the flag reads as cleared, or a repeat would take it for somebody else's.
func (r *redpanda) StepUp(ctx context.Context, id int32, store quorum.Ledger) (quorum.Readiness, error) {
	var book redpandaLedger
	if err := store.Load(&book); err != nil || !slices.Contains(book.SteppedDown, id) {
		return quorum.Readiness{}, err
	}
	w, err := r.witness(ctx, brokers.Nobody)
	if err != nil {
		return quorum.Readiness{}, err
	}
	self, _ := w.listed(id)
	if pod := podNamed(w.pods, self.Pod); pod != nil && pod.DeletionTimestamp != nil && self.Alive {
		return pending("%s to stop, as its preStop hook may still enter maintenance mode", pod.Name)
	}
	// The write comes first whatever the list shows, since that may lag behind the flag.
	if err := ignore(r.maintain(ctx, w, id, false), brokers.ErrNotFound); err != nil {
		return quorum.Readiness{}, err
	}
	if w, err = r.witness(ctx, brokers.Nobody); err != nil {
		return quorum.Readiness{}, err
	}
	if self, _ := w.listed(id); self.InMaintenance {
		return pending("broker %d to leave maintenance mode", id)
	}
	book.SteppedDown = without(book.SteppedDown, id)
	return quorum.Readiness{}, store.Save(ctx, book)
}

// ClearStale frees the slot that a ghost keeps, once a live member has said that it runs at the ghost's address.
func (r *redpanda) ClearStale(ctx context.Context) (string, error) {
	w, err := r.witness(ctx, brokers.Nobody)
	if err != nil {
		return "", err
	}
	holder, held := w.holder()
	if !held || holder.Alive {
		return "", nil
	}
	successor, err := r.occupant(ctx, w, holder)
	if proven := err == nil && w.Alive(successor); !proven {
		return "", nil
	}
	if err := ignore(r.maintain(ctx, w, holder.ID, false), brokers.ErrNotFound); err != nil {
		return "", err
	}
	return fmt.Sprintf("took dead broker %d out of maintenance mode, since broker %d has replaced it", holder.ID, successor), nil
}
