package kafka

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/placement"
)

// offBrokerOne moves the only replica of each partition from broker 1 to broker 2.
func offBrokerOne(partitions ...int32) (moves []placement.Move) {
	for _, index := range partitions {
		moves = append(moves, placement.Move{PartitionID: observed.PartitionID{Topic: "orders", Index: index}, From: []int32{1}, To: []int32{2}})
	}
	return moves
}

// list plans a topic's lists from the given read, applies the changes, and returns how many moves fit.
func (o overrides) list(undo *undoEntries, read configValues, moves []placement.Move, ended ...int32) int {
	changes, count := undo.planTopicLists("orders", read, moves, func(id observed.PartitionID) bool { return slices.Contains(ended, id.Index) })
	o.apply(changes)
	return count
}

func TestOnlyDecantsListEntriesAreRemoved(t *testing.T) {
	for name, c := range map[string]struct {
		topic                overrides
		during, pruned, user string
		after                overrides
	}{
		"none before":               {overrides{}, "0:1,1:1", "1:1,2:1", "", overrides{}},
		"an empty list before":      {overrides{leaderListKey: ""}, "0:1,1:1", "1:1,2:1", "", overrides{leaderListKey: ""}},
		"the same entry before":     {overrides{leaderListKey: "0:1,5:5"}, "0:1,5:5,1:1", "0:1,5:5,1:1,2:1", "", overrides{leaderListKey: "0:1,5:5"}},
		"every replica before":      {overrides{leaderListKey: "*"}, "*", "*", "", overrides{leaderListKey: "*"}},
		"a user adds one meanwhile": {overrides{}, "0:1,1:1", "1:1,2:1", ",5:5", overrides{leaderListKey: "5:5"}},
		"a pruned one arrives late": {overrides{}, "0:1,1:1", "1:1,2:1", ",0:1", overrides{}},
	} {
		undo := newUndoEntries()
		c.topic.list(undo, c.topic.ofTopic(), offBrokerOne(0))
		c.topic.list(undo, c.topic.ofTopic(), offBrokerOne(0, 1))
		assert.Equal(t, overrides{leaderListKey: c.during, followerListKey: "0:2,1:2"}, c.topic, name)
		c.topic.list(undo, c.topic.ofTopic(), offBrokerOne(2), 0, 5)
		assert.Equal(t, overrides{leaderListKey: c.pruned, followerListKey: "1:2,2:2"}, c.topic, name)

		c.topic[leaderListKey] += c.user
		for range 2 {
			c.topic.apply(restoreLists(undo.ThrottleLists["orders"], c.topic.ofTopic()))
			assert.Equal(t, c.after, c.topic, name)
		}
	}
}

func TestAStaleReadOfAPrunedEntryLeavesNoMoveUnthrottled(t *testing.T) {
	undo, topic := newUndoEntries(), overrides{}
	topic.list(undo, topic.ofTopic(), offBrokerOne(0))
	lagging := topic.ofTopic()
	topic.list(undo, topic.ofTopic(), offBrokerOne(1), 0)
	topic.list(undo, lagging, offBrokerOne(0))
	assert.Equal(t, "1:1,0:1", topic[leaderListKey])
}

func TestOnlyAsManyMovesStartAsTheListsHaveRoomFor(t *testing.T) {
	for room, fit := range map[int]int{0: 0, 3: 0, 4: 1, 11: 2, 12: 3} {
		topic := overrides{followerListKey: "9:" + strings.Repeat("9", maxValueLength-room-2)}
		assert.Equal(t, fit, topic.list(newUndoEntries(), topic.ofTopic(), offBrokerOne(0, 1, 2)), room)
		assert.Len(t, splitList(topic[leaderListKey]), fit)
		assert.LessOrEqual(t, len(topic[followerListKey]), maxValueLength)
	}
}

func TestEntriesThatExceedOneValueAreRemovedInParts(t *testing.T) {
	change := listChange{WasSet: true}
	for index := range 6000 {
		change.Added = append(change.Added, fmt.Sprint(index, ":100"))
	}
	slices.Sort(change.Added)
	var removed []string
	for _, part := range restoreLists(map[string]listChange{leaderListKey: change}, configValues{}) {
		assert.LessOrEqual(t, len(*part.Value), maxValueLength)
		removed = append(removed, splitList(*part.Value)...)
	}
	assert.Equal(t, change.Added, removed)
}
