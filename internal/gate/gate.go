// Package gate says what Decant needs of a monitoring system that can hold an upgrade back.
package gate

import (
	"context"
	"fmt"
	"slices"
)

// Gate is asked before a disruption starts.
type Gate interface {
	// Firing describes the alerts that fire, as Summarize leaves them.
	// Only an empty list with no error means that the way is clear.
	Firing(ctx context.Context) ([]string, error)
}

const (
	maxAlerts            = 10
	maxDescriptionLength = 200
)

// Summarize sorts descriptions and bounds their number and length, since they go into a workflow's history.
// If some are left out, a last entry counts them.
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
