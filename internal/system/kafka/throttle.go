package kafka

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decant/decant/internal/placement"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/upgrade"
)

// A replica is throttled only if its broker has a rate and its topic lists it.
const (
	leaderRateKey   = "leader.replication.throttled.rate"
	followerRateKey = "follower.replication.throttled.rate"
	leaderListKey   = "leader.replication.throttled.replicas"
	followerListKey = "follower.replication.throttled.replicas"
)

// throttleChanges are changes that the undo log records and that have yet to be applied.
type throttleChanges struct {
	brokers map[int32][]configChange
	topics  map[string][]configChange
}

func newThrottleChanges() throttleChanges {
	return throttleChanges{brokers: map[int32][]configChange{}, topics: map[string][]configChange{}}
}

// planRates computes the changes that limit the moves' brokers to the rate, and records the earlier values in the undo
// log.
func (c *cluster) planRates(ctx context.Context, p movePass, moves []placement.Move, rate upgrade.Rate, changes throttleChanges) error {
	for _, id := range p.liveIDs() {
		// Leave the other brokers alone. An emptied broker may stop at any moment, and its rate could then not be
		// restored.
		if !slices.ContainsFunc(moves, func(move placement.Move) bool { return slices.Contains(move.From, id) || slices.Contains(move.To, id) }) {
			continue
		}
		current, err := describeBroker(ctx, c.client.Broker(id), id, leaderRateKey, followerRateKey)
		if err != nil {
			return err
		}
		changes.brokers[id] = p.undo.planBrokerRates(id, current, fmt.Sprint(int64(rate)))
	}
	return nil
}

func (u *undoEntries) planBrokerRates(id int32, current configValues, rate string) []configChange {
	var changes []configChange
	for _, key := range []string{leaderRateKey, followerRateKey} {
		override := current.override(key)
		change, recorded := u.Rates[id][key]
		switch {
		case current.overridden(key) && override == "":
			continue // Kafka hides the value, so it could not be restored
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

func (c *cluster) applyThrottle(ctx context.Context, changes throttleChanges) error {
	for id, change := range sortedByKey(changes.brokers) {
		if err := c.alterBroker(ctx, id, change); err != nil {
			return err
		}
	}
	for topic, change := range sortedByKey(changes.topics) {
		if err := c.alterTopic(ctx, topic, change); err != nil {
			return err
		}
	}
	return nil
}

// Unthrottle removes only Decant's entries from the lists of throttled replicas, and restores a rate only if nobody has
// changed it since.
func (c *cluster) Unthrottle(ctx context.Context, undoLog system.UndoLog, only ...int32) error {
	undo, err := loadUndoEntries(undoLog)
	if err != nil || len(undo.Rates)+len(undo.ThrottleLists) == 0 {
		return err
	}
	if _, err := c.metadata(ctx, c.client); err != nil {
		return err
	}
	changes := newThrottleChanges()
	// A broker that is down stays in the undo log, and the other brokers are unthrottled anyway.
	var unreachableErr error
	for id, rates := range sortedByKey(undo.Rates) {
		if len(only) > 0 && !slices.Contains(only, id) {
			continue
		}
		current, err := describeBroker(ctx, c.client.Broker(id), id, leaderRateKey, followerRateKey)
		if err != nil {
			unreachableErr = fmt.Errorf("restoring the throttle of broker %d: %w", id, err)
			continue
		}
		changes.brokers[id] = restoreRates(rates, current)
		undo.markRatesRestored(id)
	}
	lists := undo.ThrottleLists
	if len(only) > 0 {
		lists = nil
	}
	configs, err := describeTopics(ctx, c.client, slices.Sorted(maps.Keys(lists)), leaderListKey, followerListKey)
	if err != nil {
		return err
	}
	for topic, current := range configs {
		changes.topics[topic] = restoreLists(undo.ThrottleLists[topic], current)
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

func restoreRates(rates map[string]rateChange, current configValues) []configChange {
	var changes []configChange
	for key, change := range sortedByKey(rates) {
		switch now := current.value(key); {
		case current.overridden(key) && now != "" && now != change.Set && now != change.Before:
			// A user has changed the rate, so it stays. A rate that equals the earlier value may only be a stale read.
		case change.Before == "":
			changes = append(changes, configChange{Op: kmsg.IncrementalAlterConfigOpDelete, Name: key})
		case current.overridden(key):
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
