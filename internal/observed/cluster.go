package observed

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/workload/address"
	"github.com/decant/decant/upgrade"
)

// Cluster is the state that a broker cluster or a ZooKeeper ensemble reports at one moment.
type Cluster struct {
	ID         string
	Brokers    []Broker
	Partitions []Partition
	// Fenced are the brokers that are down but still registered. Only Kafka sets it. In Brokers, a fenced broker has no
	// address, and is missing altogether if it has no replicas. WhyFencedUnknown explains why the cluster cannot list
	// its fenced brokers, and is "" if the cluster can.
	Fenced           []Broker
	WhyFencedUnknown string
	// Voters are the members of the metadata quorum. A voter cannot be emptied like a broker, because its vote cannot
	// be moved to another member.
	Voters []model.Voter
	// Balancers are the external controllers that can move the cluster's replicas.
	Balancers []Balancer
	// Unhealthy lists the problems of the brokers and partitions. It omits lagging voters and maintenance mode, which
	// have fields of their own.
	Unhealthy []string
	// SystemRules is nil for a cluster without brokers. Read it through the method Rules.
	SystemRules Rules
	// Limits has the texts that explain the cluster's own limits on placing replicas. Only a cluster that chooses where
	// replicas go has such limits.
	Limits LimitTexts

	// CachedReplicaCounts is the result of ReplicaCounts. Only the planner sets it, to avoid counting many times in
	// each wave.
	CachedReplicaCounts map[int32]int
}

// Broker is a member that can have replicas.
type Broker struct {
	ID int32
	// Host is the address that the broker registered with the cluster.
	Host string
	// Pod names the pod whose address is Host. It is "" if none of the cluster's pods has that address.
	Pod   string
	Rack  string
	Alive bool
	// Leaving is true while the cluster shows the broker as being decommissioned.
	Leaving bool
	// Cordoned is true while the broker's log directories are cordoned, so that the cluster places no new replica on
	// the broker. UncordonCommand is the command with which a person can lift that cordon.
	Cordoned        bool
	UncordonCommand string
	// InMaintenance is true while the broker is in maintenance mode. EndMaintenanceCommand is the command with which a
	// person can end that mode.
	InMaintenance         bool
	EndMaintenanceCommand string
	// BytesBehind is how much the broker's lagging replicas have yet to copy, if the system reports that.
	BytesBehind int64
	// Disk is nil if the broker did not report its disk.
	Disk *Disk
	// MaxReplicas is the most replicas that the cluster places on the broker, or zero if there is no limit.
	MaxReplicas int
	// MeasuredBytes is the total size of the MeasuredReplicas replicas that are on the broker's disk. A system sets both
	// if it can only estimate each Partition.Bytes.
	MeasuredBytes    int64
	MeasuredReplicas int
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
	// Replicas is the assignment, with the preferred leader first. During a move it is the target assignment.
	Replicas []int32
	// Lagging are the replicas that are out of sync, if the system reports them. See Rules.BrokersOfUnknownLag.
	Lagging []int32
	// Observers are the replicas that are out of sync by design, and so are not in Lagging. Decant cannot move a
	// partition that has observers.
	Observers []int32
	Moving    bool
	// Disabled is true if a user has disabled the partition. A disabled partition cannot move.
	Disabled bool
	// Bytes is the size of one replica.
	Bytes int64
	// MinInSync is how many replicas must be in sync for the partition to take writes.
	MinInSync int
}

// Identity is what the broker in a pod reports about itself.
type Identity struct {
	ClusterID string
	BrokerID  int32
	// DiskID changes when the broker starts on an empty disk under the same id. It is empty if the system does not
	// report it.
	DiskID string
	// DataDirs are the broker's data directories, as paths inside its container.
	DataDirs []string
	// Advertised are the addresses that the broker advertises to clients.
	Advertised []address.Listener
	// FoundsNewCluster is true if the broker, started on an empty disk, would create a new cluster instead of joining
	// its own.
	FoundsNewCluster bool
	// Seeds are the hosts that the broker contacts to join its cluster, if the system has such a list.
	Seeds []string
}

// Broker returns the broker with the given id.
func (c Cluster) Broker(id int32) (Broker, bool) {
	return lists.Find(c.Brokers, func(b Broker) bool { return b.ID == id })
}

// LiveBrokerIDs returns the ids of the brokers that are alive.
func (c Cluster) LiveBrokerIDs() []int32 {
	return idsWhere(c.Brokers, func(b Broker) bool { return b.Alive })
}

func idsWhere(brokers []Broker, matches func(Broker) bool) []int32 {
	return lists.Map(lists.Filter(brokers, matches), func(b Broker) int32 { return b.ID })
}

// HasLiveBrokerIn reports whether a live broker has the pod's address.
func (c Cluster) HasLiveBrokerIn(pod string) bool {
	return slices.ContainsFunc(c.Brokers, func(b Broker) bool { return b.Pod == pod && b.Alive })
}

// VoterIn returns the voter that runs in a pod, or nil.
func (c Cluster) VoterIn(pod string) *model.Voter {
	if i := slices.IndexFunc(c.Voters, func(v model.Voter) bool { return v.Pod == pod }); i >= 0 {
		return &c.Voters[i]
	}
	return nil
}

// Load returns the number and the total size of the replicas that are assigned to a broker.
func (c Cluster) Load(id int32) (replicas int, bytes int64) {
	for _, partition := range c.Partitions {
		if slices.Contains(partition.Replicas, id) {
			replicas++
			bytes += partition.Bytes
		}
	}
	if broker, _ := c.Broker(id); replicas > 0 && broker.MeasuredReplicas == replicas {
		bytes = broker.MeasuredBytes
	}
	return replicas, bytes
}

// EmptyFencedBrokersAt returns the fenced brokers that have no replica and are registered at the address of a member's
// pod.
func (c Cluster) EmptyFencedBrokersAt(member model.Member) []int32 {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: member.Cluster.Namespace, Name: member.Pod}}
	return idsWhere(c.Fenced, func(b Broker) bool {
		replicas, _ := c.Load(b.ID)
		return replicas == 0 && inventory.HasAddress(pod, b.Host)
	})
}

// LaggingReplicas counts a broker's replicas that are out of sync.
func (c Cluster) LaggingReplicas(id int32) int {
	return len(lists.Filter(c.Partitions, func(p Partition) bool { return slices.Contains(p.Lagging, id) }))
}

// ConfirmIdentity checks the identity that a pod reports. The cluster id must match, and the cluster must list this
// broker, and no other, at the pod's address.
func (c Cluster) ConfirmIdentity(pod string, identity Identity) error {
	if identity.ClusterID != c.ID {
		return fmt.Errorf("the broker belongs to cluster %s, not to %s", identity.ClusterID, c.ID)
	}
	switch atAddress := idsWhere(c.Brokers, func(b Broker) bool { return b.Pod == pod }); {
	case len(atAddress) > 1:
		return fmt.Errorf("the cluster lists several brokers at the pod's address, %v, so some of them are ghosts", atAddress)
	case !slices.Contains(atAddress, identity.BrokerID):
		return fmt.Errorf("the pod says that it is broker %d, which the cluster does not list at the pod's address", identity.BrokerID)
	}
	return nil
}

// ReplicaCounts returns the number of replicas that are assigned to each broker.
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

// LacksDiskReports reports whether a live broker has not reported its disk. A broker that has just joined is slow to
// report it.
func (c Cluster) LacksDiskReports() bool {
	return slices.ContainsFunc(c.Brokers, func(b Broker) bool { return b.Alive && b.Disk == nil })
}

// AllBrokersAliveInOtherPods reports whether every broker is alive in a pod other than the given pod, and every replica
// is on one of those brokers. That proves that the given pod has no replica, even if its broker id is unknown.
func (c Cluster) AllBrokersAliveInOtherPods(pod string) bool {
	for _, partition := range c.Partitions {
		for _, id := range partition.Replicas {
			if _, listed := c.Broker(id); !listed {
				return false
			}
		}
	}
	return len(c.Brokers) > 0 && lists.All(c.Brokers, func(b Broker) bool { return b.Alive && b.Pod != "" && b.Pod != pod })
}

// Balancer is an external controller that can move a cluster's replicas, and that Decant cannot pause.
type Balancer struct {
	Kind          upgrade.RivalKind
	Name, Subject string
	// AutomaticAction says what the balancer does without being asked. It is a verb phrase, which messages put after
	// Name. It is empty if the balancer would not disturb Decant's moves.
	AutomaticAction string
	// OnlyFillsNewBrokers is true if the balancer acts only when an empty broker joins.
	OnlyFillsNewBrokers bool
	// Fix says how to turn the balancer off. NeedsConfirmation is true if Decant might not be able to see that the
	// balancer is off. A person then confirms that by setting balancerPaused in the request.
	Fix               string
	NeedsConfirmation bool
}

// IsRegistered reports whether the cluster still lists a broker, live or not.
func (c Cluster) IsRegistered(id int32) bool {
	return slices.ContainsFunc(slices.Concat(c.Brokers, c.Fenced), func(b Broker) bool { return b.ID == id })
}

// SameHost reports whether two host names are the same. It compares the whole names, and not only the pod names at
// their start, because a broker cluster that spans two Kubernetes clusters has two pods of each name.
func SameHost(a, b string) bool {
	return a != "" && strings.EqualFold(strings.TrimSuffix(a, "."), strings.TrimSuffix(b, "."))
}

// IsAddressTaken reports whether another live broker has the given broker's address.
func (c Cluster) IsAddressTaken(broker Broker) bool {
	return broker.Pod != "" && slices.ContainsFunc(c.Brokers, func(other Broker) bool {
		return other.Alive && other.ID != broker.ID && SameHost(other.Host, broker.Host)
	})
}

// SuspectedGhosts lists the registered brokers that are down, or that share their address with another live broker. To
// learn whether they really are ghost brokers, Decant must ask the pods for their ids.
func (c Cluster) SuspectedGhosts() []Broker {
	// A broker that is in both lists is taken from Fenced, which has the address at which the broker last ran.
	registered := slices.Concat(c.Fenced, lists.Filter(c.Brokers, func(b Broker) bool {
		return !slices.ContainsFunc(c.Fenced, func(fenced Broker) bool { return fenced.ID == b.ID })
	}))
	slices.SortFunc(registered, func(a, b Broker) int { return cmp.Compare(a.ID, b.ID) })
	return lists.Filter(registered, func(b Broker) bool { return !b.Alive || c.IsAddressTaken(b) })
}

// Disk is a broker's storage. The replicas that are being moved to the broker are already deducted from Free and Room.
type Disk struct {
	Free, Total int64
	// Limit is the cluster's own limit on the bytes that it places on the disk, or zero if there is no limit. Room is
	// how many more bytes that limit allows.
	Limit, Room int64
}

// Emptied returns the same disk with nothing on it.
func (d Disk) Emptied() *Disk {
	return &Disk{Free: d.Total, Total: d.Total, Limit: d.Limit, Room: d.Limit}
}

// AfterAdding returns the disk as it would be with more bytes on it.
func (d Disk) AfterAdding(bytes int64) *Disk {
	d.Free = min(d.Total, d.Free-bytes)
	if d.Limit > 0 {
		d.Room = min(d.Limit, d.Room-bytes)
	}
	return &d
}

// LimitTexts has the texts for three blockers: Disk for exceeding Disk.Limit, Replicas for exceeding
// Broker.MaxReplicas, and Disabled for a disabled partition.
type LimitTexts struct{ Disk, Replicas, Disabled LimitText }

// LimitText is the text of one such blocker. Cause names the limit and the settings behind it, and Fix says how to
// raise it.
type LimitText struct{ Cause, Fix string }

// WithEmptyBrokers returns the cluster with count more empty brokers. Each has the rack and the capacity of the broker
// whose id is templateID.
func (c Cluster) WithEmptyBrokers(templateID int32, count int) Cluster {
	template, _ := c.Broker(templateID)
	c.Brokers = slices.Clone(c.Brokers)
	for range count {
		added := Broker{ID: math.MaxInt32 - int32(len(c.Brokers)), Rack: template.Rack, Alive: true, MaxReplicas: template.MaxReplicas}
		if template.Disk != nil {
			added.Disk = template.Disk.Emptied()
		}
		c.Brokers = append(c.Brokers, added)
	}
	return c
}

// Copies lists which other brokers have copies of one broker's partitions. It is the evidence that the broker's disk
// can be deleted although it still has replicas.
type Copies struct {
	// Partitions are all the partitions with a replica on the broker, including a replica that a move is adding or
	// removing.
	Partitions []Copy
	// BrokerDown means that every other broker shows this broker as fenced or down, so that no more writes can reach
	// its disk.
	BrokerDown bool
	// ReportedBy describes the brokers that answered, such as "brokers [1 2] of cluster x".
	ReportedBy string
}

// Copy says which other brokers have one of the broker's partitions.
type Copy struct {
	PartitionID
	// InSync are the other brokers that are live and are known to have every acknowledged write.
	InSync []int32
	// Needed is how many in-sync replicas the partition needs to take writes.
	Needed int
}

// CopiesElsewhere estimates a broker's Copies from the observed state. The estimate is enough for a plan, but is not a
// proof, for two reasons. Not every system reports lagging replicas, and moving partitions are left out because they
// list only their target brokers.
func (c Cluster) CopiesElsewhere(id int32) Copies {
	var copies Copies
	for _, partition := range c.Partitions {
		if partition.Moving || !slices.Contains(partition.Replicas, id) {
			continue
		}
		inSync := slices.DeleteFunc(slices.Clone(partition.Replicas), func(other int32) bool {
			broker, _ := c.Broker(other)
			return other == id || !broker.Alive || slices.Contains(partition.Lagging, other) || slices.Contains(partition.Observers, other)
		})
		copies.Partitions = append(copies.Partitions, Copy{PartitionID: partition.PartitionID, InSync: inSync, Needed: partition.MinInSync})
	}
	return copies
}
