package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/system"
)

// firstToListFenced is the version of DescribeCluster in Kafka 4.0.
const firstToListFenced = 2

// addFenced adds the fenced brokers, which Metadata omits, or else the reason why the cluster cannot list them.
func (c *cluster) addFenced(ctx context.Context, state *observed.Cluster, pods []corev1.Pod) error {
	if len(state.Voters) == 0 {
		state.WhyFencedUnknown = "Kafka on ZooKeeper forgets the address of a broker that stops, " +
			"so Decant cannot prove that another broker has replaced it"
		return nil
	}
	answer, err := c.registeredBrokers(ctx)
	if err == nil {
		addFencedFrom(state, answer, pods)
	}
	return err
}

func addFencedFrom(state *observed.Cluster, answer *kmsg.DescribeClusterResponse, pods []corev1.Pod) {
	if answer.Version < firstToListFenced {
		state.WhyFencedUnknown = "Kafka before 4.0 does not list fenced brokers, " +
			"so Decant cannot prove that one has been replaced, and does not see one that has no replica"
		return
	}
	for _, registered := range answer.Brokers {
		// The two answers may differ in age. A broker counts as live if either answer shows it live.
		if listed, _ := state.Broker(registered.NodeID); !registered.IsFenced || listed.Alive {
			continue
		}
		state.Fenced = append(state.Fenced, observed.Broker{
			ID: registered.NodeID, Host: registered.Host, Rack: ptr.Deref(registered.Rack, ""), Pod: system.PodNameAt(pods, registered.Host),
		})
	}
}

// registeredBrokers calls describeCluster on any broker, and checks that the answer is from this cluster.
func (c *cluster) registeredBrokers(ctx context.Context) (*kmsg.DescribeClusterResponse, error) {
	answer, err := describeCluster(ctx, c.anyBroker())
	if err != nil {
		return nil, err
	}
	return answer, c.config.CheckID(answer.ClusterID)
}

// describeCluster lists the registered brokers. From Kafka 4.0 on, that includes the fenced brokers.
func describeCluster(ctx context.Context, from kmsg.Requestor) (*kmsg.DescribeClusterResponse, error) {
	request := kmsg.NewPtrDescribeClusterRequest()
	request.IncludeFencedBrokers = true
	answer, err := request.RequestWith(ctx, from)
	if err == nil {
		err = errorOf(answer.ErrorCode, answer.ErrorMessage)
	}
	if err == nil && len(answer.Brokers) == 0 {
		err = errors.New("the answer lists no broker")
	}
	if err != nil {
		return nil, fmt.Errorf("listing the registered brokers: %w", err)
	}
	return answer, nil
}
