package safety

import (
	"fmt"
	"slices"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// everyTopic is the entry in a request's allowOutage that accepts an outage of any topic.
const everyTopic = "*"

// BrokersKeepingDisks returns the ids of the wave's brokers that stop with their replicas still on their disks.
func BrokersKeepingDisks(waveMembers []model.WaveMember) []int32 {
	var ids []int32
	for _, member := range waveMembers {
		if member.KeepsDisk && !member.NoBrokerID {
			ids = append(ids, member.ID)
		}
	}
	return ids
}

// problemsApartFrom lists a cluster's problems, apart from those that the stopping brokers cause by being down.
func problemsApartFrom(cluster observed.Cluster, stopping []int32) []string {
	var problems, lagging []string
	someStopped := false
	for _, broker := range cluster.Brokers {
		if !broker.Alive && slices.Contains(stopping, broker.ID) {
			someStopped = true
		} else if !broker.Alive {
			problems = append(problems, fmt.Sprintf("broker %d is down", broker.ID))
		}
	}
	for _, partition := range cluster.Partitions {
		for _, id := range partition.Lagging {
			if slices.Contains(stopping, id) {
				someStopped = true
			} else {
				lagging = append(lagging, partition.String())
			}
		}
	}
	if !someStopped {
		return cluster.Unhealthy
	}
	if len(lagging) > 0 {
		problems = append(problems, "under-replicated: "+wording.Enumerate(lagging))
	}
	return problems
}

// OutageBlockers returns blockers if stopping the members would leave a partition unable to take writes, or a quorum
// without its majority. It counts assigned replicas, so it assumes that all the other replicas are in sync.
func OutageBlockers(cluster observed.Cluster, stopping []model.WaveMember, subject string, allowOutage []string) []upgrade.Blocker {
	brokers := BrokersKeepingDisks(stopping)
	var tooFewReplicas, moving []string
	for _, partition := range cluster.Partitions {
		inSync := len(partition.Replicas) - len(partition.Observers)
		inSyncAfterStop := inSync
		for _, id := range brokers {
			if slices.Contains(partition.Replicas, id) && !slices.Contains(partition.Observers, id) {
				inSyncAfterStop--
			}
		}
		losesReplica := inSyncAfterStop < inSync
		switch {
		case partition.Moving && (losesReplica || cluster.Rules().StopMayDisturbMoves(brokers)):
			moving = append(moving, partition.Topic)
		case losesReplica && inSyncAfterStop < max(1, partition.MinInSync):
			tooFewReplicas = append(tooFewReplicas, partition.Topic)
		}
	}
	blockers := topicOutageBlockers(tooFewReplicas, subject, allowOutage)
	if len(moving) > 0 {
		blockers = append(blockers, upgrade.Blocker{
			Reason: upgrade.ReasonUnhealthy, Subject: subject,
			Message: "the broker cannot stop while replicas of " + wording.Enumerate(moving) + " are moving",
			Fix:     "Wait for those moves to finish.",
		})
	}
	quorumSize := len(cluster.Rules().VotingBrokers(cluster.Brokers))
	if quorumSize > 0 && len(brokers) > 0 && !KeepsMajority(quorumSize, len(brokers)) {
		blockers = append(blockers, LostMajorityBlocker(subject, quorumSize, len(brokers)))
	}
	stoppingVoters := len(lists.Filter(stopping, func(member model.WaveMember) bool { return cluster.VoterIn(member.Pod) != nil }))
	if stoppingVoters > 0 && !KeepsMajority(len(cluster.Voters), stoppingVoters) {
		blockers = append(blockers, LostMajorityBlocker(subject, len(cluster.Voters), stoppingVoters))
	}
	return blockers
}

// topicOutageBlockers takes the topics that a stop would make unavailable, and returns a blocker for any that
// allowOutage does not cover.
func topicOutageBlockers(topics []string, subject string, allowOutage []string) []upgrade.Blocker {
	topics = lists.Filter(topics, func(topic string) bool { return !allowsOutage(allowOutage, topic) })
	if len(topics) == 0 {
		return nil
	}
	return []upgrade.Blocker{{
		Reason: upgrade.ReasonOutage, Subject: subject,
		Message: fmt.Sprintf("while the broker restarts, %s would be offline or have too few replicas in sync to take writes", wording.Enumerate(topics)),
		Fix:     "Give those topics more replicas on other nodes, or accept the outage by naming them under allowOutage.",
	}}
}

func allowsOutage(allowOutage []string, topic string) bool {
	return slices.Contains(allowOutage, topic) || slices.Contains(allowOutage, everyTopic)
}

// KeepsMajority reports whether a quorum still has a majority while some of its members are stopped.
func KeepsMajority(members, stopping int) bool { return members-stopping > members/2 }

// LostMajorityBlocker is the blocker for a stop that would leave a quorum without its majority.
func LostMajorityBlocker(subject string, members, stopping int) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonVoter, Subject: subject,
		Message: fmt.Sprintf("the metadata quorum has %d member(s), and would lose its majority while %d stopped", members, stopping),
		Fix:     "Run at least three voters, each on its own node.",
	}
}

// CanLoseVoter reports whether the disk of the voter in pod can be deleted. That requires that the quorum has a leader,
// and that the other voters are a majority and are all caught up. evidence explains either answer.
func CanLoseVoter(cluster observed.Cluster, pod string) (evidence string, proven bool) {
	var others []int32
	hasLeader := false
	for _, voter := range cluster.Voters {
		hasLeader = hasLeader || voter.Leader
		if voter.Pod == pod {
			continue
		}
		if !voter.CaughtUp {
			return voter.String() + " is down or behind", false
		}
		others = append(others, voter.ID)
	}
	if !hasLeader || !KeepsMajority(len(cluster.Voters), len(cluster.Voters)-len(others)) {
		return fmt.Sprintf("the quorum has no leader, or no majority without %s", pod), false
	}
	return fmt.Sprintf("voters %v of %s, a majority of its %d voters, are caught up with the leader", others, cluster.ID, len(cluster.Voters)), true
}

// VoterNeededBlocker is the blocker for a voter whose disk the quorum cannot lose, according to CanLoseVoter.
func VoterNeededBlocker(member model.Member, evidence string) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonVoter, Subject: member.String(),
		Message: "this voter's disk can be rebuilt only while all the other voters are caught up: " + evidence,
		Fix:     "Get the other voters running, and let them catch up.",
	}
}
