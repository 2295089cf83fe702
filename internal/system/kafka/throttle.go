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

// throttling is a set of changes that has been entered in the ledger and not yet made.
type throttling struct {
	brokers map[int32][]configChange
	topics  map[string][]configChange
}

func noThrottling() throttling {
	return throttling{brokers: map[int32][]configChange{}, topics: map[string][]configChange{}}
}

// planRates works out what limits the moves' brokers to the rate, and enters the earlier values in the ledger.
func (c *cluster) planRates(ctx context.Context, p pass, moves []placement.Move, rate upgrade.Rate, changes throttling) error {
	for _, id := range p.liveIDs() {
		// A broker that has been emptied may go at any moment, and its rate could then not be restored.
		if !slices.ContainsFunc(moves, func(move placement.Move) bool { return slices.Contains(move.From, id) || slices.Contains(move.To, id) }) {
			continue
		}
		current, err := describeBroker(ctx, c.client.Broker(id), id, leaderRateKey, followerRateKey)
		if err != nil {
			return err
		}
		changes.brokers[id] = p.book.limitBroker(id, current, fmt.Sprint(int64(rate)))
	}
	return nil
}

func (l *ledger) limitBroker(id int32, current config, rate string) []configChange {
	var changes []configChange
	for _, key := range []string{leaderRateKey, followerRateKey} {
		own := current.override(key)
		change, entered := l.Rates[id][key]
		switch {
		case current.overridden(key) && own == "":
			continue // Kafka hides the value, so it could not be put back
		case !entered:
			if lifted := l.Lifted[id][key]; own != "" && own == lifted.Set {
				own = lifted.Before
			}
			put(l.Rates, id, key, rateChange{Before: own, Set: rate})
		case own != change.Before:
			continue // it is Decant's already, or a person has changed it since
		}
		changes = append(changes, configChange{Op: kmsg.IncrementalAlterConfigOpSet, Name: key, Value: &rate})
	}
	return changes
}

func (c *cluster) applyThrottle(ctx context.Context, changes throttling) error {
	for id, change := range inOrder(changes.brokers) {
		if err := c.alterBroker(ctx, id, change); err != nil {
			return err
		}
	}
	for topic, change := range inOrder(changes.topics) {
		if err := c.alterTopic(ctx, topic, change); err != nil {
			return err
		}
	}
	return nil
}

// Unthrottle removes only Decant's list entries, and restores a rate only if nobody has changed it since.
func (c *cluster) Unthrottle(ctx context.Context, store system.UndoLog, only ...int32) error {
	book, err := openLedger(store)
	if err != nil || len(book.Rates)+len(book.Lists) == 0 {
		return err
	}
	if _, err := c.metadata(ctx, c.client); err != nil {
		return err
	}
	changes := noThrottling()
	// A broker that is down stays in the ledger, and does not keep the others throttled.
	var unreached error
	for id, rates := range inOrder(book.Rates) {
		if len(only) > 0 && !slices.Contains(only, id) {
			continue
		}
		current, err := describeBroker(ctx, c.client.Broker(id), id, leaderRateKey, followerRateKey)
		if err != nil {
			unreached = fmt.Errorf("restoring the throttle of broker %d: %w", id, err)
			continue
		}
		changes.brokers[id] = restoreRates(rates, current)
		book.lift(id)
	}
	lists := book.Lists
	if len(only) > 0 {
		lists = nil
	}
	configs, err := describeTopics(ctx, c.client, slices.Sorted(maps.Keys(lists)), leaderListKey, followerListKey)
	if err != nil {
		return err
	}
	for topic, current := range configs {
		changes.topics[topic] = restoreLists(book.Lists[topic], current)
	}
	if err := c.applyThrottle(ctx, changes); err != nil {
		return err
	}
	clear(lists)
	return cmp.Or(book.save(ctx), unreached)
}

func (l *ledger) lift(id int32) {
	l.Lifted[id] = l.Rates[id]
	delete(l.Rates, id)
}

func restoreRates(rates map[string]rateChange, current config) []configChange {
	var changes []configChange
	for key, change := range inOrder(rates) {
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

// inOrder ranges over a map by key, so that the same state leads to the same requests.
func inOrder[K cmp.Ordered, V any](table map[K]V) iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		for _, key := range slices.Sorted(maps.Keys(table)) {
			if !yield(key, table[key]) {
				return
			}
		}
	}
}
