package main

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/decant/decant/test/lab/audit"
	"github.com/decant/decant/upgrade"
)

// wholeUpgrade is the measurement of an upgrade of every broker's node, under load.
type wholeUpgrade struct {
	measurement
	withoutStarts audit.Latency
	byPhase       map[audit.Phase]audit.Latency
	// estimated is the status's time remaining after the first wave, and actual is how long the upgrade then took.
	estimated, actual time.Duration
}

// measureWholeUpgrade measures what clients see of a whole upgrade with a default request, and how well the status
// predicts its end.
func (b *bench) measureWholeUpgrade(ctx context.Context) error {
	runs, err := repeat(b, func() (wholeUpgrade, error) { return b.upgradeUnderLoad(ctx) })
	if err != nil {
		return err
	}
	losses := totalLosses("Decant", runs)
	estimate := median(runs, func(u wholeUpgrade) figure {
		miss := 100 * math.Abs(u.estimated.Seconds()/u.actual.Seconds()-1)
		return figure{
			Measure: "Decant: error of the time remaining after the first wave", Value: miss,
			Measured: fmt.Sprintf("%.1f %% (%.0f s against a true %.0f s)", miss, u.estimated.Seconds(), u.actual.Seconds()),
		}
	})
	b.table.addWithExtraMachines(runs[0].extraMachines,
		median(runs, func(u wholeUpgrade) figure {
			return p99Ratio("Decant: p99 apart from JVM starts against idle", u.withoutStarts, u.idleLatency)
		}).atMost(3, "×"),
		losses.withTarget("0 and 0", losses.Value == 0),
		estimate.withTarget("≤ 25 %", estimate.Value <= 25),
		median(runs, func(u wholeUpgrade) figure { return u.timeFigure("Decant") }))
	for _, phase := range []audit.Phase{audit.Moving, audit.LeaderChange, audit.Starting} {
		b.table.addWithExtraMachines(runs[0].extraMachines, median(runs, func(u wholeUpgrade) figure {
			return p99Ratio(fmt.Sprintf("Decant: p99 in the phase `%s` against idle", phase), u.byPhase[phase], u.idleLatency)
		}))
	}
	return nil
}

func (b *bench) upgradeUnderLoad(ctx context.Context) (result wholeUpgrade, err error) {
	work := b.linkWorkload(b.sizes.link)
	work.nodes, work.defaultThrottle = nodeNames("old", moveBrokers), true
	result.measurement, err = b.measure(ctx, "Decant", work, func(ctx context.Context, tb *testbed) error {
		w, err := tb.startWorker(ctx)
		if err != nil {
			return err
		}
		defer w.stop()
		if b.trace {
			stop, err := b.startTrace(ctx, tb)
			if err != nil {
				return err
			}
			defer stop()
		}
		var estimatedAt time.Time
		tasks, tasksCtx := errgroup.WithContext(ctx)
		tasks.Go(func() error { return tb.upgrade(tasksCtx, "--selector", oldPoolSelector) })
		tasks.Go(func() (err error) {
			result.estimated, err = tb.estimateAfterFirstWave(tasksCtx)
			estimatedAt = time.Now()
			return err
		})
		if err := tasks.Wait(); err != nil {
			return err
		}
		if err := tb.AwaitWrites(ctx); err != nil {
			return err
		}
		result.actual, result.byPhase = tb.ended.Sub(estimatedAt), map[audit.Phase]audit.Latency{}
		result.withoutStarts = tb.ProduceLatency(tb.began, tb.ended, audit.Idle, audit.Moving, audit.LeaderChange, audit.BrokerDown)
		for _, phase := range []audit.Phase{audit.Moving, audit.LeaderChange, audit.Starting} {
			result.byPhase[phase] = tb.ProduceLatency(tb.began, tb.ended, phase)
		}
		return nil
	})
	return result, err
}

// estimateAfterFirstWave returns the time remaining from the first status in which a node is done. Each wave has one
// node. A status without a time remaining counts as zero.
func (tb *testbed) estimateAfterFirstWave(ctx context.Context) (time.Duration, error) {
	for {
		if err := sleep(ctx, time.Second); err != nil {
			return 0, err
		}
		status, err := tb.status(ctx)
		if err != nil || !slices.ContainsFunc(status.Nodes, func(node upgrade.Task) bool { return node.State == upgrade.TaskDone }) {
			continue // the upgrade may not have started yet
		}
		if status.TimeRemaining == nil {
			return 0, nil
		}
		return time.Duration(*status.TimeRemaining), nil
	}
}
