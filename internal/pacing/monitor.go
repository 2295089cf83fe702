package pacing

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/upgrade"
)

const (
	// growthWindow is the time over which the rates of copying and writing are averaged. Kafka enforces a throttle over
	// about the same time, and copies in bursts within it.
	growthWindow = 10 * time.Second
	// minProbes is how many probes of a broker make a median that one slow probe cannot move.
	minProbes = 3
	// recoveryPatience is how long a cut gets to bring a replica back in sync, before the limit is lifted to copy it.
	recoveryPatience = 30 * time.Second
)

// Monitor collects one activity's readings of a cluster. It is only a cache: a new Monitor knows enough after Interval.
type Monitor struct {
	load     observed.Load
	loadedAt time.Time
	growths  []growth
	// shrunk is true if more partitions are under-replicated than at the reading before.
	shrunk bool
	// delayingSince is when the limit began to delay a recovery, or zero if it does not.
	delayingSince time.Time

	// latencies and failures are the results of each broker's probes since probingSince.
	latencies    map[int32][]observed.Latency
	failures     map[int32]int
	probingSince time.Time
}

// growth is how many bytes were copied and written between two readings, by the broker whose limit they count against.
type growth struct {
	from, to        time.Time
	copied, written map[int32]int64
}

// AddLoad records a reading of the cluster.
func (m *Monitor) AddLoad(at time.Time, load observed.Load) {
	if !m.loadedAt.IsZero() {
		m.shrunk = m.shrunk || load.UnderReplicated > m.load.UnderReplicated
		m.growths = append(m.growths, growthBetween(m.load, load, m.loadedAt, at))
		for len(m.growths) > 1 && at.Sub(m.growths[0].from) > windowFor(load) {
			m.growths = m.growths[1:]
		}
	}
	if !load.LimitDelaysRecovery {
		m.delayingSince = time.Time{}
	} else if m.delayingSince.IsZero() {
		m.delayingSince = at
	}
	m.load, m.loadedAt = load, at
}

// windowFor returns the time over which rates are averaged. Cached sizes grow in steps, so it must cover several of those.
func windowFor(load observed.Load) time.Duration { return max(growthWindow, 4*load.SizesCachedFor) }

func growthBetween(before, after observed.Load, from, to time.Time) growth {
	type key struct {
		observed.PartitionID
		broker int32
	}
	earlier, wasCopying := map[key]observed.ThrottledReplica{}, map[int32]bool{}
	for _, replica := range before.Throttled {
		earlier[key{replica.PartitionID, replica.LimitedBy}], wasCopying[replica.LimitedBy] = replica, true
	}
	g := growth{from: from, to: to, copied: map[int32]int64{}, written: map[int32]int64{}}
	for _, replica := range after.Throttled {
		id := key{replica.PartitionID, replica.LimitedBy}
		if was, found := earlier[id]; found {
			// A log shrinks when retention deletes a segment, which says nothing about the rates.
			g.copied[id.broker] += max(0, replica.Bytes-was.Bytes)
			g.written[id.broker] += max(0, replica.LeaderBytes-was.LeaderBytes)
		} else if wasCopying[id.broker] {
			g.copied[id.broker] += replica.Bytes // this move has begun since
		}
		delete(earlier, id)
	}
	for id, finished := range earlier {
		g.copied[id.broker] += max(0, finished.LeaderBytes-finished.Bytes)
	}
	return g
}

// AddProbe records the result of one probe of a broker. err is not nil if the broker did not answer.
func (m *Monitor) AddProbe(at time.Time, broker int32, latency observed.Latency, err error) {
	if m.latencies == nil {
		m.latencies, m.failures, m.probingSince = map[int32][]observed.Latency{}, map[int32]int{}, at
	}
	if err != nil {
		m.failures[broker]++
	} else {
		m.latencies[broker] = append(m.latencies[broker], latency)
	}
}

// TakeSignals returns the signals. Once the probes are enough to judge, it also starts to collect new ones.
func (m *Monitor) TakeSignals(at time.Time) Signals {
	signals := Signals{
		At: at, DownBrokers: m.load.DownBrokers, UnderReplicated: m.load.UnderReplicated, Ceiling: m.load.Ceiling,
		LimitDelaysRecovery: !m.delayingSince.IsZero() && at.Sub(m.delayingSince) >= recoveryPatience,
	}
	if m.latencies == nil || at.Sub(m.probingSince) < Interval*3/4 || len(m.growths) == 0 {
		return signals
	}
	for _, broker := range slices.Sorted(maps.Keys(m.failures)) {
		if m.failures[broker] > len(m.latencies[broker]) {
			signals.IsMeasured, signals.Symptom = true, fmt.Sprintf("broker %d does not answer", broker)
		}
	}
	for _, broker := range slices.Sorted(maps.Keys(m.latencies)) {
		latencies := m.latencies[broker]
		slices.SortFunc(latencies, func(a, b observed.Latency) int { return cmp.Compare(a.Total(), b.Total()) })
		signals.IsMeasured = signals.IsMeasured || len(latencies) >= minProbes
		if median := latencies[len(latencies)/2]; median.Total() > signals.Latency.Total() {
			signals.Latency, signals.SlowestBroker = median, broker
		}
	}
	if !signals.IsMeasured {
		return signals
	}
	if m.shrunk {
		signals.Symptom = "replicas have fallen out of sync"
	}
	copied := func(g growth) map[int32]int64 { return g.copied }
	written := func(g growth) map[int32]int64 { return g.written }
	// One step of cached sizes may be the growth of all of SizesCachedFor, however recently the readings began.
	window, leastSpan := windowFor(m.load), m.load.SizesCachedFor
	signals.CopyRate, signals.WriteRate = m.highestRate(window, leastSpan, copied), m.highestRate(window, leastSpan, written)
	signals.LatestCopyRate = m.highestRate(Interval*3/4, 0, copied)
	m.latencies, m.shrunk = nil, false
	return signals
}

// highestRate returns the highest of the brokers' rates over about the given time.
func (m *Monitor) highestRate(window, leastSpan time.Duration, bytesOf func(growth) map[int32]int64) upgrade.Rate {
	var span time.Duration
	var highest int64
	totals := map[int32]int64{}
	for _, g := range slices.Backward(m.growths) {
		for broker, bytes := range bytesOf(g) {
			totals[broker] += bytes
			highest = max(highest, totals[broker])
		}
		if span += g.to.Sub(g.from); span >= window {
			break
		}
	}
	return upgrade.Rate(float64(highest) / max(span, leastSpan, time.Millisecond).Seconds())
}
