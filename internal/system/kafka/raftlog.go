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
)

const (
	metadataTopic = "__cluster_metadata"
	// quorumTimeout ends a request that a broker holds while the controllers have no leader.
	quorumTimeout = 8 * time.Second
	// A healthy replica fetches at least twice a second, so one that is silent for staleMillis is not waited for.
	staleMillis = 5000
	mostSamples = 40
	samplePause = 60 * time.Millisecond
)

type replica = kmsg.DescribeQuorumResponseTopicPartitionReplicaState

// directory identifies a disk. It is zero for the voters of a static quorum, and before Kafka 3.9.
type directory [16]byte

// String is the form in meta.properties, or "" for zero.
func (d directory) String() string {
	if d == (directory{}) {
		return ""
	}
	return base64.RawURLEncoding.EncodeToString(d[:])
}

type replicaKey struct {
	id        int32
	directory directory
}

func keyOf(r replica) replicaKey { return replicaKey{r.ReplicaID, r.ReplicaDirectoryID} }

// raftLog is what the leader of the metadata quorum remembers of each replica's last fetch.
type raftLog struct {
	kmsg.DescribeQuorumResponseTopicPartition
	// nodes are the voters' addresses, from Kafka 3.9 on.
	nodes []kmsg.DescribeQuorumResponseNode
	// hasDirectories is false before Kafka 3.9.
	hasDirectories bool
}

func describeQuorum(ctx context.Context, from kmsg.Requestor) (raftLog, error) {
	ctx, cancel := context.WithTimeout(ctx, quorumTimeout)
	defer cancel()
	request := kmsg.NewPtrDescribeQuorumRequest()
	request.Topics = []kmsg.DescribeQuorumRequestTopic{{Topic: metadataTopic, Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}}}}
	answer, err := request.RequestWith(ctx, from)
	if err == nil {
		err = failure(answer.ErrorCode, answer.ErrorMessage)
	}
	if err == nil && (len(answer.Topics) == 0 || len(answer.Topics[0].Partitions) == 0) {
		err = errors.New("the answer is empty")
	}
	if err != nil {
		return raftLog{}, fmt.Errorf("describing the KRaft quorum: %w", err)
	}
	log := raftLog{answer.Topics[0].Partitions[0], answer.Nodes, answer.Version >= 2}
	if err := failure(log.ErrorCode, log.ErrorMessage); err != nil || len(log.CurrentVoters) == 0 {
		return raftLog{}, fmt.Errorf("describing the KRaft quorum: %w", cmp.Or(err, errors.New("it lists no voter")))
	}
	return log, nil
}

func (l raftLog) replicas() []replica { return slices.Concat(l.CurrentVoters, l.Observers) }

func (l raftLog) voter(id int32) (replica, bool) {
	if i := slices.IndexFunc(l.CurrentVoters, func(r replica) bool { return r.ReplicaID == id }); i >= 0 {
		return l.CurrentVoters[i], true
	}
	return replica{}, false
}

// recent compares a timestamp with the leader's own, which is its clock at the time of the answer.
func (l raftLog) recent(timestamp int64) bool {
	leader, led := l.voter(l.LeaderID)
	return led && timestamp > 0 && leader.LastCaughtUpTimestamp-timestamp < staleMillis
}

// diskOf is the directory from which a running node fetches. The entry of its predecessor lingers for minutes.
func (l raftLog) diskOf(id int32) (string, error) {
	if !l.hasDirectories {
		return "", nil
	}
	if entries := slices.DeleteFunc(l.replicas(), func(r replica) bool { return r.ReplicaID != id }); len(entries) > 0 {
		last := slices.MaxFunc(entries, func(a, b replica) int { return cmp.Compare(a.LastFetchTimestamp, b.LastFetchTimestamp) })
		if l.recent(last.LastFetchTimestamp) {
			return keyOf(last).directory.String(), nil
		}
	}
	return "", fmt.Errorf("the KRaft leader has not heard from broker %d lately, so its disk is unknown", id)
}

// samples are successive descriptions by one leader. A single one proves nothing: the leader
// goes on showing the last offset of a replica that has stopped, or has restarted blank.
type samples []raftLog

func (s samples) last() raftLog { return s[len(s)-1] }

// caughtUp reports whether a replica has been heard from since the first sample, and holds all that the leader had then.
func (s samples) caughtUp(key replicaKey) bool {
	leader, led := s[0].voter(s[0].LeaderID)
	if !led || s.last().HighWatermark < 0 {
		return false
	}
	if key == keyOf(leader) {
		return true
	}
	var seen []replica
	for _, log := range s {
		// One entry from each sample, or a replica that is listed twice would seem to be fetching.
		listed := log.replicas()
		if i := slices.IndexFunc(listed, func(r replica) bool { return keyOf(r) == key }); i >= 0 {
			seen = append(seen, listed[i])
		}
	}
	if len(seen) == 0 {
		return false
	}
	first, last := seen[0], seen[len(seen)-1]
	// A fetch that was parked at the leader renews the timestamp once more, even if its sender has died.
	fetches := len(slices.CompactFunc(seen, func(a, b replica) bool { return a.LastFetchTimestamp == b.LastFetchTimestamp })) - 1
	heard := last.LogEndOffset > first.LogEndOffset || fetches >= 2
	return heard && last.LogEndOffset >= leader.LogEndOffset && s.last().recent(last.LastCaughtUpTimestamp)
}

// undecided reports whether a replica that looks healthy has yet to prove it.
func (s samples) undecided(r replica) bool {
	return s.last().recent(r.LastCaughtUpTimestamp) && !s.caughtUp(keyOf(r))
}

// sampleQuorum reads until every voter, and every observer with one of the ids, is decided.
// That takes one fetch of theirs, so half a second at most unless one has just stopped.
func sampleQuorum(ctx context.Context, from kmsg.Requestor, observers ...int32) (samples, error) {
	var s samples
	for taken := 1; ; taken++ {
		log, err := describeQuorum(ctx, from)
		if err != nil {
			return nil, err
		}
		if len(s) > 0 && s[0].LeaderEpoch != log.LeaderEpoch {
			s = nil
		}
		s = append(s, log)
		watched := slices.DeleteFunc(slices.Clone(log.Observers), func(r replica) bool { return !slices.Contains(observers, r.ReplicaID) })
		if taken == mostSamples || !slices.ContainsFunc(append(watched, log.CurrentVoters...), s.undecided) {
			return s, nil
		}
		select {
		case <-time.After(samplePause):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
