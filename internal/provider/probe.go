package provider

import "context"

// AccessProber is a Provider that can test its credentials and settings without being given a machine.
type AccessProber interface {
	// Probe makes only read requests. It returns a Refusal if the cloud rejected a request or the settings cannot work.
	Probe(ctx context.Context) (ProbeResult, error)
}

// ProbeResult says what a probe checked, and what it could not check.
type ProbeResult struct {
	// Checked is a clause that says what succeeded, such as "read cluster main".
	Checked string
	// NotChecked names what only a real upgrade would test, such as the permission to delete machines.
	NotChecked string
	// Warnings describe settings that work, but may not do what the user intended.
	Warnings []string
}
