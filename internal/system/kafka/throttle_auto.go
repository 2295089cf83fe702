package kafka

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/placement"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/upgrade"
)

// Under `throttle: auto`, Decant sets only the follower rate, and lists only the replicas that are being added. The
// leader rate would also hold back an ordinary follower that has fallen out of sync.

// Decant finds these optional interfaces by type assertion.
var (
	_ system.Pacer               = (*cluster)(nil)
	_ system.ConsumerGroupReader = (*cluster)(nil)
)

// brokerRates has the throttle settings of some brokers, by id.
type brokerRates map[int32]configValues

func (c *cluster) readRates(ctx context.Context, ids []int32) (brokerRates, error) {
	rates := brokerRates{}
	for _, id := range ids {
		current, err := describeBroker(ctx, c.client.Broker(id), id, leaderRateKey, followerRateKey)
		if err != nil {
			return nil, err
		}
		rates[id] = current
	}
	return rates, nil
}

// ThrottleLimits reads the throttles that the live brokers have.
func (c *cluster) ThrottleLimits(ctx context.Context) (observed.ThrottleLimits, error) {
	v, err := c.readMetadata(ctx, c.anyBroker())
	if err != nil {
		return observed.ThrottleLimits{}, err
	}
	rates, err := c.readRates(ctx, v.liveIDs())
	return new(undoEntries).limits(rates, v.liveIDs()), err
}

// limits returns the throttles that Decant did not set. It ignores a rate that Kafka hides.
func (u *undoEntries) limits(rates brokerRates, receivers []int32) (limits observed.ThrottleLimits) {
	for id, current := range sortedByKey(rates) {
		for _, key := range []string{leaderRateKey, followerRateKey} {
			if own := parseRate(u.ownRate(id, key, current)); own > 0 {
				limits.Ceiling = min(own, cmp.Or(limits.Ceiling, own))
			}
		}
		if reason := u.whyLeftAlone(id, current); reason != "" && slices.Contains(receivers, id) {
			limits.LeftAlone, limits.LeftAloneRate = reason, parseRate(current.value(followerRateKey))
		}
	}
	return limits
}

// ownRate returns the rate that a broker would have without Decant, whether it is set on the broker or inherited.
func (u *undoEntries) ownRate(id int32, key string, current configValues) string {
	for _, change := range []rateChange{u.Rates[id][key], u.RestoredRates[id][key]} {
		if change.hasSet(current.override(key)) {
			return cmp.Or(change.Before, change.Inherited)
		}
	}
	return current.value(key)
}

// whyLeftAlone says why Decant must not set a broker's follower rate, or returns "".
func (u *undoEntries) whyLeftAlone(id int32, current configValues) string {
	change, recorded := u.Rates[id][followerRateKey]
	override, source := current.override(followerRateKey), current[followerRateKey].Source
	isHidden := current.value(followerRateKey) == "" && (current.isOverridden(followerRateKey) || source == kmsg.ConfigSourceDynamicDefaultBrokerConfig)
	switch {
	case isHidden && !recorded:
		return fmt.Sprintf("broker %d has a throttle whose value Kafka hides, so Decant leaves that throttle in force and does not pace the copying", id)
	case recorded && override != "" && override != change.Before && !change.hasSet(override):
		return fmt.Sprintf("somebody has changed the throttle of broker %d, so Decant leaves it alone", id)
	}
	return ""
}

// parseRate returns zero for a rate that is hidden, or that is Kafka's default of no limit.
func parseRate(text string) upgrade.Rate {
	if rate, err := strconv.ParseInt(text, 10, 64); err == nil && rate < math.MaxInt64 {
		return upgrade.Rate(rate)
	}
	return 0
}

// Pace sets the follower rate of the brokers that are receiving copies. It also keeps the follower lists to exactly the
// replicas that are being added, because the writes to a replica that stays listed would use up the rate.
func (c *cluster) Pace(ctx context.Context, undoLog system.UndoLog, decide func(observed.Load) (upgrade.Rate, error)) error {
	m, err := c.readMoveState(ctx, undoLog)
	if err != nil {
		return err
	}
	senders, receiverSet := m.copyingBrokers()
	receivers := sets.List(receiverSet)
	rates, err := c.readRates(ctx, sets.List(senders.Union(receiverSet)))
	if err != nil {
		return err
	}
	onReceivers := lists.Filter(m.partitions, func(p *partition) bool { return overlaps(p.replicas, receivers) })
	topics, err := describeTopics(ctx, c.client, topicsOf(onReceivers), followerListKey)
	if err != nil {
		return err
	}
	load := m.load(topics)
	load.ThrottleLimits = m.undo.limits(rates, receivers)
	rate, err := decide(load)
	if err != nil {
		return err
	}
	if rate == 0 {
		return c.liftLimit(ctx, m, undoLog, topics)
	}
	changes := newThrottleChanges()
	unlisted := m.unlistedMoves(topics)
	for topic, current := range topics {
		changes.topics[topic], _ = m.undo.planTopicLists(topic, []string{followerListKey}, current, unlisted[topic], m.hasMoveEnded)
	}
	if c.planPacedRates(m.undo, rates, receivers, rate, changes) || len(unlisted) > 0 {
		if err := m.undo.save(ctx); err != nil {
			return err
		}
	}
	return c.applyThrottle(ctx, changes)
}

// liftLimit restores the live brokers' rates. It also takes Decant's replicas off the follower lists, where they would be
// subject to a rate that a broker has left from an earlier reassignment.
func (c *cluster) liftLimit(ctx context.Context, m moveState, undoLog system.UndoLog, topics map[string]configValues) error {
	changes := map[string][]configChange{}
	for topic, current := range topics {
		entries := m.undo.endedEntries(topic, followerListKey, current, func(observed.PartitionID) bool { return true })
		changes[topic] = listChanges(kmsg.IncrementalAlterConfigOpSubtract, followerListKey, entries)
	}
	throttled := lists.Filter(m.liveIDs(), func(id int32) bool { return len(m.undo.Rates[id]) > 0 })
	if err := c.alterTopics(ctx, changes); err != nil || len(throttled) == 0 {
		return err
	}
	return c.Unthrottle(ctx, undoLog, throttled...)
}

// unlistedMoves returns, by topic, Decant's running moves that the follower lists lack. Strimzi's Topic Operator removes
// the lists from the topics that it manages.
func (m moveState) unlistedMoves(topics map[string]configValues) map[string][]placement.Move {
	unlisted, listed := map[string][]placement.Move{}, followerLists(topics)
	for _, p := range m.partitions {
		missing := lists.Filter(p.adding, func(id int32) bool { return !listed.has(p, id) })
		if _, wasRead := topics[p.Topic]; wasRead && len(missing) > 0 && m.isDecantsMove(p) {
			unlisted[p.Topic] = append(unlisted[p.Topic], placement.Move{PartitionID: p.PartitionID, To: missing})
		}
	}
	return unlisted
}

// planStartingRates adds to changes the follower rate of each broker that will receive one of the moves.
func (c *cluster) planStartingRates(ctx context.Context, m moveState, moves []placement.Move, rate upgrade.Rate, changes pendingThrottleChanges) error {
	senders, receivers, live := sets.New[int32](), sets.New[int32](), sets.KeySet(m.live)
	for _, move := range moves {
		senders.Insert(m.byID[move.PartitionID].leader)
		receivers.Insert(without(move.To, move.From)...)
	}
	rates, err := c.readRates(ctx, sets.List(senders.Union(receivers).Intersection(live)))
	if err == nil {
		c.planPacedRates(m.undo, rates, sets.List(receivers.Intersection(live)), rate, changes)
	}
	return err
}

// planPacedRates adds to changes the follower rate of each receiver that does not have that rate yet, and reports
// whether it has added to the undo log. It never sets a rate above the ceiling.
func (c *cluster) planPacedRates(u *undoEntries, rates brokerRates, receivers []int32, rate upgrade.Rate, changes pendingThrottleChanges) (isUndoLogChanged bool) {
	value := fmt.Sprint(int64(min(rate, cmp.Or(u.limits(rates, nil).Ceiling, rate))))
	for _, id := range receivers {
		current := rates[id]
		shown := current.override(followerRateKey)
		if shown == "" && current.isOverridden(followerRateKey) {
			shown = c.pacedRates[id] // Kafka hides the value
		}
		change, recorded := u.Rates[id][followerRateKey]
		if u.whyLeftAlone(id, current) != "" || shown == value && recorded {
			continue
		}
		if !recorded || !change.hasSet(value) {
			u.recordRate(id, followerRateKey, current, value, true)
			isUndoLogChanged = true
		}
		changes.brokers[id] = []configChange{{Op: kmsg.IncrementalAlterConfigOpSet, Name: followerRateKey, Value: &value}}
	}
	return isUndoLogChanged
}

func (c *cluster) cachePacedRate(id int32, applied []configChange) {
	for _, change := range applied {
		if change.Name == followerRateKey && change.Value != nil {
			if c.pacedRates == nil {
				c.pacedRates = map[int32]string{}
			}
			c.pacedRates[id] = *change.Value
		}
	}
}
