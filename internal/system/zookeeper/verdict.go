package zookeeper

import (
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/wording"
)

// member is a pod and what it said. It has no mode if it does not serve.
type member struct {
	pod *corev1.Pod
	status
	answered bool
	err      error
}

// reading is the ensemble at one moment.
type reading struct {
	members []*member
	tally   tally
	// replicas is how many pods there should be. It is zero if that is not known, or not needed.
	replicas int
}

func (r reading) inMode(mode string) []*member {
	return slices.DeleteFunc(slices.Clone(r.members), func(m *member) bool { return m.mode != mode })
}

// leader is nil unless there is exactly one.
func (r reading) leader() *member {
	if leaders := r.inMode(leader); len(leaders) == 1 {
		return leaders[0]
	}
	return nil
}

// trailing are the followers that have not reached their leader.
func (r reading) trailing() []*member {
	if r.leader() == nil {
		return nil
	}
	return slices.DeleteFunc(r.inMode(follower), r.reached)
}

// reached reports whether a follower holds all that the leader had.
func (r reading) reached(m *member) bool {
	target := r.leader().zxid
	if m.zxid >= target || uint32(target) != 0 {
		return m.zxid >= target
	}
	// Until its first write, a new leader shows a zxid that no transaction has, and its
	// followers the last of an earlier epoch. So they can only be compared with each other.
	return !slices.ContainsFunc(r.inMode(follower), func(other *member) bool { return m.zxid < other.zxid && other.zxid < target })
}

func (r reading) caughtUp(m *member) bool {
	switch {
	case m.mode == standalone:
		return len(r.members) == 1
	case r.leader() == nil:
		return false
	case m.mode == follower:
		// If the leader counts fewer, one of them follows a leader that is gone, and nothing tells which.
		counted := r.tally.syncedFollowers == nil || *r.tally.syncedFollowers >= len(r.inMode(follower))
		return counted && r.reached(m)
	}
	return m.mode == leader
}

// voters include the pods that do not serve, since nothing shows them to be observers.
func (r reading) voters() []model.Voter {
	var voters []model.Voter
	for _, m := range r.members {
		if m.mode != observer {
			caughtUp := r.caughtUp(m)
			voters = append(voters, model.Voter{
				ID: r.id(m), Host: system.DNSName(m.pod), Pod: m.pod.Name,
				Leader: caughtUp && m.mode != follower, CaughtUp: caughtUp,
			})
		}
	}
	return voters
}

// id is the pod's ordinal, or a hash of its name where the ordinals do not tell the members apart.
func (r reading) id(m *member) int32 {
	set, number := ordinal(m.pod.Name)
	mixed := slices.ContainsFunc(r.members, func(other *member) bool {
		otherSet, _ := ordinal(other.pod.Name)
		return otherSet != set
	})
	if number >= 0 && !mixed {
		return int32(number)
	}
	return int32(crc32.ChecksumIEEE([]byte(m.pod.Name)) & math.MaxInt32)
}

// ordinal splits the name of a StatefulSet's pod after the last dash. The number is -1 for any other name.
func ordinal(pod string) (set string, number int) {
	set = pod[:strings.LastIndexByte(pod, '-')+1]
	parsed, err := strconv.ParseUint(pod[len(set):], 10, 8)
	if err != nil {
		return set, -1
	}
	return set, int(parsed)
}

// problems are what the list of voters cannot show.
func (r reading) problems(voters []model.Voter) []string {
	var problems []string
	if !slices.ContainsFunc(r.members, func(m *member) bool { return m.err == nil }) {
		problems = append(problems, fmt.Sprintf("no member serves requests (%s: %v)", r.members[0].pod.Name, r.members[0].err))
	}
	if leaders := r.inMode(leader); len(leaders) > 1 {
		problems = append(problems, "several members claim to lead: "+names(leaders))
	}
	if alone := r.inMode(standalone); len(alone) > 0 && len(r.members) > 1 {
		problems = append(problems, fmt.Sprintf("of %d pods, these run standalone and share no data: %s", len(r.members), names(alone)))
	} else if missing := r.missing(len(voters)); missing != "" {
		problems = append(problems, missing)
	}
	return problems
}

// missing looks for signs of a voter that has no pod.
func (r reading) missing(voters int) string {
	if size := r.tally.voters; size != nil {
		if *size > voters {
			return fmt.Sprintf("the ensemble has %d voters, and only %d have a pod", *size, voters)
		}
		return ""
	}
	switch gaps, synced := r.gaps(), r.tally.syncedFollowers; {
	case len(gaps) > 0:
		return "members have no pod: " + wording.Enumerate(gaps)
	case r.replicas > len(r.members):
		return fmt.Sprintf("the ensemble should have %d pods, and has %d", r.replicas, len(r.members))
	case synced != nil && *synced >= voters:
		return fmt.Sprintf("the ensemble has at least %d voters, and only %d have a pod", *synced+1, voters)
	case voters%2 == 0:
		// The loss of the last pod leaves no gap, but ensembles are built with an odd number.
		return fmt.Sprintf("%d voters have a pod, so one seems to be missing; if none is, allow mntr in 4lw.commands.whitelist, by which the leader tells their number", voters)
	}
	return ""
}

func (r reading) gaps() []string {
	var gaps []string
	for _, m := range r.members {
		set, number := ordinal(m.pod.Name)
		for lower := range number {
			name := set + strconv.Itoa(lower)
			if !slices.ContainsFunc(r.members, func(other *member) bool { return other.pod.Name == name }) {
				gaps = append(gaps, name)
			}
		}
	}
	return gaps
}

func names(members []*member) string {
	var pods []string
	for _, m := range members {
		pods = append(pods, m.pod.Name)
	}
	return wording.Enumerate(pods)
}
