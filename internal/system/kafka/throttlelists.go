package kafka

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/placement"
)

// maxValueLength is the longest value that Kafka accepts for a setting.
const maxValueLength = 32767

var listKeys = []string{followerListKey, leaderListKey}

// planThrottledReplicas computes the changes that add the moving replicas to their topics' lists of throttled replicas,
// and that remove the entries of finished moves. It returns the moves that fit in the lists, and the topics whose lists
// are full.
func (c *cluster) planThrottledReplicas(
	ctx context.Context, p movePass, moves []placement.Move, changes throttleChanges,
) (listed []placement.Move, full []string, err error) {
	byTopic := map[string][]placement.Move{}
	for _, move := range moves {
		byTopic[move.Topic] = append(byTopic[move.Topic], move)
	}
	configs, err := describeTopics(ctx, c.client, slices.Sorted(maps.Keys(byTopic)), leaderListKey, followerListKey)
	admitted := map[observed.PartitionID]bool{}
	for topic, current := range sortedByKey(configs) {
		var count int
		changes.topics[topic], count = p.undo.planTopicLists(topic, current, byTopic[topic], p.hasMoveEnded)
		for _, move := range byTopic[topic][:count] {
			admitted[move.PartitionID] = true
		}
		if count == 0 {
			full = append(full, topic)
		}
	}
	return slices.DeleteFunc(moves, func(move placement.Move) bool { return !admitted[move.PartitionID] }), full, err
}

// hasMoveEnded reports whether a partition's move is over. It is false for a move that another activity has recorded
// and is about to start.
func (p movePass) hasMoveEnded(id observed.PartitionID) bool {
	partition := p.byID[id]
	if partition == nil {
		return true
	}
	assignment, recorded := p.undo.assignment(partition)
	return !partition.reassigning && (!recorded || len(without(assignment.To, partition.replicas)) == 0)
}

// planTopicLists computes the changes to one topic's lists, for the first count moves, which are as many as fit. An
// entry that it removes from a list stays in the undo log, because the write that added the entry may be delivered
// again.
func (u *undoEntries) planTopicLists(
	topic string, current configValues, moves []placement.Move, ended func(observed.PartitionID) bool,
) (changes []configChange, count int) {
	listed, stale := map[string][]string{}, map[string][]string{}
	count = len(moves)
	for _, key := range listKeys {
		listed[key] = splitList(current.value(key))
		if slices.Contains(listed[key], "*") {
			continue
		}
		length := -1 // the first entry needs no comma
		for _, entry := range listed[key] {
			if u.ThrottleLists[topic][key].hasAdded(entry) && ended(observed.PartitionID{Topic: topic, Index: partitionIn(entry)}) {
				stale[key] = append(stale[key], entry)
			} else {
				length += len(entry) + 1
			}
		}
		for i, move := range moves[:count] {
			length += len(strings.Join(entriesFor(key, move), ",")) + 1
			if length > maxValueLength {
				count = i
				break
			}
		}
	}
	for _, key := range listKeys {
		change, recorded := u.ThrottleLists[topic][key]
		// Decant's own entries are added even if they are listed, because a stale read may show an entry that has been
		// removed.
		wanted := slices.DeleteFunc(entriesFor(key, moves[:count]...), func(entry string) bool {
			return slices.Contains(listed[key], entry) && !change.hasAdded(entry)
		})
		changes = append(changes, changeList(kmsg.IncrementalAlterConfigOpSubtract, key, stale[key])...)
		if len(wanted) == 0 || slices.Contains(listed[key], "*") {
			continue
		}
		if !recorded {
			change.WasSet = current.overridden(key)
		}
		change.Added = slices.Compact(slices.Sorted(slices.Values(append(change.Added, wanted...))))
		putNested(u.ThrottleLists, topic, key, change)
		changes = append(changes, changeList(kmsg.IncrementalAlterConfigOpAppend, key, wanted)...)
	}
	return changes, count
}

// entriesFor returns the list entries, as partition:broker, for the sending replicas or for the receiving replicas,
// depending on the key.
func entriesFor(key string, moves ...placement.Move) (entries []string) {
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

func partitionIn(entry string) int32 {
	number, _, _ := strings.Cut(entry, ":")
	index, _ := strconv.ParseInt(number, 10, 32) // entriesFor wrote the entry, so it is valid
	return int32(index)
}

func restoreLists(lists map[string]listChange, current configValues) []configChange {
	var changes []configChange
	for key, change := range sortedByKey(lists) {
		if theirs := slices.DeleteFunc(splitList(current.value(key)), change.hasAdded); len(theirs) == 0 && !change.WasSet {
			changes = append(changes, configChange{Op: kmsg.IncrementalAlterConfigOpDelete, Name: key})
		} else {
			changes = append(changes, changeList(kmsg.IncrementalAlterConfigOpSubtract, key, change.Added)...)
		}
	}
	return changes
}

// changeList appends or subtracts entries, split into as many changes as maxValueLength requires.
func changeList(op kmsg.IncrementalAlterConfigOp, key string, entries []string) (changes []configChange) {
	const longestEntry = len("2147483647:2147483647,")
	for some := range slices.Chunk(entries, maxValueLength/longestEntry) {
		changes = append(changes, configChange{Op: op, Name: key, Value: new(strings.Join(some, ","))})
	}
	return changes
}

func splitList(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' })
}
