package kafka

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/placement"
	"github.com/decant/decant/upgrade"
)

// A follower throttles a listed replica unless it knows that the replica has no lag. The end of a move raises the leader
// epoch, which makes the follower forget the lag. If the quota is used up at that moment, the new replica is in the ISR
// but is not fetched, and writes with acks=all wait for up to the quota's window of 11 s. Decant therefore takes the
// replica off the list as soon as its move has ended, and not only at the next poll.

const (
	// burstTime is for how long a throttle's rate can be spent in one burst, with a margin for the time until the next poll.
	burstTime = 15 * time.Second
	// maxEndingMoves keeps the frequent requests of UnthrottleEndedMoves small.
	maxEndingMoves = 200
)

// watchEndingMoves adds to c.endingMoves the throttled moves that could end before the next poll. started are the moves
// that are newer than m.
func (c *cluster) watchEndingMoves(m moveState, rate upgrade.Rate, started []placement.Move) {
	if c.endingMoves == nil {
		c.endingMoves = map[observed.PartitionID][]string{}
	}
	running := lists.Map(lists.Filter(m.partitions, m.isDecantsMove), func(p *partition) placement.Move {
		return placement.Move{PartitionID: p.PartitionID, To: p.adding}
	})
	for _, move := range append(running, started...) {
		entries := lists.Filter(throttleListEntries(followerListKey, move), m.undo.ThrottleLists[move.Topic][followerListKey].hasAdded)
		endsSoon := lists.All(without(move.To, move.From), func(id int32) bool {
			return float64(m.bytesToCopy(m.byID[move.PartitionID], id)) <= max(fetchBytes, float64(rate)*burstTime.Seconds())
		})
		if len(entries) > 0 && endsSoon && len(c.endingMoves) < maxEndingMoves {
			c.endingMoves[move.PartitionID] = entries
		}
	}
}

// UnthrottleEndedMoves removes the replicas of the watched moves that have ended from the follower lists.
func (c *cluster) UnthrottleEndedMoves(ctx context.Context) (mayEndMore bool, _ error) {
	if len(c.endingMoves) == 0 {
		return false, nil
	}
	running, err := c.listReassignments(ctx, sortedPartitionIDs(c.endingMoves)...)
	if err != nil {
		return false, err
	}
	ended := map[string][]string{}
	for _, id := range sortedPartitionIDs(c.endingMoves) {
		if _, isRunning := running[id]; !isRunning {
			ended[id.Topic] = append(ended[id.Topic], c.endingMoves[id]...)
			delete(c.endingMoves, id)
		}
	}
	changes := map[string][]configChange{}
	for topic, entries := range ended {
		changes[topic] = listChanges(kmsg.IncrementalAlterConfigOpSubtract, followerListKey, entries)
	}
	return len(c.endingMoves) > 0, c.alterTopics(ctx, changes)
}

func sortedPartitionIDs[V any](table map[observed.PartitionID]V) []observed.PartitionID {
	return slices.SortedFunc(maps.Keys(table), func(a, b observed.PartitionID) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Index, b.Index))
	})
}
