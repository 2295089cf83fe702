package brokers

import "time"

// maxMetadataLag is the greatest age of a broker's copy of the metadata.
const maxMetadataLag = 10 * time.Minute

// Metadata implements GroundTruth.
func (c *KafkaCluster) Metadata() *Metadata { return c.latest() }

func (c *KafkaCluster) latest() *Metadata { return c.history[len(c.history)-1] }

// publish adds the current metadata to the history as a new version, if it has changed. It drops the versions that are
// too old to be served.
func (c *KafkaCluster) publish() {
	if !c.dirty {
		return
	}
	c.dirty = false
	next := &Metadata{
		Since: time.Now(), Members: make([]Member, len(c.members)), Partitions: make([]Partition, len(c.partitions)),
		Throttles: c.configs.throttles(), configs: c.configs,
	}
	if len(c.history) > 0 {
		next.Version = c.latest().Version + 1
	}
	for i, m := range c.members {
		next.Members[i] = m.Member
	}
	for i, p := range c.partitions {
		next.Partitions[i] = p.Partition
	}
	c.history = append(c.history, next)
	for len(c.history) > 1 && next.Since.Sub(c.history[1].Since) > maxMetadataLag {
		c.history = c.history[1:]
	}
}

// Metadata returns the broker's own copy of the metadata, as it was the duration lag ago. It records the version in
// servedVersion, and never returns an older version afterwards.
func (p *Process) Metadata(lag time.Duration) *Metadata {
	history, then := p.cluster.history, time.Now().Add(-lag)
	i := len(history) - 1
	for i > 0 && history[i].Version > p.servedVersion && history[i].Since.After(then) {
		i--
	}
	p.servedVersion = history[i].Version
	return history[i]
}
