package kafka

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decant/decant/internal/lists"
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
	fitting, topicsWithFullLists, err := c.planThrottledReplicas(ctx, m, moves, throttledLists(options), changes)
	if err != nil {
		return nil, changes, nil, err
	}
	if len(topicsWithFullLists) > 0 {
		obstacles = []string{fmt.Sprintf("the lists of throttled replicas of %s are full, so remove some entries from %s and %s",
			wording.Enumerate(topicsWithFullLists), leaderListKey, followerListKey)}
	}
	if options.IsPaced {
		return fitting, changes, obstacles, c.planStartingRates(ctx, m, fitting, options.Throttle, changes)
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
			u.recordRate(id, key, current, rate, false)
		case override != change.Before:
			continue // Decant has set the rate already, or a user has changed it since
		}
		changes = append(changes, configChange{Op: kmsg.IncrementalAlterConfigOpSet, Name: key, Value: &rate})
	}
	return changes
}

// recordRate records that Decant sets a rate on a broker. The first time, it also records the broker's own rate.
func (u *undoEntries) recordRate(id int32, key string, current configValues, rate string, isPaced bool) {
	change, recorded := u.Rates[id][key]
	if !recorded {
		change = u.RestoredRates[id][key]
	}
	if override := current.override(key); !recorded && !change.hasSet(override) {
		change.Before, change.Inherited = override, ""
		if current[key].Source == kmsg.ConfigSourceDynamicDefaultBrokerConfig {
			change.Inherited = current.value(key)
		}
	}
	if change.Set != "" && change.Set != rate {
		change.AlsoSet = lists.AppendNew(change.AlsoSet, change.Set)
	}
	change.Set, change.IsPaced = rate, isPaced
	putNested(u.Rates, id, key, change)
}

func (c rateChange) hasSet(rate string) bool {
	return rate != "" && (rate == c.Set || slices.Contains(c.AlsoSet, rate))
}

func (c *cluster) applyThrottle(ctx context.Context, changes pendingThrottleChanges) error {
	for id, change := range sortedByKey(changes.brokers) {
		if err := c.alterBroker(ctx, id, change); err != nil {
			return err
		}
		c.cachePacedRate(id, change)
	}
	return c.alterTopics(ctx, changes.topics)
}

// Unthrottle removes only Decant's entries from the lists of throttled replicas. It restores a broker's earlier rate
// unless somebody has changed the rate since Decant set it. Pace lifts a limit without waiting for late writes, so a
// paced rate is checked again even after it has been restored.
func (c *cluster) Unthrottle(ctx context.Context, undoLog system.UndoLog, onlyBrokers ...int32) error {
	undo, err := loadUndoEntries(undoLog)
	if err != nil || len(undo.Rates)+len(undo.ThrottleLists) == 0 && len(undo.restoredPacedBrokers()) == 0 {
		return err
	}
	v, err := c.readMetadata(ctx, c.client)
	if err != nil {
		return err
	}
	isChosen := func(id int32) bool { return len(onlyBrokers) == 0 || slices.Contains(onlyBrokers, id) }
	restored, err := c.readRates(ctx, lists.Filter(undo.restoredPacedBrokers(), func(id int32) bool { return isChosen(id) && v.isLive(id) }))
	if err != nil {
		return err
	}
	changes := newThrottleChanges()
	for id, current := range restored {
		changes.brokers[id] = planLateRateRestore(undo.RestoredRates[id], current)
	}
	// If a broker is down, its rates stay in the undo log for a later call, and the other brokers are still
	// unthrottled.
	var unreachableErr error
	for id, rates := range sortedByKey(undo.Rates) {
		if !isChosen(id) {
			continue
		}
		current, err := describeBroker(ctx, c.client.Broker(id), id, leaderRateKey, followerRateKey)
		switch {
		case err == nil:
			changes.brokers[id] = planRateRestore(rates, current)
			undo.markRatesRestored(id)
		case !c.isUnregistered(ctx, id): // an unregistered broker may never return, so nothing waits for it
			unreachableErr = fmt.Errorf("restoring the throttle of broker %d: %w", id, err)
		}
	}
	topics := undo.ThrottleLists
	if len(onlyBrokers) > 0 {
		topics = nil
	}
	configs, err := describeTopics(ctx, c.client, slices.Sorted(maps.Keys(topics)), leaderListKey, followerListKey)
	if err != nil {
		return err
	}
	for topic, current := range configs {
		changes.topics[topic] = planListRestore(undo.ThrottleLists[topic], current)
	}
	if err := c.applyThrottle(ctx, changes); err != nil {
		return err
	}
	clear(topics)
	return cmp.Or(undo.save(ctx), unreachableErr)
}

// isUnregistered is false if Kafka is too old to list the brokers that are registered but down.
func (c *cluster) isUnregistered(ctx context.Context, id int32) bool {
	registered, err := c.registeredBrokers(ctx)
	return err == nil && registered.Version >= minDescribeClusterVersionForFenced &&
		!slices.ContainsFunc(registered.Brokers, func(broker kmsg.DescribeClusterResponseBroker) bool { return broker.NodeID == id })
}

func (u *undoEntries) markRatesRestored(id int32) {
	u.RestoredRates[id] = u.Rates[id]
	delete(u.Rates, id)
}

// restoredPacedBrokers lists the brokers whose paced rate has been restored, and has not been set since.
func (u *undoEntries) restoredPacedBrokers() []int32 {
	return lists.Filter(slices.Sorted(maps.Keys(u.RestoredRates)), func(id int32) bool {
		return u.RestoredRates[id][followerRateKey].IsPaced && len(u.Rates[id]) == 0
	})
}

func planRateRestore(rates map[string]rateChange, current configValues) []configChange {
	var changes []configChange
	for key, change := range sortedByKey(rates) {
		switch currentRate := current.value(key); {
		case current.isOverridden(key) && currentRate != "" && !change.hasSet(currentRate) && currentRate != change.Before:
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

// planLateRateRestore restores those of the rates again that show one of Decant's values. It leaves a rate that Kafka
// hides, because a user may have set that rate since Decant restored it.
func planLateRateRestore(restored map[string]rateChange, current configValues) []configChange {
	setAgain := maps.Clone(restored)
	maps.DeleteFunc(setAgain, func(key string, change rateChange) bool {
		return !change.hasSet(current.override(key)) || current.override(key) == change.Before
	})
	return planRateRestore(setAgain, current)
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
