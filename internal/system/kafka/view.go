package kafka

import (
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"k8s.io/utils/ptr"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/observed"
)

// The adapter sends raw requests instead of using franz-go's admin client, kadm. kadm caches metadata, and lists
// reassignments only for the partitions that the caller names.

// view is the state of the cluster at one moment.
type view struct {
	clusterID string
	// live are the unfenced brokers.
	live       map[int32]kmsg.MetadataResponseBroker
	partitions []*partition
	// Every live broker has an entry in either disks or diskErrs.
	disks    map[int32]disk
	diskErrs map[int32]error
}

type partition struct {
	observed.PartitionID
	topicID string
	leader  int32
	// replicas is the assignment. During a move it has both the old and the new replicas.
	replicas []int32
	inSync   []int32
	offline  []int32
	adding   []int32
	removing []int32
	// confluentObservers are replicas that stay out of the ISR by design. Only markConfluentObservers sets them.
	confluentObservers []int32
	// isReassigning is true while the assignment is changing. Decant must not plan a new move from such an assignment.
	isReassigning bool
	bytes         int64
	// temporaryOrder is the assignment as Kafka lists it, if Decant has put another replica first. replicas then has the
	// original order. Only readMoveState sets it.
	temporaryOrder []int32
	// nextLeader is the replica that Decant plans to hand the partition over to.
	nextLeader *int32
}

// finalReplicas returns the assignment that the partition will have once its current reassignment, if any, has
// finished.
func (p *partition) finalReplicas() []int32 { return without(p.replicas, p.removing) }

// lagging returns the replicas that are out of sync. It omits Confluent's observers and the replicas that a move is
// still adding, because those are extra copies.
func (p *partition) lagging() []int32 {
	notLagging := slices.Concat(p.inSync, p.adding, p.confluentObservers)
	return lists.Filter(p.replicas, func(id int32) bool { return !slices.Contains(notLagging, id) })
}

// mayMixTwoAssignments reports whether a move may have begun or ended while the view was being read. The replicas and the
// in-sync replicas then come from different moments, so a replica that was added or removed only seems to lag.
func (p *partition) mayMixTwoAssignments() bool {
	return p.isReassigning && len(without(p.adding, p.inSync)) == 0 && (len(p.adding) == 0 || len(without(p.lagging(), p.removing)) == 0)
}

func metadataRequest(topics []string) *kmsg.MetadataRequest {
	request := kmsg.NewPtrMetadataRequest()
	request.AllowAutoTopicCreation = false
	for _, topic := range topics {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	return request
}

// readMetadata reads the assignments from one broker's copy of the metadata, which may be stale. If no topics are given, it
// reads all topics.
func (c *cluster) readMetadata(ctx context.Context, from kmsg.Requestor, topics ...string) (*view, error) {
	answer, err := metadataRequest(topics).RequestWith(ctx, from)
	if err != nil {
		return nil, fmt.Errorf("reading metadata: %w", err)
	}
	v := &view{clusterID: ptr.Deref(answer.ClusterID, ""), live: map[int32]kmsg.MetadataResponseBroker{}}
	if err := c.config.CheckClusterID(v.clusterID); err != nil {
		return nil, err
	}
	if len(answer.Brokers) == 0 {
		return nil, errors.New("the metadata lists no broker")
	}
	for _, broker := range answer.Brokers {
		v.live[broker.NodeID] = broker
	}
	for _, topic := range answer.Topics {
		name := ptr.Deref(topic.Topic, "")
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

// readView reads the assignments, the moves in progress and the disks. The moves come from the controller and the
// assignments come from a broker, so the two can disagree. readView therefore reads the assignments both before and
// after it lists the moves, and also sets isReassigning on each partition whose brokers changed in between.
// Otherwise the old and new replicas of a move that has just ended could be mistaken for a larger replication factor.
func (c *cluster) readView(ctx context.Context) (*view, error) {
	before, err := c.readMetadata(ctx, c.anyBroker())
	if err != nil {
		return nil, err
	}
	moves, err := c.listReassignments(ctx)
	if err != nil {
		return nil, err
	}
	v, err := c.readMetadata(ctx, c.anyBroker())
	if err != nil {
		return nil, err
	}
	earlier := map[observed.PartitionID][]int32{}
	for _, p := range before.partitions {
		earlier[p.PartitionID] = p.replicas
	}
	c.addDisks(ctx, v)
	for _, p := range v.partitions {
		move, moving := moves[p.PartitionID]
		p.isReassigning = moving || !sameBrokers(earlier[p.PartitionID], p.replicas)
		if moving {
			p.replicas, p.adding, p.removing = move.Replicas, move.AddingReplicas, move.RemovingReplicas
		}
		for _, id := range p.replicas {
			p.bytes = max(p.bytes, v.disks[id].logSizes[p.PartitionID])
		}
	}
	return v, markConfluentObservers(ctx, c.anyBroker(), v)
}

// listReassignments lists the moves in progress, of all partitions if none is given.
func (c *cluster) listReassignments(
	ctx context.Context, only ...observed.PartitionID,
) (map[observed.PartitionID]kmsg.ListPartitionReassignmentsResponseTopicPartition, error) {
	request, indexes := kmsg.NewPtrListPartitionReassignmentsRequest(), map[string][]int32{}
	for _, id := range only {
		indexes[id.Topic] = append(indexes[id.Topic], id.Index)
	}
	for topic, ofTopic := range sortedByKey(indexes) {
		request.Topics = append(request.Topics, kmsg.ListPartitionReassignmentsRequestTopic{Topic: topic, Partitions: ofTopic})
	}
	answer, err := request.RequestWith(ctx, c.anyBroker())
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

func (v *view) isLive(id int32) bool {
	_, isLive := v.live[id]
	return isLive
}

// topicsOf returns the partitions' topics, without duplicates. The partitions must be sorted by topic.
func topicsOf(partitions []*partition) []string {
	return slices.Compact(lists.Map(partitions, func(p *partition) string { return p.Topic }))
}

func without(ids, unwanted []int32) []int32 {
	return slices.DeleteFunc(slices.Clone(ids), func(id int32) bool { return slices.Contains(unwanted, id) })
}

func overlaps(a, b []int32) bool {
	return slices.ContainsFunc(a, func(id int32) bool { return slices.Contains(b, id) })
}

// Confluent Server's observers are replicas that stay out of the ISR by design. They come last in a partition's
// assignment.

const placementConstraintsKey = "confluent.placement.constraints"

// markConfluentObservers sets each partition's confluentObservers. It reads the placement constraints only for topics
// that have a replica out of sync, because an observer is normally out of sync.
func markConfluentObservers(ctx context.Context, from kmsg.Requestor, v *view) error {
	outOfSync := lists.Filter(v.partitions, func(p *partition) bool { return len(p.lagging()) > 0 })
	configs, err := describeTopics(ctx, from, topicsOf(outOfSync), placementConstraintsKey)
	for _, p := range v.partitions {
		if constraints := configs[p.Topic].value(placementConstraintsKey); constraints != "" {
			p.confluentObservers = confluentObserversAmong(p.replicas, constraints)
		}
	}
	return err
}

// confluentObserversAmong returns the observers in an assignment. It returns none if the number of replicas does not
// match the constraints, which can happen after the constraints have changed.
func confluentObserversAmong(replicas []int32, constraints string) []int32 {
	var placement struct{ Replicas, Observers []struct{ Count int } }
	if json.Unmarshal([]byte(constraints), &placement) != nil {
		return nil
	}
	total := func(groups []struct{ Count int }) (count int) {
		for _, group := range groups {
			count += group.Count
		}
		return count
	}
	synchronous, observers := total(placement.Replicas), total(placement.Observers)
	if synchronous < 1 || observers < 1 || synchronous+observers != len(replicas) {
		return nil
	}
	return replicas[synchronous:]
}
