package kafka

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/decant/decant/internal/observed"
)

// maxGroupsPerBroker limits how many groups are read from each group coordinator, to keep its answer small.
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
	answers, err := askEach(ctx, v.liveIDs(), func(ctx context.Context, id int32) ([]kmsg.OffsetFetchResponseGroup, error) {
		return fetchCommittedOffsets(ctx, c.client.Broker(id))
	})
	if err != nil {
		return nil, nil, err
	}
	committed := map[string]map[observed.PartitionID]int64{}
	for _, group := range slices.Concat(answers...) {
		switch group.ErrorCode { // any other error means only that the group has just moved or gone
		case kerr.GroupAuthorizationFailed.Code:
			denied = append(denied, group.Group)
		case 0:
			committed[group.Group] = offsetsOf(group, topicNames)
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

// fetchCommittedOffsets reads a sample of the groups that a broker coordinates.
func fetchCommittedOffsets(ctx context.Context, coordinator kmsg.Requestor) ([]kmsg.OffsetFetchResponseGroup, error) {
	names, err := listStableGroups(ctx, coordinator)
	if err != nil || len(names) == 0 {
		return nil, err
	}
	request := kmsg.NewPtrOffsetFetchRequest()
	for _, name := range evenSample(names, maxGroupsPerBroker) {
		group := kmsg.NewOffsetFetchRequestGroup()
		group.Group = name
		request.Groups = append(request.Groups, group)
	}
	answer, err := request.RequestWith(ctx, coordinator)
	if err != nil {
		return nil, fmt.Errorf("reading the offsets of consumer groups: %w", err)
	}
	return answer.Groups, nil
}

// offsetsOf needs the topics' names by their ids, because newer brokers answer with ids.
func offsetsOf(group kmsg.OffsetFetchResponseGroup, topicNames map[string]string) map[observed.PartitionID]int64 {
	offsets := map[observed.PartitionID]int64{}
	for _, topic := range group.Topics {
		topicName := cmp.Or(topic.Topic, topicNames[hex.EncodeToString(topic.TopicID[:])])
		for _, p := range topic.Partitions {
			if p.ErrorCode == 0 && p.Offset >= 0 {
				offsets[observed.PartitionID{Topic: topicName, Index: p.Partition}] = p.Offset
			}
		}
	}
	return offsets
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
	answers, err := askEach(ctx, slices.Sorted(maps.Keys(byLeader)), func(ctx context.Context, leader int32) (map[observed.PartitionID]int64, error) {
		return listOffsets(ctx, c.client.Broker(leader), asConsumer, byLeader[leader])
	})
	ends := map[observed.PartitionID]int64{}
	for _, offsets := range answers {
		maps.Copy(ends, offsets)
	}
	return ends, err
}

// askEach asks all the brokers at once, so that a reading takes no longer in a large cluster.
func askEach[T any](ctx context.Context, ids []int32, ask func(context.Context, int32) (T, error)) ([]T, error) {
	answers := make([]T, len(ids))
	group, ctx := errgroup.WithContext(ctx)
	for i, id := range ids {
		group.Go(func() (err error) {
			answers[i], err = ask(ctx, id)
			return err
		})
	}
	return answers, group.Wait()
}
