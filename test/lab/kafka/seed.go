package kafka

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// seededTopics gives each topic's number of partitions.
var seededTopics = map[string]int32{"orders": 6, "payments": 3, "clicks": 3}

const (
	bytesPerBroker = 12 << 20
	recordBytes    = 8 << 10
	// batchBytes is well below a replica fetch, since a batch is never split.
	batchBytes = 32 << 10
)

// Seed fills a running cluster with topics and a consumer group, and then
// throttles replication so that a broker takes about MoveTime to empty.
func (c *Cluster) Seed(ctx context.Context) error {
	client, err := kgo.NewClient(append(c.ClientOptions(),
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

	if err := c.createTopics(ctx, admin); err != nil {
		return err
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
	c.mu.Lock()
	defer c.mu.Unlock()
	c.seeded = true
	return nil
}

func (c *Cluster) createTopics(ctx context.Context, admin *kadm.Client) error {
	configs := map[string]*string{
		"min.insync.replicas":                     new(strconv.Itoa(c.MinInSync())),
		"leader.replication.throttled.replicas":   new("*"),
		"follower.replication.throttled.replicas": new("*"),
	}
	for topic, partitions := range seededTopics {
		if _, err := admin.CreateTopic(ctx, partitions, int16(c.options.ReplicationFactor), configs, topic); err != nil {
			return fmt.Errorf("create topic %s: %w", topic, err)
		}
	}
	return nil
}

func (c *Cluster) seedRecords() []*kgo.Record {
	var partitions int
	for _, count := range seededTopics {
		partitions += int(count)
	}
	perPartition := bytesPerBroker * c.options.Brokers / c.options.ReplicationFactor / partitions / recordBytes
	value := make([]byte, recordBytes)
	var records []*kgo.Record
	for range perPartition {
		for topic, count := range seededTopics {
			for partition := range count {
				records = append(records, &kgo.Record{Topic: topic, Partition: partition, Value: value})
			}
		}
	}
	return records
}

// ThrottleRate is the replication rate, in bytes per second, that the cluster sets on each broker.
func (c *Cluster) ThrottleRate() int64 {
	// Measured: over so short a quota window, Kafka copies at this share of the rate.
	const efficiency = 0.7
	return int64(bytesPerBroker / efficiency / c.options.MoveTime.Seconds())
}

// throttleNewcomer throttles a broker that joins after seeding. It does so
// once for each id, so that it never undoes a later change by someone else.
func (c *Cluster) throttleNewcomer(ctx context.Context, id int32) error {
	c.mu.Lock()
	due := c.seeded && !c.throttled[id]
	c.mu.Unlock()
	if !due {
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
