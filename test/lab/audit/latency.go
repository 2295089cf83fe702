package audit

import (
	"slices"
	"time"
)

// Latency summarizes the finished writes that began in some interval. A failed write counts with the time that it took
// to fail.
type Latency struct {
	Acked, Failed int
	P50, P99, Max time.Duration
}

type timedWrite struct {
	began  time.Time
	took   time.Duration
	failed bool
}

// Latency summarizes the writes that began at or after from, and before to.
func (t *Traffic) Latency(from, to time.Time) Latency {
	t.mu.Lock()
	defer t.mu.Unlock()
	var result Latency
	var times []time.Duration
	for _, write := range t.finishedWrites {
		if write.began.Before(from) || !write.began.Before(to) {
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
