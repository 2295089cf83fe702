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

var errNoWitness = errors.New("no other broker is live")

// Vacancy needs every other live broker to agree.
func (k *kafka) Vacancy(ctx context.Context, id int32) (quorum.Vacancy, error) {
	v, err := k.read(ctx)
	if err == nil {
		err = v.complete()
	}
	if err != nil {
		return quorum.Vacancy{}, err
	}
	witnesses, views := without(liveIDs(v.metadata), id), []*brokers.Metadata{v.metadata}
	if len(witnesses) == 0 {
		return quorum.Vacancy{}, errNoWitness
	}
	for _, witness := range witnesses {
		own, err := k.metadata(ctx, broker(witness))
		if err != nil {
			return quorum.Vacancy{}, err
		}
		views = append(views, own)
	}
	assigned := func(p *brokers.Partition) quorum.Vacancy {
		return quorum.Vacancy{Evidence: fmt.Sprintf("%s is assigned to broker %d", p.PartitionID, id)}
	}
	if i := slices.IndexFunc(v.partitions, func(p partition) bool { return slices.Contains(p.Replicas, id) }); i >= 0 {
		return assigned(&v.partitions[i].Partition), nil
	}
	vacancy := quorum.Vacancy{Empty: true, Out: true}
	for _, own := range views {
		if i := slices.IndexFunc(own.Partitions, func(p brokers.Partition) bool { return slices.Contains(p.Replicas, id) }); i >= 0 {
			return assigned(&own.Partitions[i]), nil
		}
		vacancy.Out = vacancy.Out && !own.Alive(id)
	}
	vacancy.Evidence = fmt.Sprintf("brokers %v of cluster %s each list none of the %d partitions on broker %d", witnesses, k.id, len(v.partitions), id)
	if vacancy.Out {
		vacancy.Evidence += ", and show it fenced"
	}
	return vacancy, nil
}

func (k *kafka) Forget(ctx context.Context, id int32) error {
	vacancy, err := k.Vacancy(ctx, id)
	if err != nil {
		return err
	}
	if !vacancy.Empty || !vacancy.Out {
		return fmt.Errorf("broker %d cannot be unregistered, as it is running or holds replicas: %s", id, vacancy.Evidence)
	}
	err = k.tell(ctx, anyBroker, brokers.Unregister, brokerName(id), func() error { return k.truth.Unregister(brokers.Decant, id) })
	return ignore(err, brokers.ErrNotFound)
}

// account is one witness's own metadata and disk.
type account struct {
	witness int32
	*brokers.Metadata
	disk disk
}

// hearAll asks every other broker that any of them shows as live.
func (k *kafka) hearAll(ctx context.Context, about int32) (witnesses []int32, accounts []account, err error) {
	seed, err := k.metadata(ctx, anyBroker)
	if err != nil {
		return nil, nil, err
	}
	for queue := liveIDs(seed); len(queue) > 0; queue = queue[1:] {
		witness := queue[0]
		if witness == about || slices.Contains(witnesses, witness) {
			continue
		}
		own, err := ask(ctx, k.link, broker(witness), "metadata and disk", func(p *brokers.Process, lag time.Duration) (account, error) {
			own := account{witness, p.Metadata(lag), diskOf(p)}
			return own, own.disk.listedIn(own.Metadata)
		})
		if err != nil {
			return nil, nil, err
		}
		witnesses, accounts, queue = append(witnesses, witness), append(accounts, own), append(queue, liveIDs(own.Metadata)...)
	}
	if len(witnesses) == 0 {
		return nil, nil, errNoWitness
	}
	return witnesses, accounts, nil
}

func (k *kafka) Copies(ctx context.Context, id int32) (plan.Copies, error) {
	witnesses, accounts, err := k.hearAll(ctx, id)
	if err != nil {
		return plan.Copies{}, err
	}
	copies := plan.Copies{Out: true, Witnesses: fmt.Sprintf("brokers %v of cluster %s", witnesses, k.id)}
	for _, own := range accounts {
		copies.Out = copies.Out && !own.Alive(id)
		for _, p := range own.Partitions {
			name := plan.PartitionID(p.PartitionID)
			if !slices.Contains(p.Replicas, id) || slices.ContainsFunc(copies.Partitions, func(c plan.Copy) bool { return c.PartitionID == name }) {
				continue
			}
			held := plan.Copy{PartitionID: name, Needed: min(p.MinInSync, len(p.Replicas))}
			for _, holder := range accounts {
				if vouchedFor(holder, &p, accounts) {
					held.InSync = append(held.InSync, holder.witness)
				}
			}
			copies.Partitions = append(copies.Partitions, held)
		}
	}
	return copies, nil
}

// vouchedFor reports whether a witness stores a partition, and all of them show it in sync under a live leader.
func vouchedFor(holder account, p *brokers.Partition, accounts []account) bool {
	_, stored := holder.disk.log(p.PartitionID)
	return stored && !slices.ContainsFunc(accounts, func(own account) bool {
		seen := find(own.Metadata, p.PartitionID)
		return seen == nil || seen.TopicID != p.TopicID || !own.Alive(seen.Leader) || !own.Alive(holder.witness) || !slices.Contains(seen.InSync, holder.witness)
	})
}
