package kafka

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"k8s.io/apimachinery/pkg/util/wait"
)

// DefaultBytesPerBroker is the default total size of the replicas that Seed puts on each broker.
const DefaultBytesPerBroker = 12 << 20

const (
	recordBytes = 8 << 10
	// batchBytes is well below the size of a replica fetch, because Kafka never splits a batch to fit a fetch.
	batchBytes = 32 << 10
)

// partitionsPerTopic returns the number of partitions of each topic that Seed creates. The number grows with
// BytesPerBroker, up to a limit. The limit is lower with links, so that a partition is much larger than one of Kafka's
// default fetches.
func (o Options) partitionsPerTopic() map[string]int {
	limit := int64(8)
	if o.Link > 0 {
		limit = 2
	}
	unit := o.Brokers * int(min(max(o.BytesPerBroker/DefaultBytesPerBroker, 1), limit))
	return map[string]int{"orders": 2 * unit, "payments": unit, "clicks": unit}
}

// partitionBytes returns the size to which Seed fills each partition.
func (o Options) partitionBytes() int {
	var partitions int
	for _, count := range o.partitionsPerTopic() {
		partitions += count
	}
	return int(o.BytesPerBroker) * o.Brokers / o.ReplicationFactor / partitions
}

// retention returns the topic settings that keep a partition near its first size while clients write. Kafka deletes
// whole segments, so a partition is between retention.bytes and one segment more.
func (o Options) retention() map[string]int {
	const minSegmentBytes = 1 << 20 // Kafka's own minimum
	segment := max(minSegmentBytes, o.partitionBytes()/16)
	return map[string]int{"segment.bytes": segment, "retention.bytes": max(o.partitionBytes()-segment/2, segment)}
}

// Topics returns the number of partitions of each topic that Seed creates.
func (c *Cluster) Topics() map[string]int { return c.options.partitionsPerTopic() }

// Seed fills a running cluster with topics and a consumer group. Only then does it limit the links, or throttle
// replication so that a broker takes about MoveTime to empty.
func (c *Cluster) Seed(ctx context.Context) error {
	client, err := kgo.NewClient(append(c.ObserverOptions(),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchMaxBytes(batchBytes),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.UnknownTopicRetries(-1),
	)...)
	if err != nil {
		return err
	}
	defer client.Close()
	admin := kadm.NewClient(client)

	if err := c.awaitBrokers(ctx, admin); err != nil {
		return err
	}
	for topic, partitions := range c.options.partitionsPerTopic() {
		if err := c.createTopic(ctx, client, topic, partitions); err != nil {
			return fmt.Errorf("create topic %s: %w", topic, err)
		}
	}
	if err := client.ProduceSync(ctx, c.seedRecords()...).FirstErr(); err != nil {
		return fmt.Errorf("fill the topics: %w", err)
	}
	var offsets kadm.Offsets
	offsets.AddOffset("orders", 0, 1, -1)
	if err := admin.CommitAllOffsets(ctx, "billing", offsets); err != nil {
		return fmt.Errorf("commit an offset: %w", err)
	}
	if c.options.SecureListeners {
		if err := c.createAdminUser(ctx, admin); err != nil {
			return err
		}
	}
	for i := range c.options.Brokers {
		if err := c.throttle(ctx, admin, int32(c.options.FirstBrokerID+i)); err != nil {
			return err
		}
	}
	if c.cards != nil {
		c.cards.network.SetRate(c.options.Link)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.seeded = true
	return nil
}

// awaitBrokers waits until every broker answers requests. In some installations, a pod is Ready before its broker
// answers.
func (c *Cluster) awaitBrokers(ctx context.Context, admin *kadm.Client) error {
	var lastErr error
	err := wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		for i := range c.options.Brokers {
			if _, lastErr = admin.DescribeBrokerConfigs(ctx, int32(c.options.FirstBrokerID+i)); lastErr != nil {
				return false, nil //nolint:nilerr // the next poll asks again
			}
		}
		return true, nil
	})
	if err != nil {
		return fmt.Errorf("wait for the brokers: %w; see %s", errors.Join(lastErr, err), c.host.Logs)
	}
	return nil
}

func (c *Cluster) createTopic(ctx context.Context, client *kgo.Client, name string, partitions int) error {
	topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: int32(partitions), ReplicationFactor: int16(c.options.ReplicationFactor)}
	for partition, replicas := range c.options.evenPlacement(partitions) {
		topic.NumPartitions, topic.ReplicationFactor = -1, -1
		topic.ReplicaAssignment = append(topic.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{
			Partition: int32(partition), Replicas: replicas,
		})
	}
	topic.Configs = []kmsg.CreateTopicsRequestTopicConfig{{Name: "min.insync.replicas", Value: new(strconv.Itoa(c.MinInSync()))}}
	if !c.options.NoThrottle {
		for _, list := range []string{"leader.replication.throttled.replicas", "follower.replication.throttled.replicas"} {
			topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: list, Value: new("*")})
		}
	}
	if c.options.HasTraffic {
		for name, bytes := range c.options.retention() {
			topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: new(strconv.Itoa(bytes))})
		}
	}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = append(request.Topics, topic)
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(response.Topics[0].ErrorCode)
}

func (c *Cluster) seedRecords() []*kgo.Record {
	topics := c.options.partitionsPerTopic()
	value := make([]byte, recordBytes)
	var records []*kgo.Record
	for range c.options.partitionBytes() / recordBytes {
		for topic, count := range topics {
			for partition := range count {
				records = append(records, &kgo.Record{Topic: topic, Partition: int32(partition), Value: value})
			}
		}
	}
	return records
}

// ThrottleRate returns the replication rate, in bytes per second, at which a broker takes about MoveTime to empty. Each
// broker has this throttle unless NoThrottle is set.
func (c *Cluster) ThrottleRate() int64 {
	// With the lab's short quota window, Kafka was measured to copy at this fraction of the configured rate.
	const efficiency = 0.7
	return int64(float64(c.options.BytesPerBroker) / efficiency / c.options.MoveTime.Seconds())
}

// throttleNewBroker sets the replication throttle of a broker that joins after Seed has finished. It does so only once
// for each broker id, so that it never overwrites a later change by a test or by Decant.
func (c *Cluster) throttleNewBroker(ctx context.Context, id int32) error {
	c.mu.Lock()
	needsThrottle := c.seeded && !c.options.NoThrottle && !c.throttled[id]
	c.mu.Unlock()
	if !needsThrottle {
		return nil
	}
	client, err := kgo.NewClient(c.ClientOptions()...)
	if err != nil {
		return err
	}
	defer client.Close()
	return c.throttle(ctx, kadm.NewClient(client), id)
}

func (c *Cluster) throttle(ctx context.Context, admin *kadm.Client, id int32) error {
	if c.options.NoThrottle {
		return nil
	}
	rate := new(strconv.FormatInt(c.ThrottleRate(), 10))
	responses, err := admin.AlterBrokerConfigs(ctx, []kadm.AlterConfig{
		{Name: "leader.replication.throttled.rate", Value: rate},
		{Name: "follower.replication.throttled.rate", Value: rate},
	}, id)
	for _, response := range responses {
		err = errors.Join(err, response.Err)
	}
	if err != nil {
		return fmt.Errorf("throttle broker %d: %w", id, err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.throttled[id] = true
	return nil
}
