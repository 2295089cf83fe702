package kafka

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/placement"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// Kafka throttles a replica only if the replica's broker has a rate, and the topic's list of throttled replicas
// includes the replica.
const (
	leaderRateKey   = "leader.replication.throttled.rate"
	followerRateKey = "follower.replication.throttled.rate"
	leaderListKey   = "leader.replication.throttled.replicas"
	followerListKey = "follower.replication.throttled.replicas"
)

// pendingThrottleChanges are changes to the throttle settings that have been planned, and have yet to be sent to Kafka.
type pendingThrottleChanges struct {
	brokers map[int32][]configChange
	topics  map[string][]configChange
}

func newThrottleChanges() pendingThrottleChanges {
	return pendingThrottleChanges{brokers: map[int32][]configChange{}, topics: map[string][]configChange{}}
}

// planThrottle computes the changes that throttle the moves, and records the earlier values in m.undo. It returns the
// moves that can be throttled, and the obstacles to the others.
func (c *cluster) planThrottle(
	ctx context.Context, m moveState, moves []placement.Move, options system.MoveOptions,
) (fitting []placement.Move, changes pendingThrottleChanges, obstacles []string, err error) {
	changes = newThrottleChanges()
	if options.Throttle == 0 {
		return moves, changes, nil, nil
	}
	fitting, topicsWithFullLists, err := c.planThrottledReplicas(ctx, m, moves, changes)
	if err != nil {
		return nil, changes, nil, err
	}
	if len(topicsWithFullLists) > 0 {
		obstacles = []string{fmt.Sprintf("the lists of throttled replicas of %s are full, so remove some entries from %s and %s",
			wording.Enumerate(topicsWithFullLists), leaderListKey, followerListKey)}
	}
	return fitting, changes, obstacles, c.planRates(ctx, m, fitting, options.Throttle, changes)
}

// planRates adds to changes the settings that throttle each broker that takes part in the moves. It records the
// brokers' earlier rates in m.undo.
func (c *cluster) planRates(ctx context.Context, m moveState, moves []placement.Move, rate upgrade.Rate, changes pendingThrottleChanges) error {
	for _, id := range m.liveIDs() {
		// Skip the brokers that take no part in the moves. Such a broker may already be empty, and so may stop at any
		// moment. Its rate could then not be restored.
		if !slices.ContainsFunc(moves, func(move placement.Move) bool { return slices.Contains(move.From, id) || slices.Contains(move.To, id) }) {
			continue
		}
		current, err := describeBroker(ctx, c.client.Broker(id), id, leaderRateKey, followerRateKey)
		if err != nil {
			return err
		}
		changes.brokers[id] = m.undo.planBrokerRates(id, current, fmt.Sprint(int64(rate)))
	}
	return nil
}

func (u *undoEntries) planBrokerRates(id int32, current configValues, rate string) []configChange {
	var changes []configChange
	for _, key := range []string{leaderRateKey, followerRateKey} {
		override := current.override(key)
		change, recorded := u.Rates[id][key]
		switch {
		case current.isOverridden(key) && override == "":
			continue // leave this rate alone: Kafka hides its value, so Decant could not restore it
		case !recorded:
			if restored := u.RestoredRates[id][key]; override != "" && override == restored.Set {
				override = restored.Before
			}
			putNested(u.Rates, id, key, rateChange{Before: override, Set: rate})
		case override != change.Before:
			continue // Decant has set the rate already, or a user has changed it since
		}
		changes = append(changes, configChange{Op: kmsg.IncrementalAlterConfigOpSet, Name: key, Value: &rate})
	}
	return changes
}

func (c *cluster) applyThrottle(ctx context.Context, changes pendingThrottleChanges) error {
	for id, change := range sortedByKey(changes.brokers) {
		if err := c.alterBroker(ctx, id, change); err != nil {
			return err
		}
	}
	return c.alterTopics(ctx, changes.topics)
}

// Unthrottle removes only Decant's entries from the lists of throttled replicas. It restores a broker's earlier rate
// unless somebody has changed the rate since Decant set it.
func (c *cluster) Unthrottle(ctx context.Context, undoLog system.UndoLog, onlyBrokers ...int32) error {
	undo, err := loadUndoEntries(undoLog)
	if err != nil || len(undo.Rates)+len(undo.ThrottleLists) == 0 {
		return err
	}
	if _, err := c.readMetadata(ctx, c.client); err != nil {
		return err
	}
	changes := newThrottleChanges()
	// If a broker is down, its rates stay in the undo log for a later call, and the other brokers are still
	// unthrottled.
	var unreachableErr error
	for id, rates := range sortedByKey(undo.Rates) {
		if len(onlyBrokers) > 0 && !slices.Contains(onlyBrokers, id) {
			continue
		}
		current, err := describeBroker(ctx, c.client.Broker(id), id, leaderRateKey, followerRateKey)
		if err != nil {
			unreachableErr = fmt.Errorf("restoring the throttle of broker %d: %w", id, err)
			continue
		}
		changes.brokers[id] = planRateRestore(rates, current)
		undo.markRatesRestored(id)
	}
	lists := undo.ThrottleLists
	if len(onlyBrokers) > 0 {
		lists = nil
	}
	configs, err := describeTopics(ctx, c.client, slices.Sorted(maps.Keys(lists)), leaderListKey, followerListKey)
	if err != nil {
		return err
	}
	for topic, current := range configs {
		changes.topics[topic] = planListRestore(undo.ThrottleLists[topic], current)
	}
	if err := c.applyThrottle(ctx, changes); err != nil {
		return err
	}
	clear(lists)
	return cmp.Or(undo.save(ctx), unreachableErr)
}

func (u *undoEntries) markRatesRestored(id int32) {
	u.RestoredRates[id] = u.Rates[id]
	delete(u.Rates, id)
}

func planRateRestore(rates map[string]rateChange, current configValues) []configChange {
	var changes []configChange
	for key, change := range sortedByKey(rates) {
		switch currentRate := current.value(key); {
		case current.isOverridden(key) && currentRate != "" && currentRate != change.Set && currentRate != change.Before:
			// A user has changed the rate, so leave it. Reading the earlier value does not count as a user's change,
			// because the read may be stale.
		case change.Before == "":
			changes = append(changes, configChange{Op: kmsg.IncrementalAlterConfigOpDelete, Name: key})
		case current.isOverridden(key):
			changes = append(changes, configChange{Op: kmsg.IncrementalAlterConfigOpSet, Name: key, Value: &change.Before})
		}
	}
	return changes
}

// sortedByKey iterates over a map in the order of its keys, so that the same state leads to the same requests.
func sortedByKey[K cmp.Ordered, V any](table map[K]V) iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		for _, key := range slices.Sorted(maps.Keys(table)) {
			if !yield(key, table[key]) {
				return
			}
		}
	}
}

// maxValueLength is the longest value that Kafka accepts for a setting.
const maxValueLength = 32767

var listKeys = []string{followerListKey, leaderListKey}

// planThrottledReplicas computes the changes that add the moving replicas to their topics' lists of throttled replicas,
// and that remove the entries of finished moves. It returns the moves that fit in the lists, and the topics whose lists
// are full.
func (c *cluster) planThrottledReplicas(
	ctx context.Context, m moveState, moves []placement.Move, changes pendingThrottleChanges,
) (fitting []placement.Move, topicsWithFullLists []string, err error) {
	byTopic := map[string][]placement.Move{}
	for _, move := range moves {
		byTopic[move.Topic] = append(byTopic[move.Topic], move)
	}
	configs, err := describeTopics(ctx, c.client, slices.Sorted(maps.Keys(byTopic)), leaderListKey, followerListKey)
	fitsInLists := map[observed.PartitionID]bool{}
	for topic, current := range sortedByKey(configs) {
		var fittingMoves int
		changes.topics[topic], fittingMoves = m.undo.planTopicLists(topic, current, byTopic[topic], m.hasMoveEnded)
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
	topic string, current configValues, moves []placement.Move, hasMoveEnded func(observed.PartitionID) bool,
) (changes []configChange, fittingMoves int) {
	listed, endedEntries := map[string][]string{}, map[string][]string{}
	fittingMoves = len(moves)
	for _, key := range listKeys {
		listed[key] = splitList(current.value(key))
		if slices.Contains(listed[key], "*") {
			continue
		}
		length := -1 // the first entry needs no comma
		for _, entry := range listed[key] {
			if u.ThrottleLists[topic][key].hasAdded(entry) && hasMoveEnded(observed.PartitionID{Topic: topic, Index: partitionOfEntry(entry)}) {
				endedEntries[key] = append(endedEntries[key], entry)
			} else {
				length += len(entry) + 1
			}
		}
		for i, move := range moves[:fittingMoves] {
			length += len(strings.Join(throttleListEntries(key, move), ",")) + 1
			if length > maxValueLength {
				fittingMoves = i
				break
			}
		}
	}
	for _, key := range listKeys {
		change, recorded := u.ThrottleLists[topic][key]
		// An entry that Decant added earlier is added again even if the list shows it, because a stale read may show an
		// entry that has been removed.
		toAdd := slices.DeleteFunc(throttleListEntries(key, moves[:fittingMoves]...), func(entry string) bool {
			return slices.Contains(listed[key], entry) && !change.hasAdded(entry)
		})
		changes = append(changes, listChanges(kmsg.IncrementalAlterConfigOpSubtract, key, endedEntries[key])...)
		if len(toAdd) == 0 || slices.Contains(listed[key], "*") {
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

func planListRestore(lists map[string]listChange, current configValues) []configChange {
	var changes []configChange
	for key, change := range sortedByKey(lists) {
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
