package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/decant/decant/upgrade"
)

// Excuse has the cluster's health judged without the given members of the wave.
func (f *Found) Excuse(mates []Mate) {
	f.Excused = slices.DeleteFunc(slices.Clone(mates), func(mate Mate) bool { return mate.Cluster != f.Ref.String() })
}

// ExcuseBeside is Excuse for a step that takes a member out. Where brokers vote, a rebuild costs a voter, so no other node's may be missing.
func (f *Found) ExcuseBeside(member Member, mates []Mate) {
	f.Excuse(append(slices.Clone(mates), member.AsMate()))
	if f.State.BrokersVote && member.Refills() {
		f.Excused = slices.DeleteFunc(f.Excused, func(mate Mate) bool { return mate.Node != member.Node })
	}
}

func (f *Found) excusesPod(name string) bool {
	return slices.ContainsFunc(f.Excused, func(mate Mate) bool { return isPod(mate.Pod, mate.GeneratedName, name) })
}

func (f *Found) excusesBroker(id int32) bool {
	return slices.ContainsFunc(f.Excused, func(mate Mate) bool { return !mate.NoBroker && mate.ID == id })
}

// Health returns why a cluster is not fit to lose a member, or nothing.
func (s Snapshot) Health(found *Found) []upgrade.Blocker {
	if found.Err != nil {
		return append([]upgrade.Blocker{Unreachable(found.Ref, found.Err)}, s.Stranded(found)...)
	}
	var blockers []upgrade.Blocker
	if problems := slices.Concat(found.State.Unhealthy, s.podProblems(found), found.memberProblems()); len(problems) > 0 {
		blockers = append(blockers, upgrade.Blocker{
			Reason: upgrade.ReasonUnhealthy, Subject: found.Ref.String(),
			Message: "the cluster is not healthy: " + strings.Join(problems, "; "),
			Fix:     "Bring every member up and let its replicas catch up." + s.restartAdvice(found) + found.State.ghostAdvice(),
		})
	}
	blockers = slices.Concat(blockers, s.Stranded(found), s.homeless(found))
	for _, broker := range found.State.Brokers {
		if broker.InMaintenance && !found.excusesBroker(broker.ID) {
			blockers = append(blockers, maintenanceSlot(found.Ref, broker))
		}
	}
	return blockers
}

// restartAdvice is for a Kafka broker that was unregistered while it ran, and so registers again only when it starts.
func (s Snapshot) restartAdvice(found *Found) string {
	for _, name := range found.Pods {
		if pod := s.Pod(found.Ref.Namespace, name); found.State.KeepsEmptyMembers && !found.excusesPod(name) && PodReady(pod) && !found.State.isLiveIn(name) {
			return fmt.Sprintf(" If %s runs and stays out of the cluster, restart it with `kubectl -n %s delete pod %[1]s`.", name, pod.Namespace)
		}
	}
	return ""
}

func (s Snapshot) podProblems(found *Found) []string {
	var problems []string
	for _, name := range found.Pods {
		if found.excusesPod(name) {
			continue
		}
		pod := s.Pod(found.Ref.Namespace, name)
		switch {
		case !PodReady(pod):
			problems = append(problems, fmt.Sprintf("pod %s is not Ready%s", name, whyNotRunning(pod)))
		case !found.State.isLiveIn(name) && found.IsBroker(name):
			problems = append(problems, fmt.Sprintf("pod %s is not a live member", name))
		}
		for _, claimName := range ClaimNames(pod) {
			if claim := s.Claim(found.Ref.Namespace, claimName); claim != nil && claim.DeletionTimestamp != nil {
				problems = append(problems, fmt.Sprintf("claim %s is being deleted, and goes when pod %s next stops", claimName, name))
			}
		}
	}
	return problems
}

func (f *Found) memberProblems() []string {
	var problems []string
	for _, broker := range f.State.Brokers {
		if broker.Leaving && !f.excusesBroker(broker.ID) {
			problems = append(problems, fmt.Sprintf("broker %d is being decommissioned", broker.ID))
		}
	}
	for _, voter := range f.State.Voters {
		if !voter.CaughtUp && !f.excusesPod(voter.Pod) {
			problems = append(problems, voter.String()+" is down or behind")
		}
	}
	return problems
}

func (v Voter) String() string {
	if v.Pod == "" {
		return fmt.Sprintf("voter %d at %s", v.ID, v.Host)
	}
	return fmt.Sprintf("voter %d in pod %s", v.ID, v.Pod)
}

func maintenanceSlot(cluster ClusterRef, holder Broker) upgrade.Blocker {
	who, fix := fmt.Sprintf("broker %d", holder.ID), "Decant did not put it there. If its pod has restarted, the chart's hook has, and has failed to take it out. "+
		"Unless somebody is working on that broker, run `rpk cluster maintenance disable %d`."
	if holder.Pod != "" {
		who += " at the address of " + holder.Pod
	}
	if !holder.Alive {
		who, fix = who+", which is down,", "Bring it back and take it out of maintenance, or decommission broker %d if it is gone for good."
	}
	return upgrade.Blocker{
		Reason: upgrade.ReasonMaintenance, Subject: cluster.String(),
		Message: who + " is in maintenance mode, and only one broker can be", Fix: fmt.Sprintf(fix, holder.ID),
	}
}
