package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/wording"
)

const controlledShutdownKey = "controlled.shutdown.enable"

// TransferLeadership changes nothing, because a Kafka broker transfers its leadership by itself when it stops. It only
// checks that controlled shutdown, which does the transfer, is on.
func (c *cluster) TransferLeadership(ctx context.Context, id int32, _ system.UndoLog) (system.Readiness, error) {
	v, err := c.readMetadata(ctx, c.anyBroker())
	if err != nil {
		return system.Readiness{}, err
	}
	if !v.isLive(id) {
		return system.Readiness{}, nil
	}
	settings, err := describeBroker(ctx, c.client.Broker(id), id, controlledShutdownKey)
	if err != nil {
		return system.Readiness{}, err
	}
	switch settings.value(controlledShutdownKey) {
	case "true":
		return system.Readiness{}, nil
	case "false":
		return system.Pendingf("%s to be true on broker %d, which would otherwise stop without transferring its leadership", controlledShutdownKey, id), nil
	}
	return system.Readiness{}, fmt.Errorf("broker %d does not report %s", id, controlledShutdownKey)
}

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

// RestoreLeadership starts an election for the partitions whose preferred leader is the given broker. Kafka's automatic
// leader rebalancing would do the same, but could take up to five minutes.
func (c *cluster) RestoreLeadership(ctx context.Context, id int32, _ system.UndoLog) (system.Readiness, error) {
	v, err := c.readMetadata(ctx, c.anyBroker())
	if err != nil {
		return system.Readiness{}, err
	}
	partitions := v.partitionsToLead(id)
	if len(partitions) == 0 {
		return system.Readiness{}, nil
	}
	// Two errors are ignored because they mean only that the view was stale: the broker is out of sync, or a topic has
	// been deleted.
	err = c.electPreferred(ctx, partitions)
	if err != nil && !errors.Is(err, kerr.PreferredLeaderNotAvailable) && !errors.Is(err, kerr.UnknownTopicOrPartition) {
		return system.Readiness{}, err
	}
	topics := lists.Map(partitions, func(p observed.PartitionID) string { return p.Topic })
	return system.Pendingf("broker %d to lead its partitions of %s again", id, wording.Enumerate(topics)), nil
}

// partitionsToLead returns the partitions that the given broker should lead but does not: it is their preferred leader,
// and its replicas of them are in sync.
func (v *view) partitionsToLead(id int32) []observed.PartitionID {
	var partitions []observed.PartitionID
	for _, p := range v.partitions {
		if v.isLive(id) && p.replicas[0] == id && p.leader != id && slices.Contains(p.inSync, id) && !slices.Contains(p.offline, id) {
			partitions = append(partitions, p.PartitionID)
		}
	}
	return partitions
}
