package adapter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/quorum"
	"github.com/decant/decant/test/sim/brokers"
)

var errActive = errors.New("it is not decommissioning")

// status is that of a decommission.
type status struct {
	brokers.Remainder
	replicasLeft int
	// removed needs both the status and the member list to say so.
	removed bool
}

func (r *redpanda) status(ctx context.Context, w witness, id int32) (status, error) {
	_, listed := w.listed(id)
	return ask(ctx, r.link, w.target, "the decommission of "+brokerName(id), func(p *brokers.Process, lag time.Duration) (status, error) {
		metadata := p.Metadata(lag)
		switch m, known := metadata.Member(id); {
		case !known:
			return status{}, brokers.ErrNotFound
		case m.Removed:
			return status{removed: !listed}, nil
		case !m.Draining:
			return status{}, errActive
		}
		s := status{Remainder: r.truth.Remainder(id)}
		for _, partition := range metadata.Partitions {
			if slices.Contains(partition.Replicas, id) {
				s.replicasLeft++
			}
		}
		return s, nil
	})
}

// Decommission goes by the membership, and never by the answer to the call.
func (r *redpanda) Decommission(ctx context.Context, id int32, terms quorum.Terms) error {
	w, err := r.witness(ctx, id)
	if err != nil {
		return err
	}
	if m, listed := w.listed(id); listed && !m.Draining {
		if err := r.throttle(ctx, w, terms); err != nil {
			return err
		}
		err := r.tell(ctx, w.target, brokers.Decommission, brokerName(id), func() error { return r.truth.Decommission(brokers.Decant, id) })
		if err := ignore(err, brokers.ErrRefused, brokers.ErrNotFound); err != nil {
			return err
		}
	}
	_, err = r.status(ctx, w, id)
	return err
}

func (r *redpanda) Evacuate(ctx context.Context, id int32, _ quorum.Terms) (quorum.Movement, error) {
	w, err := r.witness(ctx, id)
	if err != nil {
		return quorum.Movement{}, err
	}
	s, err := r.status(ctx, w, id)
	if errors.Is(err, errActive) {
		err = fmt.Errorf("broker %d is active again: %w", id, quorum.ErrRecalled)
	}
	if err != nil {
		return quorum.Movement{}, err
	}
	movement := quorum.Movement{Done: s.removed, ReplicasLeft: s.replicasLeft, BytesLeft: s.Bytes}
	cannotMove := func(ids []brokers.PartitionID, cause string) {
		if len(ids) > 0 {
			movement.Obstacles = append(movement.Obstacles, fmt.Sprintf("Redpanda cannot move %s: %s", plan.Enumerate(topicsOf(ids)), cause))
		}
	}
	cannotMove(s.Homeless, "No eligible node found to move replica")
	cannotMove(s.Leaderless, "No quorum, majority of replicas are offline")
	stuck := len(movement.Obstacles) > 0
	for _, m := range w.members() {
		if stuck && m.Draining && m.ID != id {
			movement.Obstacles = append(movement.Obstacles, fmt.Sprintf("broker %d is being decommissioned too", m.ID))
		}
		if !m.Alive {
			movement.Obstacles = append(movement.Obstacles, fmt.Sprintf("broker %d is down", m.ID))
		}
	}
	return movement, nil
}

func topicsOf(ids []brokers.PartitionID) []string {
	var topics []string
	for _, id := range ids {
		topics = append(topics, id.Topic)
	}
	slices.Sort(topics)
	return slices.Compact(topics)
}

// Recall asks first and reads afterwards: the write goes to the controller, while a read can lag behind the decommission.
func (r *redpanda) Recall(ctx context.Context, id int32, _ quorum.Ledger) (bool, error) {
	first, err := r.witness(ctx, id)
	if err != nil {
		return false, err
	}
	err = r.tell(ctx, first.target, brokers.Recommission, brokerName(id), func() error { return r.truth.Recommission(brokers.Decant, id) })
	if err := ignore(err, brokers.ErrRefused); err != nil {
		return false, err
	}
	w, err := r.witness(ctx, id)
	if err != nil {
		return false, err
	}
	s, err := r.status(ctx, w, id)
	switch m, listed := w.listed(id); {
	case errors.Is(err, errActive) && listed && !m.Draining:
		return false, nil
	case err == nil && s.removed:
		return true, nil
	}
	return false, fmt.Errorf("%s does not show broker %d as active or as removed yet", w.name, id)
}

func (r *redpanda) Vacancy(ctx context.Context, id int32) (quorum.Vacancy, error) {
	w, err := r.witness(ctx, id)
	if err != nil {
		return quorum.Vacancy{}, err
	}
	s, err := r.status(ctx, w, id)
	if err != nil {
		return quorum.Vacancy{}, err
	}
	if !s.removed {
		return quorum.Vacancy{Evidence: fmt.Sprintf("%s still has broker %d as a member", w.name, id)}, nil
	}
	evidence := fmt.Sprintf("%s, an active member of cluster %s, reports the decommission of broker %d finished", w.name, r.id, id)
	return quorum.Vacancy{Empty: true, Out: true, Evidence: evidence}, nil
}

// Forget has nothing to do: a finished decommission removes the member.
func (r *redpanda) Forget(context.Context, int32) error { return nil }

// HandBack has nothing to do: Redpanda rebalances onto a broker when it joins.
func (r *redpanda) HandBack(context.Context, []plan.Bequest, quorum.Terms) (quorum.Movement, error) {
	return quorum.Movement{Done: true}, nil
}

func (r *redpanda) setRate(ctx context.Context, w witness, rate int64) error {
	return r.tell(ctx, w.target, brokers.Throttle, fmt.Sprint("all brokers to ", rate), func() error { return r.truth.Throttle(brokers.Decant, brokers.Nobody, rate) })
}

func (r *redpanda) throttle(ctx context.Context, w witness, terms quorum.Terms) error {
	var book redpandaLedger
	if terms.Throttle == 0 {
		return nil
	}
	if err := terms.Ledger.Load(&book); err != nil {
		return err
	}
	if book.Set == 0 {
		if book.Set = int64(terms.Throttle); book.Lifted == 0 || w.Rate != book.Lifted {
			book.Before = w.Rate
		}
		if err := terms.Ledger.Save(ctx, book); err != nil {
			return err
		}
	} else if w.Rate != book.Before {
		return nil // it is Decant's already, or a person has changed it since
	}
	return r.setRate(ctx, w, book.Set)
}

// Unthrottle leaves a rate that somebody has changed since. The limit is the whole cluster's, and no one broker's.
func (r *redpanda) Unthrottle(ctx context.Context, store quorum.Ledger, only ...int32) error {
	var book redpandaLedger
	if err := store.Load(&book); err != nil || len(only) > 0 || book.Set == 0 {
		return err
	}
	w, err := r.witness(ctx, brokers.Nobody)
	if err != nil {
		return err
	}
	if w.Rate == book.Set || w.Rate == book.Before {
		if err := r.setRate(ctx, w, book.Before); err != nil {
			return err
		}
	}
	book.Set, book.Lifted = 0, book.Set
	return store.Save(ctx, book)
}
