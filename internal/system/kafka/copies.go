package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decant/decant/internal/observed"
)

// peerViews has the view of each peer, by broker id. The peers are all the live brokers except the broker whose
// partitions are being checked. Each view includes only that peer's own disk.
type peerViews map[int32]*view

// InSyncCopies lists the in-sync copies that other brokers have of a broker's partitions. It counts a replica only if every
// other live broker agrees that the replica is in sync. Kafka's eligible leader replicas (ELR) do not count, because
// they have left the ISR, and nothing shows that their logs are still complete.
func (c *cluster) InSyncCopies(ctx context.Context, id int32) (observed.Copies, error) {
	// The first answer is used only to find the peers, because it may come from the broker that is being checked.
	first, err := c.readMetadata(ctx, c.anyBroker())
	if err != nil {
		return observed.Copies{}, err
	}
	views, minInSync := peerViews{}, map[string]int{}
	for queue := first.liveIDs(); len(queue) > 0; queue = queue[1:] {
		peer := queue[0]
		if peer == id || views[peer] != nil {
			continue
		}
		peerView, minimums, err := c.readBrokerView(ctx, peer, c.client.Broker(peer))
		if err != nil {
			return observed.Copies{}, fmt.Errorf("broker %d: %w", peer, err)
		}
		for topic, minimum := range minimums {
			minInSync[topic] = max(minInSync[topic], minimum)
		}
		views[peer], queue = peerView, append(queue, peerView.liveIDs()...)
	}
	return views.copiesOnPeers(id, minInSync)
}

// readBrokerView reads one broker's own metadata, its disk, and each topic's min.insync.replicas. It fails if ACLs may
// be hiding a topic from Decant.
func (c *cluster) readBrokerView(ctx context.Context, peer int32, from kmsg.Requestor) (*view, map[string]int, error) {
	// The disk is read before the metadata. Otherwise a topic created between the two reads would seem hidden.
	peerDisk, err := readDisk(ctx, from)
	if err != nil {
		return nil, nil, fmt.Errorf("reading the log directories: %w", err)
	}
	peerView, err := c.readMetadata(ctx, from)
	if err != nil {
		return nil, nil, err
	}
	omitDeletedTopics(ctx, from, peerDisk, peerView)
	peerView.disks = map[int32]disk{peer: peerDisk}
	if err := cmp.Or(peerView.checkStoredTopicsAreListed(), c.checkMayDescribeEveryTopic(ctx, from)); err != nil {
		return nil, nil, err
	}
	minimums, err := readMinInSync(ctx, from, peerView)
	return peerView, minimums, err
}

func (views peerViews) copiesOnPeers(id int32, minInSync map[string]int) (observed.Copies, error) {
	peers := slices.Sorted(maps.Keys(views))
	if len(peers) == 0 {
		return observed.Copies{}, errors.New("no other broker is live")
	}
	copies := observed.Copies{BrokerDown: true, ReportedBy: fmt.Sprintf("brokers %v of cluster %s", peers, views[peers[0]].clusterID)}
	var brokerPartitions []*partition
	partitionByPeer, isCollected := map[observed.PartitionID]map[int32]*partition{}, map[observed.PartitionID]bool{}
	for _, peer := range peers {
		if views[peer].isLive(id) {
			copies.BrokerDown = false
		}
		for _, p := range views[peer].partitions {
			putNested(partitionByPeer, p.PartitionID, peer, p)
			// The broker does not count as down while a peer shows it as a leader. On ZooKeeper, a peer can learn that
			// the broker is down before it learns of the new leaders and their ISRs.
			copies.BrokerDown = copies.BrokerDown && p.leader != id
			if slices.Contains(p.replicas, id) && !isCollected[p.PartitionID] {
				brokerPartitions, isCollected[p.PartitionID] = append(brokerPartitions, p), true
			}
		}
	}
	for _, p := range brokerPartitions {
		if minInSync[p.Topic] < 1 {
			return observed.Copies{}, fmt.Errorf("topic %s reports no %s", p.Topic, minInSyncKey)
		}
		inSync := slices.DeleteFunc(slices.Clone(peers), func(peer int32) bool { return !views.agreeInSync(peer, p, partitionByPeer[p.PartitionID]) })
		needed := min(minInSync[p.Topic], len(p.replicas))
		copies.Partitions = append(copies.Partitions, observed.Copy{PartitionID: p.PartitionID, InSync: inSync, Needed: needed})
	}
	return copies, nil
}

// agreeInSync reports whether every peer shows p's replica on the given broker as in sync, and that broker's disk has
// the log. The partition must also have a live leader. Without a leader the ISR proves nothing, because the last broker
// in an ISR stays listed even after losing its disk.
func (views peerViews) agreeInSync(replica int32, p *partition, partitionByPeer map[int32]*partition) bool {
	for peer, v := range views {
		seen := partitionByPeer[peer]
		if seen == nil || seen.topicID != p.topicID {
			return false
		}
		isInSync := slices.Contains(seen.replicas, replica) && slices.Contains(seen.inSync, replica) && !slices.Contains(seen.offline, replica)
		if !v.isLive(seen.leader) || !v.isLive(replica) || !isInSync {
			return false
		}
	}
	_, isOnDisk := views[replica].disks[replica].logSizes[p.PartitionID]
	return isOnDisk
}
