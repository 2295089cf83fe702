package activities

// AutoThrottle is what `throttle: auto` needs to know about the upgrade.
type AutoThrottle struct {
	// Gates name the gates in the worker's configuration that slow a move while they fire.
	Gates []string `json:"gates,omitempty"`
	// UnderDeadline is true if a cloud will remove the node at a deadline, whether or not the node is empty.
	UnderDeadline bool `json:"underDeadline,omitempty"`
}
