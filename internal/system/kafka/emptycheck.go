package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decant/decant/internal/system"
)

// CheckEmpty reports a broker as empty only if every peer, meaning every other live broker, agrees. A peer's metadata
// may be stale, but a peer that shows the broker as fenced has read the metadata log up to the fencing. That peer
// therefore knows of every partition that could have been written to the fenced broker's disk.
func (c *cluster) CheckEmpty(ctx context.Context, id int32) (system.EmptyCheck, error) {
	v, err := c.readView(ctx)
	if err != nil {
		return system.EmptyCheck{}, err
	}
	if err := cmp.Or(v.checkStoredTopicsAreListed(), c.checkMayDescribeEveryTopic(ctx, c.anyBroker())); err != nil {
		return system.EmptyCheck{}, err
	}
	peers := without(v.liveIDs(), []int32{id})
	if len(peers) == 0 {
		return system.EmptyCheck{}, errors.New("no other broker is live")
	}
	views := []*view{v}
	for _, peer := range peers {
		peerView, err := c.readMetadata(ctx, c.client.Broker(peer))
		if err != nil {
			return system.EmptyCheck{}, fmt.Errorf("broker %d: %w", peer, err)
		}
		views = append(views, peerView)
	}
	return judgeEmptiness(id, peers, views), nil
}

func judgeEmptiness(id int32, peers []int32, views []*view) system.EmptyCheck {
	isFenced := true
	for _, v := range views {
		for _, p := range v.partitions {
			if slices.Contains(p.replicas, id) {
				return system.EmptyCheck{Evidence: fmt.Sprintf("%s is assigned to broker %d", p, id)}
			}
		}
		isFenced = isFenced && !v.isLive(id)
	}
	evidence := fmt.Sprintf("brokers %v of cluster %s each list none of the %d partitions on broker %d",
		peers, views[0].clusterID, len(views[0].partitions), id)
	if isFenced {
		evidence += ", and show it fenced"
	}
	return system.EmptyCheck{Empty: true, OutOfService: isFenced, Evidence: evidence}
}

// Unregister removes the registration of a broker that is gone, so that Kafka places no new partitions on it. It first
// proves the broker empty and fenced, because Kafka itself checks nothing.
func (c *cluster) Unregister(ctx context.Context, id int32) error {
	result, err := c.CheckEmpty(ctx, id)
	if err != nil {
		return err
	}
	if !result.Empty || !result.OutOfService {
		return fmt.Errorf("broker %d cannot be unregistered, because it is running or has replicas: %s", id, result.Evidence)
	}
	v, err := c.readMetadata(ctx, c.anyBroker())
	if err != nil {
		return err
	}
	// On ZooKeeper there is nothing to unregister, because a registration ends with the broker's session.
	if forwarder, err := c.findForwarder(ctx, v); err != nil || !forwarder.usesKRaft {
		return err
	}
	request := kmsg.NewPtrUnregisterBrokerRequest()
	request.BrokerID = id
	answer, err := request.RequestWith(ctx, c.client)
	if err == nil {
		err = errorOf(answer.ErrorCode, answer.ErrorMessage)
	}
	if err != nil && !errors.Is(err, kerr.BrokerIDNotRegistered) {
		return fmt.Errorf("unregistering broker %d: %w", id, recordUnansweredOnTimeout(ctx, err))
	}
	return nil
}
