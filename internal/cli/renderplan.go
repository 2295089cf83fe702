package cli

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// planWidth is the column at which a plan wraps, unless the terminal is narrower.
const planWidth = 100

// renderPlan formats a plan. The summary and the data that will be destroyed come first. The blockers come last, so
// that they do not scroll off the screen.
func renderPlan(plan upgrade.Plan, apiServer string, width int) string {
	p := &page{width: width}
	p.writeLine("", fmt.Sprintf("Plan for %s on %s", wording.Count(len(plan.Nodes), "node"), apiServer))
	p.writeHeading("Summary:")
	p.writeTable("  ", summaryRows(plan))
	p.writeDestroyedData(plan)
	p.writeWaves(plan)
	p.writePlannedSteps(plan.Nodes)
	p.writeConflictingControllers(plan)
	if len(plan.Ghosts) > 0 {
		p.writeHeading("Ghost brokers (run `decant ghosts` for details):")
	}
	for _, ghost := range plan.Ghosts {
		p.writeGhost(ghost) // A ghost's own blockers are left out, because they would look like blockers of the plan.
	}
	nodes := nodeNamesOf(plan.Nodes)
	p.writeNotes(plan.Notes, lists.Map(membersOf(plan), func(member upgrade.BrokerPlan) string { return member.Pod }), nodes)
	if plan.Blocked() {
		p.writeHeading("Blockers, which must be fixed before the upgrade can start:")
		p.writeBlockers("  ", plan.Blockers, nodes)
	}
	return p.String()
}

func membersOf(plan upgrade.Plan) (members []upgrade.BrokerPlan) {
	for _, node := range plan.Nodes {
		members = append(members, node.Members()...)
	}
	return members
}

func nodeNamesOf(nodes []upgrade.NodePlan) []string {
	return lists.Map(nodes, func(node upgrade.NodePlan) string { return node.Name })
}

func clusterOf(member upgrade.BrokerPlan) string { return member.System + " cluster " + member.Cluster }

// isVoterOnly reports whether a member is known to be a voter that is not a broker. Such a member has no broker id. The
// test of Fate, which says what happens to the member's disk, excludes a member that Decant could not identify: that
// member has neither an id nor a Fate.
func isVoterOnly(member upgrade.BrokerPlan) bool { return member.ID == nil && member.Fate != "" }

func summaryRows(plan upgrade.Plan) [][]string {
	rows := [][]string{{"Status", "not blocked"}}
	if plan.Blocked() {
		reasons := lists.Map(plan.Blockers, func(b upgrade.Blocker) string { return string(b.Reason) })
		rows[0][1] = fmt.Sprintf("BLOCKED by %s (%s), listed at the end", wording.Count(len(plan.Blockers), "blocker"), wording.Enumerate(reasons))
	}
	if len(plan.Skipped) > 0 {
		skipped := wording.Count(len(plan.Skipped), "node") + ", already upgraded according to expect: " + listSome(plan.Skipped, maxListedNames)
		rows = append(rows, []string{"Skipped", skipped})
	}
	if len(plan.Waves) == 0 {
		return rows
	}
	evictions := 0
	for _, node := range plan.Nodes {
		evictions += node.Evictions
	}
	cordon := "each node, when its wave begins"
	if plan.EarlyCordon {
		cordon = "all the nodes, before the first node is drained"
	}
	return append(rows, [][]string{
		{"Nodes", fmt.Sprintf("%d to upgrade, in %s", len(plan.Nodes), wording.Count(len(plan.Waves), "wave"))},
		{"Brokers", describeMembers(membersOf(plan))},
		{"Other pods", fmt.Sprint(evictions, " to evict")},
		{"Data to copy", plan.Bytes.String()},
		{"Machines", describeMachines(plan.Machines)},
		{"Cordon", cordon},
		{"Duration", fmt.Sprintf("about %s, assuming %s", roundEstimate(plan.Estimate), plan.Assumes)},
		{"Point of no return", plan.PointOfNoReturn},
	}...)
}

func describeMembers(members []upgrade.BrokerPlan) string {
	if len(members) == 0 {
		return "none on these nodes"
	}
	return strings.Join(lists.Map(groupBy(members, clusterOf), func(inCluster []upgrade.BrokerPlan) string {
		var counts []string
		voters := len(lists.Filter(inCluster, isVoterOnly))
		if brokers := len(inCluster) - voters; brokers > 0 {
			counts = append(counts, wording.Count(brokers, "broker"))
		}
		if voters > 0 {
			counts = append(counts, wording.Count(voters, "voter"))
		}
		return strings.Join(counts, " and ") + " of " + clusterOf(inCluster[0])
	}), "; ")
}

func describeMachines(machines upgrade.Machines) string {
	var parts []string
	if machines.Replacements > 0 {
		parts = append(parts, fmt.Sprint(machines.Replacements, " to replace"))
	}
	if machines.Surge > 0 {
		existing := machines.Surge - machines.SurgeToAdd
		parts = append(parts, fmt.Sprintf("%d for surge brokers (%d already there, %d to add)", machines.Surge, existing, machines.SurgeToAdd))
	}
	return cmp.Or(strings.Join(parts, ", and "), "none to add")
}

// writePlannedSteps writes each distinct sequence of steps once.
func (p *page) writePlannedSteps(nodes []upgrade.NodePlan) {
	sequence := func(node upgrade.NodePlan) string {
		return strings.Join(lists.Map(node.Steps, upgrade.Step.Label), " → ")
	}
	groups := groupBy(nodes, sequence)
	if len(groups) > 0 {
		p.writeHeading("Steps for each node:")
	}
	for _, group := range groups {
		indent := "  "
		if len(groups) > 1 {
			p.writeLine(indent, listSome(nodeNamesOf(group), 3)+":")
			indent += "  "
		}
		p.writeLine(indent, sequence(group[0]))
	}
}

func (p *page) writeConflictingControllers(plan upgrade.Plan) {
	if len(plan.Rivals) == 0 {
		return
	}
	p.writeHeading("Other controllers that act on these nodes or brokers:")
	lines := lists.Map(plan.Rivals, func(controller upgrade.Rival) string {
		detail := controller.Detail
		repeatsDetail := func(text string) bool {
			return controller.Handling == upgrade.RivalBlocks && strings.Contains(text, controller.Detail)
		}
		if slices.ContainsFunc(lists.Map(plan.Blockers, upgrade.Blocker.String), repeatsDetail) {
			detail = "see the blockers below"
		} else if slices.ContainsFunc(plan.Notes, repeatsDetail) {
			detail = "see the notes below"
		}
		return fmt.Sprintf("%s (%s) %s: %s", controller.Kind, controller.Subject, controller.Handling, detail)
	})
	// A controller that acts on several clusters is in the plan once for each cluster.
	for _, line := range lists.AppendNew(nil, lines...) {
		p.writeLine("  - ", line)
	}
}

// roundEstimate drops the seconds from an estimate of a minute or more, because no estimate is that precise.
func roundEstimate(estimate upgrade.Duration) string {
	if d := time.Duration(estimate); d >= time.Minute {
		return strings.TrimSuffix(d.Round(time.Minute).String(), "0s")
	}
	return estimate.String()
}

// writeWaves writes a table of the waves, with one row for each broker or voter. A subheading gives the rack, and how
// many nodes may be out of service at a time. Consecutive waves often share one subheading.
func (p *page) writeWaves(plan upgrade.Plan) {
	if len(plan.Waves) == 0 {
		return
	}
	nodes := map[string]upgrade.NodePlan{}
	for _, node := range plan.Nodes {
		nodes[node.Name] = node
	}
	members := membersOf(plan)
	hasSeveralNamespaces := len(groupBy(members, namespaceOf)) > 1
	rows := [][]string{{"WAVE", "TIME", "NODE", "POD", "ID", "ACTION"}}
	if len(members) == 0 {
		rows[0] = rows[0][:3]
	}
	var waveOfSubheading upgrade.Wave
	for i, wave := range plan.Waves {
		// Write a new subheading if the rack or the limit changes. A limit that is lower only because the wave has
		// fewer nodes does not count as a change.
		if len(wave.Nodes) > 0 && (wave.Rack != waveOfSubheading.Rack || wave.AtOnce != min(waveOfSubheading.AtOnce, len(wave.Nodes))) {
			waveOfSubheading = wave
			rows = append(rows, []string{describeWaveLimits(wave)})
		}
		numberAndTime := []string{fmt.Sprint(i + 1), roundEstimate(wave.Estimate)}
		for _, row := range waveRows(wave, nodes, hasSeveralNamespaces) {
			rows = append(rows, slices.Concat(numberAndTime, row))
			numberAndTime = []string{"", ""}
		}
	}
	p.writeHeading("Waves, in order:")
	p.writeTable("  ", rows)
}

func namespaceOf(member upgrade.BrokerPlan) string { return path.Dir(member.Cluster) }

func describeWaveLimits(wave upgrade.Wave) string {
	limit := wording.Count(wave.AtOnce, "node") + " out of service at a time:"
	if wave.Rack == "" {
		return "At most " + limit
	}
	return fmt.Sprintf("In rack %s, at most %s", wave.Rack, limit)
}

// waveRows returns a wave's rows, without their first two columns, WAVE and TIME. A wave without nodes stands for
// restoring replica placement after a rack.
func waveRows(wave upgrade.Wave, nodes map[string]upgrade.NodePlan, showNamespace bool) (rows [][]string) {
	if len(wave.Nodes) == 0 {
		text := fmt.Sprintf("%s (copies %s)", upgrade.StepHandBack.Label(), wave.Bytes)
		if wave.SurgeBrokers > 0 {
			text += ", then remove " + wording.Count(wave.SurgeBrokers, "surge broker")
		}
		return [][]string{{text}}
	}
	var surgeRows [][]string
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
				surgeRows = append(surgeRows, []string{describeSurge(member)})
			}
		}
	}
	if len(withoutBrokers) > 0 {
		rows = append(rows, []string{wording.Count(len(withoutBrokers), "node") + " without brokers: " + listSome(withoutBrokers, maxListedNames)})
	}
	return append(surgeRows, rows...)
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
	}
	return fmt.Sprintf("move %s to %s", member.Bytes, cmp.Or(member.Heir, "other brokers"))
}
