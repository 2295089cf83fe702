package redpanda

import (
	"fmt"
	"maps"
	"slices"
)

const noBroker = -1

// metadata is the state that the controller replicates to every broker.
type metadata struct {
	version       int64 // of the last membership or maintenance command
	members       map[int]member
	uuids         map[int]string // keeps removed ids
	partitions    []partition
	config        clusterConfig
	configVersion int
}

type member struct {
	pod              string
	rack             string
	draining         bool // being decommissioned
	maintenance      bool
	maintenanceSince seconds
}

type partition struct {
	topic    Topic
	index    int
	replicas []int // the target set during a move; replaced, never edited
	move     *move
}

// move replaces one replica. Snapshots share it, so its progress does not lag.
type move struct {
	from, to    int
	copiedBytes int64
}

func (m *metadata) clone() *metadata {
	c := *m
	c.members = maps.Clone(m.members)
	c.uuids = maps.Clone(m.uuids)
	c.partitions = slices.Clone(m.partitions)
	c.config = maps.Clone(m.config)
	return &c
}

func (m *metadata) memberIDs() []int { return slices.Sorted(maps.Keys(m.members)) }

func (m *metadata) nextID() int {
	next := 0
	for id := range m.uuids {
		next = max(next, id+1)
	}
	return next
}

// partitionsOn returns the partitions assigned to a broker or moving off it.
func (m *metadata) partitionsOn(id int) []partition {
	return m.partitionsWhere(func(p partition) bool { return p.involves(id) })
}

func (m *metadata) moving() []partition {
	return m.partitionsWhere(func(p partition) bool { return p.move != nil })
}

func (m *metadata) partitionsWhere(keep func(partition) bool) []partition {
	var kept []partition
	for _, p := range m.partitions {
		if keep(p) {
			kept = append(kept, p)
		}
	}
	return kept
}

// assigned returns what a broker will hold once the moves in flight are done.
func (m *metadata) assigned(id int) (replicas int, bytes int64) {
	for _, p := range m.partitions {
		if slices.Contains(p.replicas, id) {
			replicas++
			bytes += p.size()
		}
	}
	return replicas, bytes
}

func (m *metadata) bytesOnDisk(id int) (bytes int64) {
	for _, p := range m.partitionsOn(id) {
		if p.move != nil && p.move.to == id {
			bytes += p.move.copiedBytes
		} else {
			bytes += p.size()
		}
	}
	return bytes
}

func (m *metadata) bytesStored() (bytes int64) {
	for _, p := range m.partitions {
		bytes += p.size() * int64(len(p.replicas))
	}
	return bytes
}

func (p partition) String() string {
	return fmt.Sprintf("%s/%s/%d", p.topic.Namespace, p.topic.Name, p.index)
}

func (p partition) size() int64 { return p.topic.PartitionBytes }

// voters returns the brokers that hold a full copy: during a move, the old set.
func (p partition) voters() []int {
	if p.move == nil {
		return p.replicas
	}
	return replaced(p.replicas, p.move.to, p.move.from)
}

func (p partition) involves(id int) bool {
	return slices.Contains(p.replicas, id) || p.move != nil && p.move.from == id
}

func (p *partition) startMove(from, to int) {
	p.replicas, p.move = replaced(p.replicas, from, to), &move{from: from, to: to}
}

func (p *partition) cancelMove() { p.replicas, p.move = p.voters(), nil }

func replaced(ids []int, from, to int) []int {
	ids = slices.Clone(ids)
	ids[slices.Index(ids, from)] = to
	return ids
}

// names never returns nil, so that an empty list is encoded as [].
func names(partitions []partition) []string {
	names := make([]string, len(partitions))
	for i, p := range partitions {
		names[i] = p.String()
	}
	return names
}
