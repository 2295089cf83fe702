package audit

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// KRaft is the CatchUpChecker of a KRaft quorum. It asks the controllers directly, so it needs no broker.
type KRaft struct {
	Options   []kgo.Opt
	IDs       map[string]int    // by pod
	Addresses map[string]string // the controller listeners, by pod
}

// CaughtUp implements CatchUpChecker. It reads the time at which the voter last caught up. The voter's offset would
// mislead, because the leader keeps reporting the offset that the voter had on its previous disk.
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

// ZooKeeper is the CatchUpChecker of a ZooKeeper ensemble. It is a function that sends a four-letter command to a
// member.
type ZooKeeper func(ctx context.Context, pod, word string) (string, error)

// CaughtUp implements CatchUpChecker. A member reports itself as leader or follower only once it has synchronized with
// the leader.
func (send ZooKeeper) CaughtUp(ctx context.Context, pod string, _ time.Time) bool {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	answer, err := send(ctx, pod, "srvr")
	return err == nil && (strings.Contains(answer, "Mode: follower") || strings.Contains(answer, "Mode: leader"))
}
