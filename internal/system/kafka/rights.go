package kafka

import (
	"context"
	"fmt"
	"math"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/wording"
)

// These are the rights that Decant's user needs. docs/tasks/connect-to-brokers.md lists them.
var (
	clusterRights = []right{{"Describe", kmsg.ACLOperationDescribe}, {"Alter", kmsg.ACLOperationAlter}, describeConfigsRight, alterConfigsRight}
	topicRights   = []right{describeConfigsRight, alterConfigsRight} // visibility.go checks Describe, without which a topic is not listed

	describeConfigsRight = right{"DescribeConfigs", kmsg.ACLOperationDescribeConfigs}
	alterConfigsRight    = right{"AlterConfigs", kmsg.ACLOperationAlterConfigs}
)

type right struct {
	name      string
	operation kmsg.ACLOperation
}

// isGranted reads Kafka's bit field of authorized operations. If the broker does not report them, the right counts as
// granted.
func (r right) isGranted(operations int32) bool {
	return operations == math.MinInt32 || operations&(1<<r.operation) != 0
}

// CheckRights asks Kafka what Decant's user may do. A plan only reads, so a missing right to write would otherwise show
// only after a node has been cordoned.
func (c *cluster) CheckRights(ctx context.Context) error {
	if err := c.checkRelease(ctx); err != nil {
		return err
	}
	ofCluster := kmsg.NewPtrDescribeClusterRequest()
	ofCluster.IncludeClusterAuthorizedOperations = true
	described, err := ofCluster.RequestWith(ctx, c.anyBroker())
	if err == nil {
		err = errorOf(described.ErrorCode, described.ErrorMessage)
	}
	if err != nil {
		return fmt.Errorf("describing the cluster: %w", err)
	}
	ofTopics := kmsg.NewPtrMetadataRequest()
	ofTopics.IncludeTopicAuthorizedOperations = true
	metadata, err := ofTopics.RequestWith(ctx, c.anyBroker())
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
