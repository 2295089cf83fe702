package upgrade

// Run identifies one run of an upgrade. The run's locks and annotations carry the same two values.
type Run struct {
	Upgrade string `json:"upgrade"`
	// Run is unique even between Temporal servers.
	Run string `json:"run"`
}

// Leftovers are the locks, cordons and surge brokers of one run. Once the run has ended, they need a cleanup.
type Leftovers struct {
	Run
	// Running is true if Temporal reports that the run is still in progress, so that it needs no cleanup.
	Running bool `json:"running,omitempty"`
	// Nodes are the nodes that the run has locked. Cordoned lists the nodes that the run has also cordoned.
	Nodes    []string `json:"nodes,omitempty"`
	Cordoned []string `json:"cordoned,omitempty"`
	// Clusters are locked by the run, and may still have its replica moves, throttles and maintenance flags.
	Clusters []string `json:"clusters,omitempty"`
	// SurgeBrokers are pods, as namespace/name.
	SurgeBrokers []string `json:"surgeBrokers,omitempty"`
}
