package audit

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// Latency summarizes some finished writes. A failed write counts with the time that it took to fail.
type Latency struct {
	Acked, Failed int
	P50, P99, Max time.Duration
}

// Writes returns the number of writes behind the percentiles.
func (l Latency) Writes() int { return l.Acked + l.Failed }

// formatP99 returns the 99th percentile, such as "12.3ms", or "" without writes.
func (l Latency) formatP99() string {
	if l.Writes() == 0 {
		return ""
	}
	return l.P99.Round(100 * time.Microsecond).String()
}

type timedWrite struct {
	began  time.Time
	took   time.Duration
	failed bool
}

// writeLog has a producer's writes.
type writeLog struct {
	mu      sync.Mutex
	writes  []timedWrite
	pending map[*timedWrite]bool
}

// begin records that a write was due at some time. The caller calls finish with the write's outcome.
func (w *writeLog) begin(due time.Time) (finish func(error)) {
	write := &timedWrite{began: due}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.pending == nil {
		w.pending = map[*timedWrite]bool{}
	}
	w.pending[write] = true
	return func(err error) {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.pending, write)
		w.writes = append(w.writes, timedWrite{began: due, took: time.Since(due), failed: err != nil})
	}
}

// await waits for the writes that are in flight now.
func (w *writeLog) await(ctx context.Context) error {
	w.mu.Lock()
	inFlight := slices.Collect(maps.Keys(w.pending))
	w.mu.Unlock()
	return wait.PollUntilContextCancel(ctx, writeInterval, true, func(context.Context) (bool, error) {
		w.mu.Lock()
		defer w.mu.Unlock()
		return !slices.ContainsFunc(inFlight, func(write *timedWrite) bool { return w.pending[write] }), nil
	})
}

// Reset discards the writes that have finished so far.
func (w *writeLog) Reset() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.writes = nil
}

// Latency summarizes the writes that began at or after from, and before to.
func (w *writeLog) Latency(from, to time.Time) Latency {
	return w.latency(interval{from, to}.contains)
}

// latency summarizes the writes that began at a time that include accepts.
func (w *writeLog) latency(include func(began time.Time) bool) (result Latency) {
	w.mu.Lock()
	writes := w.writes // its elements never change, so the producer need not wait for the rest
	w.mu.Unlock()
	var times []time.Duration
	for _, write := range writes {
		if !include(write.began) {
			continue
		}
		times = append(times, write.took)
		if write.failed {
			result.Failed++
		} else {
			result.Acked++
		}
	}
	if len(times) > 0 {
		slices.Sort(times)
		percentile := func(p int) time.Duration { return times[(len(times)*p-1)/100] }
		result.P50, result.P99, result.Max = percentile(50), percentile(99), percentile(100)
	}
	return result
}

// Latency summarizes the writes that began in an interval, and in one of the given phases if any is given. Those are
// the writes of the Load if there is one, and otherwise the auditor's own.
func (a *Auditor) Latency(from, to time.Time, phases ...Phase) Latency {
	log := a.timedWrites()
	timeline := a.Timeline()
	return log.latency(func(began time.Time) bool {
		return interval{from, to}.contains(began) && (len(phases) == 0 || slices.Contains(phases, timeline.PhaseAt(began)))
	})
}

// AwaitWrites waits until the writes that Latency covers, and that are in flight now, have succeeded or failed. Without
// that, the slowest writes of an interval that has just ended would be missing from its latency.
func (a *Auditor) AwaitWrites(ctx context.Context) error { return a.timedWrites().await(ctx) }

func (a *Auditor) timedWrites() *writeLog {
	switch {
	case a.Load != nil:
		return &a.Load.writeLog
	case a.traffic != nil:
		return &a.traffic.log
	}
	return &writeLog{}
}

// reportLatency fills in the report's percentiles.
func (a *Auditor) reportLatency(report *Report) {
	now := time.Now()
	report.ProduceP99 = a.Latency(time.Time{}, now).formatP99()
	report.ProduceWrites = map[Phase]int{}
	for phase, p99 := range map[Phase]*string{
		Idle: &report.ProduceP99Idle, Moving: &report.ProduceP99Moving,
		LeaderChange: &report.ProduceP99LeaderChange, Starting: &report.ProduceP99Starting,
	} {
		latency := a.Latency(time.Time{}, now, phase)
		*p99, report.ProduceWrites[phase] = latency.formatP99(), latency.Writes()
	}
}
