package upgrade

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
