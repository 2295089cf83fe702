package brokers_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/brokers/brokerstest"
)

const followerReplicasKey = "follower.replication.throttled.replicas"

// askBroker sends a request to the broker in a pod.
func askBroker[Answer kmsg.Response](t *testing.T, f *brokerstest.Fixture, pod string, request kmsg.Request, lag time.Duration) (Answer, error) {
	t.Helper()
	process, err := f.Kafka.Dial(pod)
	require.NoError(t, err)
	answer, refusal := process.Answer(request, lag)
	return answer.(Answer), refusal
}

func alter(t *testing.T, f *brokerstest.Fixture, kind kmsg.ConfigResourceType, name, key string, op kmsg.IncrementalAlterConfigOp, value string) error {
	_, refusal := askBroker[kmsg.Response](t, f, "broker-0", &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kind, ResourceName: name, Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: key, Op: op, Value: &value}},
	}}}, 0)
	return refusal
}

func alterTopic(t *testing.T, f *brokerstest.Fixture, key string, op kmsg.IncrementalAlterConfigOp, value string) error {
	return alter(t, f, kmsg.ConfigResourceTypeTopic, orders.Name, key, op, value)
}

func TestKafkaRefusesBadConfiguration(t *testing.T) {
	const rate, set, add = "leader.replication.throttled.rate", kmsg.IncrementalAlterConfigOpSet, kmsg.IncrementalAlterConfigOpAppend
	brokerstest.Run(t, kafka, 3, func(t *testing.T, f *brokerstest.Fixture) {
		assert.ErrorIs(t, alter(t, f, kmsg.ConfigResourceTypeBroker, "1", rate, set, "5"), kerr.InvalidRequest, "the setting belongs to another broker")
		assert.ErrorIs(t, alter(t, f, kmsg.ConfigResourceTypeBroker, "0", rate, add, "5"), kerr.InvalidConfig, "a rate is not a list")
		assert.ErrorIs(t, alter(t, f, kmsg.ConfigResourceTypeTopic, "gone", followerReplicasKey, set, "*"), kerr.UnknownTopicOrPartition)
		assert.ErrorIs(t, alterTopic(t, f, followerReplicasKey, set, "*,0:1"), kerr.InvalidConfig)
		assert.ErrorIs(t, alterTopic(t, f, followerReplicasKey, set, strings.Repeat("0:1,", 8192)+"0:2"), kerr.InvalidConfig, "the value is too long")
		assert.Empty(t, f.ActiveChanges())
	})
}

func TestKafkaDescribesConfigurationFromItsOwnCopyAndWithItsSource(t *testing.T) {
	brokerstest.Run(t, kafka, 3, func(t *testing.T, f *brokerstest.Fixture) {
		require.NoError(t, alterTopic(t, f, followerReplicasKey, kmsg.IncrementalAlterConfigOpAppend, "0:1,0:2"))
		require.NoError(t, alterTopic(t, f, followerReplicasKey, kmsg.IncrementalAlterConfigOpSubtract, "0:1"))
		describe := func(lag time.Duration) string {
			answer, _ := askBroker[*kmsg.DescribeConfigsResponse](t, f, "broker-1", &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{
				{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: orders.Name, ConfigNames: []string{"unknown", followerReplicasKey}},
			}}, lag)
			setting := answer.Resources[0].Configs[0]
			return setting.Source.String() + " " + *setting.Value
		}
		assert.Equal(t, "DEFAULT_CONFIG ", describe(time.Second))
		assert.Equal(t, "DYNAMIC_TOPIC_CONFIG 0:2", describe(0))
	})
}

func TestKafkaAnswersEachReassignmentWithItsOwnCode(t *testing.T) {
	brokerstest.Run(t, brokers.Options{Kind: brokers.Kafka, VoterPlacement: brokers.SeparateVoters}, 4, func(t *testing.T, f *brokerstest.Fixture) {
		request := &kmsg.AlterPartitionAssignmentsRequest{Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{{
			Topic: orders.Name,
			Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{
				{Replicas: []int32{1}}, {Partition: 1}, {Partition: 2, Replicas: []int32{9}}, {Partition: 99},
			},
		}}}
		answer, _ := askBroker[*kmsg.AlterPartitionAssignmentsResponse](t, f, "broker-0", request, 0)
		for i, want := range []error{nil, kerr.NoReassignmentInProgress, kerr.InvalidReplicaAssignment, kerr.UnknownTopicOrPartition} {
			assert.Equal(t, want, kerr.ErrorForCode(answer.Topics[0].Partitions[i].ErrorCode))
		}
		assert.Equal(t, []int32{1}, f.Partition(0).Target(), "Kafka 4.0 cannot be asked to keep the replication factor")

		f.Processes["controller-0"].Kill()
		f.Processes["controller-1"].Kill()
		_, refusal := askBroker[kmsg.Response](t, f, "broker-0", request, 0)
		assert.ErrorIs(t, refusal, kerr.RequestTimedOut)
	})
}

func TestKafkaQuorumKeepsShowingTheLastOffsetOfAStoppedVoter(t *testing.T) {
	brokerstest.Run(t, brokers.Options{Kind: brokers.Kafka, VoterPlacement: brokers.SeparateVoters}, 3, func(t *testing.T, f *brokerstest.Fixture) {
		offsets := func() (leader, stopped int64) {
			answer, _ := askBroker[*kmsg.DescribeQuorumResponse](t, f, "broker-0", kmsg.NewPtrDescribeQuorumRequest(), 0)
			voters := answer.Topics[0].Partitions[0].CurrentVoters
			return voters[0].LogEndOffset, voters[2].LogEndOffset
		}
		f.Wipe("controller-2")
		before, stopped := offsets()
		assert.Equal(t, before, stopped)
		f.Advance(time.Second)
		after, stopped := offsets()
		assert.Greater(t, after, before)
		assert.Equal(t, before, stopped)
	})
}
