package check

import (
	"slices"
	"time"
)

// World is the true state of the simulated systems at one moment, which may differ from what their APIs would answer.
type World struct {
	ClusterID string
	// LockHolder is the id of the upgrade that has the cluster's lock, or "".
	LockHolder   string
	Nodes        []Node
	Pods         []Pod
	PVCs         []PVC
	WorkloadData []WorkloadData
	Members      []Member
	Partitions   []Partition
	// Brokers is the replica count of the brokers' StatefulSet.
	Brokers int
	// Throttles maps each throttled broker or cluster to its replication limit. It also has Redpanda's node
	// availability timeout, if that is overridden.
	Throttles map[string]string
	// Obstacles are the things that would keep a stopped broker from coming back.
	Obstacles []Obstacle
	// ActiveChanges describes each annotation, taint and broker setting that Decant has in place.
	ActiveChanges []string
}

// Node is a Node object, and its machine.
type Node struct {
	Name, UID, Zone string
	Cordoned        bool
	// Running is true if the machine has power, even if it is unreachable.
	Running  bool
	Upgraded bool
}

// Pod is a pod. Node is empty until the pod is scheduled, and Deleted is true while the pod is terminating.
type Pod struct {
	Name, UID, Node string
	CreatedAt       time.Time
	Deleted         bool
}

// PVC is a member's PersistentVolumeClaim, and its disk. Node is empty for a network disk, and Deleted is true while
// the PVC is terminating.
type PVC struct {
	Name, UID, Pod, Node string
	CreatedAt            time.Time
	Deleted              bool
}

// Member is a registered broker, a voter, or both.
type Member struct {
	ID int32
	// Pod is the name of the member's pod. PVCUID identifies the PVC that has the member's data, and is "" if no PVC
	// has it.
	Pod, PVCUID string
	// Rack is the rack with which the broker last registered.
	Rack          string
	Broker, Voter bool
	// Up is true while the member is running and reachable. CaughtUp is true while the member also has the whole
	// metadata log.
	Up, CaughtUp                   bool
	Decommissioning, InMaintenance bool
}

// Partition is a replicated log.
type Partition struct {
	Name      string
	CreatedAt time.Time
	// Replicas includes the replicas that a move is adding or removing. Target is the assignment after the move.
	Replicas, Target []int32
	// InSync are the replicas that are up and have all acknowledged data.
	InSync    []int32
	MinInSync int
	// ReplicationFactor is the topic's replication factor if the topic gained a partition during the run, and zero
	// otherwise.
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

// nodeOf returns the node of a member's disk, or else the node of its pod.
func (w World) nodeOf(member Member) string {
	if pvc, _ := w.pvc(member.PVCUID); pvc.Node != "" {
		return pvc.Node
	}
	pod, _ := w.pod(member.Pod)
	return pod.Node
}

// isServing reports whether a member is up and is not about to stop. It is about to stop if its pod is terminating, or
// is beyond the StatefulSet's replica count.
func (w World) isServing(member Member) bool {
	pod, exists := w.pod(member.Pod)
	return member.Up && exists && !pod.Deleted && !w.isScaledAway(member.Pod)
}

// isScaledAway reports whether a pod's ordinal is beyond the replica count of the brokers' StatefulSet.
func (w World) isScaledAway(pod string) bool {
	ordinal, isBroker := brokerOrdinal(pod)
	return isBroker && ordinal >= w.Brokers
}
