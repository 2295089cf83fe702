package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decant/decant/internal/observed"
)

// accounts are the views of the other live brokers, by id. Each has that broker's own disk, and no other.
type accounts map[int32]*view

// Copies needs every other live broker to agree, as Vacancy does. Eligible leader replicas are
// not counted: they have left the in-sync set, and nothing shows that their logs are still whole.
func (c *cluster) Copies(ctx context.Context, id int32) (observed.Copies, error) {
	return c.copies(ctx, id, c.anyBroker(), c.client.Broker)
}

// copies learns from the seed only whom to ask, since the seed may be the broker in question.
func (c *cluster) copies(ctx context.Context, id int32, seed kmsg.Requestor, broker func(int32) kmsg.Requestor) (observed.Copies, error) {
	first, err := c.metadata(ctx, seed)
	if err != nil {
		return observed.Copies{}, err
	}
	heard, minInSync := accounts{}, map[string]int{}
	for queue := first.liveIDs(); len(queue) > 0; queue = queue[1:] {
		witness := queue[0]
		if witness == id || heard[witness] != nil {
			continue
		}
		own, minimums, err := c.hear(ctx, witness, broker(witness))
		if err != nil {
			return observed.Copies{}, fmt.Errorf("broker %d: %w", witness, err)
		}
		for topic, minimum := range minimums {
			minInSync[topic] = max(minInSync[topic], minimum)
		}
		heard[witness], queue = own, append(queue, own.liveIDs()...)
	}
	return heard.copiesBeside(id, minInSync)
}

// hear reads one broker's own metadata, disk and min.insync.replicas, and fails if any topic may be hidden.
func (c *cluster) hear(ctx context.Context, witness int32, from kmsg.Requestor) (*view, map[string]int, error) {
	// The disk comes first, or a topic created in between would seem hidden.
	stored, err := readDisk(ctx, from)
	if err != nil {
		return nil, nil, fmt.Errorf("reading its log directories: %w", err)
	}
	own, err := c.metadata(ctx, from)
	if err != nil {
		return nil, nil, err
	}
	dropLeftovers(ctx, from, stored, own)
	own.disks = map[int32]disk{witness: stored}
	if err := cmp.Or(own.complete(), c.checkSightAt(ctx, from)); err != nil {
		return nil, nil, err
	}
	minimums, err := readMinInSync(ctx, from, own)
	return own, minimums, err
}

func (a accounts) copiesBeside(id int32, minInSync map[string]int) (observed.Copies, error) {
	witnesses := slices.Sorted(maps.Keys(a))
	if len(witnesses) == 0 {
		return observed.Copies{}, errors.New("no other broker is live")
	}
	copies := observed.Copies{BrokerDown: true, ReportedBy: fmt.Sprintf("brokers %v of cluster %s", witnesses, a[witnesses[0]].clusterID)}
	var held []*partition
	versions, found := map[observed.PartitionID]map[int32]*partition{}, map[observed.PartitionID]bool{}
	for _, witness := range witnesses {
		if _, live := a[witness].live[id]; live {
			copies.BrokerDown = false
		}
		for _, p := range a[witness].partitions {
			if versions[p.PartitionID] == nil {
				versions[p.PartitionID] = map[int32]*partition{}
			}
			versions[p.PartitionID][witness] = p
			// On ZooKeeper the news of a death can come before that of the elections, and of the last in-sync set.
			copies.BrokerDown = copies.BrokerDown && p.leader != id
			if slices.Contains(p.holders, id) && !found[p.PartitionID] {
				held, found[p.PartitionID] = append(held, p), true
			}
		}
	}
	for _, p := range held {
		if minInSync[p.Topic] < 1 {
			return observed.Copies{}, fmt.Errorf("topic %s reports no %s", p.Topic, minInSyncKey)
		}
		copies.Partitions = append(copies.Partitions, observed.Copy{
			PartitionID: p.PartitionID, Needed: min(minInSync[p.Topic], len(p.holders)),
			InSync: slices.DeleteFunc(slices.Clone(witnesses), func(other int32) bool { return !a.vouchFor(other, p, versions[p.PartitionID]) }),
		})
	}
	return copies, nil
}

// vouchFor reports whether a witness stores a partition, and all of them show it in sync under a live leader.
// Without a leader the in-sync set is only a memory: its last member stays listed, even on a blank disk.
func (a accounts) vouchFor(holder int32, p *partition, versions map[int32]*partition) bool {
	for witness, v := range a {
		seen := versions[witness]
		if seen == nil || seen.topicID != p.topicID {
			return false
		}
		_, led := v.live[seen.leader]
		_, live := v.live[holder]
		if !led || !live || !slices.Contains(seen.holders, holder) || !slices.Contains(seen.inSync, holder) || slices.Contains(seen.offline, holder) {
			return false
		}
	}
	_, stored := a[holder].disks[holder].logs[p.PartitionID]
	return stored
}
