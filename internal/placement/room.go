package placement

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/observed"
)

// refusal is why a broker cannot take a replica. A later one comes closer to being able to.
type refusal int

const (
	holdsOne refusal = iota
	wrongRack
	tooFull
	overReplicaLimit
	overDiskLimit
	onlyCordoned
	accepted
)

// cordonedAmong is for a whole assignment, since Kafka 4.4 refuses one that names a cordoned broker even if that has the replica already.
func (r *capacity) cordonedAmong(replicas []int32, except ...int32) (brokers []observed.Broker) {
	for _, id := range replicas {
		if broker, cordoned := r.cordoned[id]; cordoned && !slices.Contains(except, id) {
			brokers = append(brokers, broker)
		}
	}
	return brokers
}

func (r *capacity) refuses(taker, leaving int32, replicas []int32, bytes int64) refusal {
	if slices.Contains(replicas, taker) {
		return holdsOne
	}
	if r.racks[taker] != r.racks[leaving] {
		after := substitute(replicas, leaving, taker)
		if r.spread(after) < r.spread(replicas) || r.mostInOneRack(after) > r.mostInOneRack(replicas) {
			return wrongRack
		}
	}
	if allowed, limited := r.allowed[taker]; limited && allowed < bytes {
		return overDiskLimit
	}
	if most := r.maxReplicas[taker]; most > 0 && r.replicas[taker] >= most {
		return overReplicaLimit
	}
	if r.cordoned[taker].Cordoned {
		return onlyCordoned
	}
	if !r.fits(taker, bytes) {
		return tooFull
	}
	return accepted
}

// best picks the emptiest broker that can take a replica, or says what the nearest miss was.
func (r *capacity) best(leaving int32, replicas []int32, bytes int64, pending sets.Set[int32]) (int32, refusal) {
	best, nearest := int32(0), holdsOne
	for _, id := range r.open {
		if nearest == accepted && r.prefers(best, id, pending) {
			continue
		}
		if verdict := r.refuses(id, leaving, replicas, bytes); verdict >= nearest {
			best, nearest = id, verdict
		}
	}
	return best, nearest
}

// prefers puts an upgraded broker before a pending one, and then the one with fewer replicas.
func (r *capacity) prefers(a, b int32, pending sets.Set[int32]) bool {
	return cmp.Or(lists.FalseFirst(pending.Has(a), pending.Has(b)), cmp.Compare(r.replicas[a], r.replicas[b]), cmp.Compare(a, b)) < 0
}

// capacity is what each broker can still take, as placements are made one after another.
type capacity struct {
	open     []int32
	racks    map[int32]string
	replicas map[int32]int
	usable   map[int32]int64
	cordoned map[int32]observed.Broker
	// allowed and maxReplicas are the cluster's own limits, for the brokers that have them.
	allowed     map[int32]int64
	maxReplicas map[int32]int
}

func (r *capacity) fits(id int32, bytes int64) bool {
	usable, known := r.usable[id]
	return known && usable >= bytes
}

func (r *capacity) take(id int32, bytes int64) {
	r.usable[id] -= bytes
	r.replicas[id]++
	if _, limited := r.allowed[id]; limited {
		r.allowed[id] -= bytes
	}
}

// spread counts the racks that a set of replicas covers.
func (r *capacity) spread(replicas []int32) int {
	racks := make([]string, len(replicas))
	for i, id := range replicas {
		racks[i] = r.racks[id]
	}
	slices.Sort(racks)
	return len(slices.Compact(racks))
}

// mostInOneRack counts the replicas that the loss of one rack could take.
func (r *capacity) mostInOneRack(replicas []int32) int {
	counts, most := map[string]int{}, 0
	for _, id := range replicas {
		counts[r.racks[id]]++
		most = max(most, counts[r.racks[id]])
	}
	return most
}

func newCapacity(cluster observed.Cluster, minFreePercent int) *capacity {
	r := &capacity{
		racks: map[int32]string{}, replicas: cluster.ReplicaCounts(), usable: map[int32]int64{}, cordoned: map[int32]observed.Broker{},
		allowed: map[int32]int64{}, maxReplicas: map[int32]int{},
	}
	for _, broker := range cluster.Brokers {
		r.racks[broker.ID], r.maxReplicas[broker.ID] = broker.Rack, broker.MaxReplicas
		if broker.Alive && !broker.Leaving {
			r.open = append(r.open, broker.ID)
		}
		if broker.Cordoned {
			r.cordoned[broker.ID] = broker
		}
		if broker.Disk != nil {
			r.usable[broker.ID] = broker.Disk.Free - broker.Disk.Total/100*int64(minFreePercent)
		}
		if broker.Disk != nil && broker.Disk.Limit > 0 {
			r.allowed[broker.ID] = broker.Disk.Room
		}
	}
	return r
}
