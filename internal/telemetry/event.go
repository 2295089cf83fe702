package telemetry

import "time"

// Event is a line of a node's story, as `kubectl describe node` shows it.
type Event struct {
	Node string
	// ID is the same whichever worker tells of it, and however often. A node's ids sort in the order of its story.
	ID              string
	At              time.Time
	Warning         bool
	Reason, Message string
	// Upgrade and TraceID lead to the rest. The second is empty without a trace.
	Upgrade, TraceID string
}
