package upgrade

import (
	"slices"
	"strings"

	"github.com/decant/decant/internal/strictyaml"
)

const (
	// GhostsWorkflowName is the workflow type that removes ghost brokers. It takes a GhostRemoval and returns a Status.
	GhostsWorkflowName = "RemoveGhosts"

	// SignalRemoveGhosts asks an upgrade or a cleanup to remove the ghost brokers of a cluster that it has locked. The
	// upgrade or cleanup must be paused or blocked. The signal takes a GhostRemoval. To follow or abort the removal,
	// use the id that GhostsUnder returns.
	SignalRemoveGhosts = "remove-ghosts"

	// HeldGhostsWorkflowName is the type of the child workflow that SignalRemoveGhosts starts. The child removes the
	// ghost brokers under the lock that its parent holds.
	HeldGhostsWorkflowName = "RemoveGhostsUnderLock"
)

// GhostsID returns the workflow id for removing a cluster's ghost brokers. The id depends only on the cluster, so a
// repeated request finds the removal that is already running.
func GhostsID(cluster string) string { return "ghosts." + strings.ReplaceAll(cluster, "/", ".") }

// GhostsUnder returns the workflow id of the ghost removal that SignalRemoveGhosts starts. holder is the id of the
// upgrade or cleanup that has the cluster's lock, and that receives the signal.
func GhostsUnder(holder string) string { return holder + ".ghosts" }

// Ghost is a ghost broker: a broker id that its cluster still lists, but that no pod is known to run. If the Ghost has
// no Successor, the broker may be only temporarily down.
type Ghost struct {
	// Cluster is namespace/name.
	Cluster string `json:"cluster"`
	ID      int32  `json:"id"`
	// Pod is the pod that currently has the ghost's address.
	Pod      string `json:"pod,omitempty"`
	Replicas int    `json:"replicas"`
	// Leaving is true if the ghost is already being decommissioned.
	Leaving bool `json:"leaving,omitempty"`
	// Successor is the id of the live broker that Pod is proven to run in place of the ghost.
	Successor *int32 `json:"successor,omitempty"`
	// Why gives the evidence for Successor. If Successor is nil, Why says why Decant could not prove a successor.
	Why string `json:"why"`
	// Blockers keep the ghost from being removed although it has a Successor.
	Blockers []Blocker `json:"blockers,omitempty"`
	// Volumes are the PersistentVolumes in the phase Released that once belonged to Pod. They may still have the
	// ghost's data.
	Volumes []string `json:"volumes,omitempty"`
}

// Proven reports whether another member is proven to have replaced the ghost.
func (g Ghost) Proven() bool { return g.Successor != nil }

// Removable reports whether the ghost is proven and nothing blocks its removal.
func (g Ghost) Removable() bool { return g.Proven() && len(g.Blockers) == 0 }

// GhostReport lists the ghost brokers of one cluster.
type GhostReport struct {
	// Cluster is namespace/name.
	Cluster string  `json:"cluster"`
	System  string  `json:"system"`
	Ghosts  []Ghost `json:"ghosts"`
	// Error says why the cluster could not be read. If it is set, the cluster's ghosts are unknown.
	Error string `json:"error,omitempty"`
	// Limit says why Ghosts may be incomplete even if the cluster is healthy, for example because its Kafka version is
	// too old to list fenced brokers.
	Limit string `json:"limit,omitempty"`
	// HeldBy is the id of the run that has the cluster's lock.
	HeldBy string `json:"heldBy,omitempty"`
}

// GhostRemoval is a request to remove the ghost brokers of one cluster.
type GhostRemoval struct {
	// Cluster is namespace/name.
	Cluster string `json:"cluster"`
	// Brokers are the ids of the ghosts to remove. If it is left out, every proven ghost is removed.
	Brokers []int32 `json:"brokers,omitempty"`
	// By names the sender of the signal.
	By string `json:"by,omitempty"`
}

// ParseGhostRemoval reads a GhostRemoval from JSON or YAML, and rejects unknown fields. Its errors are InputErrors.
func ParseGhostRemoval(data []byte) (GhostRemoval, error) {
	var removal GhostRemoval
	if err := strictyaml.Unmarshal(data, &removal); err != nil {
		return removal, BadInput("bad request: %v", err)
	}
	if namespace, name, _ := strings.Cut(removal.Cluster, "/"); namespace == "" || name == "" {
		return removal, BadInput("bad request: cluster: %q is not namespace/name; run `decant ghosts` to see the clusters", removal.Cluster)
	}
	if removal.Brokers != nil && len(removal.Brokers) == 0 {
		return removal, BadInput("bad request: brokers is empty; leave it out to remove every proven ghost")
	}
	removal.Brokers = slices.Compact(slices.Sorted(slices.Values(removal.Brokers)))
	return removal, nil
}
