package kafka

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decant/decant/internal/observed"
)

// The adapter uses raw requests, since kadm caches metadata, and hides moves unless they are asked for by name.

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
	observed.PartitionID
	topicID string
	leader  int32
	// replicas is the assignment: during a move, the old and the new replicas together.
	replicas []int32
	inSync   []int32
	offline  []int32
	adding   []int32
	removing []int32
	// observers are Confluent's, where markObservers has looked.
	observers []int32
	// changing is true while the assignment is changing, so that no new move may be based on it.
	changing bool
	bytes    int64
}

func (p *partition) target() []int32 { return without(p.replicas, p.removing) }

// lagging leaves out the replicas that a move is still adding, and observers: they are extra.
func (p *partition) lagging() []int32 {
	if ids := without(p.replicas, slices.Concat(p.adding, p.observers, p.inSync)); len(ids) > 0 {
		return ids
	}
	return nil
}

func metadataRequest(topics []string) *kmsg.MetadataRequest {
	request := kmsg.NewPtrMetadataRequest()
	request.AllowAutoTopicCreation = false
	for _, topic := range topics {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	return request
}

// metadata reads assignments from one broker's own copy, which may lag. With no topics it reads them all.
func (c *cluster) metadata(ctx context.Context, from kmsg.Requestor, topics ...string) (*view, error) {
	answer, err := metadataRequest(topics).RequestWith(ctx, from)
	if err != nil {
		return nil, fmt.Errorf("reading metadata: %w", err)
	}
	v := &view{clusterID: *cmp.Or(answer.ClusterID, new("")), live: map[int32]kmsg.MetadataResponseBroker{}}
	if err := c.config.CheckID(v.clusterID); err != nil {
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
				PartitionID: observed.PartitionID{Topic: name, Index: p.Partition}, topicID: topicID,
				leader: p.Leader, replicas: p.Replicas, inSync: p.ISR, offline: p.OfflineReplicas,
			})
		}
	}
	slices.SortFunc(v.partitions, func(a, b *partition) int { return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Index, b.Index)) })
	return v, nil
}

// readView takes a full view. Moves come from the controller and assignments from a broker,
// so the assignments are read on both sides of the moves, and one that differs is unsettled.
// Otherwise the union of a move that had just ended could be taken for a larger replication factor.
func (c *cluster) readView(ctx context.Context) (*view, error) {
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
	earlier := map[observed.PartitionID][]int32{}
	for _, p := range before.partitions {
		earlier[p.PartitionID] = p.replicas
	}
	c.readDisks(ctx, v)
	for _, p := range v.partitions {
		move, moving := moves[p.PartitionID]
		p.changing = moving || !slices.Equal(earlier[p.PartitionID], p.replicas)
		if moving {
			p.replicas, p.adding, p.removing = move.Replicas, move.AddingReplicas, move.RemovingReplicas
		}
		for _, id := range p.replicas {
			p.bytes = max(p.bytes, v.disks[id].logs[p.PartitionID])
		}
	}
	return v, markObservers(ctx, c.anyBroker(), v)
}

func (c *cluster) reassignments(ctx context.Context) (map[observed.PartitionID]kmsg.ListPartitionReassignmentsResponseTopicPartition, error) {
	answer, err := kmsg.NewPtrListPartitionReassignmentsRequest().RequestWith(ctx, c.anyBroker())
	if err == nil {
		err = errorOf(answer.ErrorCode, answer.ErrorMessage)
	}
	if err != nil {
		return nil, fmt.Errorf("listing reassignments: %w", err)
	}
	moves := map[observed.PartitionID]kmsg.ListPartitionReassignmentsResponseTopicPartition{}
	for _, topic := range answer.Topics {
		for _, p := range topic.Partitions {
			moves[observed.PartitionID{Topic: topic.Topic, Index: p.Partition}] = p
		}
	}
	return moves, nil
}

func (v *view) liveIDs() []int32 { return slices.Sorted(maps.Keys(v.live)) }

func without(ids, unwanted []int32) []int32 {
	return slices.DeleteFunc(slices.Clone(ids), func(id int32) bool { return slices.Contains(unwanted, id) })
}

func overlaps(a, b []int32) bool {
	return slices.ContainsFunc(a, func(id int32) bool { return slices.Contains(b, id) })
}
