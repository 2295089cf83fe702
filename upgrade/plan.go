package upgrade

// Plan is what an upgrade would do, decided from the state of one moment.
// The run decides again before each node.
type Plan struct {
	// Nodes are in the order in which they go.
	Nodes []NodePlan `json:"nodes"`
	// Blockers must all clear before anything is changed.
	Blockers []Blocker `json:"blockers"`
	// Notes are worth knowing and stop nothing.
	Notes []string `json:"notes,omitempty"`
	// Fingerprint identifies the exact nodes that the plan is for.
	Fingerprint string `json:"fingerprint"`
}

// Blocked reports whether anything is in the way.
func (p Plan) Blocked() bool { return len(p.Blockers) > 0 }

// NodePlan is what happens to one node.
type NodePlan struct {
	Name string `json:"name"`
	// Broker is nil for a plain node.
	Broker *BrokerPlan `json:"broker,omitempty"`
	// Evictions counts the pods to evict, the broker aside.
	Evictions int `json:"evictions"`
	// Steps are the steps that the node goes through.
	Steps []Step `json:"steps"`
}

// BrokerPlan is what happens to the broker on a node.
type BrokerPlan struct {
	// Cluster is namespace/name.
	Cluster string `json:"cluster"`
	System  string `json:"system"`
	Pod     string `json:"pod"`
	// ID is nil while the broker has not said who it is.
	ID   *int32 `json:"id,omitempty"`
	Rack string `json:"rack,omitempty"`
	// KeepsDisk is true for a network disk: the broker restarts elsewhere and nothing is copied.
	KeepsDisk bool `json:"keepsDisk,omitempty"`
	// Replicas and Bytes are what moves off.
	Replicas int   `json:"replicas"`
	Bytes    Bytes `json:"bytes"`
	// DeletesClaims names the node-bound claims to delete.
	DeletesClaims []string `json:"deletesClaims,omitempty"`
	// SurgeBrokers counts the temporary brokers to add first, and SurgeMachines the machines to add for them.
	SurgeBrokers  int `json:"surgeBrokers"`
	SurgeMachines int `json:"surgeMachines"`
}

// Blocker is something in the way, and what a person can do about it.
type Blocker struct {
	Reason Reason `json:"reason"`
	// Subject is the node, pod, cluster or provider concerned.
	Subject string `json:"subject"`
	Message string `json:"message"`
	Fix     string `json:"fix"`
	// Upgrade is the id of the other upgrade, where the reason is in-progress.
	Upgrade string `json:"upgrade,omitempty"`
}

func (b Blocker) String() string { return b.Subject + ": " + b.Message }

// Reason is the kind of a Blocker, for programs to match.
type Reason string

// The reasons. docs/blocked.md explains each.
const (
	ReasonInProgress        Reason = "in-progress"
	ReasonUnreachable       Reason = "unreachable"
	ReasonUnhealthy         Reason = "unhealthy"
	ReasonIdentity          Reason = "identity"
	ReasonVoter             Reason = "voter"
	ReasonFoundsNewCluster  Reason = "founds-new-cluster"
	ReasonReplicationFactor Reason = "replication-factor"
	ReasonRacks             Reason = "racks"
	ReasonDiskSpace         Reason = "disk-space"
	ReasonNowhereToSchedule Reason = "nowhere-to-schedule"
	ReasonSurge             Reason = "surge"
	ReasonVolume            Reason = "volume"
	ReasonLayout            Reason = "layout"
	ReasonBarePod           Reason = "bare-pod"
	ReasonLocalData         Reason = "local-data"
	ReasonStalled           Reason = "stalled"
	ReasonEviction          Reason = "eviction"
	ReasonProvider          Reason = "provider"
	ReasonInterference      Reason = "interference"
	ReasonOverdue           Reason = "overdue"
)
