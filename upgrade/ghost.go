package upgrade

import (
	"slices"
	"strings"

	"github.com/decant/decant/internal/strictyaml"
)

const (
	// GhostsWorkflowName is the workflow type that removes a cluster's ghosts. It takes a GhostRemoval and returns a Status.
	GhostsWorkflowName = "RemoveGhosts"

	// SignalRemoveGhosts has an upgrade or a cleanup that stands still remove the ghosts of a cluster that it holds.
	// It takes a GhostRemoval. The work is followed and aborted under the id that GhostsUnder gives.
	SignalRemoveGhosts = "remove-ghosts"

	// HeldGhostsWorkflowName is the type of the child workflow that does that work.
	HeldGhostsWorkflowName = "RemoveGhostsUnderLock"
)

// GhostsID is the id of the removal of a cluster's ghosts, so that asking twice finds the first.
func GhostsID(cluster string) string { return "ghosts." + strings.ReplaceAll(cluster, "/", ".") }

// GhostsUnder is the id of the removal that the holder of a lock runs.
func GhostsUnder(holder string) string { return holder + ".ghosts" }

// Ghost is a member that its cluster still lists, and that no pod is known to be.
// Until it has a Successor it may merely be down.
type Ghost struct {
	// Cluster is namespace/name.
	Cluster string `json:"cluster"`
	ID      int32  `json:"id"`
	// Pod has the member's address now.
	Pod      string `json:"pod,omitempty"`
	Replicas int    `json:"replicas"`
	// Leaving is true if it is being decommissioned already.
	Leaving bool `json:"leaving,omitempty"`
	// Successor is the live member that the pod is proven to be.
	Successor *int32 `json:"successor,omitempty"`
	// Why is the proof of that, or else why there is none.
	Why string `json:"why"`
	// Blockers keep a proven ghost from being removed.
	Blockers []Blocker `json:"blockers,omitempty"`
	// Volumes are released ones that the pod once had, which may hold the ghost's data.
	Volumes []string `json:"volumes,omitempty"`
}

// Proven reports whether another member has taken the ghost's place.
func (g Ghost) Proven() bool { return g.Successor != nil }

// Removable reports whether the ghost is proven and nothing is in the way.
func (g Ghost) Removable() bool { return g.Proven() && len(g.Blockers) == 0 }

// GhostReport is what one cluster shows of its ghosts.
type GhostReport struct {
	// Cluster is namespace/name.
	Cluster string  `json:"cluster"`
	System  string  `json:"system"`
	Ghosts  []Ghost `json:"ghosts"`
	// Error is why the cluster could not be read. Nothing is then known of its ghosts.
	Error string `json:"error,omitempty"`
	// Limit says what this cluster cannot tell, however healthy it is.
	Limit string `json:"limit,omitempty"`
	// HeldBy is the id of the run that has the cluster's lock.
	HeldBy string `json:"heldBy,omitempty"`
}

// GhostRemoval asks for the ghosts of one cluster to be removed.
type GhostRemoval struct {
	// Cluster is namespace/name.
	Cluster string `json:"cluster"`
	// Brokers are the ids to remove. Without any, it is all that are proven.
	Brokers []int32 `json:"brokers,omitempty"`
	// By names the sender of the signal.
	By string `json:"by,omitempty"`
}

// ParseGhostRemoval reads JSON or YAML strictly. Its errors are InputErrors.
func ParseGhostRemoval(data []byte) (GhostRemoval, error) {
	var removal GhostRemoval
	if err := strictyaml.Unmarshal(data, &removal); err != nil {
		return removal, BadInput("bad request: %v", err)
	}
	if namespace, name, _ := strings.Cut(removal.Cluster, "/"); namespace == "" || name == "" {
		return removal, BadInput("bad request: cluster must be namespace/name, as `decant ghosts` shows it, and is %q", removal.Cluster)
	}
	if removal.Brokers != nil && len(removal.Brokers) == 0 {
		return removal, BadInput("bad request: brokers is empty; leave it out to remove every proven ghost")
	}
	removal.Brokers = slices.Compact(slices.Sorted(slices.Values(removal.Brokers)))
	return removal, nil
}
