package cli

import (
	"fmt"
	"path"
	"slices"

	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// waves writes a table with one row for each broker or voter. What consecutive waves share is in a subheading.
func (p *page) waves(plan upgrade.Plan) {
	if len(plan.Waves) == 0 {
		return
	}
	nodes := map[string]upgrade.NodePlan{}
	for _, node := range plan.Nodes {
		nodes[node.Name] = node
	}
	members := membersOf(plan)
	manyNamespaces := len(groupBy(members, namespaceOf)) > 1
	rows := [][]string{{"WAVE", "TIME", "NODE", "POD", "ID", "ACTION"}}
	if len(members) == 0 {
		rows[0] = rows[0][:3]
	}
	var subheading upgrade.Wave
	for i, wave := range plan.Waves {
		// A wave that has fewer nodes than the subheading allows needs no subheading of its own.
		if len(wave.Nodes) > 0 && (wave.Rack != subheading.Rack || wave.AtOnce != min(subheading.AtOnce, len(wave.Nodes))) {
			subheading = wave
			rows = append(rows, []string{describeWaveLimits(wave)})
		}
		numberAndTime := []string{fmt.Sprint(i + 1), roundEstimate(wave.Estimate)}
		for _, row := range waveRows(wave, nodes, manyNamespaces) {
			rows = append(rows, slices.Concat(numberAndTime, row))
			numberAndTime = []string{"", ""}
		}
	}
	p.heading("Waves, in order:")
	p.table("  ", rows)
}

func namespaceOf(member upgrade.BrokerPlan) string { return path.Dir(member.Cluster) }

func describeWaveLimits(wave upgrade.Wave) string {
	limit := wording.Count(wave.AtOnce, "node") + " out of service at a time:"
	if wave.Rack == "" {
		return "At most " + limit
	}
	return fmt.Sprintf("In rack %s, at most %s", wave.Rack, limit)
}

// waveRows returns the cells of a wave's rows, from the column NODE on.
func waveRows(wave upgrade.Wave, nodes map[string]upgrade.NodePlan, showNamespace bool) (rows [][]string) {
	if len(wave.Nodes) == 0 {
		text := fmt.Sprintf("%s (copies %s)", upgrade.StepHandBack.Label(), wave.Bytes)
		if wave.SurgeBrokers > 0 {
			text += ", then remove " + wording.Count(wave.SurgeBrokers, "surge broker")
		}
		return [][]string{{text}}
	}
	var surges [][]string
	var withoutBrokers []string
	for _, name := range wave.Nodes {
		if len(nodes[name].Members()) == 0 {
			withoutBrokers = append(withoutBrokers, name)
		}
		for _, member := range nodes[name].Members() {
			pod := member.Pod
			if showNamespace {
				pod = namespaceOf(member) + "/" + pod
			}
			rows = append(rows, []string{name, pod, describeID(member), describeAction(member)})
			if member.SurgeBrokers > 0 {
				surges = append(surges, []string{describeSurge(member)})
			}
		}
	}
	if len(withoutBrokers) > 0 {
		rows = append(rows, []string{wording.Count(len(withoutBrokers), "node") + " without brokers: " + listSome(withoutBrokers, maxListed)})
	}
	return append(surges, rows...)
}

func describeSurge(member upgrade.BrokerPlan) string {
	text := fmt.Sprintf("add %s to %s", wording.Count(member.SurgeBrokers, "temporary surge broker"), member.Cluster)
	if member.SurgeMachines > 0 {
		text += ", which needs " + wording.Count(member.SurgeMachines, "new machine")
	}
	return text
}

func describeID(member upgrade.BrokerPlan) string {
	switch {
	case isVoterOnly(member):
		return "voter"
	case member.ID == nil:
		return "?"
	case member.Voter:
		return fmt.Sprint(*member.ID, " (voter)")
	}
	return fmt.Sprint(*member.ID)
}

func describeAction(member upgrade.BrokerPlan) string {
	switch {
	case member.Fate == "":
		return "not known yet"
	case member.Fate == upgrade.FateKeep:
		return "restart on the same disk"
	case member.Fate == upgrade.FateRebuild && isVoterOnly(member):
		return "rebuild from other voters"
	case member.Fate == upgrade.FateRebuild:
		return fmt.Sprintf("REBUILD %s from other replicas", member.Bytes)
	case member.Heir == "":
		return fmt.Sprintf("move %s to other brokers", member.Bytes)
	}
	return fmt.Sprintf("move %s to %s", member.Bytes, member.Heir)
}
