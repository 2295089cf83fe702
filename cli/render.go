package cli

import (
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/decant/decant/upgrade"
)

const barWidth = 24

func renderPlan(plan upgrade.Plan, kubernetes string) string {
	var text strings.Builder
	fmt.Fprintf(&text, "Plan for %s on %s, one at a time:\n", count(len(plan.Nodes), "node"), kubernetes)
	for i, node := range plan.Nodes {
		fmt.Fprintf(&text, "\n%d. %s\n", i+1, node.Name)
		for _, line := range describeNode(node) {
			fmt.Fprintf(&text, "   %s\n", line)
		}
	}
	text.WriteString(renderNotes(plan.Notes))
	if plan.Blocked() {
		text.WriteString("\nThe plan is blocked:\n" + renderBlockers(plan.Blockers))
	}
	return text.String()
}

func describeNode(node upgrade.NodePlan) []string {
	var lines []string
	if broker := node.Broker; broker != nil {
		who := fmt.Sprintf("broker   %s of %s cluster %s", broker.Pod, broker.System, broker.Cluster)
		if broker.ID != nil {
			who += fmt.Sprintf(", id %d", *broker.ID)
		}
		if broker.Rack != "" {
			who += ", rack " + broker.Rack
		}
		lines = append(lines, who)
		if broker.SurgeBrokers > 0 {
			lines = append(lines, fmt.Sprintf("surge    %s until the end, needing %s", count(broker.SurgeBrokers, "temporary broker"), count(broker.SurgeMachines, "new machine")))
		}
		if broker.KeepsDisk {
			lines = append(lines, "keeps    its network disk: it restarts elsewhere and nothing is copied")
		} else if broker.ID != nil {
			lines = append(lines, fmt.Sprintf("moves    %s, about %s", count(broker.Replicas, "replica"), broker.Bytes))
		}
		if len(broker.DeletesClaims) > 0 {
			lines = append(lines, "DELETES  "+strings.Join(broker.DeletesClaims, ", ")+", once the broker is proven empty")
		}
	}
	steps := make([]string, len(node.Steps))
	for i, step := range node.Steps {
		steps[i] = string(step)
	}
	return append(lines, "drains   "+count(node.Evictions, "other pod"), "steps    "+strings.Join(steps, " → "))
}

func renderBlockers(blockers []upgrade.Blocker) string {
	var text strings.Builder
	for _, blocker := range blockers {
		fmt.Fprintf(&text, "  ! %s [%s]\n    %s\n", blocker, blocker.Reason, blocker.Fix)
	}
	return text.String()
}

func renderNotes(notes []string) string {
	var text strings.Builder
	for _, note := range notes {
		fmt.Fprintf(&text, "\nNote: %s\n", note)
	}
	return text.String()
}

func renderStatus(status upgrade.Status, now time.Time) string {
	var text strings.Builder
	fmt.Fprintf(&text, "Upgrade %s: %s (%s)\n%s\n", status.ID, status.Phase, elapsed(status.StartedAt, status.FinishedAt, now), status.Message)
	if len(status.Blockers) > 0 {
		text.WriteString("\n" + renderBlockers(status.Blockers))
	}
	for _, node := range status.AwaitingNodes {
		fmt.Fprintf(&text, "\n%s\n", awaiting(status.ID, node))
	}
	// Only what is in work, or went wrong, or is all there is, gets its steps spelt out.
	tasks := append(status.Nodes[:len(status.Nodes):len(status.Nodes)], status.Clusters...)
	text.WriteString("\n")
	for _, task := range tasks {
		fmt.Fprintf(&text, "%s: %s\n", task.Title(), task.State)
		if task.State != upgrade.TaskPending && (task.State != upgrade.TaskDone || len(status.Nodes) == 1) {
			text.WriteString(renderSteps(task, now))
		}
	}
	return text.String() + renderNotes(status.Notes)
}

func awaiting(id, node string) string {
	return fmt.Sprintf("%[2]s is drained and yours to upgrade. Then reboot it, delete the node, or run `decant node-done %[1]s %[2]s`.", id, node)
}

func renderSteps(task upgrade.Task, now time.Time) string {
	var text strings.Builder
	for _, record := range task.Steps {
		mark := "✓"
		if record.Interrupted {
			mark = "✗"
		} else if record.FinishedAt.IsZero() {
			mark = "▶"
		}
		fmt.Fprintf(&text, "  %s %-28s %s\n", mark, record.Step, elapsed(record.StartedAt, record.FinishedAt, now))
	}
	if task.Progress != nil {
		filled := barWidth * task.Progress.Percent() / 100
		fmt.Fprintf(&text, "    [%s%s] %s\n", strings.Repeat("█", filled), strings.Repeat("░", barWidth-filled), task.Progress)
	} else if task.WaitingFor != "" && len(task.Blockers) == 0 && !task.Awaited {
		fmt.Fprintf(&text, "    waiting for %s\n", task.WaitingFor)
	}
	for _, step := range task.Ahead {
		fmt.Fprintf(&text, "  · %s\n", step)
	}
	return text.String()
}

func renderList(summaries []upgrade.Summary) string {
	if len(summaries) == 0 {
		return "No upgrades.\n"
	}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ID\tPHASE\tNODES\tSTARTED\tTARGETS")
	for _, s := range summaries {
		fmt.Fprintf(table, "%s\t%s\t%d/%d\t%s\t%s\n", s.ID, s.Phase, s.NodesDone, s.NodesTotal, s.StartedAt.Local().Format(time.DateTime), s.Targets)
	}
	_ = table.Flush() // into memory
	return text.String()
}

func elapsed(started, finished, now time.Time) time.Duration {
	if finished.IsZero() {
		finished = now
	}
	return max(0, finished.Sub(started).Round(time.Second))
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
