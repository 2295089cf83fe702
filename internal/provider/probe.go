package provider

import "context"

// Prober is a Provider that can try its credentials and settings with no machine in mind.
type Prober interface {
	// Probe only reads. It returns a Refusal if the provider answered, and the answer was no.
	Probe(ctx context.Context) (ProbeResult, error)
}

// ProbeResult are what a probe showed, and what it could not.
type ProbeResult struct {
	Checked, NotChecked string
	// Warnings are settings that work now, and may not do what was meant.
	Warnings []string
}
