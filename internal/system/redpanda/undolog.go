package redpanda

import "slices"

// undoEntries is what this package stores in the undo log. Some JSON keys differ from their fields' names, and must not
// change, because existing undo logs use those keys.
type undoEntries struct {
	throttleChange
	// EarlierRates are the rates that Decant set before the one in throttleChange. A stale read or a late write may still
	// show one of them.
	EarlierRates []int64 `json:"earlierRates,omitempty"`
	// IsPaced is true if the rate is that of `throttle: auto`, which must not outlast the failure of a broker.
	IsPaced bool `json:"paced,omitempty"`
	// DefaultRate is the rate that was in force before Decant's, if that was Redpanda's default.
	DefaultRate int64 `json:"defaultRate,omitempty"`
	// InMaintenance are the brokers that Decant must take out of maintenance mode. Such a broker was put into that mode
	// either by Decant, or by the chart's preStop hook when Decant stopped the broker.
	InMaintenance []int32 `json:"steppedDown,omitempty"`
	// AvailabilityTimeout records that DelayRecovery raised availabilityTimeoutProperty, so that Redpanda does not move
	// a stopped broker's replicas. RestoreLeadership restores it once every broker in RecoveryDelayedFor is back.
	AvailabilityTimeout propertyChange `json:"availabilityTimeout,omitzero"`
	RecoveryDelayedFor  []int32        `json:"away,omitempty"`
	// Hold records that Decant holds the partition balancer off.
	Hold balancerHold `json:"balancerHold,omitzero"`
}

// propertyChange records Decant's change to a cluster property.
type propertyChange struct {
	// Applied is the value that Decant set, or zero once the earlier value has been restored.
	Applied int64 `json:"set,omitempty"`
	// Before is the property's earlier value, or nil if the property was at its default.
	Before *int64 `json:"before,omitempty"`
	// LastUndone is the last value that Decant set and has since undone. A stale read may still show that value, and
	// Decant must not mistake it for a value that a user has set.
	LastUndone int64 `json:"lifted,omitempty"`
}

// throttleChange is the propertyChange for the throttle on replica moves. It is a separate type only because existing undo
// logs use another JSON key for Applied.
type throttleChange struct {
	Applied    int64  `json:"rate,omitempty"`
	Before     *int64 `json:"before,omitempty"`
	LastUndone int64  `json:"lifted,omitempty"`
}

func (u *undoEntries) mustEndMaintenance(id int32) bool { return slices.Contains(u.InMaintenance, id) }
