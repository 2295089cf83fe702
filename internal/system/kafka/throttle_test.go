package kafka

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/placement"
)

// overrides are the dynamic settings of one broker or topic. They apply changes as Kafka does.
type overrides map[string]string

func (o overrides) described(source kmsg.ConfigSource) configValues {
	described := configValues{}
	for key, value := range o {
		described[key] = kmsg.DescribeConfigsResponseResourceConfig{Name: key, Value: &value, Source: source}
	}
	return described
}

func (o overrides) ofBroker() configValues { return o.described(kmsg.ConfigSourceDynamicBrokerConfig) }
func (o overrides) ofTopic() configValues  { return o.described(kmsg.ConfigSourceDynamicTopicConfig) }

func (o overrides) apply(changes []configChange) {
	for _, change := range changes {
		list := splitList(o[change.Name])
		switch change.Op {
		case kmsg.IncrementalAlterConfigOpSet:
			o[change.Name] = *change.Value
		case kmsg.IncrementalAlterConfigOpDelete:
			delete(o, change.Name)
		case kmsg.IncrementalAlterConfigOpAppend:
			o[change.Name] = strings.Join(append(list, slices.DeleteFunc(splitList(*change.Value), func(entry string) bool { return slices.Contains(list, entry) })...), ",")
		case kmsg.IncrementalAlterConfigOpSubtract:
			o[change.Name] = strings.Join(slices.DeleteFunc(list, func(entry string) bool { return slices.Contains(splitList(*change.Value), entry) }), ",")
		}
	}
}

func TestRatesAreRestoredUnlessAUserHasChangedThem(t *testing.T) {
	for name, c := range map[string]struct {
		broker overrides
		user   func(overrides)
		after  overrides
	}{
		"none before":       {overrides{}, func(overrides) {}, overrides{}},
		"one before":        {overrides{leaderRateKey: "7"}, func(overrides) {}, overrides{leaderRateKey: "7"}},
		"changed by a user": {overrides{leaderRateKey: "7"}, func(o overrides) { o[leaderRateKey], o[followerRateKey] = "8", "9" }, overrides{leaderRateKey: "8", followerRateKey: "9"}},
		"removed by a user": {overrides{leaderRateKey: "7"}, func(o overrides) { clear(o) }, overrides{}},
	} {
		undo := newUndoEntries()
		undo.planBrokerRates(0, c.broker.ofBroker(), "100") // an attempt that died after saving the undo log
		c.broker.apply(undo.planBrokerRates(0, c.broker.ofBroker(), "100"))
		assert.Equal(t, overrides{leaderRateKey: "100", followerRateKey: "100"}, c.broker, name)

		c.user(c.broker)
		c.broker.apply(undo.planBrokerRates(0, c.broker.ofBroker(), "100"))
		for range 2 {
			c.broker.apply(planRateRestore(undo.Rates[0], c.broker.ofBroker()))
			assert.Equal(t, c.after, c.broker, name)
		}
	}
}

func TestClusterDefaultRateIsNotCopiedToTheBroker(t *testing.T) {
	undo, broker := newUndoEntries(), overrides{}
	broker.apply(undo.planBrokerRates(0, overrides{leaderRateKey: "7"}.described(kmsg.ConfigSourceDynamicDefaultBrokerConfig), "100"))
	assert.Len(t, broker, 2)
	broker.apply(planRateRestore(undo.Rates[0], broker.ofBroker()))
	assert.Empty(t, broker)
}

func TestWhereKafkaHidesRatesOnlyDecantsOwnIsRemoved(t *testing.T) {
	hidden := kmsg.DescribeConfigsResponseResourceConfig{Source: kmsg.ConfigSourceDynamicBrokerConfig, IsSensitive: true}
	undo, broker := newUndoEntries(), overrides{leaderRateKey: "7"}
	broker.apply(undo.planBrokerRates(0, configValues{leaderRateKey: hidden}, "100"))
	assert.Equal(t, overrides{leaderRateKey: "7", followerRateKey: "100"}, broker)
	broker.apply(planRateRestore(undo.Rates[0], configValues{leaderRateKey: hidden, followerRateKey: hidden}))
	assert.Equal(t, overrides{leaderRateKey: "7"}, broker)
}

func TestAStaleReadOfDecantsRateIsNotMistakenForAUsersRate(t *testing.T) {
	undo, broker := newUndoEntries(), overrides{leaderRateKey: "7"}
	broker.apply(undo.planBrokerRates(0, broker.ofBroker(), "100"))
	undo.markRatesRestored(0)
	broker.apply(undo.planBrokerRates(0, broker.ofBroker(), "100"))
	broker.apply(planRateRestore(undo.Rates[0], broker.ofBroker()))
	assert.Equal(t, overrides{leaderRateKey: "7"}, broker)
}

func TestARateThatALateWriteSetsAgainIsRestoredAgain(t *testing.T) {
	for name, c := range map[string]struct{ written, after overrides }{
		"by Decant": {overrides{followerRateKey: "100"}, overrides{followerRateKey: "700"}},
		"by a user": {overrides{followerRateKey: "9"}, overrides{followerRateKey: "9"}},
	} {
		undo := newUndoEntries()
		undo.recordRate(0, followerRateKey, overrides{followerRateKey: "700"}.ofBroker(), "100", true)
		undo.markRatesRestored(0)
		assert.Equal(t, []int32{0}, undo.restoredPacedBrokers())
		c.written.apply(planLateRateRestore(undo.RestoredRates[0], c.written.ofBroker()))
		assert.Equal(t, c.after, c.written, name)
		assert.Empty(t, planLateRateRestore(undo.RestoredRates[0], c.written.ofBroker()), name)
	}
}

// offBrokerOne moves the only replica of each partition from broker 1 to broker 2.
func offBrokerOne(partitions ...int32) (moves []placement.Move) {
	for _, index := range partitions {
		moves = append(moves, placement.Move{PartitionID: observed.PartitionID{Topic: "orders", Index: index}, From: []int32{1}, To: []int32{2}})
	}
	return moves
}

// list plans a topic's lists from the given read, applies the changes, and returns how many moves fit.
func (o overrides) list(undo *undoEntries, read configValues, moves []placement.Move, ended ...int32) int {
	changes, count := undo.planTopicLists("orders", listKeys, read, moves, func(id observed.PartitionID) bool { return slices.Contains(ended, id.Index) })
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
			c.topic.apply(planListRestore(undo.ThrottleLists["orders"], c.topic.ofTopic()))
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

func TestAMoveThatWasListedButNeverStartedNeedsNoMoreRoom(t *testing.T) {
	undo, topic := newUndoEntries(), overrides{followerListKey: "9:" + strings.Repeat("9", maxValueLength-10)}
	for range 2 {
		assert.Equal(t, 2, topic.list(undo, topic.ofTopic(), offBrokerOne(0, 1, 2)))
	}
}

func TestEntriesThatExceedOneValueAreRemovedInParts(t *testing.T) {
	change := listChange{WasSet: true}
	for index := range 6000 {
		change.Added = append(change.Added, fmt.Sprint(index, ":100"))
	}
	slices.Sort(change.Added)
	var removed []string
	for _, part := range planListRestore(map[string]listChange{leaderListKey: change}, configValues{}) {
		assert.LessOrEqual(t, len(*part.Value), maxValueLength)
		removed = append(removed, splitList(*part.Value)...)
	}
	assert.Equal(t, change.Added, removed)
}
