package redpanda

import (
	"net/http"
	"time"

	"github.com/google/uuid"
)

// cluster is a set of brokers under one controller. The embedded metadata is
// the controller's own, always current.
type cluster struct {
	*metadata
	sim     *Simulator
	uuid    string
	history []snapshot // oldest first; followers read the oldest

	online     map[int]*Broker
	lastSeen   map[int]seconds
	emptySince map[int]seconds // of draining members
	parted     map[int]*partingState
	balancer   balancer
}

type snapshot struct {
	*metadata
	at seconds
}

// partingState is what a broker knew just before its removal. Nobody tells it
// more, so it goes on believing that it is draining.
type partingState struct {
	metadata     *metadata
	health       *healthReport
	controllerID int
}

func newCluster(s *Simulator) *cluster {
	return &cluster{
		metadata: &metadata{
			members:       map[int]member{},
			uuids:         map[int]string{},
			config:        s.options.bootstrapConfig(),
			configVersion: 1,
		},
		sim:        s,
		uuid:       uuid.NewString(),
		online:     map[int]*Broker{},
		lastSeen:   map[int]seconds{},
		emptySince: map[int]seconds{},
		parted:     map[int]*partingState{},
	}
}

func (c *cluster) tick(elapsed time.Duration) {
	now := c.sim.now
	for id := range c.online {
		c.lastSeen[id] = now
	}
	for len(c.history) > 1 && now-c.history[1].at >= replicationLag {
		c.history = c.history[1:]
	}
	if c.controllerID() == noBroker {
		return
	}
	c.removeEmptied()
	c.advanceMoves(elapsed)
	c.planMoves()
}

// commit publishes a change to the followers, and wakes the balancer.
func (c *cluster) commit() {
	c.history = append(c.history, snapshot{metadata: c.clone(), at: c.sim.now})
	c.balancer.due = true
}

func (c *cluster) viewFrom(id int) *metadata {
	if id == c.controllerID() {
		return c.metadata
	}
	return c.history[0].metadata
}

func (c *cluster) setMember(id int, m member) {
	c.members[id] = m
	c.version++
	c.commit()
}

func (c *cluster) admit(b *Broker, identity Identity) {
	b.identity, b.cluster, b.admittedAt = &identity, c, c.sim.now
	c.online[identity.ID] = b
	c.lastSeen[identity.ID] = c.sim.now
	c.uuids[identity.ID] = identity.UUID

	m := c.members[identity.ID]
	m.pod, m.rack = b.pod.Name, b.pod.Rack
	c.setMember(identity.ID, m)
}

// decommission checks nothing about capacity, health or liveness.
func (c *cluster) decommission(id int) error {
	m, ok := c.members[id]
	if !ok {
		return errNotMember(id)
	}
	if m.draining {
		return errInvalidTransition(id)
	}
	m.draining = true
	c.cancelMoves(func(mv *move) bool { return mv.to == id })
	c.setMember(id, m)
	return nil
}

func (c *cluster) recommission(id int) error {
	m := c.members[id]
	if !m.draining {
		return errInvalidTransition(id)
	}
	m.draining = false
	delete(c.emptySince, id)
	c.cancelMoves(func(mv *move) bool { return mv.from == id })
	c.setMember(id, m)
	return nil
}

func (c *cluster) removeEmptied() {
	for _, id := range c.memberIDs() {
		since, wasEmpty := c.emptySince[id]
		switch {
		case !c.members[id].draining || len(c.partitionsOn(id)) > 0:
			delete(c.emptySince, id)
		case !wasEmpty:
			c.emptySince[id] = c.sim.now
		case c.sim.now-since >= removalDelay:
			c.remove(id)
		}
	}
}

func (c *cluster) remove(id int) {
	c.parted[id] = &partingState{metadata: c.clone(), health: c.reportHealth(), controllerID: c.controllerID()}
	delete(c.members, id)
	delete(c.online, id)
	delete(c.emptySince, id)
	c.version++
	c.commit()
}

func (c *cluster) enterMaintenance(id int) error {
	if len(c.members) == 1 {
		return apiErrorf(http.StatusBadRequest, "Maintenance mode may not be used on a single node cluster")
	}
	if _, ok := c.members[id]; !ok {
		return errNotMember(id)
	}
	for other, m := range c.members {
		if m.maintenance && other != id {
			return errInvalidTransition(id)
		}
	}
	c.setMaintenance(id, true)
	return nil
}

func (c *cluster) leaveMaintenance(id int) error {
	if _, ok := c.members[id]; !ok {
		return errNotMember(id)
	}
	c.setMaintenance(id, false)
	return nil
}

func (c *cluster) setMaintenance(id int, on bool) {
	if m := c.members[id]; m.maintenance != on {
		m.maintenance, m.maintenanceSince = on, c.sim.now
		c.setMember(id, m)
	}
}
