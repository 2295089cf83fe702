package redpanda

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/system"
)

// RebalanceAfterHold asks Redpanda for a rebalance if ReleaseBalancer found one necessary. It is done once no replica
// is moving, and the cluster is balanced or Redpanda finds nothing more to move.
func (c *cluster) RebalanceAfterHold(ctx context.Context, options system.MoveOptions) (_ system.MoveStatus, hadHold bool, _ error) {
	p, err := c.loadHold(options.UndoLog)
	if err != nil || p.hold.Phase != phaseRebalancing {
		return system.MoveStatus{Done: err == nil}, p.hold.Phase != "", err
	}
	if p.view, err = c.readViewExcluding(ctx, noBroker); err != nil {
		return system.MoveStatus{}, true, err
	}
	status, isMoving, err := c.readRebalanceStatus(ctx, p.view)
	switch {
	case err != nil || status.Done:
	case isMoving:
		c.rebalanceAskedAt = time.Time{} // ask again if these moves are not enough, because a new controller leader forgets the request
	case len(status.Obstacles) == 0: // Redpanda does not finish a rebalance while a broker is down
		status.Done, err = p.askWhenIdle(ctx, options)
	}
	if err == nil && status.Done {
		p.hold.Phase = phaseEnded
		err = p.save(ctx)
	}
	return status, true, err
}

// readRebalanceStatus returns what is left of a rebalance: the moves in flight, and the moves that are predicted to
// follow them.
func (c *cluster) readRebalanceStatus(ctx context.Context, view brokerView) (status system.MoveStatus, isMoving bool, _ error) {
	l, err := c.readLayout(ctx, view)
	if err != nil {
		return status, false, err
	}
	s, err := c.readBalancerSettings(ctx, view)
	if err != nil {
		return status, false, err
	}
	predicted := l.predictRebalance(view.members, s)
	status.ReplicasLeft = len(predicted) + len(l.moves)
	status.Done = status.ReplicasLeft == 0
	for _, move := range l.moves {
		status.BytesLeft += move.BytesLeft
	}
	if len(predicted) > 0 {
		onDisk := l.replicasByBroker()
		usages, _ := c.readUsages(ctx, view, s, onDisk) // an unknown size only makes the estimate too low
		sizes := averageSizesOf(view.members, usages, onDisk)
		for _, p := range predicted {
			status.BytesLeft += sizes.estimateSize(p.Replicas)
		}
	}
	for _, m := range view.members {
		if !m.isAlive() {
			status.Obstacles = append(status.Obstacles, fmt.Sprintf("broker %d is down", *m.ID))
		}
	}
	return status, len(l.moves) > 0, nil
}

// askWhenIdle asks for a rebalance once the balancer is idle. It reports whether the balancer has since run and found
// nothing to move. It does not ask a busy balancer, whose refusal would count as a write with an unknown outcome.
func (p *holdPass) askWhenIdle(ctx context.Context, options system.MoveOptions) (foundNothing bool, _ error) {
	if !p.rebalanceAskedAt.IsZero() {
		return p.isBalancerIdleSince(ctx, p.view, p.rebalanceAskedAt)
	}
	if isIdle, err := p.isBalancerIdleSince(ctx, p.view, time.Time{}); err != nil || !isIdle {
		return false, err
	}
	if err := p.throttle(ctx, options); err != nil {
		return false, err
	}
	return false, p.askForRebalance(ctx, p.view)
}

func (c *cluster) askForRebalance(ctx context.Context, view brokerView) error {
	err := c.admin.call(ctx, view.pod, http.MethodPost, "/v1/partitions/rebalance", nil, nil)
	if answer, ok := errors.AsType[*apiError](err); err == nil || ok && strings.Contains(answer.message, "in progress") {
		c.rebalanceAskedAt, err = time.Now(), nil
	}
	return err
}

// isBalancerIdleSince reports whether the balancer has run since the given time and found nothing to move.
func (c *cluster) isBalancerIdleSince(ctx context.Context, view brokerView, since time.Time) (bool, error) {
	var balancer struct {
		Status string `json:"status"`
		Age    *int   `json:"seconds_since_last_tick"`
	}
	waited := time.Since(since)
	err := c.admin.get(ctx, view.pod, "/v1/cluster/partition_balancer/status", &balancer)
	isIdle := balancer.Status == "ready" || balancer.Status == "stalled"
	return err == nil && isIdle && balancer.Age != nil && time.Duration(*balancer.Age+1)*time.Second < waited, err
}

// predictRebalance returns the partitions of which a rebalance would move a replica after the moves in flight, with
// one entry for each such replica. It returns none if the cluster is balanced.
//
// It applies Redpanda's rule: a replica moves if its rack is no more crowded afterwards, and if its new broker then has
// fewer replicas of the topic than its old broker had, or as many of the topic and fewer in all. Counts are relative to
// a broker's capacity. The prediction ignores the disks, whose limits may keep Redpanda from making a move.
func (l layout) predictRebalance(members []member, s balancerSettings) (moved []partitionEntry) {
	loads := map[int32]*brokerLoad{}
	var brokers []*brokerLoad
	for _, m := range lists.Filter(members, member.isActive) {
		load := &brokerLoad{capacity: float64(max(1, s.maxReplicas(m))), ofTopic: map[namespacedTopic]int{}}
		if s.RackAware {
			load.rack = m.Rack
		}
		loads[*m.ID], brokers = load, append(brokers, load)
	}
	placed := make([][]*brokerLoad, len(l.partitions))
	for i, p := range l.partitions {
		for _, replica := range p.Replicas {
			if load := loads[*replica.ID]; load != nil {
				placed[i] = append(placed[i], load)
				load.add(p.namespacedTopic, 1)
			}
		}
	}
	for i, p := range l.partitions {
		if p.Disabled || len(placed[i]) == 0 {
			continue
		}
		compare := func(a *brokerLoad, addedToA int, b *brokerLoad, addedToB int) int {
			byTopic := cmp.Compare(a.share(a.ofTopic[p.namespacedTopic]+addedToA), b.share(b.ofTopic[p.namespacedTopic]+addedToB))
			if s.TopicAware && byTopic != 0 {
				return byTopic
			}
			return cmp.Compare(a.share(a.total+addedToA), b.share(b.total+addedToB))
		}
		// Offer the replica on the fullest broker first, which leads to the fewest moves.
		slices.SortStableFunc(placed[i], func(a, b *brokerLoad) int { return compare(b, 0, a, 0) })
		for place, from := range placed[i] {
			best, added := from, 0
			for _, to := range brokers {
				if !slices.Contains(placed[i], to) && to.crowding(placed[i], from) <= from.crowding(placed[i], from) && compare(to, 1, best, added) < 0 {
					best, added = to, 1
				}
			}
			if best != from {
				from.add(p.namespacedTopic, -1)
				best.add(p.namespacedTopic, 1)
				placed[i][place], moved = best, append(moved, p)
			}
		}
	}
	return moved
}

// brokerLoad counts a broker's replicas for predictRebalance. rack is "" if the balancer ignores racks.
type brokerLoad struct {
	rack     string
	capacity float64
	total    int
	ofTopic  map[namespacedTopic]int
}

func (b *brokerLoad) add(topic namespacedTopic, replicas int) {
	b.total += replicas
	b.ofTopic[topic] += replicas
}

func (b *brokerLoad) share(replicas int) float64 { return float64(replicas) / b.capacity }

// crowding counts a partition's replicas in this broker's rack, apart from the replica that would move.
func (b *brokerLoad) crowding(replicas []*brokerLoad, moving *brokerLoad) (count int) {
	for _, other := range replicas {
		if other != moving && b.rack != "" && other.rack == b.rack {
			count++
		}
	}
	return count
}
