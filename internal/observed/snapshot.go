package observed

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// Snapshot is everything that a decision reads.
type Snapshot struct {
	inventory.Objects
	Clusters []*DiscoveredCluster
	// Locks maps a node's name, or a cluster's namespace/name, to the other upgrade that holds it.
	Locks map[string]string
	// Run is this upgrade. The kinds of workload find its surge brokers by the annotations that name it.
	Run upgrade.Run
	// Unfinished are the nodes that this upgrade has yet to finish.
	Unfinished sets.Set[string]
	// Stopped are the nodes on which this upgrade has come as far as stopping the members.
	Stopped map[string]bool
	// Retiring are the StatefulSets, as namespace/name, whose brokers give way to those of another.
	Retiring []string
	// Rebuilds are what people have asked for, and Testimony is, by node, the word on the machines of those that are down.
	Rebuilds      model.Rebuilds
	MachineStates map[string]MachineState
	// DeletedNodes names the nodes that are only stand-ins.
	DeletedNodes []string
	// Rebuilding is set while a node is decided out of turn.
	Rebuilding *model.RebuildTarget
	// NodeLimits are what an autoscaler has declared, by the name of the node. They are valid only if NodeLimitsErr is nil.
	NodeLimits    map[string]NodeLimits
	NodeLimitsErr error

	Estimates      Estimates
	MachineAction  model.MachineAction
	MinFreePercent int
	// HasStateReader is true if some provider can say of a machine that somebody else has removed that it is gone.
	HasStateReader bool
	// LooksLikeMember reports whether a pod is, or looks like, a broker or a voter. Without it, any StatefulSet's may be.
	LooksLikeMember func(*corev1.Pod) bool
	// Format1Defaults is true in a run that began before plans named other workloads' data. There every emptyDir
	// on disk blocks, the data of DaemonSet and static pods does not, and no other workload's PVC is deleted.
	Format1Defaults bool
}

// InProgressBlocker words the refusal of a node or cluster that another upgrade holds.
func InProgressBlocker(subject, holder string) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonInProgress, Subject: subject, Upgrade: holder,
		Message: "it is held by upgrade " + holder,
		Fix:     fmt.Sprintf("`decant status %s` shows whether it still runs. If it does, wait for it, or abort it. If it has ended, run `decant cleanup %[1]s`.", upgrade.ShellWord(holder)),
	}
}

// ClusterOf finds a cluster that is known to be in the snapshot.
func (s Snapshot) ClusterOf(ref model.ClusterRef) *DiscoveredCluster {
	return s.Clusters[slices.IndexFunc(s.Clusters, func(found *DiscoveredCluster) bool { return found.Ref.Is(ref) })]
}

// ClustersOn lists the clusters that have a member on a node. The node must have been decided from this snapshot.
func (s Snapshot) ClustersOn(node model.NodeDecision) []*DiscoveredCluster {
	clusters := make([]*DiscoveredCluster, len(node.Clusters))
	for i, ref := range node.Clusters {
		clusters[i] = s.ClusterOf(ref)
	}
	return clusters
}

// AddDeletedNodes gives a stand-in to each machine that is to be rebuilt, whose Node is gone, and to which a claim is still tied.
// Nothing shows since when such a node is gone, so an earlier naming of it does not count in its turn.
func (s *Snapshot) AddDeletedNodes(machines ...model.Machine) {
	if !s.Rebuilds.All && s.Rebuilding == nil {
		return
	}
	for _, machine := range machines {
		if machine.Labels == nil {
			machine = model.MachineNamed(machine.Node)
		}
		if node := machine.AsNode(); s.Node(node.Name) == nil && len(s.PVCsOn(node)) > 0 {
			s.Nodes, s.DeletedNodes = append(s.Nodes, *node), append(s.DeletedNodes, node.Name)
		}
	}
}

// UnfinishedBrokers lists the brokers that run on nodes which the upgrade has yet to finish.
func (s Snapshot) UnfinishedBrokers(found *DiscoveredCluster) []int32 {
	var ids []int32
	for _, broker := range found.State.Brokers {
		if pod := s.Pod(found.Ref.Namespace, broker.Pod); pod != nil && s.Unfinished.Has(pod.Spec.NodeName) {
			ids = append(ids, broker.ID)
		}
	}
	return ids
}

// Estimates is what an estimate assumes where the request does not say.
type Estimates struct {
	// CopyRate is that at which one broker receives replicas.
	CopyRate upgrade.Rate `json:"copyRate"`
	// MachineTime is how long one node is out of service.
	MachineTime upgrade.Duration `json:"machineTime"`
}

// MachineState is what others say of a machine. The zero value is silence.
type MachineState struct {
	// Provider names one that has just said that the machine is off or gone, and State is which.
	Provider, State string
	// Uncertainty is what one said instead.
	Uncertainty string
	// DeclaredAt is when a person said that it is dead.
	DeclaredAt time.Time
}

// NodeLimits are the limits on a node's life that outrank every annotation. Each is zero if it is not set.
type NodeLimits struct {
	Expires     time.Time
	GracePeriod time.Duration
}
