package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"time"
)

const (
	met    = "met"
	missed = "missed"

	kibibyte = 1 << 10
	mebibyte = 1 << 20
)

// figure is one line of the table. A figure that is only informational has no target.
type figure struct {
	Row           string  `json:"row"`
	ExtraMachines int     `json:"spareMachines"`
	Measure       string  `json:"measure"`
	Value         float64 `json:"value"`
	Measured      string  `json:"measured"`
	Target        string  `json:"target,omitempty"`
	Verdict       string  `json:"verdict,omitempty"`
	// Flaw says why the figure must not be published. A figure with a flaw meets no target.
	Flaw string `json:"flaw,omitempty"`
}

// ratio returns a figure that compares a value with a base. The format applies to both numbers.
func ratio(measure string, value, base float64, format string) figure {
	f := figure{Measure: measure, Measured: "no base to compare with"}
	if base > 0 {
		f.Value = value / base
		f.Measured = fmt.Sprintf("%.2f × ("+format+" against "+format+")", f.Value, value, base)
	}
	return f
}

func timeRatio(measure string, value, base time.Duration) figure {
	return ratio(measure, value.Seconds(), base.Seconds(), "%.1f s")
}

func amount(measure string, value float64, format string) figure {
	return figure{Measure: measure, Value: value, Measured: fmt.Sprintf(format, value)}
}

// atMost returns the figure with limit as its target. A value of zero misses the target, because it means that nothing
// was measured.
func (f figure) atMost(limit float64, unit string) figure {
	return f.withTarget(fmt.Sprintf("≤ %g %s", limit, unit), f.Value > 0 && f.Value <= limit)
}

func (f figure) atLeast(limit float64, unit string) figure {
	return f.withTarget(fmt.Sprintf("≥ %g %s", limit, unit), f.Value >= limit)
}

func (f figure) withTarget(target string, isMet bool) figure {
	f.Target, f.Verdict = target, missed
	if isMet && f.Flaw == "" {
		f.Verdict = met
	}
	return f
}

// table collects the figures.
type table struct {
	file    string
	row     string // the name of the benchmark that is running
	figures []figure
	saveErr error
}

// addWithExtraMachines adds figures to the table, and saves the table. extraMachines is the number of machines that the
// measured upgrade had outside its pool.
func (t *table) addWithExtraMachines(extraMachines int, figures ...figure) {
	for _, f := range figures {
		f.Row, f.ExtraMachines = t.row, extraMachines
		if f.Flaw != "" {
			f.Measured += "; not valid: " + f.Flaw
		}
		log.Printf("%s: %s: %s %s", f.Row, f.Measure, f.Measured, f.Verdict)
		t.figures = append(t.figures, f)
	}
	t.saveErr = t.save()
}

func (t *table) add(figures ...figure) { t.addWithExtraMachines(0, figures...) }

func (t *table) save() error {
	if t.file == "" {
		return nil
	}
	data, err := json.MarshalIndent(t.figures, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(t.file, append(data, '\n'), 0o644)
}

func (t *table) print(out io.Writer) {
	fmt.Fprintln(out, "| Row | Spare machines | Measure | Measured | Target | Verdict |\n|---|---|---|---|---|---|")
	for _, f := range t.figures {
		fmt.Fprintf(out, "| `%s` | %d | %s | %s | %s | %s |\n", f.Row, f.ExtraMachines, f.Measure, f.Measured, f.Target, f.Verdict)
	}
}
