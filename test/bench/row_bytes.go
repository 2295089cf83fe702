package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/decant/decant/test/lab"
)

// redpandaQuietTime is how long nothing must have moved before the simulator's balancer counts as finished.
const redpandaQuietTime = 5 * time.Second

// bytesTarget is the most that an upgrade of so many brokers may copy, relative to the bytes stored.
type bytesTarget struct {
	brokers  int
	maxRatio float64
}

// measureZones counts the bytes that Decant copies in three zones, with a provider that adds machines.
func (b *bench) measureZones(ctx context.Context) error {
	return b.measureBytes(ctx, "%d brokers in 3 zones", workload{replacesMachines: true, options: lab.Options{
		System: lab.Kafka, Racks: 3, BytesPerBroker: b.sizes.bytesPerBroker, NoThrottle: true,
	}}, bytesTarget{3, 1.40}, bytesTarget{6, 1.22})
}

// measureRedpanda counts the bytes that the Redpanda simulator copies, in one rack with one free node.
func (b *bench) measureRedpanda(ctx context.Context) error {
	return b.measureBytes(ctx, "%d simulated Redpanda brokers", workload{options: lab.Options{System: lab.Redpanda, SpareNodes: 1}},
		bytesTarget{3, 1.40}, bytesTarget{6, 1.25})
}

func (b *bench) measureBytes(ctx context.Context, nameFormat string, work workload, targets ...bytesTarget) error {
	work.machineTime, work.defaultThrottle = b.sizes.brokerMachineTime, true
	for _, target := range targets {
		if target.brokers > max(3, b.sizes.brokers) {
			continue // a smoke run
		}
		work.options.Brokers, work.nodes = target.brokers, nodeNames("old", target.brokers)
		name := fmt.Sprintf(nameFormat, target.brokers)
		runs, err := repeat(b, func() (measurement, error) { return b.measure(ctx, name, work, upgradeAndSettle) })
		if err != nil {
			return err
		}
		copied := median(runs, func(m measurement) figure { return m.copiedFigure(name) }).atMost(target.maxRatio, "×")
		b.table.addWithExtraMachines(runs[0].extraMachines, copied, median(runs, func(m measurement) figure {
			counts := slices.Collect(maps.Values(m.replicaCounts))
			fewest, most := slices.Min(counts), slices.Max(counts)
			return ratio(name+": replicas on the fullest broker against the emptiest, at the end", float64(most), float64(fewest), "%.0f")
		}))
		if work.options.System == lab.Kafka {
			losses := totalLosses(name, runs)
			b.table.addWithExtraMachines(runs[0].extraMachines, losses.withTarget("0 and 0", losses.Value == 0))
		}
	}
	return nil
}

// upgradeAndSettle upgrades the pool, and then waits for any rebalance that the upgrade has left to Redpanda, so that
// its bytes count too.
func upgradeAndSettle(ctx context.Context, tb *testbed) error {
	if err := decant("--selector", oldPoolSelector)(ctx, tb); err != nil || tb.Redpanda == nil {
		return err
	}
	for moved := int64(-1); moved != tb.Redpanda.BytesMoved() || len(tb.Redpanda.MovesInFlight()) > 0; {
		moved = tb.Redpanda.BytesMoved()
		if err := sleep(ctx, redpandaQuietTime); err != nil {
			return err
		}
	}
	return nil
}
