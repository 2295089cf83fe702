package kafka

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/wording"
)

// These are the rights that Decant's user needs. docs/tasks/connect-to-brokers.md lists them.
var (
	clusterRights = []right{{"Describe", kmsg.ACLOperationDescribe}, {"Alter", kmsg.ACLOperationAlter}, describeConfigsRight, alterConfigsRight}
	topicRights   = []right{describeConfigsRight, alterConfigsRight} // checkMayDescribeEveryTopic checks Describe, without which a topic is not listed

	describeConfigsRight = right{"DescribeConfigs", kmsg.ACLOperationDescribeConfigs}
	alterConfigsRight    = right{"AlterConfigs", kmsg.ACLOperationAlterConfigs}
)

type right struct {
	name      string
	operation kmsg.ACLOperation
}

// isGranted reports whether the right is in Kafka's bit field of authorized operations. If the broker does not report
// the operations, the right counts as granted.
func (r right) isGranted(operations int32) bool {
	return operations == math.MinInt32 || operations&(1<<r.operation) != 0
}

// CheckRights asks Kafka what Decant's user may do, and fails if a right is missing. Making a plan needs only reads, so
// without this check a missing right to write would be noticed only after a node has been cordoned.
func (c *cluster) CheckRights(ctx context.Context) error {
	if err := c.checkReleaseOfOneBroker(ctx); err != nil {
		return err
	}
	clusterRequest := kmsg.NewPtrDescribeClusterRequest()
	clusterRequest.IncludeClusterAuthorizedOperations = true
	described, err := clusterRequest.RequestWith(ctx, c.anyBroker())
	if err == nil {
		err = errorOf(described.ErrorCode, described.ErrorMessage)
	}
	if err != nil {
		return fmt.Errorf("describing the cluster: %w", err)
	}
	topicsRequest := kmsg.NewPtrMetadataRequest()
	topicsRequest.IncludeTopicAuthorizedOperations = true
	metadata, err := topicsRequest.RequestWith(ctx, c.anyBroker())
	if err != nil {
		return fmt.Errorf("reading the metadata: %w", err)
	}
	missing := missingRights(described.ClusterAuthorizedOperations, metadata.Topics)
	if len(missing) == 0 {
		return nil
	}
	return &observed.AdvisedError{
		Err: observed.RefusedError{Err: fmt.Errorf("the cluster's ACLs deny Decant's user %s", strings.Join(missing, "; "))},
		Fix: "Grant those rights, or name a user that has them in the cluster's entry under clusters in the configuration.",
	}
}

func missingRights(onCluster int32, topics []kmsg.MetadataResponseTopic) (missing []string) {
	for _, r := range clusterRights {
		if !r.isGranted(onCluster) {
			missing = append(missing, r.name+" on the cluster")
			if r.operation == kmsg.ACLOperationDescribe {
				break // Kafka reports no other rights to a user who lacks Describe
			}
		}
	}
	for _, r := range topicRights {
		var names []string
		for _, topic := range topics {
			if topic.ErrorCode == 0 && topic.Topic != nil && !r.isGranted(topic.AuthorizedOperations) {
				names = append(names, *topic.Topic)
			}
		}
		if len(names) > 0 {
			missing = append(missing, r.name+" on the topics "+wording.Enumerate(names))
		}
	}
	return missing
}

// The metadata silently omits each topic on which Decant's user lacks the right Describe. Such a hidden topic could
// make a broker look empty. The checks below rule that out.

// checkStoredTopicsAreListed fails if a broker's disk could not be read, or has a topic that the metadata does not
// list.
func (v *view) checkStoredTopicsAreListed() error {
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
	for id := range d.logSizes {
		topics.Insert(id.Topic)
	}
	return sets.List(topics.Delete(metadataTopic).Delete(topicsOf(v.partitions)...))
}

// omitDeletedTopics removes from d.logSizes the topics that no longer exist, so that they are not mistaken for hidden
// topics. On ZooKeeper, a broker that missed a topic's deletion keeps the topic's logs permanently.
//
// The function asks diskOwner for each unlisted topic by name. The answer "unknown topic" proves the deletion, because
// Kafka gives it only to a user who may describe the topic. If the request fails, d is unchanged, and
// checkStoredTopicsAreListed fails.
func omitDeletedTopics(ctx context.Context, diskOwner kmsg.Requestor, d disk, v *view) {
	topics := v.unlistedTopics(d)
	// A broker on ZooKeeper that has not received any metadata yet reports every topic as unknown.
	if len(topics) == 0 || len(v.partitions) == 0 {
		return
	}
	answer, err := metadataRequest(topics).RequestWith(ctx, diskOwner)
	if err != nil {
		return
	}
	isDeleted := map[string]bool{}
	for _, topic := range answer.Topics {
		isDeleted[ptr.Deref(topic.Topic, "")] = topic.ErrorCode == kerr.UnknownTopicOrPartition.Code
	}
	maps.DeleteFunc(d.logSizes, func(id observed.PartitionID, _ int64) bool { return isDeleted[id.Topic] })
}

// checkMayDescribeEveryTopic fails unless Decant may describe every topic. Unlike checkStoredTopicsAreListed, it also
// covers a topic that only a stopped broker stores. It asks for a topic with a random name, and expects the answer
// "unknown topic", which Kafka gives only to a user who may describe that name.
func (c *cluster) checkMayDescribeEveryTopic(ctx context.Context, from kmsg.Requestor) error {
	_, err := c.readMetadata(ctx, from, rand.Text())
	switch {
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		return nil
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return errors.New("some topics may be hidden; Decant's user needs Describe on every topic")
	}
	return cmp.Or(err, errors.New("the broker listed the made-up topic that Decant uses to test its rights"))
}
