package cli

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/decant/decant/upgrade"
)

func renderPlan(plan upgrade.Plan, kubernetes string) string {
	var text strings.Builder
	fmt.Fprintf(&text, "Plan for %s on %s:\n", count(len(plan.Nodes), "node"), kubernetes)
	nodes := map[string]upgrade.NodePlan{}
	for _, node := range plan.Nodes {
		nodes[node.Name] = node
	}
	for i, wave := range plan.Waves {
		fmt.Fprintf(&text, "\nWave %d: %s\n", i+1, describeWave(wave))
		text.WriteString(renderWaveNodes(wave, nodes))
	}
	if len(plan.Waves)+len(plan.Skipped) > 0 {
		text.WriteString("\n" + renderTotals(plan))
	}
	text.WriteString(renderLosses(plan.Losses) + renderScratch(plan.Scratch) + renderRivals(plan.Rivals) + renderPlannedGhosts(plan.Ghosts) + renderNotes(plan.Notes))
	if plan.Blocked() {
		text.WriteString("\nThe plan is blocked:\n" + renderBlockers(plan.Blockers))
	}
	return text.String()
}

func describeWave(wave upgrade.Wave) string {
	parts := []string{count(len(wave.Nodes), "node")}
	if len(wave.Nodes) == 0 {
		parts = []string{upgrade.StepHandBack.Label()}
	}
	if wave.Rack != "" {
		parts[0] += " in " + wave.Rack
	}
	if wave.AtOnce < len(wave.Nodes) {
		parts = append(parts, fmt.Sprintf("%d out of service at a time", wave.AtOnce))
	}
	if wave.Bytes > 0 {
		parts = append(parts, wave.Bytes.String()+" to copy")
	}
	if len(wave.Nodes) == 0 && wave.SurgeBrokers > 0 {
		parts = append(parts, "then remove "+count(wave.SurgeBrokers, "surge broker"))
	}
	return strings.Join(append(parts, "about "+roughly(wave.Estimate)), ", ")
}

// renderWaveNodes spells out the nodes that have members, and only names the plain ones.
func renderWaveNodes(wave upgrade.Wave, nodes map[string]upgrade.NodePlan) string {
	var text strings.Builder
	var plain []string
	var steps []upgrade.Step
	evictions := 0
	for _, name := range wave.Nodes {
		node := nodes[name]
		if len(node.Members()) == 0 {
			plain, steps, evictions = append(plain, name), node.Steps, evictions+node.Evictions
			continue
		}
		fmt.Fprintf(&text, "  %s\n", name)
		for _, member := range node.Members() {
			for _, line := range describeMember(member) {
				fmt.Fprintf(&text, "    %s\n", line)
			}
		}
		fmt.Fprintf(&text, "    drains   %s\n    steps    %s\n", count(node.Evictions, "other pod"), joinSteps(node.Steps))
	}
	if len(plain) > 0 {
		fmt.Fprintf(&text, "  %s\n    drains   %s\n    steps    %s\n", some(plain), count(evictions, "pod"), joinSteps(steps))
	}
	return text.String()
}

func describeMember(member upgrade.BrokerPlan) []string {
	role := "broker"
	if member.ID == nil && member.Fate != "" {
		role = "voter "
	}
	who := fmt.Sprintf("%s   %s of %s cluster %s", role, member.Pod, member.System, member.Cluster)
	if member.ID != nil {
		who += fmt.Sprintf(", id %d", *member.ID)
	}
	if member.Rack != "" {
		who += ", rack " + member.Rack
	}
	if member.Voter && member.ID != nil {
		who += ", also a voter"
	}
	lines := []string{who}
	if member.SurgeBrokers > 0 {
		lines = append(lines, fmt.Sprintf("surge    %s until the hand-back, needing %s", count(member.SurgeBrokers, "temporary broker"), count(member.SurgeMachines, "new machine")))
	}
	proof := "the broker is proven empty"
	switch member.Fate {
	case upgrade.FateKeep:
		lines = append(lines, "keeps    its disk: it restarts and catches up, and nothing is copied")
	case upgrade.FateRebuild:
		if member.ID == nil {
			lines, proof = append(lines, "rebuilds its disk from the other voters"), "they are all caught up"
			break
		}
		lines = append(lines, fmt.Sprintf("REBUILDS %s, about %s, from their other copies", count(member.Replicas, "replica"), member.Bytes))
		proof = "each is proven to have enough in sync"
	case upgrade.FateMove, upgrade.FateRetire, upgrade.FateReplace:
		lines = append(lines, strings.TrimSuffix(fmt.Sprintf("moves    %s, about %s, to %s", count(member.Replicas, "replica"), member.Bytes, member.Heir), ", to "))
	}
	if member.Fate == upgrade.FateRetire {
		lines = append(lines, "RETIRES  for good: its StatefulSet is scaled down")
	}
	if member.Fate == upgrade.FateReplace {
		lines = append(lines, "REPLACED for good by a new broker of its KafkaNodePool")
	}
	if len(member.DeletesClaims) > 0 {
		lines = append(lines, "DELETES  "+strings.Join(member.DeletesClaims, ", ")+", once "+proof)
	}
	return lines
}

func renderTotals(plan upgrade.Plan) string {
	var machines []string
	if m := plan.Machines; m.Surge > 0 {
		machines = append(machines, fmt.Sprintf("%d for surge brokers (%d spare, %d to add)", m.Surge, m.Surge-m.SurgeToAdd, m.SurgeToAdd))
	}
	if plan.Machines.Replacements > 0 {
		machines = append(machines, count(plan.Machines.Replacements, "replacement"))
	}
	if len(machines) == 0 {
		machines = []string{"none to add"}
	}
	cordon := "each node when its wave begins"
	if plan.EarlyCordon {
		cordon = "all the nodes, before the first is drained"
	}
	text := fmt.Sprintf("Copies     %s\nMachines   %s\nCordons    %s\nTakes      about %s, assuming %s\nNo return  %s\n",
		plan.Bytes, strings.Join(machines, ", and "), cordon, roughly(plan.Estimate), plan.Assumes, plan.PointOfNoReturn)
	if len(plan.Skipped) > 0 {
		text += fmt.Sprintf("Skips      %s, already as expected\n", some(plan.Skipped))
	}
	return text
}

func renderRivals(rivals []upgrade.Rival) string {
	if len(rivals) == 0 {
		return ""
	}
	var text strings.Builder
	text.WriteString("\nOther controllers:\n")
	for _, rival := range rivals {
		fmt.Fprintf(&text, "  %s (%s)\n    %-8s %s\n", rival.Kind, rival.Subject, rival.Handling, rival.Detail)
	}
	return text.String()
}

func joinSteps(steps []upgrade.Step) string {
	names := make([]string, len(steps))
	for i, step := range steps {
		names[i] = step.Label()
	}
	return strings.Join(names, " → ")
}

// some lists names in their order, cut short if there are many.
func some(names []string) string {
	if len(names) > mostListed {
		names = append(slices.Clone(names[:mostListed]), fmt.Sprintf("and %d more", len(names)-mostListed))
	}
	return strings.Join(names, ", ")
}

// roughly claims no more precision than an estimate has.
func roughly(estimate upgrade.Duration) string {
	if d := time.Duration(estimate); d >= time.Minute {
		return strings.TrimSuffix(d.Round(time.Minute).String(), "0s")
	}
	return estimate.String()
}
