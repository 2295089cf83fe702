package model

import (
	"cmp"
	"math/rand/v2"
	"net/http"
	"slices"
	"time"
)

// maxMetadataLag limits how far a broker's copy of the metadata can be behind the controller's copy.
const maxMetadataLag = time.Minute

// cluster is a set of brokers under one controller. The embedded metadata is the controller's copy, which is always
// current.
type cluster struct {
	*metadata
	model   *Model
	uuid    string
	history []metadataSnapshot // oldest first; the last one equals the controller's metadata

	states   []brokerState // by broker id
	groups   []raftGroup   // in the same order as metadata.partitions
	balancer balancer
	random   *rand.Rand // breaks the allocator's ties
}

type metadataSnapshot struct {
	*metadata
	serial int
	at     time.Duration
}

// brokerState is the state of a broker id that is not part of the replicated metadata.
type brokerState struct {
	// broker is the process that most recently joined with this id. It may have exited since.
	broker   *Broker
	lastSeen time.Duration
	// emptyFor is how long the broker has had no replicas left during its decommission.
	emptyFor time.Duration
	// removal is set once the cluster has removed the broker.
	removal *removalState
}

// removalState is what a broker knew just before its removal. A removed broker receives no more updates, so it keeps
// reporting that it is being decommissioned.
type removalState struct {
	metadata *metadata
	// controllerID is noBroker if the removed broker was itself the controller, because such a broker never learns
	// which broker is the next controller.
	controllerID int
}

func newCluster(m *Model, uuid string) *cluster {
	return &cluster{
		metadata: &metadata{config: m.options.bootstrapConfig(), configVersion: 1}, model: m, uuid: uuid,
		random: rand.New(rand.NewPCG(m.options.Seed, 0)),
	}
}

func (c *cluster) step(elapsed, copyTime time.Duration) {
	now := c.model.now
	for id := range c.states {
		if state := &c.states[id]; state.broker.Reachable() {
			state.lastSeen = now
		}
	}
	for len(c.history) > 1 && now-c.history[1].at >= maxMetadataLag {
		c.history = c.history[1:]
	}
	for position := range c.partitions {
		c.replicate(&c.partitions[position], elapsed)
	}
	if c.controllerID() == noBroker {
		return
	}
	c.removeEmptiedMembers(elapsed)
	c.advanceMoves(copyTime)
	c.planMoves()
}

// commit publishes a change of the metadata to the other brokers.
func (c *cluster) commit() {
	next := metadataSnapshot{metadata: c.clone(), at: c.model.now}
	if len(c.history) > 0 {
		next.serial = c.history[len(c.history)-1].serial + 1
	}
	c.history = append(c.history, next)
}

// commitMembership commits a change to a member, which also increments the metadata's version.
func (c *cluster) commitMembership() {
	c.version++
	c.commit()
}

// onlineBroker returns the running, reachable broker process of a member, or nil.
func (c *cluster) onlineBroker(id int) *Broker {
	if state := &c.states[id]; state.removal == nil && state.broker.Reachable() {
		return state.broker
	}
	return nil
}

func (c *cluster) isOnline(id int) bool { return c.onlineBroker(id) != nil }

// disk returns the disk with which a broker most recently joined.
func (c *cluster) disk(id int) *Disk { return c.states[id].broker.disk }

func (c *cluster) register(b *Broker) {
	id, now := b.id(), c.model.now
	for len(c.uuids) <= id {
		c.uuids, c.states = append(c.uuids, ""), append(c.states, brokerState{})
	}
	c.uuids[id], c.states[id] = b.disk.Identity.UUID, brokerState{broker: b, lastSeen: now}
	if c.member(id) == nil {
		c.members = append(c.members, member{id: id})
		slices.SortFunc(c.members, func(a, b member) int { return cmp.Compare(a.id, b.id) })
	}
	m := c.member(id)
	m.pod, m.rack, c.balancer.due = b.pod, b.rack, true
	c.commitMembership()
	b.cluster, b.joinedAt, b.servedSerial = c, now, c.history[len(c.history)-1].serial
}

// decommission marks a member so that the balancer moves all its replicas away. Like Redpanda, it does not check
// capacity, health or liveness.
func (c *cluster) decommission(id int) error {
	m := c.member(id)
	if m == nil {
		return errNotMember(id)
	}
	if m.decommissioning {
		return errInvalidTransition(id)
	}
	c.model.notifyBeforeCommand(Decommission, id)
	m.decommissioning, c.balancer.due = true, true
	c.cancelMoves(func(mv *move) bool { return mv.to == id })
	c.commitMembership()
	return nil
}

func (c *cluster) recommission(id int) error {
	m := c.member(id)
	if m == nil || !m.decommissioning {
		return errInvalidTransition(id)
	}
	c.model.notifyBeforeCommand(Recommission, id)
	m.decommissioning, c.states[id].emptyFor, c.balancer.due = false, 0, true
	c.cancelMoves(func(mv *move) bool { return mv.from == id })
	c.commitMembership()
	return nil
}

func (c *cluster) removeEmptiedMembers(elapsed time.Duration) {
	for _, m := range slices.Backward(c.members) {
		switch state := &c.states[m.id]; {
		case !m.decommissioning || slices.ContainsFunc(c.partitions, func(p partition) bool { return p.hasReplicaOn(m.id) }):
			state.emptyFor = 0
		case state.emptyFor >= removalDelay:
			c.remove(m.id)
		default:
			state.emptyFor += elapsed
		}
	}
}

func (c *cluster) remove(id int) {
	removal := &removalState{metadata: c.clone(), controllerID: c.controllerID()}
	c.states[id].removal = removal
	if removal.controllerID == id {
		removal.controllerID = noBroker
	}
	c.members = slices.DeleteFunc(slices.Clone(c.members), func(m member) bool { return m.id == id })
	c.commitMembership()
}

func (c *cluster) enterMaintenance(id int) error {
	switch {
	case len(c.members) == 1:
		return apiErrorf(http.StatusBadRequest, "Maintenance mode may not be used on a single node cluster")
	case c.member(id) == nil:
		return errNotMember(id)
	case slices.ContainsFunc(c.members, func(m member) bool { return m.maintenance && m.id != id }):
		return errInvalidTransition(id)
	}
	c.setMaintenance(id, EnterMaintenance)
	return nil
}

func (c *cluster) leaveMaintenance(id int) error {
	if c.member(id) == nil {
		return errNotMember(id)
	}
	c.setMaintenance(id, LeaveMaintenance)
	return nil
}

func (c *cluster) setMaintenance(id int, verb Verb) {
	if m, on := c.member(id), verb == EnterMaintenance; m.maintenance != on {
		c.model.notifyBeforeCommand(verb, id)
		m.maintenance, m.maintenanceSince = on, c.model.now
		c.commitMembership()
	}
}
