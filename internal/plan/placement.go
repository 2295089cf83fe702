package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/decant/decant/upgrade"
)

// Move changes one partition's assignment.
type Move struct {
	PartitionID
	From, To []int32
}

// Shortfall lists, by cause, the topics that have a replica with nowhere to go.
type Shortfall struct {
	ReplicationFactor, Racks, DiskSpace []string
	// Cordoned need the brokers in cordons, and Observed have observers.
	Cordoned, Observed []string
	cordons            []Broker
	// The rest are held back by the limits of a cluster that places replicas itself.
	DiskLimit, ReplicaLimit, Disabled []string
	limits                            Limits
}

// Any reports whether some replica has nowhere to go.
func (s Shortfall) Any() bool {
	return len(s.ReplicationFactor)+len(s.Racks)+len(s.DiskSpace)+len(s.Cordoned)+len(s.Observed)+len(s.DiskLimit)+len(s.ReplicaLimit)+len(s.Disabled) > 0
}

// Blockers words the shortfall of the broker in the given pod.
func (s Shortfall) Blockers(pod, fix string) []upgrade.Blocker {
	var blockers []upgrade.Blocker
	add := func(reason upgrade.Reason, topics []string, cause, fix string) {
		if len(topics) > 0 {
			message := fmt.Sprintf("replicas of %s have nowhere to go: %s", Enumerate(topics), cause)
			blockers = append(blockers, upgrade.Blocker{Reason: reason, Subject: pod, Message: message, Fix: fix})
		}
	}
	add(upgrade.ReasonReplicationFactor, s.ReplicationFactor, "their replication factor is more than the live brokers that would remain", fix)
	add(upgrade.ReasonRacks, s.Racks, "any move would leave them in fewer racks, or crowd them into one", fix)
	add(upgrade.ReasonDiskSpace, s.DiskSpace, "no broker that could take them reports enough free disk", fix)
	var ids, commands []string
	for _, broker := range s.cordons {
		ids, commands = append(ids, fmt.Sprint(broker.ID)), append(commands, "`"+broker.Uncordon+"`")
	}
	add(upgrade.ReasonCordoned, s.Cordoned, "any move would put or keep them on a broker whose log directories are cordoned: "+Enumerate(ids),
		"Decant lifts no cordon but its own. If it may go, run "+Enumerate(commands)+".")
	add(upgrade.ReasonLayout, s.Observed, "they have observers, which a reassignment of Decant's cannot name", "Use disk: keep or disk: rebuild.")
	add(upgrade.ReasonDiskSpace, s.DiskLimit, s.limits.Disk.Cause, strings.TrimSpace(s.limits.Disk.Fix+" "+fix))
	add(upgrade.ReasonReplicaLimit, s.ReplicaLimit, s.limits.Replicas.Cause, strings.TrimSpace(s.limits.Replicas.Fix+" "+fix))
	add(upgrade.ReasonDisabledPartition, s.Disabled, s.limits.Disabled.Cause, s.limits.Disabled.Fix)
	return blockers
}

// Evacuate finds a new home for every replica assigned to a leaving broker: its heir, or else
// an upgraded broker, or, only if there is no other room, a pending one. Each takes the leaving
// replica's place in the list, so that the load of leadership goes with it. No partition ends up
// in fewer racks or with more to lose in one, and no disk with less than minFreePercent free or past the cluster's own limits.
func Evacuate(cluster Cluster, route Route, minFreePercent int) ([]Move, Shortfall) {
	room := newRoom(cluster, minFreePercent)
	room.open = slices.DeleteFunc(room.open, func(id int32) bool { return slices.Contains(route.Leaving, id) })
	for leaving, heir := range route.Heirs {
		// A cluster may not tell the rack of a broker that is down. Taken for a rack of its own, it could be left for none.
		if broker, _ := cluster.Broker(leaving); !broker.Alive && broker.Rack == "" {
			room.racks[leaving] = room.racks[heir]
		}
	}
	pending := setOf(route.Pending)
	var moves []Move
	shortfall := Shortfall{limits: cluster.Limits}
	for _, partition := range largestFirst(cluster.Partitions, route.Leaving) {
		if partition.Disabled {
			shortfall.Disabled = append(shortfall.Disabled, partition.Topic)
			continue
		}
		if len(partition.Observers) > 0 {
			shortfall.Observed = append(shortfall.Observed, partition.Topic)
			continue
		}
		if kept := room.cordonedAmong(partition.Replicas, route.Leaving...); len(kept) > 0 {
			shortfall.addCordoned(partition.Topic, kept...)
			continue
		}
		to := partition.Replicas
		for _, leaving := range partition.Replicas {
			if !slices.Contains(route.Leaving, leaving) {
				continue
			}
			taker, found := route.Heirs[leaving]
			if !found || !slices.Contains(room.open, taker) || room.refuses(taker, leaving, to, partition.Bytes) != accepted {
				var cause refusal
				if taker, cause = room.best(leaving, to, partition.Bytes, pending); cause == onlyCordoned {
					shortfall.addCordoned(partition.Topic, room.cordoned[taker])
					continue
				} else if cause != accepted {
					shortfall.add(cause, partition.Topic)
					continue
				}
			}
			room.take(taker, partition.Bytes)
			to = substitute(to, leaving, taker)
		}
		if !slices.Equal(to, partition.Replicas) {
			moves = append(moves, Move{partition.PartitionID, partition.Replicas, to})
		}
	}
	return moves, shortfall
}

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

func (s *Shortfall) add(cause refusal, topic string) {
	topics := map[refusal]*[]string{
		holdsOne: &s.ReplicationFactor, wrongRack: &s.Racks, tooFull: &s.DiskSpace, overReplicaLimit: &s.ReplicaLimit, overDiskLimit: &s.DiskLimit,
	}[cause]
	*topics = append(*topics, topic)
}

func (s *Shortfall) addCordoned(topic string, brokers ...Broker) {
	s.Cordoned, s.cordons = append(s.Cordoned, topic), appendNew(s.cordons, brokers...)
}

// cordonedAmong is for a whole assignment, since Kafka 4.4 refuses one that names a cordoned broker even if that has the replica already.
func (r *room) cordonedAmong(replicas []int32, except ...int32) (brokers []Broker) {
	for _, id := range replicas {
		if broker, cordoned := r.cordoned[id]; cordoned && !slices.Contains(except, id) {
			brokers = append(brokers, broker)
		}
	}
	return brokers
}

func (r *room) refuses(taker, leaving int32, replicas []int32, bytes int64) refusal {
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
func (r *room) best(leaving int32, replicas []int32, bytes int64, pending map[int32]bool) (int32, refusal) {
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
func (r *room) prefers(a, b int32, pending map[int32]bool) bool {
	return cmp.Or(falseFirst(pending[a], pending[b]), cmp.Compare(r.replicas[a], r.replicas[b]), cmp.Compare(a, b)) < 0
}

// room is what each broker can still take, as placements are made one after another.
type room struct {
	open     []int32
	racks    map[int32]string
	replicas map[int32]int
	usable   map[int32]int64
	cordoned map[int32]Broker
	// allowed and maxReplicas are the cluster's own limits, for the brokers that have them.
	allowed     map[int32]int64
	maxReplicas map[int32]int
}

func newRoom(cluster Cluster, minFreePercent int) *room {
	r := &room{
		racks: map[int32]string{}, replicas: cluster.replicaCounts(), usable: map[int32]int64{}, cordoned: map[int32]Broker{},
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

func (c Cluster) replicaCounts() map[int32]int {
	if c.counts != nil {
		return maps.Clone(c.counts)
	}
	counts := map[int32]int{}
	for _, partition := range c.Partitions {
		for _, id := range partition.Replicas {
			counts[id]++
		}
	}
	return counts
}

func (r *room) fits(id int32, bytes int64) bool {
	usable, known := r.usable[id]
	return known && usable >= bytes
}

func (r *room) take(id int32, bytes int64) {
	r.usable[id] -= bytes
	r.replicas[id]++
	if _, limited := r.allowed[id]; limited {
		r.allowed[id] -= bytes
	}
}

// spread counts the racks that a set of replicas covers.
func (r *room) spread(replicas []int32) int {
	racks := make([]string, len(replicas))
	for i, id := range replicas {
		racks[i] = r.racks[id]
	}
	slices.Sort(racks)
	return len(slices.Compact(racks))
}

// mostInOneRack counts the replicas that the loss of one rack could take.
func (r *room) mostInOneRack(replicas []int32) int {
	counts, most := map[string]int{}, 0
	for _, id := range replicas {
		counts[r.racks[id]]++
		most = max(most, counts[r.racks[id]])
	}
	return most
}

// largestFirst returns the brokers' partitions with the hardest to place in front.
func largestFirst(partitions []Partition, brokers []int32) []Partition {
	var held []Partition
	for _, partition := range partitions {
		if slices.ContainsFunc(partition.Replicas, func(id int32) bool { return slices.Contains(brokers, id) }) {
			held = append(held, partition)
		}
	}
	slices.SortFunc(held, func(a, b Partition) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Index, b.Index))
	})
	return held
}

func substitute(replicas []int32, from, to int32) []int32 {
	result := slices.Clone(replicas)
	result[slices.Index(result, from)] = to
	return result
}

// Trim drops a partition's replicas down to a replication factor. It keeps the most racks, and then drops first
// a replica that lags, one on a leaving broker, and the last in the list.
func Trim(cluster Cluster, partition Partition, factor int, leaving []int32) []int32 {
	room, replicas := newRoom(cluster, 0), slices.Clone(partition.Replicas)
	without := func(id int32) []int32 {
		return slices.DeleteFunc(slices.Clone(replicas), func(other int32) bool { return other == id })
	}
	for len(replicas) > factor {
		replicas = without(slices.MaxFunc(replicas, func(a, b int32) int {
			return cmp.Or(cmp.Compare(room.spread(without(a)), room.spread(without(b))), falseFirst(slices.Contains(partition.Lagging, a), slices.Contains(partition.Lagging, b)),
				falseFirst(slices.Contains(leaving, a), slices.Contains(leaving, b)), cmp.Compare(slices.Index(replicas, a), slices.Index(replicas, b)))
		}))
	}
	return replicas
}
