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

// member is a pod and its answer to the command srvr. Its mode is empty if the pod does not serve requests.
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
	// desiredPods is how many pods the members' StatefulSets should have. It is zero if no member has a StatefulSet. It
	// is also zero if the leader reports the number of voters, which makes this count needless.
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
	return slices.DeleteFunc(s.membersInMode(modeFollower), s.hasLeadersTransactions)
}

// hasLeadersTransactions reports whether a follower has applied every transaction that the leader had when its status
// was read.
func (s ensembleState) hasLeadersTransactions(m *member) bool {
	leaderZxid := s.leader().zxid
	if m.zxid >= leaderZxid || uint32(leaderZxid) != 0 {
		return m.zxid >= leaderZxid
	}
	// The leader is new and has not written yet. It then reports a zxid that belongs to no transaction, while its
	// followers report the last zxid of an earlier epoch. So compare the follower with the other followers instead.
	return !slices.ContainsFunc(s.membersInMode(modeFollower), func(other *member) bool { return m.zxid < other.zxid && other.zxid < leaderZxid })
}

func (s ensembleState) isCaughtUp(m *member) bool {
	switch {
	case m.mode == modeStandalone:
		return len(s.members) == 1
	case s.leader() == nil:
		return false
	case m.mode == modeFollower:
		// If the leader reports fewer synced followers than there are members in follower mode, one of those members
		// still follows a former leader. Nothing shows which member that is, so no follower counts as caught up.
		leaderSeesAllFollowers := s.counts.syncedFollowers == nil || *s.counts.syncedFollowers >= len(s.membersInMode(modeFollower))
		return leaderSeesAllFollowers && s.hasLeadersTransactions(m)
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

// voterID returns the pod's ordinal. It returns a hash of the pod's name instead if the name has no ordinal, or if the
// members belong to several StatefulSets, whose ordinals may repeat.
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

// describeMissingVoters returns a message if there is a sign that some voter's pod does not exist. Otherwise it returns
// "".
func (s ensembleState) describeMissingVoters(votersWithPod int) string {
	if size := s.counts.voterCount; size != nil {
		if *size > votersWithPod {
			return fmt.Sprintf("the ensemble has %d voters, and only %d have a pod", *size, votersWithPod)
		}
		return ""
	}
	switch missing, synced := s.missingPods(), s.counts.syncedFollowers; {
	case len(missing) > 0:
		return "these members' pods are missing: " + wording.Enumerate(missing)
	case s.desiredPods > len(s.members):
		return fmt.Sprintf("the ensemble should have %d pods, and has %d", s.desiredPods, len(s.members))
	case synced != nil && *synced >= votersWithPod:
		return fmt.Sprintf("the ensemble has at least %d voters, and only %d have a pod", *synced+1, votersWithPod)
	case votersWithPod%2 == 0:
		// Ensembles are built with an odd number of voters, so an even number suggests that the last pod is missing.
		// missingPods cannot detect that, because it finds only gaps in the ordinals.
		return fmt.Sprintf("%d voters have a pod, so one seems to be missing; "+
			"if none is missing, allow mntr in 4lw.commands.whitelist so that the leader can report the number of voters", votersWithPod)
	}
	return ""
}

// missingPods names the pods that do not exist although a pod with a higher ordinal does.
func (s ensembleState) missingPods() []string {
	var missing []string
	for _, m := range s.members {
		prefix, ordinal := splitOrdinal(m.pod.Name)
		for lowerOrdinal := range ordinal {
			name := prefix + strconv.Itoa(lowerOrdinal)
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
