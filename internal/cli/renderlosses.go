package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// writeDestroyedData names every PVC, volume and directory that the upgrade would destroy. A person reads this section
// before confirming the upgrade, so the section must never leave a name out. It may write consecutive names as a range.
func (p *page) writeDestroyedData(plan upgrade.Plan) {
	p.writeHeading("Data that will be destroyed:")
	start := p.Len()
	for _, members := range groupBy(membersOf(plan), clusterOf) {
		p.writeLosses(clusterOf(members[0]), memberLosses(members))
	}
	for _, data := range plan.Losses {
		p.writeLosses(fmt.Sprintf("%s (%s)", data.Workload, data.Kind), workloadLosses(data.Volumes))
	}
	p.writeScratchSpace(plan.Scratch)
	switch {
	case p.Len() > start:
	case plan.Blocked():
		p.writeLine("  ", "None was found. Check again once the blockers have cleared.")
	default:
		p.writeLine("  ", "None.")
	}
}

// lossLine is one line in the list of the data that a cluster or a workload loses. The verb is in capitals, such as
// DELETES, so that it stands out.
type lossLine struct{ verb, text string }

func (p *page) writeLosses(owner string, losses []lossLine) {
	if len(losses) > 0 {
		p.writeLine("  ", owner)
	}
	for _, l := range losses {
		p.writeLine(fmt.Sprintf("    %-8s ", l.verb), l.text)
	}
}

// describeNames returns "PVC a<remark>" for one name, and "2 PVCs<remark>: a, b" for several, if the noun is "PVC".
func describeNames(noun string, names []string, remark string) string {
	if len(names) == 1 {
		return noun + " " + names[0] + remark
	}
	return wording.Count(len(names), noun) + remark + ": " + listAll(names)
}

// memberLosses describes the data that the brokers and voters of one cluster lose.
func memberLosses(members []upgrade.BrokerPlan) (losses []lossLine) {
	for _, group := range groupBy(members, func(m upgrade.BrokerPlan) string { return fmt.Sprint(m.Fate, isVoterOnly(m)) }) {
		var pods, pvcs, podsWithoutPVC []string
		for _, member := range group {
			pods, pvcs = append(pods, member.Pod), append(pvcs, member.DeletesClaims...)
			if len(member.DeletesClaims) == 0 {
				podsWithoutPVC = append(podsWithoutPVC, member.Pod)
			}
		}
		whenLost := ", once the broker is proven empty"
		switch first := group[0]; first.Fate {
		case upgrade.FateKeep:
			continue
		case "":
			losses = append(losses, lossLine{"UNKNOWN", "the disks of " + describeNames("pod", pods, ", until the blockers have cleared")})
			continue
		case upgrade.FateRebuild:
			whenLost = ", once every partition is proven to have enough other in-sync replicas"
			if isVoterOnly(first) {
				whenLost = ", once the other voters are all caught up"
			}
		case upgrade.FateRetire:
			losses = append(losses, lossLine{"RETIRES", describeNames("broker", pods, " permanently, by scaling the StatefulSet down")})
		case upgrade.FateReplace:
			losses = append(losses, lossLine{"REPLACES", describeNames("broker", pods, " permanently, with a new broker in the KafkaNodePool")})
		}
		if len(pvcs) > 0 {
			losses = append(losses, lossLine{"DELETES", describeNames("PVC", pvcs, whenLost)})
		}
		if len(podsWithoutPVC) > 0 {
			losses = append(losses, lossLine{"ERASES", "the local data of " + describeNames("pod", podsWithoutPVC, whenLost)})
		}
	}
	if slices.ContainsFunc(members, func(m upgrade.BrokerPlan) bool { return m.SurgeBrokers > 0 }) {
		losses = append(losses, lossLine{"DELETES", "the disks of the temporary surge brokers, once they are proven empty"})
	}
	return losses
}

// workloadLosses describes the data that one workload loses. PVCs that are lost in the same way share a line.
func workloadLosses(volumes []upgrade.LostVolume) (losses []lossLine) {
	for _, group := range groupBy(volumes, func(volume upgrade.LostVolume) string {
		if volume.Type == upgrade.VolumePVC {
			return fmt.Sprint(describeHowLost(volume))
		}
		return volume.String()
	}) {
		where := group[0].Where()
		if len(group) > 1 {
			var nodes []string
			for _, volume := range group {
				nodes = lists.AppendNew(nodes, volume.Nodes...)
			}
			where = listSome(nodes, 3)
		}
		verb, remark := describeHowLost(group[0])
		names := lists.Map(group, func(volume upgrade.LostVolume) string { return volume.Name })
		losses = append(losses, lossLine{verb, describeNames(string(group[0].Type), names, " on "+where+remark)})
	}
	return losses
}

func describeHowLost(volume upgrade.LostVolume) (verb, remark string) {
	switch {
	case !volume.Allowed:
		return "BLOCKED", ", whose loss the request does not allow"
	case volume.Deleted:
		return "DELETES", ", once the machine is proven gone"
	case volume.Evicted:
		return "LOSES", ", when the pod is evicted"
	case volume.Uncertain:
		return "LOSES", ", unless the storage is on the network (Decant does not delete the PVC)"
	case volume.Type == upgrade.VolumePVC:
		return "LOSES", ", if the disk is erased (Decant does not delete the PVC)"
	}
	return "LOSES", ""
}

// writeScratchSpace lists the scratch volumes. Workloads whose scratch volumes have the same names share a line,
// because a service mesh, for example, adds the same volumes to every workload.
func (p *page) writeScratchSpace(scratch []upgrade.WorkloadScratch) {
	if len(scratch) > 0 {
		p.writeLine("  ", "Scratch space, which is erased when its pods are evicted")
	}
	for _, group := range groupBy(scratch, func(s upgrade.WorkloadScratch) string { return fmt.Sprint(s.Kind, s.Volumes) }) {
		workloads := lists.Map(group, func(s upgrade.WorkloadScratch) string { return s.Workload })
		p.writeLine("    - ", fmt.Sprintf("%s (%s): %s", listAll(workloads), group[0].Kind, strings.Join(group[0].Volumes, ", ")))
	}
}
