// Package observed has the types for what Decant reads before a decision. A Cluster is the state that a broker cluster
// reports, a DiscoveredCluster adds its pods, and a Snapshot combines all the clusters with the Kubernetes objects of
// package inventory.
//
// The package's functions only look things up in that state, such as which members are on a node. They call no API.
package observed

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// Snapshot is everything that a decision reads: the Kubernetes objects, the clusters, and the state of this upgrade.
type Snapshot struct {
	inventory.Objects
	Clusters []*DiscoveredCluster
	// Locks has the locks of other upgrades. The key is a node's name or a cluster's namespace/name, and the value is
	// the upgrade's id.
	Locks map[string]string
	// Run identifies this upgrade. Its surge brokers are found by the annotations that name this run.
	Run upgrade.Run
	// Unfinished are the nodes that this upgrade has yet to finish.
	Unfinished sets.Set[string]
	// StopBegunOn is true for each node on which this upgrade has begun to stop the members.
	StopBegunOn map[string]bool
	// Retiring names, as namespace/name, the StatefulSets whose brokers hand their replicas to a second StatefulSet and
	// are then removed.
	Retiring []string
	// MayChain is true if one surge broker may serve several racks: see model.Chain.
	MayChain bool
	// Rebuilds are the rebuilds that people have requested.
	Rebuilds model.Rebuilds
	// MachineStates has what is known about the machines of the nodes that are down, by the node's name.
	MachineStates map[string]MachineState
	// DeletedNodes names the Node objects that were deleted from Kubernetes. Objects.Nodes has a placeholder for each.
	DeletedNodes []string
	// RequestedRebuild is the node that a person has asked to rebuild, while Decant plans that rebuild. It is nil while
	// Decant plans an ordinary wave.
	RequestedRebuild *model.RebuildTarget
	// NodeLimits has the limits that an autoscaler has set on each node's lifetime, by the node's name. It is valid
	// only if NodeLimitsErr is nil.
	NodeLimits    map[string]NodeLimits
	NodeLimitsErr error

	Estimates      Estimates
	MachineAction  model.MachineAction
	MinFreePercent int
	// CanConfirmMachineGone is true if some provider can confirm that a machine is gone after somebody else has removed
	// it.
	CanConfirmMachineGone bool
	// LooksLikeMember reports whether a pod is, or looks like, a broker or a voter. If it is nil, the pod of any
	// StatefulSet counts as a possible member.
	LooksLikeMember func(*corev1.Pod) bool
	// Format1Defaults is true in a run that was begun by a worker of the first release (format 1). That release
	// did not list the data that other workloads would lose. Such a run keeps that release's rules: every disk-backed
	// emptyDir is a blocker, the data of DaemonSet and static pods is not, and no other workload's PVC is deleted.
	Format1Defaults bool
}

// InProgressBlocker is the blocker for a node or a cluster that another upgrade has locked.
func InProgressBlocker(subject, holder string) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonInProgress, Subject: subject, Upgrade: holder,
		Message: "its lock is held by upgrade " + holder,
		Fix: fmt.Sprintf("`decant status %s` shows whether that upgrade is still running. If it is, wait for it, or abort it. "+
			"If it has ended, run `decant cleanup %[1]s`.", upgrade.ShellWord(holder)),
	}
}

// ClusterOf finds a cluster. It panics if the cluster is not in the snapshot.
func (s Snapshot) ClusterOf(ref model.ClusterRef) *DiscoveredCluster {
	return s.Clusters[slices.IndexFunc(s.Clusters, func(cluster *DiscoveredCluster) bool { return cluster.Ref.Is(ref) })]
}

// ClustersOn lists the clusters that have a member on a node. The node's decision must have been made from this
// snapshot.
func (s Snapshot) ClustersOn(node model.NodeDecision) []*DiscoveredCluster {
	return lists.Map(node.Clusters, s.ClusterOf)
}

// AddDeletedNodes adds a placeholder Node for each machine that has lost its Node object but still has the data of a
// PVC. The placeholder allows the machine's members to be rebuilt.
//
// Placeholders are added only under `disk: rebuild`, or while Decant plans a requested rebuild. An older rebuild
// request adds no placeholder. It may be about an earlier outage, and Decant cannot tell, because nothing shows when
// the Node was deleted.
func (s *Snapshot) AddDeletedNodes(machines ...model.Machine) {
	if !s.Rebuilds.All && s.RequestedRebuild == nil {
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

// BrokersLeftToUpgrade lists the ids of a cluster's brokers on the nodes that the upgrade has yet to finish.
func (s Snapshot) BrokersLeftToUpgrade(cluster *DiscoveredCluster) []int32 {
	return idsWhere(cluster.State.Brokers, func(b Broker) bool {
		pod := s.Pod(cluster.Ref.Namespace, b.Pod)
		return pod != nil && s.Unfinished.Has(pod.Spec.NodeName)
	})
}

// Estimates has the default figures from which a plan estimates its duration. The request's throttle overrides
// CopyRate.
type Estimates struct {
	// CopyRate is the rate at which one broker receives replicas.
	CopyRate upgrade.Rate `json:"copyRate"`
	// MachineTime is how long one node is out of service.
	MachineTime upgrade.Duration `json:"machineTime"`
}

// MachineState is what providers and people have reported about a machine. The zero value means that nothing is known.
type MachineState struct {
	// Provider names a provider that has just reported the machine as off or gone. State says which of the two.
	Provider, State string
	// Uncertainty explains why the providers did not confirm that the machine is off or gone.
	Uncertainty string
	// DeclaredAt is when a person declared the machine dead.
	DeclaredAt time.Time
}

// NodeLimits are an autoscaler's limits on a node's lifetime, which no annotation can override. A field is zero if its
// limit is not set.
type NodeLimits struct {
	Expires     time.Time
	GracePeriod time.Duration
}
