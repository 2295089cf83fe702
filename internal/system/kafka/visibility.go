package kafka

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/wording"
)

// A topic that is hidden from Decant's user could make a broker look empty. The checks in this file rule that out.

// checkAllTopicsVisible fails unless every disk was read and has only topics that the metadata lists. Metadata silently
// omits the topics that Decant may not describe.
func (v *view) checkAllTopicsVisible() error {
	if ids := slices.Sorted(maps.Keys(v.diskErrs)); len(ids) > 0 {
		return v.diskErrs[ids[0]]
	}
	var hidden []string
	for _, d := range v.disks {
		hidden = append(hidden, v.unlistedTopics(d)...)
	}
	if len(hidden) > 0 {
		return fmt.Errorf("brokers store %s, which the metadata does not list; Decant's user needs Describe on every topic", wording.Enumerate(hidden))
	}
	return nil
}

// unlistedTopics returns the sorted names of the topics on a disk that the metadata omits.
func (v *view) unlistedTopics(d disk) []string {
	topics := sets.New[string]()
	for id := range d.logs {
		topics.Insert(id.Topic)
	}
	return sets.List(topics.Delete(metadataTopic).Delete(topicsOf(v.partitions)...))
}

// dropDeletedTopics removes from d the logs of topics that no longer exist. On ZooKeeper, a broker that missed a
// deletion keeps such logs permanently. It asks the disk's broker for each topic by name, because Kafka reports a topic
// as unknown only to a user who may describe it. Without an answer the logs stay, and checkAllTopicsVisible fails.
func dropDeletedTopics(ctx context.Context, owner kmsg.Requestor, d disk, v *view) {
	topics := v.unlistedTopics(d)
	// A broker on ZooKeeper that has not received any metadata yet reports every topic as unknown.
	if len(topics) == 0 || len(v.partitions) == 0 {
		return
	}
	answer, err := metadataRequest(topics).RequestWith(ctx, owner)
	if err != nil {
		return
	}
	gone := map[string]bool{}
	for _, topic := range answer.Topics {
		gone[ptr.Deref(topic.Topic, "")] = topic.ErrorCode == kerr.UnknownTopicOrPartition.Code
	}
	maps.DeleteFunc(d.logs, func(id observed.PartitionID, _ int64) bool { return gone[id.Topic] })
}

// checkTopicsVisible fails unless Decant may describe every topic, even one that only a stopped broker has. It asks for
// a random name, because Kafka reports a topic as unknown only to a user who may describe it.
func (c *cluster) checkTopicsVisible(ctx context.Context, from kmsg.Requestor) error {
	_, err := c.metadata(ctx, from, rand.Text())
	switch {
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		return nil
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return errors.New("some topics may be hidden; Decant's user needs Describe on every topic")
	}
	return cmp.Or(err, errors.New("the metadata describes a topic that cannot exist"))
}
