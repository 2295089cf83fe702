package kafka

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decant/decant/internal/plan"
)

// Everything here uses raw requests: kadm caches metadata, and hides moves unless they are asked for by name.

// view is the cluster at one moment.
type view struct {
	clusterID string
	// live are the unfenced brokers.
	live       map[int32]kmsg.MetadataResponseBroker
	partitions []*partition
	// disks has an entry, or else diskErrs has, for every live broker.
	disks    map[int32]disk
	diskErrs map[int32]error
}

type partition struct {
	plan.PartitionID
	topicID string
	leader  int32
	// holders is the assignment: during a move, the old and the new replicas together.
	holders  []int32
	inSync   []int32
	offline  []int32
	adding   []int32
	removing []int32
	// unsettled is true while the assignment is changing, so that no new move may be based on it.
	unsettled bool
	bytes     int64
}

func (p *partition) target() []int32 { return without(p.holders, p.removing) }

// lagging leaves out the replicas that a move is still adding: they are extra.
func (p *partition) lagging() []int32 {
	if ids := without(without(p.holders, p.adding), p.inSync); len(ids) > 0 {
		return ids
	}
	return nil
}

type disk struct {
	// space is nil before Kafka 3.3.
	space *plan.Disk
	logs  map[plan.PartitionID]int64
}

// metadata reads assignments from one broker's own copy, which may lag. With no topics it reads them all.
func (c *cluster) metadata(ctx context.Context, from kmsg.Requestor, topics ...string) (*view, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.AllowAutoTopicCreation = false
	for _, topic := range topics {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	answer, err := request.RequestWith(ctx, from)
	if err != nil {
		return nil, fmt.Errorf("reading metadata: %w", err)
	}
	v := &view{clusterID: *cmp.Or(answer.ClusterID, new("")), live: map[int32]kmsg.MetadataResponseBroker{}}
	if err := c.site.CheckID(v.clusterID); err != nil {
		return nil, err
	}
	if len(answer.Brokers) == 0 {
		return nil, errors.New("the metadata lists no broker")
	}
	for _, broker := range answer.Brokers {
		v.live[broker.NodeID] = broker
	}
	for _, topic := range answer.Topics {
		name := *cmp.Or(topic.Topic, new(""))
		if err := kerr.ErrorForCode(topic.ErrorCode); err != nil || len(topic.Partitions) == 0 {
			return nil, fmt.Errorf("the metadata of topic %q is incomplete: %w", name, cmp.Or(err, errors.New("no partition")))
		}
		topicID := hex.EncodeToString(topic.TopicID[:])
		if topic.TopicID == [16]byte{} { // on ZooKeeper, topics have no id below inter.broker.protocol.version 2.8
			topicID = "name:" + name
		}
		for _, p := range topic.Partitions {
			if len(p.Replicas) == 0 {
				return nil, fmt.Errorf("the metadata lists no replica of %s/%d", name, p.Partition)
			}
			v.partitions = append(v.partitions, &partition{
				PartitionID: plan.PartitionID{Topic: name, Index: p.Partition}, topicID: topicID,
				leader: p.Leader, holders: p.Replicas, inSync: p.ISR, offline: p.OfflineReplicas,
			})
		}
	}
	slices.SortFunc(v.partitions, func(a, b *partition) int { return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Index, b.Index)) })
	return v, nil
}

// read takes a full view. Moves come from the controller and assignments from a broker,
// so the assignments are read on both sides of the moves, and one that differs is unsettled.
// Otherwise the union of a move that had just ended could be taken for a larger replication factor.
func (c *cluster) read(ctx context.Context) (*view, error) {
	before, err := c.metadata(ctx, c.anyBroker())
	if err != nil {
		return nil, err
	}
	moves, err := c.reassignments(ctx)
	if err != nil {
		return nil, err
	}
	v, err := c.metadata(ctx, c.anyBroker())
	if err != nil {
		return nil, err
	}
	earlier := map[plan.PartitionID][]int32{}
	for _, p := range before.partitions {
		earlier[p.PartitionID] = p.holders
	}
	c.readDisks(ctx, v)
	for _, p := range v.partitions {
		move, moving := moves[p.PartitionID]
		p.unsettled = moving || !slices.Equal(earlier[p.PartitionID], p.holders)
		if moving {
			p.holders, p.adding, p.removing = move.Replicas, move.AddingReplicas, move.RemovingReplicas
		}
		for _, id := range p.holders {
			p.bytes = max(p.bytes, v.disks[id].logs[p.PartitionID])
		}
	}
	return v, nil
}

func (c *cluster) reassignments(ctx context.Context) (map[plan.PartitionID]kmsg.ListPartitionReassignmentsResponseTopicPartition, error) {
	answer, err := kmsg.NewPtrListPartitionReassignmentsRequest().RequestWith(ctx, c.anyBroker())
	if err == nil {
		err = failure(answer.ErrorCode, answer.ErrorMessage)
	}
	if err != nil {
		return nil, fmt.Errorf("listing reassignments: %w", err)
	}
	moves := map[plan.PartitionID]kmsg.ListPartitionReassignmentsResponseTopicPartition{}
	for _, topic := range answer.Topics {
		for _, p := range topic.Partitions {
			moves[plan.PartitionID{Topic: topic.Topic, Index: p.Partition}] = p
		}
	}
	return moves, nil
}

func (c *cluster) readDisks(ctx context.Context, v *view) {
	v.disks, v.diskErrs = map[int32]disk{}, map[int32]error{}
	var mutex sync.Mutex
	var group sync.WaitGroup
	for id := range v.live {
		group.Go(func() {
			read, err := readDisk(ctx, c.client.Broker(int(id)))
			mutex.Lock()
			defer mutex.Unlock()
			if err != nil {
				v.diskErrs[id] = fmt.Errorf("reading the log directories of broker %d: %w", id, err)
				return
			}
			v.disks[id] = read
		})
	}
	group.Wait()
}

func readDisk(ctx context.Context, from kmsg.Requestor) (disk, error) {
	answer, err := kmsg.NewPtrDescribeLogDirsRequest().RequestWith(ctx, from)
	if err == nil {
		err = kerr.ErrorForCode(answer.ErrorCode)
	}
	if err != nil {
		return disk{}, err
	}
	if len(answer.Dirs) == 0 {
		return disk{}, errors.New("it lists none")
	}
	read := disk{space: &plan.Disk{}, logs: map[plan.PartitionID]int64{}}
	for _, dir := range answer.Dirs {
		if err := kerr.ErrorForCode(dir.ErrorCode); err != nil {
			return disk{}, fmt.Errorf("%s: %w", dir.Dir, err)
		}
		if dir.TotalBytes <= 0 || read.space == nil {
			read.space = nil
		} else {
			read.space.Total += dir.TotalBytes
			read.space.Free += dir.UsableBytes
		}
		for _, topic := range dir.Topics {
			for _, log := range topic.Partitions {
				id := plan.PartitionID{Topic: topic.Topic, Index: log.Partition}
				read.logs[id] = max(read.logs[id], log.Size)
			}
		}
	}
	return read, nil
}

// complete fails unless every disk was read and holds only topics that the metadata lists.
// Metadata silently leaves out the topics that Decant may not describe.
func (v *view) complete() error {
	if ids := slices.Sorted(maps.Keys(v.diskErrs)); len(ids) > 0 {
		return v.diskErrs[ids[0]]
	}
	listed := map[string]bool{}
	for _, p := range v.partitions {
		listed[p.Topic] = true
	}
	var hidden []string
	for _, d := range v.disks {
		for id := range d.logs {
			if !listed[id.Topic] && id.Topic != metadataTopic {
				hidden = append(hidden, id.Topic)
			}
		}
	}
	if len(hidden) > 0 {
		return fmt.Errorf("brokers store %s, which the metadata does not list; Decant's user needs Describe on every topic", plan.Enumerate(hidden))
	}
	return nil
}

// checkSight fails unless Decant may describe any topic, even one that a stopped broker alone holds.
// Kafka admits that a topic does not exist only to those who may describe it.
func (c *cluster) checkSight(ctx context.Context) error { return c.checkSightAt(ctx, c.anyBroker()) }

func (c *cluster) checkSightAt(ctx context.Context, from kmsg.Requestor) error {
	_, err := c.metadata(ctx, from, rand.Text())
	switch {
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		return nil
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return errors.New("some topics may be hidden; Decant's user needs Describe on every topic")
	}
	return cmp.Or(err, errors.New("the metadata describes a topic that cannot exist"))
}

func (v *view) liveIDs() []int32 { return slices.Sorted(maps.Keys(v.live)) }

// uncopied is how much of a partition has yet to reach a broker.
func (v *view) uncopied(p *partition, id int32) int64 {
	return max(0, p.bytes-v.disks[id].logs[p.PartitionID])
}

// state is the view as the planner takes it.
func (v *view) state() plan.Cluster {
	state := plan.Cluster{ID: v.clusterID, KeepsEmptyMembers: true, ListsLagging: true}
	incoming, behind, ids := map[int32]int64{}, map[int32]int64{}, map[int32]bool{}
	for _, p := range v.partitions {
		state.Partitions = append(state.Partitions, plan.Partition{
			PartitionID: p.PartitionID, Replicas: p.target(), Lagging: p.lagging(), Moving: p.unsettled, Bytes: p.bytes,
		})
		for _, id := range p.adding {
			incoming[id] += v.uncopied(p, id)
		}
		for _, id := range p.lagging() {
			behind[id] += v.uncopied(p, id)
		}
		for _, id := range p.holders {
			ids[id] = true // a fenced broker shows only here
		}
	}
	for id := range v.live {
		ids[id] = true
	}
	for _, id := range slices.Sorted(maps.Keys(ids)) {
		listed, alive := v.live[id]
		broker := plan.Broker{ID: id, Alive: alive, BytesBehind: behind[id], Rack: *cmp.Or(listed.Rack, new(""))}
		if space := v.disks[id].space; space != nil {
			broker.Disk = &plan.Disk{Free: space.Free - incoming[id], Total: space.Total}
		}
		state.Brokers = append(state.Brokers, broker)
	}
	state.Unhealthy = v.problems()
	return state
}

func (v *view) problems() []string {
	var down, leaderless, lagging []string
	for _, p := range v.partitions {
		for _, id := range p.holders {
			if _, alive := v.live[id]; !alive {
				down = append(down, fmt.Sprint(id))
			}
		}
		if p.leader < 0 {
			leaderless = append(leaderless, p.String())
		} else if len(p.lagging()) > 0 {
			lagging = append(lagging, p.String())
		}
	}
	var problems []string
	for i, names := range [][]string{down, leaderless, lagging} {
		if len(names) > 0 {
			problems = append(problems, []string{"brokers down: ", "no leader for ", "under-replicated: "}[i]+plan.Enumerate(names))
		}
	}
	return problems
}

func without(ids, unwanted []int32) []int32 {
	return slices.DeleteFunc(slices.Clone(ids), func(id int32) bool { return slices.Contains(unwanted, id) })
}
