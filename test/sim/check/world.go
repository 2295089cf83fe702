package check

import (
	"slices"
	"time"
)

// World is the truth at one moment, whatever anybody would answer if asked.
type World struct {
	ClusterID string
	// Lock is the upgrade that holds the cluster, or "".
	Lock         string
	Nodes        []Node
	Pods         []Pod
	PVCs         []PVC
	WorkloadData []WorkloadData
	Members      []Member
	Partitions   []Partition
	// Brokers is how many the StatefulSet asks for.
	Brokers int
	// Throttles are the limits on copying that are set, by what they limit.
	Throttles map[string]string
	// Obstacles are what would keep a broker from coming back.
	Obstacles []Obstacle
	// ActiveChanges word each annotation and taint of Decant's, and where it is.
	ActiveChanges []string
}

// Node is a Node object, and its machine.
type Node struct {
	Name, UID string
	Cordoned  bool
	// Running is true of a machine that has power, even if nobody can reach it.
	Running  bool
	Upgraded bool
}

// Pod is a pod. Node is empty until it is scheduled.
type Pod struct {
	Name, UID, Node string
	CreatedAt       time.Time
	Deleted         bool
}

// PVC is a claim and its disk. Node is empty for a disk on the network.
type PVC struct {
	Name, UID, Pod, Node string
	CreatedAt            time.Time
	Deleted              bool
}

// Member is a broker or a voter that the cluster counts, or both.
type Member struct {
	ID int32
	// Pod is the name under which it runs. Claim is the UID of the claim that has its data, or "" if none has.
	Pod, PVCUID   string
	Broker, Voter bool
	// Up is true while it serves, and CaughtUp while it is also in step with the voters' leader.
	Up, CaughtUp                   bool
	Decommissioning, InMaintenance bool
}

// Partition is a replicated log.
type Partition struct {
	Name      string
	CreatedAt time.Time
	// Replicas includes those that a move is adding or dropping, and Target is what it ends with.
	Replicas, Target []int32
	// InSync are those that have all that was acknowledged, and are up.
	InSync    []int32
	MinInSync int
	// ReplicationFactor is its topic's replication factor.
	ReplicationFactor int
}

func find[T any](items []T, matches func(T) bool) (item T, found bool) {
	if i := slices.IndexFunc(items, matches); i >= 0 {
		return items[i], true
	}
	return item, false
}

func (w World) node(name string) (Node, bool) {
	return find(w.Nodes, func(n Node) bool { return n.Name == name })
}

func (w World) pod(name string) (Pod, bool) {
	return find(w.Pods, func(p Pod) bool { return p.Name == name })
}

func (w World) pvc(uid string) (PVC, bool) {
	return find(w.PVCs, func(c PVC) bool { return c.UID == uid })
}

func (w World) member(id int32) (Member, bool) {
	return find(w.Members, func(m Member) bool { return m.ID == id })
}

func (w World) partition(name string) (Partition, bool) {
	return find(w.Partitions, func(p Partition) bool { return p.Name == name })
}

// nodeOf is where a member's disk is, or else its pod.
func (w World) nodeOf(member Member) string {
	if pvc, _ := w.pvc(member.PVCUID); pvc.Node != "" {
		return pvc.Node
	}
	pod, _ := w.pod(member.Pod)
	return pod.Node
}

// isServing reports whether a member serves and nobody has told its pod to stop.
func (w World) isServing(member Member) bool {
	pod, exists := w.pod(member.Pod)
	return member.Up && exists && !pod.Deleted && !w.isScaledAway(member.Pod)
}

// isScaledAway reports whether the pod is past the end of the brokers' StatefulSet.
func (w World) isScaledAway(pod string) bool {
	ordinal, isBroker := brokerOrdinal(pod)
	return isBroker && ordinal >= w.Brokers
}
