package audit

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"k8s.io/apimachinery/pkg/util/wait"
)

// The topics to which the auditor writes its records, from inside the Kubernetes cluster and from outside.
const (
	Topic        = "audit"
	OutsideTopic = "audit-outside"
)

// DefaultRetryTimeout is how long a write is retried before it counts as failed.
const DefaultRetryTimeout = 30 * time.Second

const (
	topicPartitions = 6
	writeInterval   = 50 * time.Millisecond
	// readIdleTimeout is how long readBack waits for another missing record before it counts the rest as lost.
	readIdleTimeout = 20 * time.Second
)

// Traffic writes numbered records with acks=all, and reads them back on demand.
type Traffic struct {
	config   TrafficConfig
	producer *kgo.Client
	log      writeLog

	mu          sync.Mutex
	nextNumber  int
	pending     map[int]bool // the numbers of the writes that are still in flight
	checker     *ruleChecker // has a violation for each partition on which a write failed
	acked       map[int]bool
	newestAcked int // the highest number in acked
	failed      int
}

// TrafficConfig says which topic to write to, and how to connect.
type TrafficConfig struct {
	Topic                        string
	ReplicationFactor, MinInSync int
	// Writer has the client options of the producer. Reader has the client options for creating the topic and for
	// reading it back.
	Writer, Reader []kgo.Opt
	RetryTimeout   time.Duration
}

// NewTraffic creates the producer. Call Start and then Run.
func NewTraffic(config TrafficConfig) (*Traffic, error) {
	// Idempotence and acks=all are franz-go's defaults.
	producer, err := kgo.NewClient(slices.Concat(config.Writer, []kgo.Opt{
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(0), // lingering would count as latency
		kgo.RecordDeliveryTimeout(config.RetryTimeout),
		kgo.UnknownTopicRetries(-1),
	})...)
	return &Traffic{config: config, producer: producer, acked: map[int]bool{}, pending: map[int]bool{}, checker: newRuleChecker()}, err
}

// Start creates the topic, and returns once a write to every partition has succeeded.
func (t *Traffic) Start(ctx context.Context) error {
	admin, err := kadm.NewOptClient(t.config.Reader...)
	if err != nil {
		return err
	}
	defer admin.Close()
	settings := map[string]*string{"min.insync.replicas": new(strconv.Itoa(t.config.MinInSync))}
	if _, err := admin.CreateTopic(ctx, topicPartitions, int16(t.config.ReplicationFactor), settings, t.config.Topic); err != nil {
		return fmt.Errorf("create topic %s: %w", t.config.Topic, err)
	}
	for failed := true; failed; {
		for range topicPartitions {
			t.write(ctx)
		}
		if err := t.producer.Flush(ctx); err != nil {
			return fmt.Errorf("write to topic %s: %w", t.config.Topic, err)
		}
		// Discard the statistics of these writes, which had to wait for the topic and the load balancers to be created.
		t.mu.Lock()
		failed = t.failed > 0
		t.failed, t.checker = 0, newRuleChecker()
		t.log.Reset()
		t.mu.Unlock()
	}
	return nil
}

// Run writes until ctx ends.
func (t *Traffic) Run(ctx context.Context) { wait.UntilWithContext(ctx, t.write, writeInterval) }

// Close drops the connections.
func (t *Traffic) Close() { t.producer.Close() }

func (t *Traffic) write(ctx context.Context) {
	t.mu.Lock()
	number := t.nextNumber
	t.nextNumber++
	t.pending[number] = true
	t.mu.Unlock()
	record := &kgo.Record{Topic: t.config.Topic, Partition: int32(number % topicPartitions), Value: []byte(strconv.Itoa(number))}
	finish := t.log.begin(time.Now())
	t.producer.TryProduce(ctx, record, func(_ *kgo.Record, err error) {
		finish(err)
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.pending, number)
		if err != nil {
			t.failed++
			t.checker.recordUnreachable(partitionName(record.Topic, record.Partition), t.config.RetryTimeout, err)
		} else {
			t.acked[number] = true
			t.newestAcked = max(t.newestAcked, number)
		}
	})
}

func (t *Traffic) results(ctx context.Context) (Writes, []Violation, error) {
	t.mu.Lock()
	writesBegun := t.nextNumber
	t.mu.Unlock()
	err := wait.PollUntilContextCancel(ctx, writeInterval, true, func(context.Context) (bool, error) {
		t.mu.Lock()
		defer t.mu.Unlock()
		return len(t.pending) == 0 || slices.Min(slices.Collect(maps.Keys(t.pending))) >= writesBegun, nil
	})
	if err != nil {
		return Writes{}, nil, fmt.Errorf("wait for the writes to topic %s: %w", t.config.Topic, err)
	}
	writes, err := t.readBack(ctx)
	t.mu.Lock()
	defer t.mu.Unlock()
	return writes, t.checker.report().Violations, err
}

// readBack looks for every record that has been acknowledged so far.
func (t *Traffic) readBack(ctx context.Context) (Writes, error) {
	t.mu.Lock()
	missing := maps.Clone(t.acked)
	result := Writes{Acked: len(t.acked), Failed: t.failed}
	newestAcked := t.newestAcked
	t.mu.Unlock()

	consumer, err := kgo.NewClient(slices.Concat(t.config.Reader,
		[]kgo.Opt{kgo.ConsumeTopics(t.config.Topic), kgo.FetchMaxWait(250 * time.Millisecond)})...)
	if err != nil {
		return Writes{}, err
	}
	defer consumer.Close()
	// A partition is read in order. Once it yields a record whose number is above newestAcked, the partition has been
	// read far enough, and any record that is still missing from it is lost.
	fullyRead := map[int32]bool{}
	for deadline := time.Now().Add(readIdleTimeout); len(missing) > 0 && len(fullyRead) < topicPartitions && time.Now().Before(deadline); {
		pollCtx, cancel := context.WithDeadline(ctx, deadline)
		fetches := consumer.PollFetches(pollCtx)
		cancel()
		if ctx.Err() != nil {
			return Writes{}, fmt.Errorf("read the records back: %w", context.Cause(ctx))
		}
		fetches.EachRecord(func(record *kgo.Record) {
			switch number, err := strconv.Atoi(string(record.Value)); {
			case err != nil: // someone else's record
			case missing[number]:
				delete(missing, number)
				deadline = time.Now().Add(readIdleTimeout)
			case number > newestAcked:
				fullyRead[record.Partition] = true
			}
		})
	}
	result.Lost = len(missing)
	return result, nil
}
