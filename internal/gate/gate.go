// Package gate defines the interface to a monitoring system whose alerts can block an upgrade. Each implementation is a
// subpackage.
package gate

import (
	"context"
	"fmt"
	"slices"
)

// Gate is a source of alerts. Decant checks it before each disruptive step.
type Gate interface {
	// Firing describes the alerts that are firing, in the form that Summarize returns. A disruptive step may start only
	// if the list is empty and there is no error.
	Firing(ctx context.Context) ([]string, error)
}

const (
	maxAlerts            = 10
	maxDescriptionLength = 200
)

// Summarize sorts the descriptions of alerts and limits their number and length, because they are stored in a
// workflow's history. If it leaves some out, a last entry says how many.
func Summarize(descriptions []string) []string {
	sorted := slices.Compact(slices.Sorted(slices.Values(descriptions)))
	var summary []string
	for _, description := range sorted[:min(len(sorted), maxAlerts)] {
		if characters := []rune(description); len(characters) > maxDescriptionLength {
			description = string(characters[:maxDescriptionLength-1]) + "…"
		}
		summary = append(summary, description)
	}
	if len(sorted) > maxAlerts {
		summary = append(summary, fmt.Sprintf("and %d more", len(sorted)-maxAlerts))
	}
	return summary
}
