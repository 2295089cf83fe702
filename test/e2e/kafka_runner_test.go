package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decant/decant/test/lab"
)

const (
	fastMove                  = time.Second
	leaderRate                = "leader.replication.throttled.rate"
	followerRate              = "follower.replication.throttled.rate"
	leaderThrottledReplicas   = "leader.replication.throttled.replicas"
	followerThrottledReplicas = "follower.replication.throttled.replicas"
)

// kafkaRunner is a runner with a Kafka client for the test's own use.
type kafkaRunner struct {
	*runner
	client *kgo.Client
	admin  *kadm.Client
}

func newKafkaRunner(t *testing.T, options lab.Options) kafkaRunner {
	t.Helper()
	options.System = lab.Kafka
	r := newRunner(t, options)
	client, err := r.KafkaClient(kgo.MetadataMinAge(10 * time.Millisecond))
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return kafkaRunner{runner: r, client: client, admin: kadm.NewClient(client)}
}

func (k kafkaRunner) eachPartition(visit func(name string, partition kmsg.MetadataResponseTopicPartition)) {
	k.t.Helper()
	metadata, err := kmsg.NewPtrMetadataRequest().RequestWith(k.t.Context(), k.client)
	require.NoError(k.t, err)
	for _, topic := range metadata.Topics {
		for _, partition := range topic.Partitions {
			visit(fmt.Sprintf("%s/%d", *topic.Topic, partition.Partition), partition)
		}
	}
}

// placement returns every partition's replicas, in order.
func (k kafkaRunner) placement() map[string][]int32 {
	placement := map[string][]int32{}
	k.eachPartition(func(name string, partition kmsg.MetadataResponseTopicPartition) { placement[name] = partition.Replicas })
	return placement
}

// requirePlacement requires the placement, and that every partition is led by its preferred replica.
func (k kafkaRunner) requirePlacement(placement map[string][]int32) {
	k.t.Helper()
	require.NotEmpty(k.t, placement)
	assert.Equal(k.t, placement, k.placement())
	k.eachPartition(func(name string, partition kmsg.MetadataResponseTopicPartition) {
		assert.Equal(k.t, partition.Replicas[0], partition.Leader, "the leader of %s", name)
	})
}

// registeredBrokers lists the brokers' ids, fenced ones included.
func (k kafkaRunner) registeredBrokers() []int32 {
	k.t.Helper()
	request := kmsg.NewPtrDescribeClusterRequest()
	request.IncludeFencedBrokers = true
	answer, err := request.RequestWith(k.t.Context(), k.client)
	require.NoError(k.t, err)
	var ids []int32
	for _, broker := range answer.Brokers {
		ids = append(ids, broker.NodeID)
	}
	slices.Sort(ids)
	return ids
}

func (k kafkaRunner) createTopic(name string, replicas ...int32) error {
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = []kmsg.CreateTopicsRequestTopic{{
		Topic: name, NumPartitions: -1, ReplicationFactor: -1,
		ReplicaAssignment: []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: replicas}},
	}}
	answer, err := request.RequestWith(k.t.Context(), k.client)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(answer.Topics[0].ErrorCode)
}

func (k kafkaRunner) requireAltered(answers kadm.AlterConfigsResponses, err error) {
	k.t.Helper()
	require.NoError(k.t, err)
	for _, answer := range answers {
		require.NoError(k.t, answer.Err)
	}
}

func (k kafkaRunner) alterTopic(topic string, changes ...kadm.AlterConfig) {
	k.t.Helper()
	k.requireAltered(k.admin.AlterTopicConfigs(k.t.Context(), changes, topic))
}

// setLeaderRate sets the brokers' leader throttle. It retries, because a broker may be restarting.
func (k kafkaRunner) setLeaderRate(rate int, brokers ...int32) {
	k.t.Helper()
	change := []kadm.AlterConfig{{Op: kadm.SetConfig, Name: leaderRate, Value: new(fmt.Sprint(rate))}}
	require.EventuallyWithT(k.t, func(c *assert.CollectT) {
		answers, err := k.admin.AlterBrokerConfigs(k.t.Context(), change, brokers...)
		assert.NoError(c, err)
		for _, answer := range answers {
			assert.NoError(c, answer.Err)
		}
	}, waitTimeout, pollPeriod)
}

// throttles returns every throttle that is set on a topic or on one of the first three brokers, by "name key".
func (k kafkaRunner) throttles() map[string]string {
	k.t.Helper()
	topics, err := k.admin.ListTopicsWithInternal(k.t.Context())
	require.NoError(k.t, err)
	ofTopics, err := k.admin.DescribeTopicConfigs(k.t.Context(), topics.Names()...)
	require.NoError(k.t, err)
	ofBrokers, err := k.admin.DescribeBrokerConfigs(k.t.Context(), 0, 1, 2)
	require.NoError(k.t, err)
	throttles := map[string]string{}
	for _, resource := range slices.Concat(ofTopics, ofBrokers) {
		for _, config := range resource.Configs {
			dynamic := config.Source == kmsg.ConfigSourceDynamicTopicConfig || config.Source == kmsg.ConfigSourceDynamicBrokerConfig
			if dynamic && strings.Contains(config.Key, "throttled") {
				throttles[resource.Name+" "+config.Key] = config.MaybeValue()
			}
		}
	}
	return throttles
}
