package placement

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/observed"
)

// capacity tracks what each broker can still take while replicas are placed one after another.
type capacity struct {
	// candidates are the brokers that are alive and not leaving.
	candidates      []int32
	racks           map[int32]string
	replicaCounts   map[int32]int
	usableBytes     map[int32]int64
	cordonedBrokers map[int32]observed.Broker
	// bytesUnderLimit is how many more bytes the cluster's own disk limit allows on a broker, and maxReplicas is the
	// cluster's own limit on a broker's replicas. Only some systems have such limits.
	bytesUnderLimit map[int32]int64
	maxReplicas     map[int32]int
	// keepsRacks forbids every move from one rack to another.
	keepsRacks bool
}

func newCapacity(cluster observed.Cluster, minFreePercent int) *capacity {
	c := &capacity{
		racks: map[int32]string{}, replicaCounts: cluster.ReplicaCounts(), usableBytes: map[int32]int64{},
		cordonedBrokers: map[int32]observed.Broker{}, bytesUnderLimit: map[int32]int64{}, maxReplicas: map[int32]int{},
	}
	for _, broker := range cluster.Brokers {
		c.racks[broker.ID], c.maxReplicas[broker.ID] = broker.Rack, broker.MaxReplicas
		if broker.Alive && !broker.Leaving {
			c.candidates = append(c.candidates, broker.ID)
		}
		if broker.Cordoned {
			c.cordonedBrokers[broker.ID] = broker
		}
		if broker.Disk != nil {
			c.usableBytes[broker.ID] = broker.Disk.Free - broker.Disk.Total/100*int64(minFreePercent)
		}
		if broker.Disk != nil && broker.Disk.Limit > 0 {
			c.bytesUnderLimit[broker.ID] = broker.Disk.Room
		}
	}
	return c
}

// unfitReason is the reason why a broker cannot take a replica. The values are ordered: the higher the value, the
// closer the broker is to being able to take the replica.
type unfitReason int

const (
	alreadyHasReplica unfitReason = iota
	wrongRack
	tooFull
	overReplicaLimit
	overDiskLimit
	brokerCordoned
	canTakeReplica
)

// cordonedAmong returns the cordoned brokers among a partition's replicas, apart from the brokers in except. Kafka 4.4
// refuses a reassignment that names a cordoned broker, even if that broker already has the replica.
func (c *capacity) cordonedAmong(replicas []int32, except ...int32) (brokers []observed.Broker) {
	for _, id := range replicas {
		if broker, cordoned := c.cordonedBrokers[id]; cordoned && !slices.Contains(except, id) {
			brokers = append(brokers, broker)
		}
	}
	return brokers
}

// checkFit returns why the target broker cannot take the leaving broker's replica of a partition, or canTakeReplica.
func (c *capacity) checkFit(target, leaving int32, replicas []int32, bytes int64) unfitReason {
	if slices.Contains(replicas, target) {
		return alreadyHasReplica
	}
	if c.racks[target] != c.racks[leaving] {
		racksBefore, maxInOneRackBefore := c.rackSpread(replicas)
		racksAfter, maxInOneRackAfter := c.rackSpread(replaceReplica(replicas, leaving, target))
		mustStay := c.keepsRacks && (racksAfter == racksBefore || c.rackMayTake(c.racks[leaving], replicas))
		if mustStay || racksAfter < racksBefore || maxInOneRackAfter > maxInOneRackBefore {
			return wrongRack
		}
	}
	if allowed, hasLimit := c.bytesUnderLimit[target]; hasLimit && allowed < bytes {
		return overDiskLimit
	}
	if limit := c.maxReplicas[target]; limit > 0 && c.replicaCounts[target] >= limit {
		return overReplicaLimit
	}
	if c.cordonedBrokers[target].Cordoned {
		return brokerCordoned
	}
	if !c.hasFreeDisk(target, bytes) {
		return tooFull
	}
	return canTakeReplica
}

// rackMayTake reports whether a broker that is in the rack, or whose rack is unknown, lacks a replica of the partition.
// If there is none, waiting for room in the rack cannot help. A surge broker gets such a second replica in its rack if
// the cluster places a partition while another rack is down.
func (c *capacity) rackMayTake(rack string, replicas []int32) bool {
	for id, itsRack := range c.racks {
		if (itsRack == rack || itsRack == "") && !slices.Contains(replicas, id) {
			return true
		}
	}
	return false
}

// bestBroker picks the preferred broker among those that can take a replica. If no broker can, it returns the broker
// that came closest, and the reason why that broker cannot.
func (c *capacity) bestBroker(leaving int32, replicas []int32, bytes int64, notUpgraded sets.Set[int32]) (int32, unfitReason) {
	best, bestReason := int32(0), alreadyHasReplica
	for _, id := range c.candidates {
		if bestReason == canTakeReplica && c.isPreferred(best, id, notUpgraded) {
			continue
		}
		if reason := c.checkFit(id, leaving, replicas, bytes); reason >= bestReason {
			best, bestReason = id, reason
		}
	}
	return best, bestReason
}

// isPreferred reports whether broker a is a better target than broker b. A broker that is already upgraded is better.
// If that does not decide, the broker with fewer replicas is better.
func (c *capacity) isPreferred(a, b int32, notUpgraded sets.Set[int32]) bool {
	return cmp.Or(lists.FalseFirst(notUpgraded.Has(a), notUpgraded.Has(b)), cmp.Compare(c.replicaCounts[a], c.replicaCounts[b]), cmp.Compare(a, b)) < 0
}

func (c *capacity) hasFreeDisk(id int32, bytes int64) bool {
	usable, isKnown := c.usableBytes[id]
	return isKnown && usable >= bytes
}

func (c *capacity) reserve(id int32, bytes int64) {
	c.usableBytes[id] -= bytes
	c.replicaCounts[id]++
	if _, hasLimit := c.bytesUnderLimit[id]; hasLimit {
		c.bytesUnderLimit[id] -= bytes
	}
}

// rackSpread returns the number of racks that the replicas are in, and the largest number of replicas in one rack.
func (c *capacity) rackSpread(replicas []int32) (racks, maxInOneRack int) {
	counts := map[string]int{}
	for _, id := range replicas {
		counts[c.racks[id]]++
		maxInOneRack = max(maxInOneRack, counts[c.racks[id]])
	}
	return len(counts), maxInOneRack
}

func (c *capacity) rackCount(replicas []int32) int {
	racks, _ := c.rackSpread(replicas)
	return racks
}
