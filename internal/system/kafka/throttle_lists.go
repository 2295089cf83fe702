package kafka

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/placement"
	"github.com/decant/decant/internal/system"
)

// This file maintains the topics' lists of throttled replicas.

const (
	// maxValueLength is the longest value that Kafka accepts for a setting.
	maxValueLength = 32767
	// maxListedMoves limits one topic's throttled moves in flight. A broker parses the topic's lists for each replica that
	// it creates, and applies no other metadata meanwhile. With thousands of entries, that takes minutes.
	maxListedMoves = 200
)

var listKeys = []string{followerListKey, leaderListKey}

// throttledLists returns the keys of the lists to which the moving replicas are added.
func throttledLists(options system.MoveOptions) []string {
	if options.IsPaced {
		return []string{followerListKey}
	}
	return listKeys
}

// planThrottledReplicas computes the changes that add the moving replicas to their topics' lists of throttled replicas,
// and that remove the entries of finished moves. It returns the moves that fit in the lists, and the topics whose lists
// are full.
func (c *cluster) planThrottledReplicas(
	ctx context.Context, m moveState, moves []placement.Move, keys []string, changes pendingThrottleChanges,
) (fitting []placement.Move, topicsWithFullLists []string, err error) {
	byTopic, running := map[string][]placement.Move{}, map[string]int{}
	for _, p := range lists.Filter(m.partitions, m.isDecantsMove) {
		running[p.Topic]++
	}
	for _, move := range moves {
		if running[move.Topic]+len(byTopic[move.Topic]) < maxListedMoves {
			byTopic[move.Topic] = append(byTopic[move.Topic], move)
		}
	}
	configs, err := describeTopics(ctx, c.client, slices.Sorted(maps.Keys(byTopic)), leaderListKey, followerListKey)
	fitsInLists := map[observed.PartitionID]bool{}
	for topic, current := range sortedByKey(configs) {
		var fittingMoves int
		changes.topics[topic], fittingMoves = m.undo.planTopicLists(topic, keys, current, byTopic[topic], m.hasMoveEnded)
		for _, move := range byTopic[topic][:fittingMoves] {
			fitsInLists[move.PartitionID] = true
		}
		if fittingMoves == 0 {
			topicsWithFullLists = append(topicsWithFullLists, topic)
		}
	}
	return slices.DeleteFunc(moves, func(move placement.Move) bool { return !fitsInLists[move.PartitionID] }), topicsWithFullLists, err
}

// hasMoveEnded reports whether a partition's move is over. It is false for a move that another Temporal activity has
// put in the undo log but has not yet started.
func (m moveState) hasMoveEnded(id observed.PartitionID) bool {
	partition := m.byID[id]
	if partition == nil {
		return true
	}
	assignment, recorded := m.undo.assignment(partition)
	return !partition.isReassigning && (!recorded || len(without(assignment.To, partition.replicas)) == 0)
}

// planTopicLists computes the changes to one topic's lists of throttled replicas, and records the added entries in u.
// It covers as many of the moves as fit in the lists, and returns that number. An entry that it removes from a list
// stays in the undo log, because a late write may add the entry to the list again.
func (u *undoEntries) planTopicLists(
	topic string, keys []string, current configValues, moves []placement.Move, hasMoveEnded func(observed.PartitionID) bool,
) (changes []configChange, fittingMoves int) {
	listed, endedEntries := map[string]sets.Set[string]{}, map[string][]string{}
	fittingMoves = len(moves)
	for _, key := range keys {
		listed[key] = sets.New(splitList(current.value(key))...)
		if listed[key].Has("*") {
			continue
		}
		endedEntries[key] = u.endedEntries(topic, key, current, hasMoveEnded)
		length, staying := -1, listed[key].Difference(sets.New(endedEntries[key]...)) // the first entry needs no comma
		for entry := range staying {
			length += len(entry) + 1
		}
		for i, move := range moves[:fittingMoves] {
			for _, entry := range throttleListEntries(key, move) {
				if !staying.Has(entry) { // an earlier attempt may have listed the move, and failed to start it
					length += len(entry) + 1
				}
			}
			if length > maxValueLength {
				fittingMoves = i
				break
			}
		}
	}
	for _, key := range keys {
		change, recorded := u.ThrottleLists[topic][key]
		// An entry that Decant added earlier is added again even if the list shows it, because a stale read may show an
		// entry that has been removed.
		toAdd := slices.DeleteFunc(throttleListEntries(key, moves[:fittingMoves]...), func(entry string) bool {
			return listed[key].Has(entry) && !change.hasAdded(entry)
		})
		changes = append(changes, listChanges(kmsg.IncrementalAlterConfigOpSubtract, key, endedEntries[key])...)
		if len(toAdd) == 0 || listed[key].Has("*") {
			continue
		}
		if !recorded {
			change.WasSet = current.isOverridden(key)
		}
		change.Added = slices.Compact(slices.Sorted(slices.Values(append(change.Added, toAdd...))))
		putNested(u.ThrottleLists, topic, key, change)
		changes = append(changes, listChanges(kmsg.IncrementalAlterConfigOpAppend, key, toAdd)...)
	}
	return changes, fittingMoves
}

// endedEntries returns the entries in one of a topic's lists that Decant added for moves that are over.
func (u *undoEntries) endedEntries(topic, key string, current configValues, hasMoveEnded func(observed.PartitionID) bool) []string {
	return lists.Filter(splitList(current.value(key)), func(entry string) bool {
		return u.ThrottleLists[topic][key].hasAdded(entry) && hasMoveEnded(observed.PartitionID{Topic: topic, Index: partitionOfEntry(entry)})
	})
}

// throttleListEntries returns the moves' entries, as partition:broker, for one list of throttled replicas. The leader
// list gets the replicas that send data, and the follower list gets the replicas that receive data.
func throttleListEntries(key string, moves ...placement.Move) (entries []string) {
	for _, move := range moves {
		ids := move.From
		if key == followerListKey {
			ids = without(move.To, move.From)
		}
		for _, id := range ids {
			entries = append(entries, fmt.Sprintf("%d:%d", move.Index, id))
		}
	}
	return entries
}

func partitionOfEntry(entry string) int32 {
	number, _, _ := strings.Cut(entry, ":")
	index, _ := strconv.ParseInt(number, 10, 32) // throttleListEntries wrote the entry, so it is valid
	return int32(index)
}

func planListRestore(added map[string]listChange, current configValues) []configChange {
	var changes []configChange
	for key, change := range sortedByKey(added) {
		if othersEntries := slices.DeleteFunc(splitList(current.value(key)), change.hasAdded); len(othersEntries) == 0 && !change.WasSet {
			changes = append(changes, configChange{Op: kmsg.IncrementalAlterConfigOpDelete, Name: key})
		} else {
			changes = append(changes, listChanges(kmsg.IncrementalAlterConfigOpSubtract, key, change.Added)...)
		}
	}
	return changes
}

// listChanges appends or subtracts entries, split into as many changes as maxValueLength requires.
func listChanges(op kmsg.IncrementalAlterConfigOp, key string, entries []string) (changes []configChange) {
	const longestEntry = len("2147483647:2147483647,")
	for chunk := range slices.Chunk(entries, maxValueLength/longestEntry) {
		changes = append(changes, configChange{Op: op, Name: key, Value: new(strings.Join(chunk, ","))})
	}
	return changes
}

func splitList(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' })
}

// listedReplicas has the entries of one list of throttled replicas, by topic.
type listedReplicas map[string]sets.Set[string]

func followerLists(topics map[string]configValues) listedReplicas {
	listed := listedReplicas{}
	for topic, config := range topics {
		listed[topic] = sets.New(splitList(config.value(followerListKey))...)
	}
	return listed
}

func (l listedReplicas) has(p *partition, broker int32) bool {
	return l[p.Topic].HasAny("*", fmt.Sprintf("%d:%d", p.Index, broker))
}
