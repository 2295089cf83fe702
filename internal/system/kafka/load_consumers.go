package kafka

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decant/decant/internal/observed"
)

// maxGroupsPerBroker limits how many groups are read from each group coordinator, because each takes a request.
const maxGroupsPerBroker = 20

// ConsumerGroups reads the positions of a sample of the groups that have members.
func (c *cluster) ConsumerGroups(ctx context.Context) (groups []observed.ConsumerGroup, denied []string, _ error) {
	v, err := c.readMetadata(ctx, c.anyBroker())
	if err != nil {
		return nil, nil, err
	}
	topicNames := map[string]string{}
	for _, p := range v.partitions {
		topicNames[p.topicID] = p.Topic
	}
	committed := map[string]map[observed.PartitionID]int64{}
	for _, id := range v.liveIDs() {
		names, err := listStableGroups(ctx, c.client.Broker(id))
		if err != nil {
			return nil, nil, err
		}
		for _, name := range evenSample(names, maxGroupsPerBroker) {
			offsets, err := fetchCommittedOffsets(ctx, c.client.Broker(id), name, topicNames)
			switch {
			case errors.Is(err, kerr.GroupAuthorizationFailed):
				denied = append(denied, name)
			case err == nil:
				committed[name] = offsets
			case !errors.As(err, new(*kerr.Error)): // an error code means only that this group has just moved or gone
				return nil, nil, err
			}
		}
	}
	ends, err := c.readHighWatermarks(ctx, v, committed)
	for name, offsets := range sortedByKey(committed) {
		group := observed.ConsumerGroup{Name: name}
		for id, offset := range offsets {
			if end, isKnown := ends[id]; isKnown {
				group.Partitions, group.Committed, group.End = group.Partitions+1, group.Committed+offset, group.End+end
			}
		}
		groups = append(groups, group)
	}
	return groups, denied, err
}

// listStableGroups returns the sorted names of the groups that a broker coordinates. Describe on the cluster is enough
// to list every group.
func listStableGroups(ctx context.Context, broker kmsg.Requestor) (names []string, _ error) {
	request := kmsg.NewPtrListGroupsRequest()
	request.StatesFilter = []string{"Stable"}
	answer, err := request.RequestWith(ctx, broker)
	if err != nil {
		return nil, fmt.Errorf("listing consumer groups: %w", err)
	}
	for _, group := range answer.Groups { // a coordinator that is still loading sets an error code, and lists what it has
		names = append(names, group.Group)
	}
	slices.Sort(names)
	return names, nil
}

// fetchCommittedOffsets needs the topics' names by their ids, because newer brokers answer with ids.
func fetchCommittedOffsets(ctx context.Context, coordinator kmsg.Requestor, name string, topicNames map[string]string) (map[observed.PartitionID]int64, error) {
	group := kmsg.NewOffsetFetchRequestGroup()
	group.Group = name
	request := kmsg.NewPtrOffsetFetchRequest()
	request.Groups = []kmsg.OffsetFetchRequestGroup{group}
	answer, err := request.RequestWith(ctx, coordinator)
	if err != nil {
		return nil, fmt.Errorf("reading the offsets of a consumer group: %w", err)
	}
	offsets := map[observed.PartitionID]int64{}
	for _, group := range answer.Groups {
		if err := kerr.ErrorForCode(group.ErrorCode); err != nil {
			return nil, err
		}
		for _, topic := range group.Topics {
			topicName := cmp.Or(topic.Topic, topicNames[hex.EncodeToString(topic.TopicID[:])])
			for _, p := range topic.Partitions {
				if p.ErrorCode == 0 && p.Offset >= 0 {
					offsets[observed.PartitionID{Topic: topicName, Index: p.Partition}] = p.Offset
				}
			}
		}
	}
	return offsets, nil
}

// readHighWatermarks reads the high watermarks of the partitions for which any group has committed an offset.
func (c *cluster) readHighWatermarks(ctx context.Context, v *view, committed map[string]map[observed.PartitionID]int64) (map[observed.PartitionID]int64, error) {
	consumed := map[observed.PartitionID]int64{}
	for _, offsets := range committed {
		maps.Copy(consumed, offsets)
	}
	byLeader := map[int32][]observed.PartitionID{}
	for _, p := range v.partitions {
		if _, isConsumed := consumed[p.PartitionID]; isConsumed && v.isLive(p.leader) {
			byLeader[p.leader] = append(byLeader[p.leader], p.PartitionID)
		}
	}
	ends := map[observed.PartitionID]int64{}
	for leader, partitions := range sortedByKey(byLeader) {
		offsets, err := listOffsets(ctx, c.client.Broker(leader), asConsumer, partitions)
		if err != nil {
			return nil, err
		}
		maps.Copy(ends, offsets)
	}
	return ends, nil
}
