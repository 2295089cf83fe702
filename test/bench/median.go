package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/decant/decant/test/lab/audit"
)

// minWrites is the fewest writes from which a p99 may be published.
const minWrites = 5000

// repeat calls measure until there are as many results as the flag -repeats asks for, including the earlier ones.
func repeat[Result any](b *bench, measure func() (Result, error), earlier ...Result) ([]Result, error) {
	results := earlier
	for len(results) < b.repeats {
		result, err := measure()
		if err != nil {
			return nil, err
		}
		results = append(results, result)
	}
	return results, nil
}

// median computes a figure for each run, and returns the one with the median value. Of an even number of runs it
// returns the higher of the two in the middle. A flaw in any run's figure is a flaw of the result.
func median[Result any](runs []Result, of func(Result) figure) figure {
	var figures []figure
	var values []string
	flaw := ""
	for _, run := range runs {
		f := of(run)
		figures, values, flaw = append(figures, f), append(values, fmt.Sprintf("%.3g", f.Value)), cmp.Or(flaw, f.Flaw)
	}
	slices.SortFunc(figures, func(a, b figure) int { return cmp.Compare(a.Value, b.Value) })
	middle := figures[len(figures)/2]
	if middle.Flaw = flaw; len(runs) > 1 {
		middle.Measured += "; median of " + strings.Join(values, ", ")
	}
	return middle
}

// p99Ratio compares the p99 of some writes with that of others.
func p99Ratio(measure string, writes, base audit.Latency) figure {
	f := ratio(measure, milliseconds(writes.P99), milliseconds(base.P99), "%.1f ms")
	f.Measured += fmt.Sprintf(", from %d and %d writes", writes.Writes(), base.Writes())
	if min(writes.Writes(), base.Writes()) < minWrites {
		f.Flaw = fmt.Sprintf("fewer than %d writes", minWrites)
	}
	return f
}

func milliseconds(d time.Duration) float64 { return 1000 * d.Seconds() }

// totalLosses adds up the lost records and failed writes of all runs, because a median could hide one.
func totalLosses[Result interface{ losses() audit.Report }](name string, runs []Result) figure {
	var total measurement
	for _, run := range runs {
		total.report.Add(run.losses())
	}
	return total.lossFigure(name)
}

func (m measurement) losses() audit.Report { return m.report }
