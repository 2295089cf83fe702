package brokers

import (
	"slices"
	"time"

	"github.com/decant/decant/test/sim/wire"
)

// store is Kafka's data on a wire.Disk.
type store struct {
	cluster *KafkaCluster
	disk    *wire.Disk
	id      int
	// member is nil until a broker has registered with this disk.
	member *member
	// logs is indexed by partition.serial.
	logs []log
	// otherBytes is the size of the files that are not the broker's.
	otherBytes int64
	// hasMetadata is true while the disk is a voter's, and has everything that the quorum has committed.
	hasMetadata bool
}

type log struct {
	exists bool
	// missing is the number of acknowledged bytes that the log lacks.
	missing int64
}

type partition struct {
	Partition
	// serial is the partition's index in store.logs.
	serial int
	// size is zero until the partition first accepts writes, and equals fullSize from then on.
	size, fullSize int64
	movedBy        Actor
	// ownersOrder is the order of the replicas before Decant changed only that order. It is nil once anybody has moved
	// the partition, or a person has chosen an order.
	ownersOrder []int32
	wasMoved    bool
	// throttledLeaders and throttledFollowers are the brokers that the topic's lists of throttled replicas name for
	// this partition.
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

// storeOn returns this cluster's data on a disk, or nil if there is none.
func (c *KafkaCluster) storeOn(disk *wire.Disk) *store {
	if s, _ := disk.Data.(*store); s != nil && s.cluster == c {
		return s
	}
	return nil
}

// intact reports whether the store is still on its disk, which it is not once the disk has been erased.
func (s *store) intact() bool { return s != nil && s.disk.Data == any(s) }

// log returns a pointer to a partition's log. It first grows s.logs to cover every partition, so that a later call for
// another partition does not invalidate the pointer.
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
	// A write waits for every replica in the ISR.
	return len(p.InSync) >= p.MinInSync && !slices.ContainsFunc(p.InSync, func(id int32) bool { return !c.member(id).follows(p) })
}

// replicate simulates the elapsed time. Producers write, followers copy from their leaders, and the replicas that are
// not fetching fall behind.
func (c *KafkaCluster) replicate(elapsed time.Duration) {
	bytesAt := func(rate int64) int64 { return int64(min(float64(rate)*elapsed.Seconds(), 1<<62)) }
	for _, m := range c.members {
		m.copyAllowance = bytesAt(c.CopyRate / max(1, m.process.slowdown))
		m.sending.allowance, m.receiving.allowance = bytesAt(m.sending.rate), bytesAt(m.receiving.rate)
	}
	var fetches []func(share bool)
	fetchCounts := map[*member]int64{}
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
				fetchCounts[m]++
				fetches = append(fetches, func(share bool) {
					shares := int64(1)
					if share {
						shares = fetchCounts[m]
						fetchCounts[m]--
					}
					c.fetch(m, p, shares)
				})
			}
		}
	}
	// A fetcher takes its partitions in turns, so each gets an equal share before any gets what is left over.
	for _, share := range []bool{true, false} {
		for _, fetch := range fetches {
			fetch(share)
		}
	}
}

// syncLogs makes each running broker create the partition's log if the broker has a replica of the partition, and
// delete the log otherwise.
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

// produce simulates writes to a partition, which the replicas that are not fetching miss. The first write fills the
// partition to fullSize, and the partition does not grow after that.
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

// fetch copies data from the leader to a follower, as far as the throttles and the free disk space allow. It uses
// one of the given number of equal shares of the allowances.
func (c *KafkaCluster) fetch(m *member, p *partition, shares int64) {
	l, adding := m.store.log(p), slices.Contains(p.Adding, m.ID)
	bytes := min(l.missing, m.copyAllowance/shares)
	var limits []*throttle
	// A person's throttle is assumed to cover every replica.
	if m.receiving.rate > 0 && (m.personRate > 0 || p.throttledFollowers.has(m.ID)) {
		limits = append(limits, &m.receiving)
	}
	if leader := c.member(p.Leader); leader.sending.rate > 0 && (leader.personRate > 0 || p.throttledLeaders.has(leader.ID)) {
		limits = append(limits, &leader.sending)
	}
	for _, limit := range limits {
		bytes = min(bytes, limit.allowance/shares)
	}
	if bytes == 0 {
		return
	}
	bytes = min(bytes, m.store.free())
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

// startMove starts to move a partition to the target brokers. If an earlier move is still adding replicas, those count
// as current replicas.
func (c *KafkaCluster) startMove(by Actor, p *partition, target []int32) {
	p.Adding, p.Removing = without(target, p.Replicas...), without(p.Replicas, target...)
	switch p.wasMoved = p.wasMoved || p.Moving(); {
	case p.wasMoved || by != Decant:
		p.ownersOrder = nil
	case p.ownersOrder == nil:
		p.ownersOrder = p.Replicas
	}
	p.Replicas, p.movedBy = slices.Concat(target, p.Removing), by
	c.markChanged()
}

// endMove ends a move by dropping replicas. Pass p.Removing to finish the move, or p.Adding to cancel it.
func (c *KafkaCluster) endMove(p *partition, dropped []int32) {
	p.Replicas, p.InSync, p.Adding, p.Removing = without(p.Replicas, dropped...), without(p.InSync, dropped...), nil, nil
	if slices.Contains(dropped, p.Leader) {
		p.Leader = c.firstInSync(p)
	}
	c.syncLogs(p)
	c.markChanged()
}

// firstInSync returns the replica that an election would choose, or NoBroker.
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
