package redpanda

import "slices"

// undoEntries is what this adapter stores in the undo log. Some JSON keys differ from their fields' names. Stored undo
// logs use those keys, so they must not change.
type undoEntries struct {
	rateChange
	// InMaintenance are the brokers that Decant must take out of maintenance mode. Either Decant puts a broker into
	// that mode, or the chart's preStop hook does when Decant stops the broker.
	InMaintenance []int32 `json:"steppedDown,omitempty"`
	// AvailabilityTimeout stays raised until RestoreLeadership has been called for every broker in Stopped.
	AvailabilityTimeout propertyChange `json:"availabilityTimeout,omitzero"`
	Stopped             []int32        `json:"away,omitempty"`
}

// propertyChange records Decant's change to a cluster property.
type propertyChange struct {
	// Set is the value that Decant set, or zero once the earlier value has been restored.
	Set int64 `json:"set,omitempty"`
	// Before is nil if the property was at its default.
	Before *int64 `json:"before,omitempty"`
	// Restored is the last value that Decant set and has since undone. A stale read may still show that value, which
	// must not be mistaken for a user's value.
	Restored int64 `json:"lifted,omitempty"`
}

// rateChange is the throttle's propertyChange, with the JSON keys that stored undo logs have.
type rateChange struct {
	Set      int64  `json:"rate,omitempty"`
	Before   *int64 `json:"before,omitempty"`
	Restored int64  `json:"lifted,omitempty"`
}

func (u *undoEntries) rate() *propertyChange { return (*propertyChange)(&u.rateChange) }

func (u *undoEntries) ownsMaintenance(id int32) bool { return slices.Contains(u.InMaintenance, id) }
