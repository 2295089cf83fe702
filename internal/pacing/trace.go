package pacing

import (
	"math"
	"slices"

	"github.com/decant/decant/internal/model"
)

// maxSamples limits a trace, because it is stored in a workflow's history.
const maxSamples = 20

// AddSample appends a sample to a trace. If the trace is then too long, it drops the sample that changes the plot
// least.
func AddSample(trace []model.ThrottleSample, sample model.ThrottleSample) []model.ThrottleSample {
	if len(trace) > 0 && trace[len(trace)-1].Cause == sample.Cause {
		sample.Reason = ""
	}
	trace = append(trace, sample)
	if len(trace) <= maxSamples {
		return trace
	}
	least := 1
	for i := 2; i < len(trace)-1; i++ {
		if significance(trace, i) < significance(trace, least) {
			least = i
		}
	}
	switch dropped, next := trace[least], &trace[least+1]; next.Cause {
	case trace[least-1].Cause:
		next.Reason = ""
	case dropped.Cause:
		next.Reason = dropped.Reason
	}
	return slices.Delete(trace, least, least+1)
}

// significance is how long a sample is in force, weighted by how much it differs from the sample before.
func significance(trace []model.ThrottleSample, i int) float64 {
	before, sample := trace[i-1], trace[i]
	change := func(a, b float64) float64 { return math.Abs(a-b) / max(1, a, b) }
	weight := 0.1 + change(float64(before.Throttle), float64(sample.Throttle)) + change(float64(before.ResponseTime), float64(sample.ResponseTime))/2
	if sample.Cause != before.Cause {
		weight += 0.5
	}
	return weight * trace[i+1].At.Sub(sample.At).Seconds()
}
