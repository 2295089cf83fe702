package main

import (
	"context"
	"fmt"
	"strconv"
	"sync"

	"github.com/decant/decant/test/lab"
)

// kafkaWorkload describes a Kafka lab with this many free nodes, and this many empty brokers in a second StatefulSet.
func (b *bench) kafkaWorkload(extraMachines, secondSetBrokers int) workload {
	return workload{machineTime: b.sizes.brokerMachineTime, nodes: nodeNames("old", b.sizes.brokers), options: lab.Options{
		System: lab.Kafka, Brokers: b.sizes.brokers, ReplicationFactor: b.sizes.replicationFactor,
		SpareNodes: extraMachines, SecondSet: secondSetBrokers,
		BytesPerBroker: b.sizes.bytesPerBroker, MoveTime: b.sizes.moveTime, NoThrottle: true,
	}}
}

// sharedRunbook returns a function whose first call measures the manual runbook with one node at a time. Later calls
// return the same result.
func (b *bench) sharedRunbook(ctx context.Context) func() (measurement, error) {
	return sync.OnceValues(func() (measurement, error) {
		result, err := b.measure(ctx, "the runbook", b.kafkaWorkload(1, 0), runbook(1))
		if err == nil {
			b.reportRunbook("Runbook, 1 at a time", result)
		}
		return result, err
	})
}

// measureOneSpare compares Decant with the runbook when there is one free node.
func (b *bench) measureOneSpare(ctx context.Context) error {
	result, err := b.measure(ctx, "Decant", b.kafkaWorkload(1, 0), decant("--selector", oldPoolSelector, "--surge", "1"))
	if err != nil {
		return err
	}
	b.reportDecant(result, 1.22)
	return b.compareWithRunbook(result, 1)
}

// measureThreeSpares compares Decant with the runbook when there are free nodes for several brokers at once. There are
// three free nodes, except with the flag -smoke.
func (b *bench) measureThreeSpares(ctx context.Context) error {
	atOnce := strconv.Itoa(b.sizes.brokersAtOnce)
	work := b.kafkaWorkload(b.sizes.brokersAtOnce, 0)
	work.brokersAtOnce = b.sizes.brokersAtOnce
	result, err := b.measure(ctx, "Decant", work, decant("--selector", oldPoolSelector, "--surge", atOnce, "--max-unavailable", atOnce))
	if err != nil {
		return err
	}
	b.reportDecant(result, 1.55)
	if err := b.compareWithRunbook(result, 0.5); err != nil {
		return err
	}
	batched, err := b.measure(ctx, "the runbook in batches", work, runbook(b.sizes.brokersAtOnce))
	if err != nil {
		return err
	}
	b.reportRunbook("Runbook, "+atOnce+" at a time", batched)
	b.table.addWithExtraMachines(result.extraMachines, timeRatio("Decant: time against the runbook, "+atOnce+" at a time", result.elapsed, batched.elapsed))
	return nil
}

// measureSecondSet measures Decant while it retires every broker to a second StatefulSet.
func (b *bench) measureSecondSet(ctx context.Context) error {
	upgrade := decant("--selector", oldPoolSelector, "--max-unavailable", strconv.Itoa(b.sizes.brokersAtOnce))
	result, err := b.measure(ctx, "Decant", b.kafkaWorkload(0, b.sizes.brokers), upgrade)
	if err == nil {
		b.reportDecant(result, 1.05)
	}
	return err
}

func (b *bench) compareWithRunbook(result measurement, maxTimeRatio float64) error {
	base, err := b.runbookResult()
	if err == nil {
		comparison := timeRatio("Decant: time against the runbook, 1 at a time", result.elapsed, base.elapsed)
		b.table.addWithExtraMachines(result.extraMachines, comparison.atMost(maxTimeRatio, "×"))
	}
	return err
}

func (b *bench) reportDecant(m measurement, maxCopyRatio float64) {
	const name = "Decant"
	losses := m.lossFigure(name)
	b.table.addWithExtraMachines(m.extraMachines,
		m.timeFigure(name), m.copiedFigure(name).atMost(maxCopyRatio, "×"), losses.withTarget("0 and 0", losses.Value == 0), m.latencyFigure(name))
}

func (b *bench) reportRunbook(name string, m measurement) {
	b.table.addWithExtraMachines(m.extraMachines, m.timeFigure(name), m.copiedFigure(name), m.lossFigure(name), m.latencyFigure(name))
}

func (m measurement) timeFigure(name string) figure {
	return amount(name+": time", m.elapsed.Seconds(), "%.1f s")
}

func (m measurement) copiedFigure(name string) figure {
	return ratio(name+": bytes copied against stored", float64(m.report.BytesMoved)/mebibyte, float64(m.report.BytesStored)/mebibyte, "%.1f MiB")
}

func (m measurement) lossFigure(name string) figure {
	return figure{
		Measure: name + ": lost records and failed writes", Value: float64(m.report.LostRecords + m.report.FailedWrites),
		Measured: fmt.Sprintf("%d and %d, with %d acknowledged", m.report.LostRecords, m.report.FailedWrites, m.report.AckedRecords),
	}
}

func (m measurement) latencyFigure(name string) figure {
	return ratio(name+": p99 produce latency against the idle cluster's", 1000*m.upgradeLatency.P99.Seconds(), 1000*m.idleLatency.P99.Seconds(), "%.1f ms")
}
