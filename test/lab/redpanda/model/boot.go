package model

import (
	"log/slog"
	"slices"
)

// boot makes one attempt to finish startup. As in Redpanda, a broker that cannot join a cluster retries forever.
func (b *Broker) boot() {
	if b.cluster != nil || b.isolated || b.model.now-b.startedAt < bootTime {
		return
	}
	var err error
	if b.disk.Identity != nil {
		b.rejoin()
	} else if c := b.clusterOfSeedServers(); c != nil {
		err = b.join(c)
	} else if founders := b.foundingBrokers(); slices.Contains(founders, b) {
		err = b.model.formCluster(founders)
	}
	if err != nil {
		slog.Warn("Redpanda cannot write to its data directory", "pod", b.pod, "error", err)
	}
}

func (b *Broker) clusterOnDisk() *cluster {
	for _, c := range b.model.clusters {
		if identity := b.disk.Identity; identity != nil && c.uuid == identity.ClusterUUID {
			return c
		}
	}
	return nil
}

// rejoin brings the member that owns this disk back online, at this pod's address.
func (b *Broker) rejoin() {
	if c := b.clusterOnDisk(); c != nil && c.member(b.id()) != nil && c.onlineBroker(b.id()) == nil {
		c.register(b)
	}
}

func (b *Broker) clusterOfSeedServers() *cluster {
	for _, pod := range b.seeds.Pods {
		if seed := b.model.Broker(pod); seed != nil {
			if c, err := seed.clusterWithController(); err == nil {
				return c
			}
		}
	}
	return nil
}

func (b *Broker) join(c *cluster) error {
	if err := b.disk.assignIdentity(Identity{ID: len(c.uuids), UUID: b.model.options.NewUUID(), ClusterUUID: c.uuid}); err != nil {
		return err
	}
	c.register(b)
	c.balancer.rebalanceAfterJoin = true
	return nil
}

// foundingBrokers returns the brokers that may form a new cluster now. A broker without seed servers forms a cluster
// alone. Otherwise the seed servers form the cluster together, once all of them are running on empty disks.
func (b *Broker) foundingBrokers() []*Broker {
	if len(b.seeds.Pods) == 0 {
		return []*Broker{b}
	}
	var founders []*Broker
	for _, pod := range b.seeds.Pods {
		seed := b.model.Broker(pod)
		if !seed.Reachable() || seed.disk.Identity != nil {
			return nil
		}
		founders = append(founders, seed)
	}
	return founders
}

// formCluster creates a new cluster. The broker ids and topics from the options apply only to the first cluster, and
// only if all the initial pods form it. Any other cluster is one that brokers on empty disks have formed by mistake,
// and it has no topics.
func (m *Model) formCluster(founders []*Broker) error {
	isOriginal := len(m.clusters) == 0 && len(founders) == len(m.options.Pods)
	c := newCluster(m, m.options.NewUUID())
	for i, b := range founders {
		identity := Identity{ID: i, UUID: m.options.NewUUID(), ClusterUUID: c.uuid}
		if isOriginal {
			identity.ID = m.options.InitialID(i)
		}
		if err := b.disk.assignIdentity(identity); err != nil {
			return err
		}
	}
	for _, b := range founders {
		if b.rack != "" {
			c.config.overrides[rackAwareness] = true
		}
		c.register(b)
	}
	// Options.IDs may leave gaps between the ids. Redpanda assigns ids in order, so each unused id gets a UUID, as if
	// it had belonged to a broker that was removed earlier.
	for id, uuid := range c.uuids {
		if uuid == "" {
			c.uuids[id] = m.options.NewUUID()
		}
	}
	if isOriginal {
		for _, topic := range m.options.Topics {
			c.addTopic(topic)
		}
	}
	c.commit()
	c.history = c.history[len(c.history)-1:]
	m.clusters = append(m.clusters, c)
	return nil
}
