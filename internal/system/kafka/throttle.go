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

// throttleChanges is a set of changes that has been entered in the ledger and not yet made.
type throttleChanges struct {
	brokers map[int32][]configChange
	topics  map[string][]configChange
}

func newThrottleChanges() throttleChanges {
	return throttleChanges{brokers: map[int32][]configChange{}, topics: map[string][]configChange{}}
}

// planRates works out what limits the moves' brokers to the rate, and enters the earlier values in the ledger.
func (c *cluster) planRates(ctx context.Context, p movePass, moves []placement.Move, rate upgrade.Rate, changes throttleChanges) error {
	for _, id := range p.liveIDs() {
		// A broker that has been emptied may go at any moment, and its rate could then not be restored.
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
			continue // Kafka hides the value, so it could not be put back
		case !recorded:
			if restored := u.RestoredRates[id][key]; override != "" && override == restored.Set {
				override = restored.Before
			}
			putNested(u.Rates, id, key, rateChange{Before: override, Set: rate})
		case override != change.Before:
			continue // it is Decant's already, or a person has changed it since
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

// Unthrottle removes only Decant's list entries, and restores a rate only if nobody has changed it since.
func (c *cluster) Unthrottle(ctx context.Context, undoLog system.UndoLog, only ...int32) error {
	undo, err := loadUndoEntries(undoLog)
	if err != nil || len(undo.Rates)+len(undo.ThrottleLists) == 0 {
		return err
	}
	if _, err := c.metadata(ctx, c.client); err != nil {
		return err
	}
	changes := newThrottleChanges()
	// A broker that is down stays in the ledger, and does not keep the others throttled.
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
			// A person's change. The earlier value, by contrast, may only be a lagging read.
		case change.Before == "":
			changes = append(changes, configChange{Op: kmsg.IncrementalAlterConfigOpDelete, Name: key})
		case current.overridden(key):
			changes = append(changes, configChange{Op: kmsg.IncrementalAlterConfigOpSet, Name: key, Value: &change.Before})
		}
	}
	return changes
}

// sortedByKey ranges over a map by key, so that the same state leads to the same requests.
func sortedByKey[K cmp.Ordered, V any](table map[K]V) iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		for _, key := range slices.Sorted(maps.Keys(table)) {
			if !yield(key, table[key]) {
				return
			}
		}
	}
}
