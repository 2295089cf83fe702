package observed

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/workload/address"
	"github.com/decant/decant/upgrade"
)

// Cluster is what a broker cluster says of itself at one moment.
type Cluster struct {
	ID         string
	Brokers    []Broker
	Partitions []Partition
	// Fenced are the brokers that are down and still registered, where Brokers lacks their addresses and those that hold nothing.
	// WhyFencedUnknown says why a cluster cannot list them.
	Fenced           []Broker
	WhyFencedUnknown string
	// Voters are the members of a metadata quorum that cannot be moved like data.
	Voters []model.Voter
	// Balancers are the controllers that can move its replicas by themselves.
	Balancers []Balancer
	// Unhealthy lists what is wrong with the brokers and their partitions. Voters and maintenance speak for themselves.
	Unhealthy []string
	// SystemRules is nil for a cluster without brokers. Read it through Rules.
	SystemRules Rules
	// Limits word the bounds that a cluster keeps when it places replicas itself.
	Limits Limits

	// CachedReplicaCounts is each broker's replicas, in a planner's copy only, which would otherwise count them many times a wave.
	CachedReplicaCounts map[int32]int
}

// Broker is one member of a cluster.
type Broker struct {
	ID int32
	// Host is the address that it gave the cluster.
	Host string
	// Pod is empty if the broker's address is that of none of the cluster's pods.
	Pod     string
	Rack    string
	Alive   bool
	Leaving bool
	// Cordoned is true while the cluster places no replica on it, and Uncordon is then the command that lifts that.
	Cordoned        bool
	UncordonCommand string
	// InMaintenance is true while the broker has been told to lead nothing. EndMaintenanceCommand is then the command that ends that.
	InMaintenance         bool
	EndMaintenanceCommand string
	// BytesBehind is what its replicas that lag have yet to copy, where the cluster tells.
	BytesBehind int64
	// Disk is nil if the broker did not report it.
	Disk *Disk
	// MaxReplicas is the most that the cluster gives it, or zero if there is no such limit.
	MaxReplicas int
}

// PartitionID names a partition.
type PartitionID struct {
	Topic string
	Index int32
}

func (id PartitionID) String() string { return fmt.Sprintf("%s/%d", id.Topic, id.Index) }

// Partition is one replicated log.
type Partition struct {
	PartitionID
	// Replicas is the assignment, preferred leader first. During a move it is the target.
	Replicas []int32
	// Lagging are the replicas that are out of sync, where the cluster lists them.
	Lagging []int32
	// Observers are the replicas that stay out of sync by design. They are not among Lagging, and Decant cannot move a partition that has any.
	Observers []int32
	Moving    bool
	// Disabled is true of a partition that a user has stopped, and that cannot move.
	Disabled bool
	// Bytes is the size of one replica.
	Bytes int64
	// MinInSync is how many replicas must be in sync for the partition to take writes.
	MinInSync int
}

// Identity is who a pod says it is.
type Identity struct {
	ClusterID string
	BrokerID  int32
	// DiskID changes when the broker starts on a blank disk under the same id. It is empty where the system does not tell.
	DiskID string
	// DataDirs are the broker's data directories, as paths inside its container.
	DataDirs []string
	// Advertised are the addresses that it gives to Kafka clients.
	Advertised []address.Listener
	// FoundsNewCluster is true if this broker, started on a blank disk, would not look for its cluster.
	FoundsNewCluster bool
	// Seeds are the hosts at which it would look, where the system has such a list.
	Seeds []string
}

// Broker finds a member by id.
func (c Cluster) Broker(id int32) (Broker, bool) {
	if i := slices.IndexFunc(c.Brokers, func(b Broker) bool { return b.ID == id }); i >= 0 {
		return c.Brokers[i], true
	}
	return Broker{}, false
}

// LiveBrokerIDs returns the ids of the brokers that are alive.
func (c Cluster) LiveBrokerIDs() (ids []int32) {
	for _, broker := range c.Brokers {
		if broker.Alive {
			ids = append(ids, broker.ID)
		}
	}
	return ids
}

// IsLiveIn reports whether a live broker has the pod's address.
func (c Cluster) IsLiveIn(pod string) bool {
	return slices.ContainsFunc(c.Brokers, func(b Broker) bool { return b.Pod == pod && b.Alive })
}

// VoterIn finds the voter that runs in a pod, or returns nil.
func (c Cluster) VoterIn(pod string) *model.Voter {
	if i := slices.IndexFunc(c.Voters, func(v model.Voter) bool { return v.Pod == pod }); i >= 0 {
		return &c.Voters[i]
	}
	return nil
}

// Load counts the replicas assigned to a broker, and their bytes.
func (c Cluster) Load(id int32) (replicas int, bytes int64) {
	for _, partition := range c.Partitions {
		if slices.Contains(partition.Replicas, id) {
			replicas++
			bytes += partition.Bytes
		}
	}
	return replicas, bytes
}

// EmptyFencedBrokersAt lists the brokers that are down, hold nothing, and are registered under the name of a member's pod.
func (c Cluster) EmptyFencedBrokersAt(member model.Member) []int32 {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: member.Cluster.Namespace, Name: member.Pod}}
	var ids []int32
	for _, broker := range c.Fenced {
		if replicas, _ := c.Load(broker.ID); replicas == 0 && inventory.HasAddress(pod, broker.Host) {
			ids = append(ids, broker.ID)
		}
	}
	return ids
}

// LaggingReplicas counts a broker's replicas that are out of sync.
func (c Cluster) LaggingReplicas(id int32) (replicas int) {
	for _, partition := range c.Partitions {
		if slices.Contains(partition.Lagging, id) {
			replicas++
		}
	}
	return replicas
}

// ConfirmIdentity checks a pod's word against the cluster's: the same cluster, and exactly
// this member at the pod's address.
func (c Cluster) ConfirmIdentity(pod string, identity Identity) error {
	if identity.ClusterID != c.ID {
		return fmt.Errorf("it belongs to cluster %s, not to %s", identity.ClusterID, c.ID)
	}
	var atAddress []int32
	for _, broker := range c.Brokers {
		if broker.Pod == pod {
			atAddress = append(atAddress, broker.ID)
		}
	}
	switch {
	case len(atAddress) > 1:
		return fmt.Errorf("the cluster has several members at its address, %v, so some are ghosts", atAddress)
	case !slices.Contains(atAddress, identity.BrokerID):
		return fmt.Errorf("it says that it is broker %d, which the cluster does not list at its address", identity.BrokerID)
	}
	return nil
}

func (c Cluster) ReplicaCounts() map[int32]int {
	if c.CachedReplicaCounts != nil {
		return maps.Clone(c.CachedReplicaCounts)
	}
	counts := map[int32]int{}
	for _, partition := range c.Partitions {
		for _, id := range partition.Replicas {
			counts[id]++
		}
	}
	return counts
}

// LacksDiskReports reports whether a live broker has yet to tell of its disk, as one that has just joined is slow to.
func (c Cluster) LacksDiskReports() bool {
	return slices.ContainsFunc(c.Brokers, func(b Broker) bool { return b.Alive && b.Disk == nil })
}

// AllBrokersLiveOutside reports whether every member, and every holder of a replica, is live in some other pod.
// That proves empty a broker whose id is not known.
func (c Cluster) AllBrokersLiveOutside(pod string) bool {
	for _, partition := range c.Partitions {
		for _, id := range partition.Replicas {
			if _, listed := c.Broker(id); !listed {
				return false
			}
		}
	}
	return len(c.Brokers) > 0 && !slices.ContainsFunc(c.Brokers, func(b Broker) bool { return !b.Alive || b.Pod == "" || b.Pod == pod })
}

// Balancer is a controller that can move a cluster's replicas by itself, and that Decant cannot pause.
type Balancer struct {
	Kind          upgrade.RivalKind
	Name, Subject string
	// AutomaticAction says what it does unasked, to follow its name. It is empty if it would leave Decant's moves alone.
	AutomaticAction string
	// OnlyFillsNewBrokers is true if it reacts to nothing but an empty broker that joins.
	OnlyFillsNewBrokers bool
	// Fix says how to turn it off. Unseen is true if Decant might not see that done, so that the request has to say so.
	Fix               string
	NeedsConfirmation bool
}
