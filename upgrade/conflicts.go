package upgrade

// Rival is a conflicting controller: another controller that acts on the same nodes or brokers as the upgrade.
type Rival struct {
	Kind RivalKind `json:"kind"`
	// Subject is the object in which Decant found the controller.
	Subject string `json:"subject"`
	// Cluster is the namespace/name of the cluster, if the controller acts on brokers.
	Cluster  string        `json:"cluster,omitempty"`
	Handling RivalHandling `json:"handling"`
	// Detail says how Decant pauses the controller, or why Decant does not.
	Detail string `json:"detail"`
}

// RivalKind is the kind of a Rival, for programs to match.
type RivalKind string

// The kinds of conflicting controller. docs/reference/conflicting-controllers.md explains each kind.
const (
	RivalClusterAutoscaler RivalKind = "cluster-autoscaler"
	RivalKarpenter         RivalKind = "karpenter"
	RivalRedpandaOperator  RivalKind = "redpanda-operator"
	RivalConfluentOperator RivalKind = "confluent-operator"
	RivalPVCUnbinder       RivalKind = "pvc-unbinder"
	RivalDecommissioner    RivalKind = "decommissioner"
	RivalCruiseControl     RivalKind = "cruise-control"
	RivalConfluentBalancer RivalKind = "confluent-self-balancing"
)

// RivalHandling is what Decant does about a conflicting controller.
type RivalHandling string

// The values of RivalHandling.
const (
	RivalHeldOff  RivalHandling = "held-off" // Decant keeps the controller from acting until the upgrade ends
	RivalBlocks   RivalHandling = "blocks"   // the controller would interfere, and Decant cannot stop it
	RivalHarmless RivalHandling = "harmless" // the upgrade does nothing that the controller reacts to
)
