package model

import (
	"slices"
	"time"
)

// noBroker is the id of no broker.
const noBroker = -1

// metadata is the state that the controller replicates to every broker.
type metadata struct {
	version       int64    // of the last membership or maintenance command
	members       []member // in order of id
	uuids         []string // by id; keeps removed ids
	partitions    []partition
	config        clusterConfig // replaced, never edited, once the cluster is founded
	configVersion int
}

type member struct {
	id               int
	pod              string
	rack             string
	draining         bool // being decommissioned
	maintenance      bool
	maintenanceSince time.Duration
}

// partition has slices that are replaced and never edited, since snapshots share them.
type partition struct {
	topic *Topic
	index int
	// name is namespace/topic/index, and position its place among the cluster's partitions, which never changes.
	name     string
	position int
	// During a move, replicas are the target set, and voters the old one.
	replicas, voters []int
	move             *move
	// disabled is true while a user has stopped it on every broker.
	disabled bool
}

// move replaces one replica. Snapshots share it, so its progress does not lag.
type move struct {
	from, to    int
	copiedBytes int64
	copied      bool
}

func (m *metadata) clone() *metadata {
	c := *m
	c.members, c.uuids, c.partitions = slices.Clone(m.members), slices.Clone(m.uuids), slices.Clone(m.partitions)
	return &c
}

// member returns nil for an id that is no member.
func (m *metadata) member(id int) *member {
	for i := range m.members {
		if m.members[i].id == id {
			return &m.members[i]
		}
	}
	return nil
}

// memberIDs never returns nil, so that an empty list is encoded as [].
func (m *metadata) memberIDs() []int {
	ids := make([]int, len(m.members))
	for i, member := range m.members {
		ids[i] = member.id
	}
	return ids
}

// partitionsOn returns the partitions assigned to a broker or moving off it.
func (m *metadata) partitionsOn(id int) []partition {
	return m.partitionsWhere(func(p *partition) bool { return p.involves(id) })
}

func (m *metadata) movingPartitions() []partition {
	return m.partitionsWhere(func(p *partition) bool { return p.move != nil })
}

func (m *metadata) partitionsWhere(keep func(*partition) bool) []partition {
	var kept []partition
	for i := range m.partitions {
		if keep(&m.partitions[i]) {
			kept = append(kept, m.partitions[i])
		}
	}
	return kept
}

// partitionNamed returns nil if there is no such partition.
func (m *metadata) partitionNamed(name string) *partition {
	for i := range m.partitions {
		if m.partitions[i].name == name {
			return &m.partitions[i]
		}
	}
	return nil
}

func (p *partition) size() int64 { return p.topic.PartitionBytes }

// localOnlyBytes is the part of it that tiered storage does not have.
func (p *partition) localOnlyBytes() int64 { return p.size() - p.topic.UploadedBytes }

func (p *partition) involves(id int) bool {
	return slices.Contains(p.replicas, id) || p.move != nil && p.move.from == id
}

// partitionNames never returns nil, so that an empty list is encoded as [].
func partitionNames(partitions []partition) []string {
	names := make([]string, len(partitions))
	for i, p := range partitions {
		names[i] = p.name
	}
	return names
}

// filter returns the ids for which something holds, and the same slice if that is all of them.
func filter(ids []int, matches func(int) bool) []int {
	if count(ids, matches) == len(ids) {
		return ids
	}
	return slices.DeleteFunc(slices.Clone(ids), func(id int) bool { return !matches(id) })
}

func without(ids []int, id int) []int {
	return filter(ids, func(other int) bool { return other != id })
}

func count[T any](items []T, matches func(T) bool) (n int) {
	for _, item := range items {
		if matches(item) {
			n++
		}
	}
	return n
}

func isMajority[T any](items []T, matches func(T) bool) bool {
	return count(items, matches) > len(items)/2
}
