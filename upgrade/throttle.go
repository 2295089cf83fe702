package upgrade

import "cmp"

// The values of Request.Throttle that are not rates.
const (
	// ThrottleAuto makes Decant pace the copying: it raises the rate while clients are well, and cuts the rate when they
	// are not.
	ThrottleAuto Rate = -1
	// ThrottleCluster leaves the cluster's own limit in force, if it has one.
	ThrottleCluster Rate = -2
)

var throttleKeywords = map[Rate]string{ThrottleAuto: "auto", ThrottleCluster: "cluster"}

// IsSetByDecant reports whether Decant sets a limit on the brokers under this throttle. It is false for zero, which is
// how the history of an upgrade that began before ThrottleAuto existed records the cluster's own limit.
func (r Rate) IsSetByDecant() bool { return r > 0 || r == ThrottleAuto }

// WithDefaultThrottle returns the request with ThrottleAuto in place of an omitted throttle. It is separate from
// WithDefaults, which is also applied to the requests of running upgrades, whose throttle must not change.
func (r Request) WithDefaultThrottle() Request {
	r.Throttle = cmp.Or(r.Throttle, ThrottleAuto)
	return r
}

// ThrottleCause is why the limit on copying has its current value. A program may rely on these strings.
type ThrottleCause string

// The causes that do not come from `throttle: auto`.
const (
	// ThrottleFixed means that the request gives the rate.
	ThrottleFixed ThrottleCause = "fixed"
)

// The causes that come from `throttle: auto`.
const (
	// ThrottleStarting means that the move has just begun, at a gentle rate.
	ThrottleStarting ThrottleCause = "starting"
	// ThrottleRaised means that Decant raised the rate, because clients are well.
	ThrottleRaised ThrottleCause = "raised"
	// ThrottleLowered means that Decant lowered the rate, because clients are not well or a signal stopped answering.
	ThrottleLowered ThrottleCause = "lowered"
	// ThrottleCeiling means that the rate has reached the throttle that the cluster already had.
	ThrottleCeiling ThrottleCause = "ceiling"
	// ThrottleFloor means that clients are not well, but that the move could not catch up with their writes at a lower
	// rate.
	ThrottleFloor ThrottleCause = "floor"
	// ThrottleLifted means that Decant sets no limit, because a partition is a copy short or a cloud's deadline is near.
	ThrottleLifted ThrottleCause = "lifted"
)
