package model

import (
	"time"

	"github.com/decant/decant/upgrade"
)

// ThrottleTrace is how the throttle of a cluster changed while one activity ran. It is a part of the activity's result,
// from which the report reads it. No workflow uses it or passes it on.
type ThrottleTrace struct {
	// Cluster is the cluster's namespace/name.
	Cluster string           `json:"cluster"`
	Samples []ThrottleSample `json:"samples"`
}

// ThrottleSample is the throttle from a moment until the next sample. Its fields mean the same as those of
// upgrade.Progress.
type ThrottleSample struct {
	At           time.Time             `json:"at"`
	Throttle     upgrade.Bytes         `json:"throttle,omitempty"`
	Cause        upgrade.ThrottleCause `json:"cause"`
	ResponseTime upgrade.Duration      `json:"responseTime,omitempty"`
	// Reason is empty if the cause is the same as in the sample before.
	Reason string `json:"reason,omitempty"`
}
