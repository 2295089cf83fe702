package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/decant/decant/test/lab"
)

const (
	partitionsPerSmallTopic = 100
	smallPartitionBytes     = 1 << 10
)

// measureSmallPartitions compares the time in which Decant empties a broker of many small partitions with the time that
// Kafka takes when all reassignments are submitted at once.
func (b *bench) measureSmallPartitions(ctx context.Context) error {
	work := workload{options: lab.Options{System: lab.Kafka, BytesPerBroker: mebibyte}, prepare: b.createSmallPartitions}
	type pair struct{ decant, allAtOnce move }
	runs, err := repeat(b, func() (p pair, err error) {
		if p.decant, err = b.measureMove(ctx, decantMover, work, nil); err == nil && b.baselines {
			p.allAtOnce, err = b.measureMove(ctx, kafkaMover(0), work, nil)
		}
		return p, err
	})
	if err != nil {
		return err
	}
	name := fmt.Sprintf("Decant, %d small partitions", b.sizes.smallPartitions)
	b.table.addWithExtraMachines(1, median(runs, func(p pair) figure { return p.decant.timeFigure(name) }))
	if b.baselines {
		b.table.addWithExtraMachines(1, median(runs, func(p pair) figure {
			return timeRatio(name+": time against submitting all at once", p.decant.elapsed, p.allAtOnce.elapsed)
		}).atMost(1.25, "×"))
	}
	return nil
}

// createSmallPartitions creates topics in which every partition has a replica on each broker, and one record. It fills
// each topic before it creates the next, so that the brokers never fall far behind their controller.
func (b *bench) createSmallPartitions(ctx context.Context, tb *testbed) error {
	client, err := tb.KafkaClient(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.UnknownTopicRetries(-1), kgo.ProducerBatchCompression(kgo.NoCompression()))
	if err != nil {
		return err
	}
	defer client.Close()
	value := make([]byte, smallPartitionBytes)
	for i := range b.sizes.smallPartitions / partitionsPerSmallTopic {
		topic := fmt.Sprint("small-", i)
		created, err := kadm.NewClient(client).CreateTopic(ctx, partitionsPerSmallTopic, moveBrokers, nil, topic)
		if err := errors.Join(err, created.Err); err != nil {
			return fmt.Errorf("create topic %s: %w", topic, err)
		}
		var records []*kgo.Record
		for partition := range int32(partitionsPerSmallTopic) {
			records = append(records, &kgo.Record{Topic: topic, Partition: partition, Value: value})
		}
		if err := client.ProduceSync(ctx, records...).FirstErr(); err != nil {
			return fmt.Errorf("fill topic %s: %w", topic, err)
		}
	}
	return nil
}
