package audit

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// LoadWritesPerSecond is how many writes a Load makes, whatever its rate. A write stands for a producer's batch, so
	// a higher rate makes the writes larger. Each write costs the brokers about six requests, and twice as many would
	// leave two processors too little to spare.
	LoadWritesPerSecond = 100
	// MaxLoadRate keeps each write below Kafka's default limit for a batch.
	MaxLoadRate = 64 << 20
	// LoadGroup is the consumer group that reads a Load's records.
	LoadGroup = "traffic"
)

// Load is a producer that writes a number of bytes per second with acks=all, and a consumer group that reads them.
type Load struct {
	producer, consumer *kgo.Client
	partitions         []topicPartition
	rate               atomic.Int64
	bytesRead          atomic.Int64
	writeLog
}

type topicPartition struct {
	topic     string
	partition int32
}

// NewLoad creates the clients for existing topics, which are given with their numbers of partitions. Call Run next.
func NewLoad(options []kgo.Opt, topics map[string]int, rate int64) (_ *Load, err error) {
	l := &Load{}
	if err := l.SetRate(rate); err != nil {
		return nil, err
	}
	names := slices.Sorted(maps.Keys(topics))
	for _, topic := range names {
		for partition := range topics[topic] {
			l.partitions = append(l.partitions, topicPartition{topic, int32(partition)})
		}
	}
	// These are the delays of Kafka's Java client: retry.backoff.ms, which doubles up to retry.backoff.max.ms.
	options = slices.Concat(options, []kgo.Opt{
		kgo.MetadataMinAge(100 * time.Millisecond),
		kgo.RetryBackoffFn(func(failures int) time.Duration {
			return min(100*time.Millisecond<<min(max(failures-1, 0), 4), time.Second)
		}),
	})
	// Idempotence and acks=all are franz-go's defaults.
	l.producer, err = kgo.NewClient(slices.Concat(options, []kgo.Opt{
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(0),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.RecordDeliveryTimeout(DefaultRetryTimeout),
		kgo.UnknownTopicRetries(-1),
	})...)
	if err != nil {
		return nil, err
	}
	// The group commits its offsets every 5 s, which is the default of both franz-go and the Java client.
	l.consumer, err = kgo.NewClient(slices.Concat(options, []kgo.Opt{
		kgo.ConsumerGroup(LoadGroup), kgo.ConsumeTopics(names...),
		kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd()), kgo.FetchMaxWait(500 * time.Millisecond),
	})...)
	if err != nil {
		l.producer.Close()
		return nil, err
	}
	return l, nil
}

// SetRate changes the bytes per second that the producer writes.
func (l *Load) SetRate(rate int64) error {
	if rate < LoadWritesPerSecond || rate > MaxLoadRate {
		return fmt.Errorf("the traffic must be between %d bytes and %d MiB a second", LoadWritesPerSecond, MaxLoadRate>>20)
	}
	l.rate.Store(rate)
	return nil
}

// BytesRead returns the size of the records that the consumer group has read.
func (l *Load) BytesRead() int64 { return l.bytesRead.Load() }

// Run writes and reads until ctx ends, and then closes the clients.
func (l *Load) Run(ctx context.Context) {
	var clients sync.WaitGroup
	clients.Go(func() { l.consume(ctx) })
	l.produce(ctx)
	clients.Wait()
	l.producer.Close()
	// Leaving the group with a context that has ended keeps Close from waiting for a coordinator that may be gone.
	_ = l.consumer.LeaveGroupContext(ctx)
	l.consumer.Close()
}

// produce writes at random times and to random partitions, as many independent users would. The times do not depend on
// the brokers' answers, and a write's latency counts from when it was due. So a stall counts for every write that it
// delays.
func (l *Load) produce(ctx context.Context) {
	random := rand.New(rand.NewPCG(1, 1))
	value := make([]byte, MaxLoadRate/LoadWritesPerSecond)
	for next := time.Now(); ; {
		next = next.Add(time.Duration(random.ExpFloat64() * float64(time.Second) / LoadWritesPerSecond))
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Until(next)):
		}
		finish, to := l.begin(next), l.partitions[random.IntN(len(l.partitions))]
		record := &kgo.Record{Topic: to.topic, Partition: to.partition, Value: value[:l.rate.Load()/LoadWritesPerSecond]}
		l.producer.TryProduce(ctx, record, func(_ *kgo.Record, err error) { finish(err) })
	}
}

func (l *Load) consume(ctx context.Context) {
	for ctx.Err() == nil {
		l.consumer.PollFetches(ctx).EachRecord(func(record *kgo.Record) { l.bytesRead.Add(int64(len(record.Value))) })
	}
}
