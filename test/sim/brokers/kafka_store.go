package brokers

import (
	"slices"
	"time"

	"github.com/decant/decant/test/sim/wire"
)

// store is what a wire.Disk holds.
type store struct {
	cluster *KafkaCluster
	disk    *wire.Disk
	id      int
	// member is nil until a broker has joined with it.
	member *member
	// logs are by partition.serial.
	logs []log
	// otherBytes is the bytes that are not the broker's.
	otherBytes int64
	// hasMetadata is true while a voter's log has all that the quorum has committed.
	hasMetadata bool
}

type log struct {
	exists bool
	// missing is how many acknowledged bytes it lacks.
	missing int64
}

type partition struct {
	Partition
	serial int
	// size is zero until it first takes writes, and full from then on.
	size, fullSize int64
	movedBy        Actor
	// throttledLeaders and throttledFollowers are the brokers that its topic's lists name for it.
	throttledLeaders, throttledFollowers replicaList
}

func (c *KafkaCluster) mount(disk *wire.Disk) *store {
	s := c.storeOn(disk)
	if s == nil {
		c.diskCount++
		s = &store{cluster: c, disk: disk, id: c.diskCount}
		disk.Data = s
	}
	return s
}

// storeOn returns nil for a disk that holds nothing of this cluster's.
func (c *KafkaCluster) storeOn(disk *wire.Disk) *store {
	if s, _ := disk.Data.(*store); s != nil && s.cluster == c {
		return s
	}
	return nil
}

func (s *store) intact() bool { return s != nil && s.disk.Data == any(s) }

// log makes room for every partition at once, so that a look at another leaves its result valid.
func (s *store) log(p *partition) *log {
	for len(s.logs) < s.cluster.logCount {
		s.logs = append(s.logs, log{})
	}
	return &s.logs[p.serial]
}

func (s *store) complete(p *partition) bool { return s.intact() && *s.log(p) == log{exists: true} }

func (s *store) bytes(p *partition) int64 {
	if l := s.log(p); l.exists {
		return p.size - l.missing
	}
	return 0
}

func (s *store) free() int64 {
	free := s.disk.Bytes - s.otherBytes
	for _, p := range s.cluster.partitions {
		free -= s.bytes(p)
	}
	return max(0, free)
}

// follows reports whether a broker receives what is written to a partition.
func (m *member) follows(p *partition) bool {
	return m.up() && (!m.process.lagging || p.Leader == m.ID) && slices.Contains(p.Replicas, m.ID)
}

// acceptsWrites reports whether a write would be acknowledged.
func (c *KafkaCluster) acceptsWrites(p *partition) bool {
	if p.Leader == NoBroker || !c.member(p.Leader).up() {
		return false
	}
	// It waits for every replica that is listed as in sync.
	return len(p.InSync) >= p.MinInSync && !slices.ContainsFunc(p.InSync, func(id int32) bool { return !c.member(id).follows(p) })
}

// replicate lets followers copy from their leaders, and the others fall behind.
func (c *KafkaCluster) replicate(elapsed time.Duration) {
	bytesAt := func(rate int64) int64 { return int64(min(float64(rate)*elapsed.Seconds(), 1<<62)) }
	for _, m := range c.members {
		m.copyAllowance = bytesAt(c.CopyRate / max(1, m.process.slowdown))
		m.sending.allowance, m.receiving.allowance = bytesAt(m.sending.rate), bytesAt(m.receiving.rate)
	}
	for _, p := range c.partitions {
		c.syncLogs(p)
		if c.acceptsWrites(p) {
			c.produce(p, max(1, bytesAt(writeRate)))
		}
		if p.Leader == NoBroker || !c.member(p.Leader).up() {
			continue
		}
		for _, id := range p.Replicas {
			if m := c.member(id); m.store.log(p).missing > 0 && m.follows(p) {
				c.fetch(m, p)
			}
		}
	}
}

// syncLogs has each running broker create the log if it is assigned to it, and delete it if not.
func (c *KafkaCluster) syncLogs(p *partition) {
	for _, m := range c.members {
		if l := m.store.log(p); m.up() && l.exists != slices.Contains(p.Replicas, m.ID) {
			if l.exists {
				*l = log{}
			} else {
				*l = log{exists: true, missing: p.size}
			}
		}
	}
}

func (c *KafkaCluster) produce(p *partition, bytes int64) {
	if p.size == 0 {
		p.size, bytes = p.fullSize, p.fullSize
	}
	for _, m := range c.members {
		if l := m.store.log(p); l.exists && !m.follows(p) {
			l.missing = min(p.size, l.missing+bytes)
		}
	}
}

// fetch stands still on a full disk.
func (c *KafkaCluster) fetch(m *member, p *partition) {
	l, adding := m.store.log(p), slices.Contains(p.Adding, m.ID)
	bytes := min(l.missing, m.copyAllowance, m.store.free())
	var limits []*throttle
	// A person's throttle is taken to cover every replica.
	if m.receiving.rate > 0 && (m.personRate > 0 || p.throttledFollowers.has(m.ID)) {
		limits = append(limits, &m.receiving)
	}
	if leader := c.member(p.Leader); leader.sending.rate > 0 && (leader.personRate > 0 || p.throttledLeaders.has(leader.ID)) {
		limits = append(limits, &leader.sending)
	}
	for _, limit := range limits {
		bytes = min(bytes, limit.allowance)
	}
	for _, limit := range limits {
		limit.allowance -= bytes
	}
	l.missing -= bytes
	m.copyAllowance -= bytes
	c.bytesCopied += bytes
	if adding {
		c.bytesMoved += bytes
	}
}

// startMove starts a move from all the replicas that the partition has now.
func (c *KafkaCluster) startMove(by Actor, p *partition, target []int32) {
	p.Adding, p.Removing = without(target, p.Replicas...), without(p.Replicas, target...)
	p.Replicas, p.movedBy = slices.Concat(target, p.Removing), by
	c.markChanged()
}

// endMove finishes or cancels a move, by dropping its old or its new replicas.
func (c *KafkaCluster) endMove(p *partition, dropped []int32) {
	p.Replicas, p.InSync, p.Adding, p.Removing = without(p.Replicas, dropped...), without(p.InSync, dropped...), nil, nil
	if slices.Contains(dropped, p.Leader) {
		p.Leader = c.firstInSync(p)
	}
	c.syncLogs(p)
	c.markChanged()
}

// firstInSync is the replica that an election would choose.
func (c *KafkaCluster) firstInSync(p *partition) int32 {
	for _, id := range p.Replicas {
		if c.member(id).Alive && slices.Contains(p.InSync, id) {
			return id
		}
	}
	return NoBroker
}

func (c *KafkaCluster) setLeader(p *partition, id int32) {
	if p.Leader != id {
		p.Leader = id
		c.markChanged()
	}
}

func containsAll(ids, wanted []int32) bool {
	return !slices.ContainsFunc(wanted, func(id int32) bool { return !slices.Contains(ids, id) })
}
