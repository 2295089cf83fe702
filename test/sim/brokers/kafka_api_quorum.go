package brokers

import (
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	controllerPort = 9093
	// recordPeriod is how often the metadata log gains a record, as in a busy cluster.
	recordPeriod = 50 * time.Millisecond
	// observerTimeout is how long the leader remembers an observer that has stopped fetching.
	observerTimeout = 5 * time.Minute
)

type replicaState = kmsg.DescribeQuorumResponseTopicPartitionReplicaState

// replicaStateAt returns the leader's view of a replica that last fetched, and was last caught up, at the given times.
func replicaStateAt(id int32, fetchedAt, caughtUpAt time.Time) replicaState {
	state := replicaState{ReplicaID: id, LogEndOffset: -1, LastFetchTimestamp: -1, LastCaughtUpTimestamp: -1}
	if !fetchedAt.IsZero() {
		state.LastFetchTimestamp = fetchedAt.UnixMilli()
	}
	if !caughtUpAt.IsZero() {
		state.LogEndOffset, state.LastCaughtUpTimestamp = caughtUpAt.UnixMilli()/recordPeriod.Milliseconds(), caughtUpAt.UnixMilli()
	}
	return state
}

// lastHeardAt returns when the rest of the cluster last heard from a process.
func (p *Process) lastHeardAt(now time.Time) time.Time {
	switch {
	case p == nil:
		return time.Time{}
	case p.up():
		return now
	}
	return p.silentSince
}

// describeQuorum answers DescribeQuorum. Like Kafka, it keeps showing the last known offset of a replica that has
// stopped, or has restarted with an empty disk. It gives the voters no directory id, because a static quorum has none.
func (c *call) describeQuorum(*kmsg.DescribeQuorumRequest) kmsg.Response {
	cluster, now := c.cluster, time.Now()
	log := kmsg.DescribeQuorumResponseTopicPartition{
		LeaderID: firstControllerID, LeaderEpoch: cluster.leaderEpoch, HighWatermark: replicaStateAt(0, now, now).LogEndOffset,
	}
	if cluster.VoterPlacement == ExternalVoters {
		for i := range int32(voterCount) {
			log.CurrentVoters = append(log.CurrentVoters, replicaStateAt(firstControllerID+i, now, now))
		}
	} else if leader := cluster.leadingVoter; leader == nil || !leader.process.up() {
		return &kmsg.DescribeQuorumResponse{ErrorCode: kerr.RequestTimedOut.Code}
	} else {
		log.LeaderID = leader.id
	}
	for _, v := range cluster.voters {
		caughtUpAt := v.caughtUpAt
		if v == cluster.leadingVoter || v.caughtUp() && !v.process.lagging {
			caughtUpAt = now
		}
		log.CurrentVoters = append(log.CurrentVoters, replicaStateAt(v.id, v.process.lastHeardAt(now), caughtUpAt))
	}
	observers := slices.Clone(cluster.replacedProcesses)
	for _, m := range cluster.members {
		observers = append(observers, m.process)
	}
	for _, p := range observers {
		if at := p.lastHeardAt(now); !cluster.isVoter(p.member.ID) && now.Sub(at) < observerTimeout {
			state := replicaStateAt(p.member.ID, at, at)
			state.ReplicaDirectoryID = uuidOf(p.store.id)
			log.Observers = append(log.Observers, state)
		}
	}
	return &kmsg.DescribeQuorumResponse{
		Topics: []kmsg.DescribeQuorumResponseTopic{{Topic: MetadataLog.Topic, Partitions: []kmsg.DescribeQuorumResponseTopicPartition{log}}},
		Nodes:  cluster.voterNodes(),
	}
}

func (c *KafkaCluster) isVoter(id int32) bool {
	return slices.ContainsFunc(c.voters, func(v *voter) bool { return v.id == id })
}

func (c *KafkaCluster) voterNodes() []kmsg.DescribeQuorumResponseNode {
	nodes := make([]kmsg.DescribeQuorumResponseNode, voterCount)
	for i := range int32(voterCount) {
		id, host := firstControllerID+i, ""
		switch c.VoterPlacement {
		case ExternalVoters:
			host = fmt.Sprintf("outside-%d.test", i)
		case SeparateVoters:
			host = c.host(fmt.Sprint(ControllerSet, "-", i))
		case CombinedVoters:
			id, host = c.FirstID+i, c.host(fmt.Sprint(c.Name, "-", i))
		}
		nodes[i] = kmsg.DescribeQuorumResponseNode{
			NodeID: id, Listeners: []kmsg.DescribeQuorumResponseNodeListener{{Name: "CONTROLLER", Host: host, Port: controllerPort}},
		}
	}
	return nodes
}
