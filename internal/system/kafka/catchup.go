package kafka

import (
	"context"
	"fmt"
	"slices"

	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/wording"
)

// CatchUp reports whether a broker's replicas are in sync. It asks every live broker, including the given one, because
// the other brokers still show a broker as in sync for some seconds after it crashes.
func (c *cluster) CatchUp(ctx context.Context, id int32) (system.Readiness, error) {
	v, err := c.readMetadata(ctx, c.anyBroker())
	if err != nil {
		return system.Readiness{}, err
	}
	if !v.isLive(id) {
		return system.Readiness{Pending: pendingCatchUp(id, v)}, nil
	}
	if err := c.checkMayDescribeEveryTopic(ctx, c.anyBroker()); err != nil {
		return system.Readiness{}, err
	}
	moves, err := c.listReassignments(ctx)
	if err != nil {
		return system.Readiness{}, err
	}
	for _, peer := range v.liveIDs() {
		peerView, err := c.readMetadata(ctx, c.client.Broker(peer))
		if err != nil {
			return system.Readiness{}, fmt.Errorf("broker %d: %w", peer, err)
		}
		if len(peerView.partitions) == 0 {
			// An answer without topics would pass the check below, so the broker's disk must confirm it.
			c.addDisks(ctx, peerView)
			if err := peerView.checkStoredTopicsAreListed(); err != nil {
				return system.Readiness{}, fmt.Errorf("broker %d: %w", peer, err)
			}
		}
		for _, p := range peerView.partitions {
			p.adding = moves[p.PartitionID].AddingReplicas
		}
		if err := markConfluentObservers(ctx, c.client.Broker(peer), peerView); err != nil {
			return system.Readiness{}, fmt.Errorf("broker %d: %w", peer, err)
		}
		if waitFor := pendingCatchUp(id, peerView); waitFor != "" {
			return system.Readiness{Pending: waitFor}, nil
		}
	}
	return system.Readiness{}, nil
}

// pendingCatchUp describes what a broker has yet to do according to one view, or returns "".
func pendingCatchUp(id int32, v *view) string {
	if !v.isLive(id) {
		return fmt.Sprintf("broker %d to rejoin", id)
	}
	var offline, lagging []string
	for _, p := range v.partitions {
		switch {
		case slices.Contains(p.offline, id):
			offline = append(offline, p.String())
		// A replica without a leader counts as lagging, because Kafka leaves the last in-sync replica in the ISR even
		// if it is down.
		case slices.Contains(p.lagging(), id), p.leader < 0 && slices.Contains(p.replicas, id):
			lagging = append(lagging, p.String())
		}
	}
	switch {
	case len(offline) > 0:
		return fmt.Sprintf("broker %d to bring its replicas of %s online", id, wording.Enumerate(offline))
	case len(lagging) > 0:
		return fmt.Sprintf("broker %d to catch up on %s", id, wording.Enumerate(lagging))
	}
	return ""
}
