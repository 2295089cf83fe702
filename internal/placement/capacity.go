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
	available   []int32
	racks       map[int32]string
	replicas    map[int32]int
	usableBytes map[int32]int64
	cordoned    map[int32]observed.Broker
	// bytesUnderLimit and maxReplicas come from the cluster's own limits, for the brokers that have such limits.
	bytesUnderLimit map[int32]int64
	maxReplicas     map[int32]int
}

func newCapacity(cluster observed.Cluster, minFreePercent int) *capacity {
	c := &capacity{
		racks: map[int32]string{}, replicas: cluster.ReplicaCounts(), usableBytes: map[int32]int64{}, cordoned: map[int32]observed.Broker{},
		bytesUnderLimit: map[int32]int64{}, maxReplicas: map[int32]int{},
	}
	for _, broker := range cluster.Brokers {
		c.racks[broker.ID], c.maxReplicas[broker.ID] = broker.Rack, broker.MaxReplicas
		if broker.Alive && !broker.Leaving {
			c.available = append(c.available, broker.ID)
		}
		if broker.Cordoned {
			c.cordoned[broker.ID] = broker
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

// unfitReason is the reason why a broker cannot take a replica. A higher value is closer to acceptance.
type unfitReason int

const (
	alreadyHasReplica unfitReason = iota
	wrongRack
	tooFull
	overReplicaLimit
	overDiskLimit
	brokerCordoned
	accepted
)

// cordonedAmong returns the cordoned brokers of an assignment. Kafka 4.4 refuses an assignment that names a cordoned
// broker, even if that broker already has the replica.
func (c *capacity) cordonedAmong(replicas []int32, except ...int32) (brokers []observed.Broker) {
	for _, id := range replicas {
		if broker, cordoned := c.cordoned[id]; cordoned && !slices.Contains(except, id) {
			brokers = append(brokers, broker)
		}
	}
	return brokers
}

// checkMove says whether the target broker can take the leaving broker's replica of a partition.
func (c *capacity) checkMove(target, leaving int32, replicas []int32, bytes int64) unfitReason {
	if slices.Contains(replicas, target) {
		return alreadyHasReplica
	}
	if c.racks[target] != c.racks[leaving] {
		racksBefore, maxInOneRackBefore := c.rackSpread(replicas)
		racksAfter, maxInOneRackAfter := c.rackSpread(substitute(replicas, leaving, target))
		if racksAfter < racksBefore || maxInOneRackAfter > maxInOneRackBefore {
			return wrongRack
		}
	}
	if allowed, limited := c.bytesUnderLimit[target]; limited && allowed < bytes {
		return overDiskLimit
	}
	if limit := c.maxReplicas[target]; limit > 0 && c.replicas[target] >= limit {
		return overReplicaLimit
	}
	if c.cordoned[target].Cordoned {
		return brokerCordoned
	}
	if !c.fits(target, bytes) {
		return tooFull
	}
	return accepted
}

// bestBroker picks the preferred broker among those that can take a replica. If none can, it returns the broker that
// came closest and the reason.
func (c *capacity) bestBroker(leaving int32, replicas []int32, bytes int64, pending sets.Set[int32]) (int32, unfitReason) {
	best, nearest := int32(0), alreadyHasReplica
	for _, id := range c.available {
		if nearest == accepted && c.prefers(best, id, pending) {
			continue
		}
		if verdict := c.checkMove(id, leaving, replicas, bytes); verdict >= nearest {
			best, nearest = id, verdict
		}
	}
	return best, nearest
}

// prefers reports whether a is the better broker: upgraded rather than pending, and then with fewer replicas.
func (c *capacity) prefers(a, b int32, pending sets.Set[int32]) bool {
	return cmp.Or(lists.FalseFirst(pending.Has(a), pending.Has(b)), cmp.Compare(c.replicas[a], c.replicas[b]), cmp.Compare(a, b)) < 0
}

func (c *capacity) fits(id int32, bytes int64) bool {
	usable, known := c.usableBytes[id]
	return known && usable >= bytes
}

func (c *capacity) reserve(id int32, bytes int64) {
	c.usableBytes[id] -= bytes
	c.replicas[id]++
	if _, limited := c.bytesUnderLimit[id]; limited {
		c.bytesUnderLimit[id] -= bytes
	}
}

// rackSpread returns the number of racks that the replicas are in, and the largest number of them in one rack.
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
