package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/decant/decant/test/lab/audit"
)

func TestAMedianMeetsNoTargetIfAnyRunHadTooFewWrites(t *testing.T) {
	idle := audit.Latency{Acked: minWrites, P99: 10 * time.Millisecond}
	runs := []audit.Latency{
		{Acked: minWrites, P99: 90 * time.Millisecond}, {Acked: minWrites, P99: 12 * time.Millisecond}, {Acked: minWrites, P99: 15 * time.Millisecond},
	}
	judge := func() figure {
		return median(runs, func(run audit.Latency) figure { return p99Ratio("p99", run, idle) }).atMost(2, "×")
	}
	assert.Equal(t, "1.50 × (15.0 ms against 10.0 ms), from 5000 and 5000 writes; median of 9, 1.2, 1.5", judge().Measured)
	assert.Equal(t, met, judge().Verdict)
	runs[1].Acked--
	assert.Equal(t, missed, judge().Verdict)
}

func TestTheBestFixedThrottle(t *testing.T) {
	trials := []trial{
		{throttle: 10, latencyRatio: 9, fastEnough: true}, {throttle: 9, latencyRatio: 7, fastEnough: true},
		{throttle: 8, latencyRatio: 4}, {throttle: 7, latencyRatio: 2}, {throttle: 6, latencyRatio: 1.5},
	}
	assert.EqualValues(t, 7, bestTrial(trials).throttle, "the highest that meets the target for latency")
	assert.EqualValues(t, 9, bestTrial(trials[:3]).throttle, "the lowest latency among those that are fast enough")
	assert.EqualValues(t, 8, bestTrial(trials[2:3]).throttle)
}
