package redpanda

import (
	"log/slog"
	"slices"

	"github.com/google/uuid"
)

// boot makes one attempt to finish startup. Like Redpanda, a broker that
// cannot get into a cluster tries forever.
func (b *Broker) boot() {
	if b.cluster != nil || b.sim.now-b.startedAt < bootTime {
		return
	}
	var err error
	if b.identity != nil {
		b.rejoin()
	} else if c := b.clusterOfSeeds(); c != nil {
		err = b.join(c)
	} else if founders := b.founders(); slices.Contains(founders, b) {
		err = b.sim.found(founders)
	}
	if err != nil {
		slog.Warn("Redpanda cannot write to its data folder", "pod", b.pod.Name, "error", err)
	}
}

func (b *Broker) clusterOnDisk() *cluster {
	for _, c := range b.sim.clusters {
		if b.identity != nil && c.uuid == b.identity.ClusterUUID {
			return c
		}
	}
	return nil
}

// rejoin brings back whichever member the disk belongs to, at this pod's address.
func (b *Broker) rejoin() {
	c := b.clusterOnDisk()
	if c == nil {
		return
	}
	if _, isMember := c.members[b.identity.ID]; !isMember || c.online[b.identity.ID] != nil {
		return
	}
	c.admit(b, *b.identity)
	b.inSyncAt = b.sim.now + b.sim.catchUp
}

func (b *Broker) clusterOfSeeds() *cluster {
	for _, pod := range b.seeds.Pods {
		if seed := b.sim.brokers[pod]; seed != nil {
			if c, err := seed.controller(); err == nil {
				return c
			}
		}
	}
	return nil
}

func (b *Broker) join(c *cluster) error {
	identity := Identity{ID: c.nextID(), UUID: uuid.NewString(), ClusterUUID: c.uuid}
	if err := identity.write(b.pod.DataDir); err != nil {
		return err
	}
	c.admit(b, identity)
	c.balancer.rebalancing = true
	return nil
}

// founders returns the brokers that may start a cluster now: every seed once
// all of them run on blank disks, or this broker alone if it has no seeds.
func (b *Broker) founders() []*Broker {
	if len(b.seeds.Pods) == 0 {
		return []*Broker{b}
	}
	var founders []*Broker
	for _, pod := range b.seeds.Pods {
		seed := b.sim.brokers[pod]
		if seed == nil || seed.identity != nil {
			return nil
		}
		founders = append(founders, seed)
	}
	return founders
}

// found starts a cluster. Only the one that the initial pods form first gets
// the ids and topics of the options; any other is an accident, and empty.
func (s *Simulator) found(founders []*Broker) error {
	intended := len(s.clusters) == 0 && len(founders) == s.options.Brokers
	c := newCluster(s)
	identities := make([]Identity, len(founders))
	for i, b := range founders {
		identities[i] = Identity{ID: i, UUID: uuid.NewString(), ClusterUUID: c.uuid}
		if intended {
			identities[i].ID = s.options.initialID(i)
		}
		if err := identities[i].write(b.pod.DataDir); err != nil {
			return err
		}
	}
	for i, b := range founders {
		c.admit(b, identities[i])
		if b.pod.Rack != "" {
			c.config[rackAwareness] = true
		}
	}
	// Ids are handed out in order, so a gap stands for a broker removed earlier.
	for id := range c.nextID() {
		if c.uuids[id] == "" {
			c.uuids[id] = uuid.NewString()
		}
	}
	if intended {
		for _, topic := range s.options.Topics {
			c.addTopic(s.options.completeTopic(topic))
		}
	}
	c.history = []snapshot{{metadata: c.clone()}}
	s.clusters = append(s.clusters, c)
	return nil
}
