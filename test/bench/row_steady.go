package main

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"

	"github.com/decant/decant/test/lab"
)

const (
	// clientShare is the part of each link that clients use, at the start of every row that has links.
	clientShare = 0.4
	// maxLatencyRatio and minFreeShare are the targets while copying: the p99 relative to the idle cluster's, and the
	// copy's rate relative to what clients leave free.
	maxLatencyRatio, minFreeShare = 2.0, 0.8
	// baselineMargin gives the target for latency if no fixed throttle stays within maxLatencyRatio.
	baselineMargin = 1.25
)

// steadyThrottles are the fixed throttles that the row "steady" tries, as parts of the link. A throttle also counts the
// writes that arrive during the move, so one below clientShare would never finish.
var steadyThrottles = []float64{1, 0.9, 0.8, 0.7, 0.6}

// linkWorkload describes three brokers with links of this rate, of which clients use clientShare.
func (b *bench) linkWorkload(link lab.Rate) workload {
	return workload{machineTime: b.sizes.brokerMachineTime, idleWindow: b.sizes.idleLoadWindow, options: lab.Options{
		Brokers: moveBrokers, SpareNodes: 1, Link: link, Traffic: share(link, clientShare),
		BytesPerBroker: int64(float64(link) * b.sizes.linkTime.Seconds()),
	}}
}

func share(rate lab.Rate, part float64) lab.Rate { return lab.Rate(float64(rate) * part) }

// measureLink shows that the link limits a move, and the processors do not: at twice the rate, the target broker's card
// is just as full, and processor time is left over.
func (b *bench) measureLink(ctx context.Context) error {
	for _, link := range []lab.Rate{b.sizes.link, 2 * b.sizes.link} {
		work := b.linkWorkload(link)
		work.idleWindow = 0 // this row reports no latency
		runs, err := repeat(b, func() (move, error) { return b.measureMove(ctx, kafkaMover(0), work, nil) })
		if err != nil {
			return err
		}
		name := fmt.Sprintf("Links of %s/s, unthrottled", link)
		b.table.addWithExtraMachines(1,
			median(runs, func(m move) figure {
				return ratio(name+": received by the new broker against its link", m.receivedAt/mebibyte, float64(link)/mebibyte, "%.1f MiB/s")
			}).atLeast(0.9, "×"),
			median(runs, func(m move) figure {
				return ratio(name+": processors used against those present", m.cpu.Seconds()/m.elapsed.Seconds(), float64(runtime.NumCPU()), "%.2f")
			}).atMost(0.75, "×"))
	}
	return nil
}

// measureSteadyLoad compares Decant's default throttle with Kafka's own reassignment, under a steady load.
func (b *bench) measureSteadyLoad(ctx context.Context) error {
	measure := func(m mover) func() (move, error) {
		return func() (move, error) { return b.measureMove(ctx, m, b.linkWorkload(b.sizes.link), nil) }
	}
	runs, err := repeat(b, measure(decantMover))
	if err != nil {
		return err
	}
	latency, speed, losses := b.steadyFigures(decantMover.name, runs)
	b.table.addWithExtraMachines(1,
		latency.atMost(maxLatencyRatio, "×"), speed.atLeast(minFreeShare, "×"), losses.withTarget("0 and 0", losses.Value == 0),
		median(runs, func(m move) figure {
			return p99Ratio("Decant: p99 of the whole move, with changes of leader, against idle", m.upgradeLatency, m.idleLatency)
		}))
	if !b.baselines {
		return nil
	}

	unthrottled, err := repeat(b, measure(kafkaMover(0)))
	if err != nil {
		return err
	}
	baseLatency, baseSpeed, baseLosses := b.steadyFigures(kafkaMover(0).name, unthrottled)
	b.table.addWithExtraMachines(1, baseLatency, baseSpeed, baseLosses)

	var trials []trial
	for _, throttle := range b.throttlesToTry(steadyThrottles) {
		result, err := measure(kafkaMover(throttle))()
		if err != nil {
			return err
		}
		latency, speed, _ := b.steadyFigures("Search: "+kafkaMover(throttle).name, []move{result})
		b.table.addWithExtraMachines(1, latency, speed)
		trials = append(trials, trial{throttle, latency.Value, speed.Value >= minFreeShare, result})
		if latency.Value <= maxLatencyRatio || speed.Value < minFreeShare {
			break // a lower throttle would only be slower
		}
	}
	best := bestTrial(trials)
	throttled, err := repeat(b, measure(kafkaMover(best.throttle)), best.move)
	if err != nil {
		return err
	}
	baseLatency, baseSpeed, baseLosses = b.steadyFigures("Best fixed throttle: "+kafkaMover(best.throttle).name, throttled)
	b.table.addWithExtraMachines(1, baseLatency, baseSpeed, baseLosses, againstFixedThrottle("Decant: p99 while copying", latency, baseLatency))
	return nil
}

func (b *bench) steadyFigures(name string, runs []move) (latency, speed, losses figure) {
	latency = median(runs, func(m move) figure {
		return p99Ratio(name+": p99 while copying against idle", m.copying, m.idleLatency)
	})
	speed = median(runs, func(m move) figure {
		free := float64(share(b.sizes.link, 1-clientShare))
		return ratio(name+": copy rate against the bandwidth that clients leave free", m.copyRate()/mebibyte, free/mebibyte, "%.1f MiB/s")
	})
	return latency, speed, totalLosses(name, runs)
}

// againstFixedThrottle compares two ratios of p99 to idle. The result has a target only if the fixed throttle misses
// maxLatencyRatio.
func againstFixedThrottle(measure string, decant, fixed figure) figure {
	f := ratio(measure+" against the fixed throttle's", decant.Value, fixed.Value, "%.2f × idle")
	if f.Flaw = cmp.Or(decant.Flaw, fixed.Flaw); fixed.Value > maxLatencyRatio {
		return f.atMost(baselineMargin, "×")
	}
	return f
}

// throttlesToTry returns the rates for some parts of the link, unless the flag -fixed-throttle names one rate.
func (b *bench) throttlesToTry(parts []float64) (rates []lab.Rate) {
	if b.fixedThrottle > 0 {
		return []lab.Rate{b.fixedThrottle}
	}
	for _, part := range parts {
		rates = append(rates, share(b.sizes.link, part))
	}
	return rates
}

// trial is one step in the search for the best fixed throttle.
type trial struct {
	throttle     lab.Rate
	latencyRatio float64
	fastEnough   bool
	move         move
}

// bestTrial returns the highest throttle that meets the target for latency. If none does, it returns the one with the
// lowest latency, and prefers those that are fast enough.
func bestTrial(trials []trial) trial {
	without := func(unwanted func(trial) bool) []trial { return slices.DeleteFunc(slices.Clone(trials), unwanted) }
	if safe := without(func(t trial) bool { return t.latencyRatio > maxLatencyRatio }); len(safe) > 0 {
		return slices.MaxFunc(safe, func(a, b trial) int { return cmp.Compare(a.throttle, b.throttle) })
	}
	if fast := without(func(t trial) bool { return !t.fastEnough }); len(fast) > 0 {
		trials = fast
	}
	return slices.MinFunc(trials, func(a, b trial) int { return cmp.Compare(a.latencyRatio, b.latencyRatio) })
}
