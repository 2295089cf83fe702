package safety

import (
	"fmt"
	"slices"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// everyTopic in a request's allowOutage accepts any outage.
const everyTopic = "*"

func BrokersKeepingDisks(waveMembers []model.WaveMember) []int32 {
	var ids []int32
	for _, other := range waveMembers {
		if other.KeepsDisk && !other.NoBrokerID {
			ids = append(ids, other.ID)
		}
	}
	return ids
}

// problemsApartFrom is what is wrong with a cluster, leaving out what follows from the stopping brokers being away.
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

// OutageBlockers blocks the stopping of members without which some partition could take no writes, or a quorum
// would lose its majority. It counts assigned replicas, so it holds only while all the others are in sync.
func OutageBlockers(cluster observed.Cluster, stopping []model.WaveMember, subject string, allowOutage []string) []upgrade.Blocker {
	brokers := BrokersKeepingDisks(stopping)
	var tooFewReplicas, moving []string
	for _, partition := range cluster.Partitions {
		inSync := len(partition.Replicas) - len(partition.Observers)
		left := inSync
		for _, id := range brokers {
			if slices.Contains(partition.Replicas, id) && !slices.Contains(partition.Observers, id) {
				left--
			}
		}
		losesReplica := left < inSync
		switch {
		case partition.Moving && (losesReplica || cluster.Rules().StopMayDisturbMoves(brokers)):
			moving = append(moving, partition.Topic)
		case losesReplica && left < max(1, partition.MinInSync):
			tooFewReplicas = append(tooFewReplicas, partition.Topic)
		}
	}
	blockers := topicOutageBlockers(tooFewReplicas, subject, allowOutage)
	if len(moving) > 0 {
		blockers = append(blockers, upgrade.Blocker{
			Reason: upgrade.ReasonUnhealthy, Subject: subject,
			Message: "it cannot stop while replicas of " + wording.Enumerate(moving) + " are moving", Fix: "Let those moves finish.",
		})
	}
	if size := len(cluster.Rules().VotingBrokers(cluster.Brokers)); size > 0 && len(brokers) > 0 && !KeepsMajority(size, len(brokers)) {
		blockers = append(blockers, LostMajorityBlocker(subject, size, len(brokers)))
	}
	voters := len(slices.DeleteFunc(slices.Clone(stopping), func(other model.WaveMember) bool { return cluster.VoterIn(other.Pod) == nil }))
	if voters > 0 && !KeepsMajority(len(cluster.Voters), voters) {
		blockers = append(blockers, LostMajorityBlocker(subject, len(cluster.Voters), voters))
	}
	return blockers
}

// topicOutageBlockers blocks a stop that would hurt topics whose outage the request does not accept.
func topicOutageBlockers(topics []string, subject string, allowOutage []string) []upgrade.Blocker {
	topics = slices.DeleteFunc(slices.Clone(topics), func(topic string) bool { return allowsOutage(allowOutage, topic) })
	if len(topics) == 0 {
		return nil
	}
	return []upgrade.Blocker{{
		Reason: upgrade.ReasonOutage, Subject: subject,
		Message: fmt.Sprintf("while it restarts, %s would be offline or have too few replicas in sync to take writes", wording.Enumerate(topics)),
		Fix:     "Give them more replicas on other nodes, or name them under allowOutage.",
	}}
}

func allowsOutage(allowOutage []string, topic string) bool {
	return slices.Contains(allowOutage, topic) || slices.Contains(allowOutage, everyTopic)
}

func KeepsMajority(members, stopping int) bool { return members-stopping > members/2 }

func LostMajorityBlocker(subject string, members, stopping int) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonVoter, Subject: subject,
		Message: fmt.Sprintf("the metadata quorum has %d member(s), and would lose its majority while %d stopped", members, stopping),
		Fix:     "Run at least three, each on a node of its own.",
	}
}

// CanLoseVoter is the proof on which a voter's disk is deleted: the others are a majority,
// and every one of them is caught up. If it fails, the evidence says why.
func CanLoseVoter(c observed.Cluster, pod string) (evidence string, proven bool) {
	var others []int32
	hasLeader := false
	for _, voter := range c.Voters {
		hasLeader = hasLeader || voter.Leader
		if voter.Pod == pod {
			continue
		}
		if !voter.CaughtUp {
			return voter.String() + " is down or behind", false
		}
		others = append(others, voter.ID)
	}
	if !hasLeader || !KeepsMajority(len(c.Voters), len(c.Voters)-len(others)) {
		return fmt.Sprintf("the quorum has no leader, or no majority without %s", pod), false
	}
	return fmt.Sprintf("voters %v of %s, a majority of its %d, have all that the leader has", others, c.ID, len(c.Voters)), true
}

// VoterNeededBlocker words the failed proof for a voter's disk.
func VoterNeededBlocker(member model.Member, evidence string) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonVoter, Subject: member.String(), Message: "its disk can be rebuilt only while all the other voters are caught up: " + evidence,
		Fix: "Bring them up and let them catch up.",
	}
}
