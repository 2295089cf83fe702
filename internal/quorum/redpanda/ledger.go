package redpanda

import "slices"

// ledger is Redpanda's entry in a cluster's lock.
type ledger struct {
	// Rate is what Decant set, or zero.
	Rate int64 `json:"rate,omitempty"`
	// Before is nil if the property was at its default.
	Before *int64 `json:"before,omitempty"`
	// Lifted is the last Rate to have been restored. A lagging read may show it yet, and it must not pass for a person's.
	Lifted int64 `json:"lifted,omitempty"`
	// SteppedDown are the brokers whose maintenance flag is Decant's to clear, whether
	// Decant sets it or the chart's preStop hook does when Decant stops the broker.
	SteppedDown []int32 `json:"steppedDown,omitempty"`
}

func (l ledger) owns(id int32) bool { return slices.Contains(l.SteppedDown, id) }
