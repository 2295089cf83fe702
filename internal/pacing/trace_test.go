package pacing

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

func TestALongTraceStaysShortAndKeepsALongDipWithItsReason(t *testing.T) {
	var trace []model.ThrottleSample
	start := time.Now()
	for i := range 1000 {
		sample := model.ThrottleSample{At: start.Add(time.Duration(i) * Interval), Throttle: upgrade.Bytes(100 + i%3), Cause: upgrade.ThrottleRaised, Reason: "well"}
		if i >= 400 && i < 500 {
			sample.Throttle, sample.Cause, sample.Reason = 1, upgrade.ThrottleFloor, "a gate"
		}
		trace = AddSample(trace, sample)
	}
	require.Len(t, trace, maxSamples)
	assert.Equal(t, start.Add(999*Interval), trace[maxSamples-1].At)
	explained := lists.Filter(trace, func(s model.ThrottleSample) bool { return s.Reason != "" })
	assert.Equal(t, []string{"well", "a gate", "well"}, lists.Map(explained, func(s model.ThrottleSample) string { return s.Reason }))
	assert.WithinDuration(t, start.Add(400*Interval), explained[1].At, 10*Interval)
}
