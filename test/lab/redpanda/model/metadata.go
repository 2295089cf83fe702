package model

import (
	"slices"
	"time"
)

// noBroker takes the place of a broker id when there is no such broker, as for a partition without a leader.
const noBroker = -1

// metadata is the state that the controller replicates to every broker.
type metadata struct {
	version       int64    // incremented by each membership or maintenance command
	members       []member // in order of id
	uuids         []string // by broker id, including removed brokers
	partitions    []partition
	config        clusterConfig // shared with the clones of this metadata, so replace it instead of editing it
	configVersion int
}

type member struct {
	id               int
	pod              string
	rack             string
	decommissioning  bool
	maintenance      bool
	maintenanceSince time.Duration
}

// partition is one partition's assignment. The clones of the metadata share its slices, so replace a slice instead of
// editing it.
type partition struct {
	topic *Topic
	index int
	// name is "namespace/topic/index". position is the partition's index in metadata.partitions, which never changes.
	name     string
	position int
	// replicas and voters list broker ids, and are equal except during a move. Then replicas is the target assignment,
	// and voters, whose replicas vote in the partition's Raft group, is still the old assignment.
	replicas, voters []int
	move             *move
	// disabled is true while a user has stopped the partition on every broker.
	disabled bool
}

// move is the transfer of one replica to another broker. The clones of the metadata share a pointer to it, so even a
// broker with stale metadata reports the move's current progress.
type move struct {
	from, to int
	policy   copyPolicy
	// bytes is how much the move copies in all.
	bytes        int64
	copiedBytes  int64
	copyFinished bool
	relievesDisk bool // continuous balancing began the move because the disk of broker from was too full
}

func (m *metadata) clone() *metadata {
	c := *m
	c.members, c.uuids, c.partitions = slices.Clone(m.members), slices.Clone(m.uuids), slices.Clone(m.partitions)
	return &c
}

// member returns the member with this id, or nil.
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
	return m.partitionsWhere(func(p *partition) bool { return p.hasReplicaOn(id) })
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

// partitionNamed returns the partition with this full name, or nil.
func (m *metadata) partitionNamed(name string) *partition {
	for i := range m.partitions {
		if m.partitions[i].name == name {
			return &m.partitions[i]
		}
	}
	return nil
}

func (p *partition) size() int64 { return p.topic.PartitionBytes }

// localOnlyBytes returns the part of the partition's size that has not been uploaded to tiered storage.
func (p *partition) localOnlyBytes() int64 { return p.size() - p.topic.UploadedBytes }

// hasReplicaOn reports whether the broker has a replica of the partition, which includes the source and the target of a
// move.
func (p *partition) hasReplicaOn(id int) bool {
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

// filter returns the ids that match. If all of them match, it returns the same slice without copying it.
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
