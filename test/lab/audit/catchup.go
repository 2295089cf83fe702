package audit

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// KRaft reads the voters' progress from the controllers themselves, so it needs no broker.
type KRaft struct {
	Options   []kgo.Opt
	IDs       map[string]int    // by pod
	Addresses map[string]string // of the controller listeners, by pod
}

// CaughtUp implements Progress. The leader goes on reporting the offset of a
// voter's earlier disk, so only the time of its last catching up tells.
func (k KRaft) CaughtUp(ctx context.Context, pod string, since time.Time) bool {
	controllers := map[string]*kgo.Broker{}
	for name, address := range k.Addresses {
		client, err := kgo.NewClient(slices.Concat(k.Options, []kgo.Opt{kgo.SeedBrokers(address), kgo.RequestRetries(0)})...)
		if err != nil {
			return false
		}
		defer client.Close()
		controllers[name] = client.SeedBrokers()[0]
	}
	// Only the leader lists any voters.
	for _, answer := range requestAll[*kmsg.DescribeQuorumResponse](ctx, controllers, describeQuorum) {
		for _, topic := range answer.Topics {
			for _, partition := range topic.Partitions {
				for _, voter := range partition.CurrentVoters {
					if int(voter.ReplicaID) == k.IDs[pod] && voter.LastCaughtUpTimestamp > since.UnixMilli() {
						return true
					}
				}
			}
		}
	}
	return false
}

func describeQuorum() kmsg.Request {
	request := kmsg.NewPtrDescribeQuorumRequest()
	request.Topics = []kmsg.DescribeQuorumRequestTopic{{Topic: "__cluster_metadata", Partitions: make([]kmsg.DescribeQuorumRequestTopicPartition, 1)}}
	return request
}

// ZooKeeper reads the members' progress through a function that sends one of them a four-letter word.
type ZooKeeper func(ctx context.Context, pod, word string) (string, error)

// CaughtUp implements Progress. A member serves only once it has synchronised with the leader.
func (ask ZooKeeper) CaughtUp(ctx context.Context, pod string, _ time.Time) bool {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	answer, err := ask(ctx, pod, "srvr")
	return err == nil && (strings.Contains(answer, "Mode: follower") || strings.Contains(answer, "Mode: leader"))
}
