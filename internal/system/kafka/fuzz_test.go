package kafka

import (
	"context"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/test/mangle"
)

// Damaged bytes can decode to another valid answer, so each proof is checked against the decoded answer.

func encodeResponse(answer kmsg.Response, version int16) []byte {
	answer.SetVersion(version)
	return answer.AppendTo(nil)
}

const metadataVersion, logDirsVersion, configsVersion, quorumVersion = 8, 1, 3, 2

// decodeBroker returns false for bytes that the client would reject before Decant sees them.
func decodeBroker(metadata, logDirs, configs []byte) (*scriptedBroker, bool) {
	b := brokerWithOrders()
	b.metadata, b.logDirs = &kmsg.MetadataResponse{Version: metadataVersion}, &kmsg.DescribeLogDirsResponse{Version: logDirsVersion}
	b.configs = &kmsg.DescribeConfigsResponse{Version: configsVersion}
	return b, b.metadata.ReadFrom(metadata) == nil && b.logDirs.ReadFrom(logDirs) == nil && b.configs.ReadFrom(configs) == nil
}

// FuzzBrokerReplies has brokers 1 and 2 give the same damaged answers, so that neither corrects the other.
func FuzzBrokerReplies(f *testing.F) {
	whole, lagging, running, emptied := brokerWithOrders(), brokerWithOrders(), brokerWithOrders(), brokerWithOrders()
	lagging.orders().ISR, emptied.orders().Replicas = []int32{1}, []int32{1, 2}
	running.showLive(0)
	var answers [][]byte
	for _, b := range []*scriptedBroker{whole, lagging, running, emptied} {
		answers = append(answers, encodeResponse(b.metadata, metadataVersion))
	}
	logDirs, configs := encodeResponse(whole.logDirs, logDirsVersion), encodeResponse(whole.configs, configsVersion)
	for mutant := range mangle.Mutants(2000, answers) {
		f.Add(mutant, logDirs, configs)
	}
	for mutant := range mangle.Mutants(300, [][]byte{logDirs}) {
		f.Add(answers[0], mutant, configs)
	}
	for mutant := range mangle.Mutants(300, [][]byte{configs}) {
		f.Add(answers[0], logDirs, mutant)
	}
	f.Fuzz(func(t *testing.T, metadata, logDirs, configs []byte) {
		b, decoded := decodeBroker(metadata, logDirs, configs)
		if !decoded {
			return
		}
		b.unlisted = map[string]int16{}
		for _, log := range b.stored() {
			b.unlisted[log.Topic] = kerr.TopicAuthorizationFailed.Code
		}
		if copies, err := copiesOfZero(t.Context(), b, b); err == nil {
			b.requireValid(t)
			b.requireSupports(t, copies)
		}
		if own, _, err := recordedCluster().readBrokerView(t.Context(), 1, b); err == nil {
			b.requireValid(t)
			result := judgeEmptiness(0, []int32{1}, []*view{own})
			require.Equal(t, len(b.partitionsOnZero()) == 0, result.Empty)
			require.False(t, result.OutOfService && b.lists(0))
		}
	})
}

func (b *scriptedBroker) lists(id int32) bool {
	return slices.ContainsFunc(b.metadata.Brokers, func(broker kmsg.MetadataResponseBroker) bool { return broker.NodeID == id })
}

func (b *scriptedBroker) partitionsOnZero() map[observed.PartitionID]kmsg.MetadataResponseTopicPartition {
	hosted := map[observed.PartitionID]kmsg.MetadataResponseTopicPartition{}
	for _, topic := range b.metadata.Topics {
		for _, p := range topic.Partitions {
			if slices.Contains(p.Replicas, 0) {
				hosted[observed.PartitionID{Topic: *topic.Topic, Index: p.Partition}] = p
			}
		}
	}
	return hosted
}

func (b *scriptedBroker) stored() (logs []observed.PartitionID) {
	for _, dir := range b.logDirs.Dirs {
		for _, topic := range dir.Topics {
			for _, log := range topic.Partitions {
				logs = append(logs, observed.PartitionID{Topic: topic.Topic, Index: log.Partition})
			}
		}
	}
	return logs
}

// requireValid checks what every proof needs: the right cluster, no error, and no topic on the disk that the metadata
// omits.
func (b *scriptedBroker) requireValid(t *testing.T) {
	require.Equal(t, "recorded", *b.metadata.ClusterID)
	require.NotEmpty(t, b.logDirs.Dirs)
	topics := []string{metadataTopic}
	for _, topic := range b.metadata.Topics {
		require.Zero(t, topic.ErrorCode)
		require.NotEmpty(t, topic.Partitions)
		topics = append(topics, *topic.Topic)
	}
	for _, log := range b.stored() {
		require.Contains(t, topics, log.Topic)
	}
}

func (b *scriptedBroker) requireSupports(t *testing.T, copies observed.Copies) {
	hosted := b.partitionsOnZero()
	require.Len(t, copies.Partitions, len(hosted))
	require.False(t, copies.BrokerDown && b.lists(0))
	for _, claimed := range copies.Partitions {
		p := hosted[claimed.PartitionID]
		require.False(t, copies.BrokerDown && p.Leader == 0)
		require.Contains(t, b.possibleNeeds(claimed.Topic, len(p.Replicas)), claimed.Needed)
		for _, id := range claimed.InSync {
			require.True(t, id != 0 && b.lists(id) && p.Leader >= 0 && b.lists(p.Leader))
			require.Contains(t, p.ISR, id)
			require.NotContains(t, p.OfflineReplicas, id)
			require.Contains(t, b.stored(), claimed.PartitionID)
		}
	}
}

func (b *scriptedBroker) possibleNeeds(topic string, replicas int) (needs []int) {
	for _, resource := range b.configs.Resources {
		for _, entry := range resource.Configs {
			if resource.ResourceName == topic && resource.ErrorCode == 0 && entry.Name == minInSyncKey && entry.Value != nil {
				if minimum, err := strconv.Atoi(*entry.Value); err == nil && minimum > 0 {
					needs = append(needs, min(minimum, replicas))
				}
			}
		}
	}
	return needs
}

type frozenLeader struct{ answer kmsg.DescribeQuorumResponse }

func (l frozenLeader) Request(context.Context, kmsg.Request) (kmsg.Response, error) {
	return &l.answer, nil
}

// FuzzQuorumReplies repeats one answer, as a leader does whose followers have all stopped. Whatever the answer is, no
// follower may count as caught up.
func FuzzQuorumReplies(f *testing.F) {
	level := func(id int32, fetched int64) quorumReplica {
		return quorumReplica{ReplicaID: id, LogEndOffset: 100, LastFetchTimestamp: fetched, LastCaughtUpTimestamp: fetched}
	}
	var answers [][]byte
	for _, observer := range []quorumReplica{level(0, 9000), level(2, 9000)} {
		answers = append(answers, encodeResponse(&kmsg.DescribeQuorumResponse{Topics: []kmsg.DescribeQuorumResponseTopic{{
			Topic: metadataTopic, Partitions: []kmsg.DescribeQuorumResponseTopicPartition{{
				LeaderID: 1, HighWatermark: 100, CurrentVoters: []quorumReplica{level(1, 9900), level(2, 9800), level(3, 9700)}, Observers: []quorumReplica{observer},
			}},
		}}}, quorumVersion))
	}
	for mutant := range mangle.Mutants(500, answers) {
		f.Add(mutant)
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		leader := frozenLeader{kmsg.DescribeQuorumResponse{Version: quorumVersion}}
		if leader.answer.ReadFrom(wire) != nil {
			return
		}
		log, err := describeQuorum(t.Context(), leader)
		if err != nil {
			return
		}
		for _, r := range log.replicas() {
			if (quorumSamples{log, log, log}).isCaughtUp(keyOf(r)) {
				require.Equal(t, log.LeaderID, r.ReplicaID)
			}
		}
	})
}
