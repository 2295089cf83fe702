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

func KeptBrokers(waveMembers []model.WaveMember) []int32 {
	var ids []int32
	for _, other := range waveMembers {
		if other.KeepsDisk && !other.NoBrokerID {
			ids = append(ids, other.ID)
		}
	}
	return ids
}

// problemsBeyond is what is wrong with a cluster, leaving out what follows from the stopping brokers being away.
func problemsBeyond(cluster observed.Cluster, stopping []int32) []string {
	var problems, lagging []string
	someAway := false
	for _, broker := range cluster.Brokers {
		if !broker.Alive && slices.Contains(stopping, broker.ID) {
			someAway = true
		} else if !broker.Alive {
			problems = append(problems, fmt.Sprintf("broker %d is down", broker.ID))
		}
	}
	for _, partition := range cluster.Partitions {
		for _, id := range partition.Lagging {
			if slices.Contains(stopping, id) {
				someAway = true
			} else {
				lagging = append(lagging, partition.String())
			}
		}
	}
	if !someAway {
		return cluster.Unhealthy
	}
	if len(lagging) > 0 {
		problems = append(problems, "under-replicated: "+wording.Enumerate(lagging))
	}
	return problems
}

// Outages blocks the stopping of members without which some partition could take no writes, or a quorum
// would lose its majority. It counts assigned replicas, so it holds only while all the others are in sync.
func Outages(cluster observed.Cluster, stopping []model.WaveMember, subject string, allowOutage []string) []upgrade.Blocker {
	brokers := KeptBrokers(stopping)
	var short, moving []string
	for _, partition := range cluster.Partitions {
		inSync := len(partition.Replicas) - len(partition.Observers)
		left := inSync
		for _, id := range brokers {
			if slices.Contains(partition.Replicas, id) && !slices.Contains(partition.Observers, id) {
				left--
			}
		}
		holds := left < inSync
		switch {
		case partition.Moving && (holds || cluster.Rules().StopMayDisturbMoves(brokers)):
			moving = append(moving, partition.Topic)
		case holds && left < max(1, partition.MinInSync):
			short = append(short, partition.Topic)
		}
	}
	blockers := AtRisk(short, subject, allowOutage)
	if len(moving) > 0 {
		blockers = append(blockers, upgrade.Blocker{
			Reason: upgrade.ReasonUnhealthy, Subject: subject,
			Message: "it cannot stop while replicas of " + wording.Enumerate(moving) + " are moving", Fix: "Let those moves finish.",
		})
	}
	if size := len(cluster.Rules().VotingBrokers(cluster.Brokers)); size > 0 && len(brokers) > 0 && !KeepsMajority(size, len(brokers)) {
		blockers = append(blockers, LostMajority(subject, size, len(brokers)))
	}
	voters := len(slices.DeleteFunc(slices.Clone(stopping), func(other model.WaveMember) bool { return cluster.VoterIn(other.Pod) == nil }))
	if voters > 0 && !KeepsMajority(len(cluster.Voters), voters) {
		blockers = append(blockers, LostMajority(subject, len(cluster.Voters), voters))
	}
	return blockers
}

// AtRisk blocks a stop that would hurt topics whose outage the request does not accept.
func AtRisk(topics []string, subject string, allowOutage []string) []upgrade.Blocker {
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

func LostMajority(subject string, members, stopping int) upgrade.Blocker {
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
	led := false
	for _, voter := range c.Voters {
		led = led || voter.Leader
		if voter.Pod == pod {
			continue
		}
		if !voter.CaughtUp {
			return voter.String() + " is down or behind", false
		}
		others = append(others, voter.ID)
	}
	if !led || !KeepsMajority(len(c.Voters), len(c.Voters)-len(others)) {
		return fmt.Sprintf("the quorum has no leader, or no majority without %s", pod), false
	}
	return fmt.Sprintf("voters %v of %s, a majority of its %d, have all that the leader has", others, c.ID, len(c.Voters)), true
}

// VoterNeeded words the failed proof for a voter's disk.
func VoterNeeded(member model.Member, evidence string) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonVoter, Subject: member.String(), Message: "its disk can be rebuilt only while all the other voters are caught up: " + evidence,
		Fix: "Bring them up and let them catch up.",
	}
}
