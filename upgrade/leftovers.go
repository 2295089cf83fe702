package upgrade

// Run identifies one run of an upgrade, by the upgrade's id and a run id. The run's locks and annotations store both
// ids.
type Run struct {
	Upgrade string `json:"upgrade"`
	// Run is the Temporal run id with which the workflow first started. Unlike the upgrade's id, it is never reused,
	// even on another Temporal server.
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
	// Clusters are the clusters that the run has locked. They may still have replica moves, throttles and brokers in
	// maintenance mode from the run.
	Clusters []string `json:"clusters,omitempty"`
	// SurgeBrokers are pods, as namespace/name.
	SurgeBrokers []string `json:"surgeBrokers,omitempty"`
}
