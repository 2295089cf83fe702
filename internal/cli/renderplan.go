package cli

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// planWidth is the column at which a plan wraps, unless the terminal is narrower.
const planWidth = 100

// renderPlan puts the summary and the data that will be destroyed first. It puts the blockers last, where they stay on
// the screen.
func renderPlan(plan upgrade.Plan, apiServer string, width int) string {
	p := &page{width: width}
	p.line("", fmt.Sprintf("Plan for %s on %s", wording.Count(len(plan.Nodes), "node"), apiServer))
	p.heading("Summary:")
	p.table("  ", summaryRows(plan))
	p.destroyedData(plan)
	p.waves(plan)
	p.steps(plan.Nodes)
	p.conflictingControllers(plan)
	p.plannedGhosts(plan.Ghosts)
	nodes := nodeNamesOf(plan.Nodes)
	p.notes(plan.Notes, mapSlice(membersOf(plan), func(member upgrade.BrokerPlan) string { return member.Pod }), nodes)
	if plan.Blocked() {
		p.heading("Blockers, which must be fixed before the upgrade can start:")
		p.blockers("  ", plan.Blockers, nodes)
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
	return mapSlice(nodes, func(node upgrade.NodePlan) string { return node.Name })
}

func clusterOf(member upgrade.BrokerPlan) string { return member.System + " cluster " + member.Cluster }

// isVoterOnly reports whether a member is known to be a voter that is not a broker. A member that Decant could not
// identify has neither an id nor a fate.
func isVoterOnly(member upgrade.BrokerPlan) bool { return member.ID == nil && member.Fate != "" }

func summaryRows(plan upgrade.Plan) [][]string {
	rows := [][]string{{"Status", "not blocked"}}
	if plan.Blocked() {
		reasons := mapSlice(plan.Blockers, func(b upgrade.Blocker) string { return string(b.Reason) })
		rows[0][1] = fmt.Sprintf("BLOCKED by %s (%s), listed at the end", wording.Count(len(plan.Blockers), "blocker"), wording.Enumerate(reasons))
	}
	if len(plan.Skipped) > 0 {
		skipped := wording.Count(len(plan.Skipped), "node") + ", already matching expect: " + listSome(plan.Skipped, maxListed)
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
	return strings.Join(mapSlice(groupBy(members, clusterOf), func(inCluster []upgrade.BrokerPlan) string {
		var counts []string
		brokers := len(slices.DeleteFunc(slices.Clone(inCluster), isVoterOnly))
		if brokers > 0 {
			counts = append(counts, wording.Count(brokers, "broker"))
		}
		if voters := len(inCluster) - brokers; voters > 0 {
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
	if len(parts) == 0 {
		return "none to add"
	}
	return strings.Join(parts, ", and ")
}

// steps writes each distinct sequence of steps once.
func (p *page) steps(nodes []upgrade.NodePlan) {
	sequence := func(node upgrade.NodePlan) string {
		return strings.Join(mapSlice(node.Steps, upgrade.Step.Label), " → ")
	}
	switch groups := groupBy(nodes, sequence); len(groups) {
	case 0:
	case 1:
		p.heading("Steps for each node:")
		p.line("  ", sequence(nodes[0]))
	default:
		p.heading("Steps for each node:")
		for _, group := range groups {
			p.line("  ", listSome(nodeNamesOf(group), 3)+":")
			p.line("    ", sequence(group[0]))
		}
	}
}

func (p *page) conflictingControllers(plan upgrade.Plan) {
	if len(plan.Rivals) == 0 {
		return
	}
	p.heading("Other controllers that act on these nodes or brokers:")
	lines := mapSlice(plan.Rivals, func(controller upgrade.Rival) string {
		detail := controller.Detail
		repeats := func(text string) bool {
			return controller.Handling == upgrade.RivalBlocks && strings.Contains(text, controller.Detail)
		}
		if slices.ContainsFunc(mapSlice(plan.Blockers, upgrade.Blocker.String), repeats) {
			detail = "see the blockers below"
		} else if slices.ContainsFunc(plan.Notes, repeats) {
			detail = "see the notes below"
		}
		return fmt.Sprintf("%s (%s) %s: %s", controller.Kind, controller.Subject, controller.Handling, detail)
	})
	// A controller that acts on several clusters is in the plan once for each cluster.
	for _, line := range lists.AppendNew(nil, lines...) {
		p.line("  - ", line)
	}
}

// plannedGhosts leaves out what blocks the removal of each ghost, which could be mistaken for blockers of the plan.
func (p *page) plannedGhosts(ghosts []upgrade.Ghost) {
	if len(ghosts) > 0 {
		p.heading("Ghost brokers (run `decant ghosts` for details):")
	}
	for _, ghost := range ghosts {
		p.ghost(ghost)
	}
}

// roundEstimate drops the seconds from an estimate of a minute or more, because no estimate is that precise.
func roundEstimate(estimate upgrade.Duration) string {
	if d := time.Duration(estimate); d >= time.Minute {
		return strings.TrimSuffix(d.Round(time.Minute).String(), "0s")
	}
	return estimate.String()
}
