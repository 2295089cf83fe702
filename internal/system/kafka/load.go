package kafka

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/decant/decant/internal/observed"
)

// maxProbedPartitions limits how many of a broker's partitions one probe asks about.
const maxProbedPartitions = 100

// copyingBrokers returns the live brokers that send and that receive the copies of Decant's moves.
func (m moveState) copyingBrokers() (senders, receivers sets.Set[int32]) {
	senders, receivers = sets.New[int32](), sets.New[int32]()
	for _, p := range m.partitions {
		if m.isDecantsMove(p) && len(p.adding) > 0 {
			senders.Insert(p.leader)
			receivers.Insert(p.adding...)
		}
	}
	live := sets.KeySet(m.live)
	return senders.Intersection(live), receivers.Intersection(live)
}

// load describes the copying. topics has the lists of throttled replicas of every topic on the receivers.
func (m moveState) load(topics map[string]configValues) observed.Load {
	senders, receivers := m.copyingBrokers()
	listed := followerLists(topics)
	var load observed.Load
	down, led := sets.New[int32](), map[int32][]observed.PartitionID{}
	for _, p := range m.partitions {
		lagging := p.lagging()
		if len(lagging) > 0 && !p.mayMixTwoAssignments() {
			load.UnderReplicated++
			load.LimitDelaysRecovery = load.LimitDelaysRecovery || len(p.adding) > 0
		}
		led[p.leader] = append(led[p.leader], p.PartitionID)
		for _, id := range p.replicas {
			if !m.isLive(id) && !slices.Contains(p.adding, id) {
				down.Insert(id)
			}
			// The writes to a listed replica count against the rate even while the replica is in sync.
			if receivers.Has(id) && id != p.leader && listed.has(p, id) {
				load.LimitDelaysRecovery = load.LimitDelaysRecovery || slices.Contains(lagging, id)
				load.Throttled = append(load.Throttled, observed.ThrottledReplica{
					PartitionID: p.PartitionID, LimitedBy: id, LeaderBytes: p.bytes, Bytes: m.disks[id].logSizes[p.PartitionID],
				})
			}
		}
	}
	load.DownBrokers = sets.List(down)
	for _, id := range sets.List(senders.Union(receivers)) {
		load.Probes = append(load.Probes, observed.Probe{Broker: id, Partitions: evenSample(led[id], maxProbedPartitions)})
	}
	return load
}

func evenSample[T any](items []T, size int) (sample []T) {
	size = min(size, len(items))
	for i := range size {
		sample = append(sample, items[i*len(items)/size])
	}
	return sample
}

// Probe asks a leader for the ends of its logs, and then for its high watermarks until those have reached the ends. A
// write with acks=all waits for the same two things: an answer from the leader, and the in-sync followers.
func (c *cluster) Probe(ctx context.Context, probe observed.Probe) (latency observed.Latency, _ error) {
	const maxFollowerWait = time.Second
	broker, began := c.client.Broker(probe.Broker), time.Now()
	ends, err := listOffsets(ctx, broker, asDebugger, probe.Partitions)
	if err != nil {
		return latency, err
	}
	answered := time.Now()
	latency.Response = answered.Sub(began)
	for pending := probe.Partitions; len(ends) > 0; {
		watermarks, err := listOffsets(ctx, broker, asConsumer, pending)
		if err != nil {
			return latency, err
		}
		maps.DeleteFunc(ends, func(id observed.PartitionID, end int64) bool {
			watermark, isStillLeader := watermarks[id]
			return !isStillLeader || watermark >= end
		})
		pending = slices.DeleteFunc(slices.Clone(pending), func(id observed.PartitionID) bool { return ends[id] == 0 })
		if len(pending) == 0 || latency.Followers >= maxFollowerWait {
			break
		}
		select {
		case <-time.After(max(time.Millisecond, latency.Followers/3)):
			latency.Followers = time.Since(answered)
		case <-ctx.Done():
			return latency, ctx.Err()
		}
	}
	return latency, nil
}

// The replica id in a ListOffsets request decides which offset is the latest. Both ids need only the right Describe.
const (
	asConsumer = -1 // the high watermark
	asDebugger = -2 // the end of the log
)

// listOffsets returns the latest offsets of the partitions, which must be sorted by topic. It omits each partition that
// the broker answers with an error, as it does after a change of leader.
func listOffsets(ctx context.Context, broker kmsg.Requestor, replicaID int32, partitions []observed.PartitionID) (map[observed.PartitionID]int64, error) {
	const latest = -1
	request := kmsg.NewPtrListOffsetsRequest()
	request.ReplicaID = replicaID
	for i, id := range partitions {
		if i == 0 || partitions[i-1].Topic != id.Topic {
			request.Topics = append(request.Topics, kmsg.ListOffsetsRequestTopic{Topic: id.Topic})
		}
		asked, topic := kmsg.NewListOffsetsRequestTopicPartition(), &request.Topics[len(request.Topics)-1]
		asked.Partition, asked.Timestamp = id.Index, latest
		topic.Partitions = append(topic.Partitions, asked)
	}
	answer, err := request.RequestWith(ctx, broker)
	if err != nil {
		return nil, fmt.Errorf("listing offsets: %w", err)
	}
	offsets := map[observed.PartitionID]int64{}
	for _, topic := range answer.Topics {
		for _, p := range topic.Partitions {
			if p.ErrorCode == 0 {
				offsets[observed.PartitionID{Topic: topic.Topic, Index: p.Partition}] = p.Offset
			}
		}
	}
	return offsets, nil
}
