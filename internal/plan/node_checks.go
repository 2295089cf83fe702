package plan

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/upgrade"
)

// What keeps the members on a node from the fates that they were given.

func (d *NodeDecision) checkMember(request upgrade.Request, resident Resident, member Member, s Snapshot) {
	subject, set := member.String(), s.workloadOf(resident.Pod)
	d.Blockers = appendNew(d.Blockers, set.check(s, request, member, resident.Pod)...)
	d.Notes = appendNew(d.Notes, unusedListenerNotes(resident.Cluster, member)...)
	d.Blockers = appendNew(d.Blockers, s.checkVolumes(member, resident.Pod)...)
	if member.ScalesAway() {
		return // it is not evicted, and its pod does not come back
	}
	if !d.Down {
		d.Blockers = append(d.Blockers, s.neverEvictable(resident.Pod)...)
	}
	if Tolerates(&set.nextPod(resident.Pod).Spec, CordonTaint) {
		d.block(upgrade.ReasonLayout, subject, "the pods of "+set.String()+" tolerate a cordon, so this one could start again on the node that is being emptied",
			"Narrow the tolerations in the pod template.")
	}
	switch {
	case member.Fate != upgrade.FateKeep && resident.Cluster.Answers[member.Pod].Identity.FoundsNewCluster:
		d.block(upgrade.ReasonFoundsNewCluster, subject, "this broker has no seed server but itself, so on a blank disk it would found a cluster of its own",
			"List the other brokers in seed_servers, set empty_seed_starts_cluster to false, and restart the broker.")
	case member.Fate != upgrade.FateKeep || member.Storage == StorageNetwork: // the rest is about keeping a disk on the node
	case member.Storage == StorageEmptyDir:
		d.block(upgrade.ReasonVolume, subject, "its data is in a volume that goes with the pod, so there is no disk to keep", "Use disk: move.")
	case s.MachineAction == MachineReplace:
		d.block(upgrade.ReasonVolume, subject, fmt.Sprintf("its disk is on the machine, and provider %s replaces machines", request.Provider),
			"Use disk: move, or a provider that reboots.")
	case s.MachineAction == MachineExternal && !request.DiskSurvives:
		d.block(upgrade.ReasonVolume, subject, "its disk is on the machine, and Decant cannot know what whoever upgrades that will do to it",
			"Set diskSurvives if the disk is sure to stay intact, or use disk: move.")
	case member.DiskID == "" && resident.Cluster.State.KeepsEmptyMembers && !member.NoBroker:
		d.Notes = append(d.Notes, fmt.Sprintf("The brokers of %s do not say which disk they have, so one that came back blank would only be seen to take long to catch up.", member.Cluster))
	}
}

// checkTogether judges the members as one, since they are all away at the same time.
func (d *NodeDecision) checkTogether(request upgrade.Request, s Snapshot) {
	for _, found := range d.clusters {
		own := *found
		own.Excuse(d.Mates())
		if len(own.Excused) > 0 {
			subject := found.Ref.Namespace + "/" + own.Excused[0].Pod
			if !d.Down { // otherwise whatever outage there is to be has begun
				d.Blockers = append(d.Blockers, outages(found.State, own.Excused, subject, request.AllowOutage)...)
			}
			d.checkVoterDisks(found)
			d.checkRefill(found, s)
		}
	}
	d.Notes = append(d.Notes, s.shareBudgets(d.Members)...)
}

func (d *NodeDecision) checkVoterDisks(found *Found) {
	var rebuilt []string
	for _, member := range d.Members {
		if member.Cluster.Is(found.Ref) && member.Voter != nil && member.Fate != upgrade.FateKeep {
			rebuilt = append(rebuilt, member.Pod)
		}
	}
	if len(rebuilt) > 1 {
		d.block(upgrade.ReasonVoter, d.Plan.Name, fmt.Sprintf("the node has the disks of the voters %s, and voters are rebuilt only one at a time", Enumerate(rebuilt)),
			"Move one of them to another node first.")
	}
}

// noteStrangers names the stateful pods that only the keeping of disks lets pass, since one may be a broker that was not recognized.
func (d *NodeDecision) noteStrangers(request upgrade.Request, node *corev1.Node, evicted []*corev1.Pod, s Snapshot) {
	if !AllowancesOf(request, s.MachineAction).DiskSurvives {
		return
	}
	for _, anchor := range s.AnchorsOn(node) {
		pod := s.Pod(anchor.Namespace, anchor.Pod)
		if !slices.Contains(evicted, pod) {
			continue
		}
		guard := "so only its PodDisruptionBudget guards its restarts"
		if len(s.budgetsOf(pod)) == 0 {
			guard, d.Unguarded = "and it has no PodDisruptionBudget, so its nodes go one at a time", appendNew(d.Unguarded, s.setBehind(pod).String())
		}
		d.Notes = appendNew(d.Notes, fmt.Sprintf("%s has local disks and is no cluster that Decant knows, %s.", s.setBehind(pod), guard))
	}
}

func (d *NodeDecision) block(reason upgrade.Reason, subject, message, fix string) {
	d.Blockers = append(d.Blockers, upgrade.Blocker{Reason: reason, Subject: subject, Message: message, Fix: fix})
}
