package kafka

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decant/decant/internal/lists"
)

const (
	metadataTopic = "__cluster_metadata"
	// quorumTimeout limits a DescribeQuorum request, which a broker does not answer while the controllers have no
	// leader.
	quorumTimeout = 8 * time.Second
	// downAfterMillis is how long a replica of the metadata log may go without fetching before it counts as down. A
	// healthy replica fetches at least twice a second.
	downAfterMillis = 5000
	maxSamples      = 40
	samplePause     = 60 * time.Millisecond
)

type quorumReplica = kmsg.DescribeQuorumResponseTopicPartitionReplicaState

// directoryID identifies a disk. It is zero for the voters of a static quorum, and before Kafka 3.9.
type directoryID [16]byte

// String returns the id as it appears in meta.properties, or "" for the zero id.
func (d directoryID) String() string {
	if d == (directoryID{}) {
		return ""
	}
	return base64.RawURLEncoding.EncodeToString(d[:])
}

type replicaKey struct {
	id        int32
	directory directoryID
}

func keyOf(r quorumReplica) replicaKey { return replicaKey{r.ReplicaID, r.ReplicaDirectoryID} }

// quorumState is what the leader of the KRaft quorum knows about each replica's last fetch. In this file, a replica is
// a controller or a broker that copies the metadata log.
type quorumState struct {
	kmsg.DescribeQuorumResponseTopicPartition
	// nodes are the voters' addresses, from Kafka 3.9 on.
	nodes []kmsg.DescribeQuorumResponseNode
	// hasDirectoryIDs is false before Kafka 3.9.
	hasDirectoryIDs bool
}

func describeQuorum(ctx context.Context, from kmsg.Requestor) (quorumState, error) {
	ctx, cancel := context.WithTimeout(ctx, quorumTimeout)
	defer cancel()
	request := kmsg.NewPtrDescribeQuorumRequest()
	request.Topics = []kmsg.DescribeQuorumRequestTopic{{Topic: metadataTopic, Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}}}}
	answer, err := request.RequestWith(ctx, from)
	if err == nil {
		err = errorOf(answer.ErrorCode, answer.ErrorMessage)
	}
	if err == nil && (len(answer.Topics) == 0 || len(answer.Topics[0].Partitions) == 0) {
		err = errors.New("the answer is empty")
	}
	if err != nil {
		return quorumState{}, fmt.Errorf("describing the KRaft quorum: %w", err)
	}
	quorum := quorumState{answer.Topics[0].Partitions[0], answer.Nodes, answer.Version >= 2}
	if err := errorOf(quorum.ErrorCode, quorum.ErrorMessage); err != nil || len(quorum.CurrentVoters) == 0 {
		return quorumState{}, fmt.Errorf("describing the KRaft quorum: %w", cmp.Or(err, errors.New("the answer lists no voter")))
	}
	return quorum, nil
}

func (q quorumState) replicas() []quorumReplica { return slices.Concat(q.CurrentVoters, q.Observers) }

func (q quorumState) findVoter(id int32) (quorumReplica, bool) {
	return lists.Find(q.CurrentVoters, func(r quorumReplica) bool { return r.ReplicaID == id })
}

// isRecent reports whether a timestamp is less than downAfterMillis old. It takes the current time from the leader's
// own LastCaughtUpTimestamp, which is the leader's clock at the time of the answer.
func (q quorumState) isRecent(timestamp int64) bool {
	leader, hasLeader := q.findVoter(q.LeaderID)
	return hasLeader && timestamp > 0 && leader.LastCaughtUpTimestamp-timestamp < downAfterMillis
}

// directoryIDOf returns the directory id of a running broker's current disk. It uses the broker's entry with the latest
// fetch, because the entry for a previous disk stays listed for minutes.
func (q quorumState) directoryIDOf(id int32) (string, error) {
	if !q.hasDirectoryIDs {
		return "", nil
	}
	if entries := lists.Filter(q.replicas(), func(r quorumReplica) bool { return r.ReplicaID == id }); len(entries) > 0 {
		last := slices.MaxFunc(entries, func(a, b quorumReplica) int { return cmp.Compare(a.LastFetchTimestamp, b.LastFetchTimestamp) })
		if q.isRecent(last.LastFetchTimestamp) {
			return keyOf(last).directory.String(), nil
		}
	}
	return "", fmt.Errorf("the KRaft leader has not heard from broker %d lately, so its disk is unknown", id)
}

// quorumSamples are successive answers from one leader. A single answer proves nothing, because the leader keeps
// showing the last offset of a replica that has stopped or has restarted on an empty disk.
type quorumSamples []quorumState

func (s quorumSamples) last() quorumState { return s[len(s)-1] }

// isCaughtUp reports whether a replica has fetched since the first sample, and has reached the offset that the leader
// had in the first sample.
func (s quorumSamples) isCaughtUp(key replicaKey) bool {
	leader, hasLeader := s[0].findVoter(s[0].LeaderID)
	if !hasLeader || s.last().HighWatermark < 0 {
		return false
	}
	if key == keyOf(leader) {
		return true
	}
	var entries []quorumReplica
	for _, quorum := range s {
		// Take one entry from each sample. Otherwise a replica that is listed twice would seem to be fetching.
		if entry, ok := lists.Find(quorum.replicas(), func(r quorumReplica) bool { return keyOf(r) == key }); ok {
			entries = append(entries, entry)
		}
	}
	if len(entries) == 0 {
		return false
	}
	first, last := entries[0], entries[len(entries)-1]
	// Two fetches are needed to show that the replica is alive. The leader may complete one pending fetch, and update
	// the timestamp, after the replica has died.
	newFetches := len(slices.CompactFunc(entries, func(a, b quorumReplica) bool { return a.LastFetchTimestamp == b.LastFetchTimestamp })) - 1
	isFetching := last.LogEndOffset > first.LogEndOffset || newFetches >= 2
	return isFetching && last.LogEndOffset >= leader.LogEndOffset && s.last().isRecent(last.LastCaughtUpTimestamp)
}

// needsMoreSamples reports whether a replica looks healthy but is not yet proven to be caught up.
func (s quorumSamples) needsMoreSamples(r quorumReplica) bool {
	return s.last().isRecent(r.LastCaughtUpTimestamp) && !s.isCaughtUp(keyOf(r))
}

// sampleQuorum reads the quorum repeatedly, until each voter and each of the given KRaft observers is either proven to
// be caught up, or has not been caught up recently. It stops after maxSamples in any case.
// A healthy replica fetches at least twice a
// second, so this is quick unless a replica has just stopped.
func sampleQuorum(ctx context.Context, from kmsg.Requestor, observers ...int32) (quorumSamples, error) {
	var samples quorumSamples
	for taken := 1; ; taken++ {
		quorum, err := describeQuorum(ctx, from)
		if err != nil {
			return nil, err
		}
		if len(samples) > 0 && samples[0].LeaderEpoch != quorum.LeaderEpoch {
			samples = nil
		}
		samples = append(samples, quorum)
		watchedObservers := lists.Filter(quorum.Observers, func(r quorumReplica) bool { return slices.Contains(observers, r.ReplicaID) })
		if taken == maxSamples || !slices.ContainsFunc(append(watchedObservers, quorum.CurrentVoters...), samples.needsMoreSamples) {
			return samples, nil
		}
		select {
		case <-time.After(samplePause):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
