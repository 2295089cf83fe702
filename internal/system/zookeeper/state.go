package zookeeper

import (
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/wording"
)

// member is a pod and its answer to srvr. Its mode is empty if it does not serve requests.
type member struct {
	pod *corev1.Pod
	memberStatus
	hasAnswered bool
	err         error
}

// ensembleState is the state of the ensemble at one moment.
type ensembleState struct {
	members []*member
	counts  leaderCounts
	// desiredPods is how many pods the StatefulSets should have. It is zero if that is unknown, or is not needed
	// because the leader reports the number of voters.
	desiredPods int
}

func (s ensembleState) membersInMode(mode string) []*member {
	return lists.Filter(s.members, func(m *member) bool { return m.mode == mode })
}

// leader returns nil unless exactly one member leads.
func (s ensembleState) leader() *member {
	if leaders := s.membersInMode(modeLeader); len(leaders) == 1 {
		return leaders[0]
	}
	return nil
}

func (s ensembleState) laggingFollowers() []*member {
	if s.leader() == nil {
		return nil
	}
	return slices.DeleteFunc(s.membersInMode(modeFollower), s.hasReachedLeader)
}

// hasReachedLeader reports whether a follower has applied every transaction that the leader had.
func (s ensembleState) hasReachedLeader(m *member) bool {
	leaderZxid := s.leader().zxid
	if m.zxid >= leaderZxid || uint32(leaderZxid) != 0 {
		return m.zxid >= leaderZxid
	}
	// Until its first write, a new leader reports a zxid that no transaction has, while its followers report the last
	// zxid of an earlier epoch. The followers can then only be compared with each other.
	return !slices.ContainsFunc(s.membersInMode(modeFollower), func(other *member) bool { return m.zxid < other.zxid && other.zxid < leaderZxid })
}

func (s ensembleState) isCaughtUp(m *member) bool {
	switch {
	case m.mode == modeStandalone:
		return len(s.members) == 1
	case s.leader() == nil:
		return false
	case m.mode == modeFollower:
		// If the leader counts fewer followers than claim to follow, some follower still follows a former leader.
		// Nothing shows which follower that is, so none counts as caught up.
		leaderCountsAll := s.counts.syncedFollowers == nil || *s.counts.syncedFollowers >= len(s.membersInMode(modeFollower))
		return leaderCountsAll && s.hasReachedLeader(m)
	}
	return m.mode == modeLeader
}

// voters lists every member that is not an observer. A pod that serves no requests counts as a voter, because nothing
// shows it to be an observer.
func (s ensembleState) voters() []model.Voter {
	var voters []model.Voter
	for _, m := range s.members {
		if m.mode != modeObserver {
			caughtUp := s.isCaughtUp(m)
			voters = append(voters, model.Voter{
				ID: s.voterID(m), Host: system.DNSName(m.pod), Pod: m.pod.Name,
				Leader: caughtUp && m.mode != modeFollower, CaughtUp: caughtUp,
			})
		}
	}
	return voters
}

// voterID returns the pod's ordinal, or a hash of its name if the ordinals are not unique.
func (s ensembleState) voterID(m *member) int32 {
	prefix, ordinal := splitOrdinal(m.pod.Name)
	hasSeveralPrefixes := slices.ContainsFunc(s.members, func(other *member) bool {
		otherPrefix, _ := splitOrdinal(other.pod.Name)
		return otherPrefix != prefix
	})
	if ordinal >= 0 && !hasSeveralPrefixes {
		return int32(ordinal)
	}
	return int32(crc32.ChecksumIEEE([]byte(m.pod.Name)) & math.MaxInt32)
}

// splitOrdinal splits the name of a StatefulSet's pod after the last dash. For any other name, the ordinal is -1.
func splitOrdinal(pod string) (prefix string, ordinal int) {
	prefix = pod[:strings.LastIndexByte(pod, '-')+1]
	parsed, err := strconv.ParseUint(pod[len(prefix):], 10, 8)
	if err != nil {
		return prefix, -1
	}
	return prefix, int(parsed)
}

// problems lists what is wrong with the ensemble, beyond what the list of voters shows.
func (s ensembleState) problems(voters []model.Voter) []string {
	var problems []string
	if !slices.ContainsFunc(s.members, func(m *member) bool { return m.err == nil }) {
		problems = append(problems, fmt.Sprintf("no member serves requests (%s: %v)", s.members[0].pod.Name, s.members[0].err))
	}
	if leaders := s.membersInMode(modeLeader); len(leaders) > 1 {
		problems = append(problems, "several members claim to lead: "+podNames(leaders))
	}
	if standalone := s.membersInMode(modeStandalone); len(standalone) > 0 && len(s.members) > 1 {
		problems = append(problems, fmt.Sprintf("of %d pods, these run standalone and share no data: %s", len(s.members), podNames(standalone)))
	} else if missing := s.describeMissingVoters(len(voters)); missing != "" {
		problems = append(problems, missing)
	}
	return problems
}

// describeMissingVoters describes the evidence that a voter has no pod, or returns "".
func (s ensembleState) describeMissingVoters(voters int) string {
	if size := s.counts.voters; size != nil {
		if *size > voters {
			return fmt.Sprintf("the ensemble has %d voters, and only %d have a pod", *size, voters)
		}
		return ""
	}
	switch missing, synced := s.missingPods(), s.counts.syncedFollowers; {
	case len(missing) > 0:
		return "members have no pod: " + wording.Enumerate(missing)
	case s.desiredPods > len(s.members):
		return fmt.Sprintf("the ensemble should have %d pods, and has %d", s.desiredPods, len(s.members))
	case synced != nil && *synced >= voters:
		return fmt.Sprintf("the ensemble has at least %d voters, and only %d have a pod", *synced+1, voters)
	case voters%2 == 0:
		// A missing last pod leaves no gap in the ordinals, but ensembles are built with an odd number of voters.
		return fmt.Sprintf("%d voters have a pod, so one seems to be missing; "+
			"if none is missing, allow mntr in 4lw.commands.whitelist so that the leader can report the number of voters", voters)
	}
	return ""
}

func (s ensembleState) missingPods() []string {
	var missing []string
	for _, m := range s.members {
		prefix, ordinal := splitOrdinal(m.pod.Name)
		for lower := range ordinal {
			name := prefix + strconv.Itoa(lower)
			if !slices.ContainsFunc(s.members, func(other *member) bool { return other.pod.Name == name }) {
				missing = append(missing, name)
			}
		}
	}
	return missing
}

func podNames(members []*member) string {
	return wording.Enumerate(lists.Map(members, func(m *member) string { return m.pod.Name }))
}
