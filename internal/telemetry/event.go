package telemetry

import "time"

// Event is a Kubernetes Event on a node, as `kubectl describe node` shows it.
type Event struct {
	Node string
	// ID is deterministic, so that an Event that is recorded twice, even by different workers, is created once. The ids
	// of a node's Events sort in the order in which they happened.
	ID              string
	At              time.Time
	Warning         bool
	Reason, Message string
	// Upgrade and TraceID link the Event to its upgrade and trace. TraceID is empty if the upgrade is not traced.
	Upgrade, TraceID string
}
