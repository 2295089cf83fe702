package main

import (
	"context"
	"fmt"
	"time"

	"github.com/decant/decant/test/lab/audit"
)

// The client load at its peak and afterwards, relative to the load at the start.
const peakLoad, lowLoad = 2, 0.25

// peakThrottles are the fixed throttles that the row "changing" tries, as parts of the link. Each is above the load
// that follows the peak, so that the move can finish.
var peakThrottles = []float64{0.8, 0.6, 0.4, 0.2}

// changingMove is a move during which the load doubled, and then fell.
type changingMove struct {
	move
	idleAtPeak audit.Latency // under the doubled load, before the move
	// reacting and recovered are the start and the rest of the peak, as far as the move lasted.
	reacting, recovered audit.Latency
}

// measureChangingLoad compares Decant's default throttle with a fixed throttle that is safe at the load's peak.
func (b *bench) measureChangingLoad(ctx context.Context) error {
	measure := func(m mover) func() (changingMove, error) {
		return func() (changingMove, error) { return b.measureChangingMove(ctx, m, false) }
	}
	runs, err := repeat(b, measure(decantMover))
	if err != nil {
		return err
	}
	recovered, elapsed, losses := b.recoveredFigure(decantMover.name, runs), changingTime(decantMover.name, runs), totalLosses(decantMover.name, runs)
	b.table.addWithExtraMachines(1,
		median(runs, func(m changingMove) figure {
			return p99Ratio("No move: p99 under the doubled load against the starting load", m.idleAtPeak, m.idleLatency)
		}),
		median(runs, func(m changingMove) figure {
			// This time has too few writes for a p99.
			return amount(fmt.Sprintf("Decant: slowest write in the peak's first %s", b.sizes.recoveryTime), milliseconds(m.reacting.Max), "%.0f ms")
		}),
		recovered.atMost(maxLatencyRatio, "×"), elapsed, losses.withTarget("0 and 0", losses.Value == 0))
	if !b.baselines {
		return nil
	}

	candidates := b.throttlesToTry(peakThrottles)
	throttle := candidates[0]
	if len(candidates) > 1 {
		var trials []trial
		for _, throttle := range candidates {
			result, err := b.measureChangingMove(ctx, kafkaMover(throttle), true)
			if err != nil {
				return err
			}
			latency := b.recoveredFigure("Search: "+kafkaMover(throttle).name, []changingMove{result})
			b.table.addWithExtraMachines(1, latency)
			if trials = append(trials, trial{throttle: throttle, latencyRatio: latency.Value}); latency.Value <= maxLatencyRatio {
				break
			}
		}
		throttle = bestTrial(trials).throttle
	}
	fixed, err := repeat(b, measure(kafkaMover(throttle)))
	if err != nil {
		return err
	}
	name := "Best fixed throttle: " + kafkaMover(throttle).name
	fixedRecovered, fixedElapsed := b.recoveredFigure(name, fixed), changingTime(name, fixed)
	sooner := ratio("Decant: time against the fixed throttle's", elapsed.Value, fixedElapsed.Value, "%.1f s")
	b.table.addWithExtraMachines(1, fixedRecovered, fixedElapsed, totalLosses(name, fixed),
		againstFixedThrottle("Decant: p99 at the peak", recovered, fixedRecovered), sooner.withTarget("< 1 ×", sooner.Value < 1))
	return nil
}

func (b *bench) recoveredFigure(name string, runs []changingMove) figure {
	return median(runs, func(m changingMove) figure {
		return p99Ratio(fmt.Sprintf("%s: p99 from %s after the load doubled against idle at the peak", name, b.sizes.recoveryTime), m.recovered, m.idleAtPeak)
	})
}

func changingTime(name string, runs []changingMove) figure {
	return median(runs, func(m changingMove) figure { return m.timeFigure(name) })
}

// measureChangingMove measures one move. With onlyPeak, the measurement ends with the peak.
func (b *bench) measureChangingMove(ctx context.Context, m mover, onlyPeak bool) (result changingMove, err error) {
	work := b.linkWorkload(b.sizes.link)
	work.options.BytesPerBroker += work.options.BytesPerBroker / 2 // so that even an unthrottled move outlasts the peak
	// writeFor sets the load, relative to the load at the start, and returns the latency of the writes in the time that
	// follows. That time ends early if ctx does.
	writeFor := func(ctx context.Context, tb *testbed, load float64, d time.Duration) (func() audit.Latency, error) {
		from := time.Now()
		err := tb.SetTraffic(share(work.options.Traffic, load))
		if err == nil {
			err = sleep(ctx, d)
		}
		to := time.Now()
		return func() audit.Latency { return tb.ProduceLatency(from, to) }, err
	}
	// A full link is slower even without a move, so the peak has its own idle latency to compare with.
	windows := map[*audit.Latency]func() audit.Latency{}
	work.prepare = func(ctx context.Context, tb *testbed) (err error) {
		if windows[&result.idleAtPeak], err = writeFor(ctx, tb, peakLoad, work.idleWindow); err != nil {
			return err
		}
		return tb.SetTraffic(work.options.Traffic)
	}
	result.move, err = b.measureMove(ctx, m, work, func(ctx context.Context, tb *testbed) (err error) {
		if err := sleep(ctx, b.sizes.peakAfter); err != nil {
			return err
		}
		if windows[&result.reacting], err = writeFor(ctx, tb, peakLoad, b.sizes.recoveryTime); err != nil {
			return err
		}
		if windows[&result.recovered], err = writeFor(ctx, tb, peakLoad, work.idleWindow); err != nil {
			return err
		}
		if err := tb.SetTraffic(share(work.options.Traffic, lowLoad)); err != nil || !onlyPeak {
			return err
		}
		return errSeenEnough
	})
	// The windows are read only now, when their slowest writes have finished.
	for latency, read := range windows {
		*latency = read()
	}
	return result, err
}
