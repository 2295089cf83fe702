package adapter

import (
	"context"
	"fmt"
	"slices"

	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/quorum"
	"github.com/decant/decant/test/sim/brokers"
)

// StepDown changes nothing, but a broker that is listed as live must answer.
func (k *kafka) StepDown(ctx context.Context, id int32, _ quorum.Ledger) (quorum.Readiness, error) {
	metadata, err := k.metadata(ctx, anyBroker)
	if err == nil && metadata.Alive(id) {
		_, err = k.metadata(ctx, broker(id))
	}
	return quorum.Readiness{}, err
}

// CatchUp asks every live broker, this one included: the others show it in sync for some seconds after a crash.
func (k *kafka) CatchUp(ctx context.Context, id int32) (quorum.Readiness, error) {
	first, err := k.control(ctx)
	if err != nil {
		return quorum.Readiness{}, err
	}
	if !first.before.Alive(id) {
		return pending("broker %d to rejoin", id)
	}
	for _, witness := range liveIDs(first.before) {
		own, err := k.metadata(ctx, broker(witness))
		if err != nil {
			return quorum.Readiness{}, err
		}
		if !own.Alive(id) {
			return pending("broker %d to rejoin", id)
		}
		var lagging []string
		for _, p := range own.Partitions {
			move := find(first.moves, p.PartitionID)
			extra := move != nil && slices.Contains(move.Adding, id)
			if slices.Contains(p.Replicas, id) && (p.Leader == brokers.Nobody || !extra && !slices.Contains(p.InSync, id)) {
				lagging = append(lagging, p.String())
			}
		}
		if len(lagging) > 0 {
			return pending("broker %d to catch up on %s", id, plan.Enumerate(lagging))
		}
	}
	return quorum.Readiness{}, nil
}

func (k *kafka) StepUp(ctx context.Context, id int32, _ quorum.Ledger) (quorum.Readiness, error) {
	metadata, err := k.metadata(ctx, anyBroker)
	if err != nil || !metadata.Alive(id) {
		return quorum.Readiness{}, err
	}
	var misled []brokers.PartitionID
	for _, p := range metadata.Partitions {
		if p.Replicas[0] == id && owed(&p) {
			misled = append(misled, p.PartitionID)
		}
	}
	if len(misled) == 0 {
		return quorum.Readiness{}, nil
	}
	if err := ignore(k.electPreferred(ctx, misled), brokers.ErrRefused, brokers.ErrNotFound); err != nil {
		return quorum.Readiness{}, err
	}
	return pending("broker %d to lead its partitions again", id)
}

// owed reports whether a partition's first replica could lead it, but does not.
func owed(p *brokers.Partition) bool {
	return p.Leader != p.Replicas[0] && slices.Contains(p.InSync, p.Replicas[0])
}

func (k *kafka) electPreferred(ctx context.Context, ids []brokers.PartitionID) error {
	return k.tell(ctx, anyBroker, "elect", fmt.Sprint("the preferred leaders of ", ids), func() (failure error) {
		for _, id := range ids {
			if err := k.truth.ElectPreferred(id); err != nil {
				failure = err
			}
		}
		return failure
	})
}

// ClearStale has nothing to do: Kafka has no maintenance flag.
func (k *kafka) ClearStale(context.Context) (string, error) { return "", nil }
