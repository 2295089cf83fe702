package main

import (
	"context"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
)

// The units in which BenchmarkPlan reports.
const (
	timeUnit    = "ns/op"
	heapUnit    = "peak-heap-MiB"
	payloadUnit = "payload-KiB"
)

// measurePlanning runs the Go benchmark BenchmarkPlan, and reports how the cost of a plan grows with the number of
// partitions.
func (b *bench) measurePlanning(ctx context.Context) error {
	output, err := exec.CommandContext(ctx, "go", "test", "-run", "^$", "-bench", "BenchmarkPlan", "./internal/plan").CombinedOutput()
	if err != nil {
		return fmt.Errorf("BenchmarkPlan: %w\n%s", err, output)
	}
	small, err := metricsOf(string(output), 10_000)
	if err != nil {
		return err
	}
	large, err := metricsOf(string(output), 100_000)
	if err != nil {
		return err
	}
	b.table.add(
		ratio("Time, 100,000 partitions against 10,000", large[timeUnit]/1e6, small[timeUnit]/1e6, "%.0f ms").atMost(15, "×"),
		amount("Peak heap", large[heapUnit], "%.0f MiB").atMost(256, "MiB"),
		amount("The largest payload", large[payloadUnit], "%.1f KiB").atMost(512, "KiB"),
	)
	return nil
}

// metricsOf parses the output of BenchmarkPlan. It returns the metrics, by unit, of the case with this number of
// partitions.
func metricsOf(output string, partitions int) (map[string]float64, error) {
	for line := range strings.Lines(output) {
		fields := strings.Fields(line)
		if len(fields) < 4 || !strings.HasPrefix(fields[0], "BenchmarkPlan") || !containsNumber(fields[0], partitions) {
			continue
		}
		metrics := map[string]float64{}
		for i := 2; i+1 < len(fields); i += 2 {
			if value, err := strconv.ParseFloat(fields[i], 64); err == nil {
				metrics[fields[i+1]] = value
			}
		}
		for _, unit := range []string{timeUnit, heapUnit, payloadUnit} {
			if _, found := metrics[unit]; !found {
				return nil, fmt.Errorf("BenchmarkPlan reports no %s: %s", unit, line)
			}
		}
		return metrics, nil
	}
	return nil, fmt.Errorf("BenchmarkPlan has no result for %d partitions:\n%s", partitions, output)
}

func containsNumber(name string, number int) bool {
	for digits := range strings.FieldsFuncSeq(name, func(r rune) bool { return r < '0' || r > '9' }) {
		if digits == strconv.Itoa(number) {
			return true
		}
	}
	return false
}
