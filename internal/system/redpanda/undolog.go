package redpanda

import "slices"

// undoEntries is Redpanda's entry in a cluster's lock.
type undoEntries struct {
	rateChange
	// InMaintenance are the brokers whose maintenance flag is Decant's to clear, whether
	// Decant sets it or the chart's preStop hook does when Decant stops the broker.
	InMaintenance []int32 `json:"steppedDown,omitempty"`
	// AvailabilityTimeout stays raised until each of the brokers in Away has stepped up.
	AvailabilityTimeout propertyChange `json:"availabilityTimeout,omitzero"`
	Stopped             []int32        `json:"away,omitempty"`
}

// propertyChange is what Decant has done to a cluster property.
type propertyChange struct {
	// Set is Decant's value, or zero once that has been restored.
	Set int64 `json:"set,omitempty"`
	// Before is nil if the property was at its default.
	Before *int64 `json:"before,omitempty"`
	// Restored is the last value to have been restored. A lagging read may show it yet, and it must not pass for a person's.
	Restored int64 `json:"lifted,omitempty"`
}

// rateChange is the throttle's propertyChange, under the keys that stored ledgers have.
type rateChange struct {
	Set      int64  `json:"rate,omitempty"`
	Before   *int64 `json:"before,omitempty"`
	Restored int64  `json:"lifted,omitempty"`
}

func (u *undoEntries) rate() *propertyChange { return (*propertyChange)(&u.rateChange) }

func (u *undoEntries) ownsMaintenance(id int32) bool { return slices.Contains(u.InMaintenance, id) }
