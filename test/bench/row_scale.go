package main

import (
	"context"
	"fmt"

	"github.com/decant/decant/test/lab"
)

// podsPerDeployment is the same in the small and the large pool, so that Kubernetes' own work per pod does not grow
// with the pool.
const podsPerDeployment = 50

// footprint is the cost of upgrading a pool of nodes without brokers.
type footprint struct {
	secondsPerNode, requestsPerNode float64
	peakMemory                      int
	historyStats
}

// measureScale compares Decant's cost per node in a small and a large pool of nodes without brokers.
func (b *bench) measureScale(ctx context.Context) error {
	small, err := b.measureFootprint(ctx, b.sizes.smallPool)
	if err != nil {
		return err
	}
	large, err := b.measureFootprint(ctx, b.sizes.largePool)
	if err != nil {
		return err
	}
	against := fmt.Sprintf(", %d nodes against %d", b.sizes.largePool.nodes, b.sizes.smallPool.nodes)
	longest := max(small.maxEvents, large.maxEvents)
	b.table.add(
		ratio("Time per node"+against, large.secondsPerNode, small.secondsPerNode, "%.3f s").atMost(1.2, "×"),
		ratio("API requests per node"+against, large.requestsPerNode, small.requestsPerNode, "%.1f").atMost(1.2, "×"),
		amount("The worker's peak resident memory", float64(max(small.peakMemory, large.peakMemory))/mebibyte, "%.0f MiB").atMost(300, "MiB"),
		amount("The longest history", float64(longest), "%.0f events").withTarget("< 10,000", longest < 10_000),
		amount("The largest payload", float64(max(small.largestPayload, large.largestPayload))/kibibyte, "%.1f KiB"),
	)
	return nil
}

func (b *bench) measureFootprint(ctx context.Context, pool poolSizes) (f footprint, err error) {
	work := pool.workload(lab.NoPDB)
	work.options.PlainWorkloads = max(1, pool.nodes/podsPerDeployment)
	name := fmt.Sprintf("Decant on %d nodes", pool.nodes)
	result, err := b.measure(ctx, name, work, func(ctx context.Context, tb *testbed) error {
		proxy, err := tb.startCountingProxy()
		if err != nil {
			return err
		}
		defer proxy.Close()
		w, err := tb.startWorker(ctx, "KUBECONFIG="+proxy.kubeconfig)
		if err != nil {
			return err
		}
		defer w.stop()
		if err := tb.upgrade(ctx, pool.flags()...); err != nil {
			return err
		}
		f.requestsPerNode = float64(proxy.requests.Load()) / float64(pool.nodes)
		if f.peakMemory, err = w.peakMemory(); err != nil {
			return err
		}
		f.historyStats, err = readHistoryStats(ctx, w.temporal, upgradeID)
		return err
	})
	if err != nil {
		return f, err
	}
	f.secondsPerNode = result.elapsed.Seconds() / float64(pool.nodes)
	b.table.add(result.timeFigure(name), amount(name+": workflow runs", float64(f.runs), "%.0f"))
	return f, nil
}
