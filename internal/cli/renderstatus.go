package cli

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

const (
	barWidth = 24
	// maxListed is how many names a list shows before it only counts them.
	maxListed = 20
)

// renderActions shows who started, approved or aborted the upgrade. The JSON output lists the other actions too.
func renderActions(actions []upgrade.Action) string {
	var text strings.Builder
	verbs := map[string]string{upgrade.ActionStart: "Started", upgrade.SignalApprove: "Approved", upgrade.SignalAbort: "Aborted"}
	for _, action := range actions {
		if verb := verbs[action.Action]; verb != "" && action.By != "" {
			fmt.Fprintf(&text, "%s by %s at %s\n", verb, strings.Trim(strconv.Quote(action.By), `"`), action.At.Local().Format(time.DateTime))
		}
	}
	return text.String()
}

func renderStatus(status upgrade.Status, now time.Time) string {
	p := &page{}
	nodes := mapSlice(status.Nodes, func(task upgrade.Task) string { return task.Name })
	fmt.Fprintf(p, "Upgrade %s: %s (%s)\n%s\n", status.ID, status.Phase, elapsed(status.StartedAt, status.FinishedAt, now), status.Message)
	p.WriteString(renderActions(status.Actions))
	if deadline := status.Deadline; deadline != nil && !status.Phase.Ended() {
		fmt.Fprintf(p, "Deadline: %s, set by %s\n", deadline.At.Local().Format(time.DateTime), deadline.Of)
	}
	for _, alarm := range status.Alarms {
		fmt.Fprintf(p, "\nALARM: %s\n", alarm.Message)
	}
	if len(status.Blockers) > 0 {
		p.heading("Blockers:")
		p.blockers("  ", status.Blockers, nodes)
	}
	for _, node := range status.AwaitingNodes {
		fmt.Fprintf(p, "\n%s\n", awaitingNodeMessage(status.ID, node))
	}
	if status.AwaitingApproval {
		fmt.Fprintf(p, "\n%s\n", awaitingApprovalMessage(status.ID))
	}
	p.WriteString("\n" + renderTasks(status, now))
	p.notes(status.Notes, nil, nodes)
	return p.String()
}

// renderTasks lists the tasks, and shows the steps of those that are in progress or have gone wrong. If the upgrade has
// only one node, it also shows the steps of a task that is done. In a large pool, the nodes that need no attention are
// only counted.
func renderTasks(status upgrade.Status, now time.Time) string {
	var text strings.Builder
	uneventful := []upgrade.TaskState{upgrade.TaskDone, upgrade.TaskSkipped, upgrade.TaskPending}
	counted := map[upgrade.TaskState]int{}
	for _, task := range slices.Concat(status.Nodes, status.Clusters) {
		isCluster := slices.ContainsFunc(status.Clusters, func(t upgrade.Task) bool { return t.Name == task.Name })
		if len(status.Nodes) > maxListed && slices.Contains(uneventful, task.State) && !isCluster {
			counted[task.State]++
			continue
		}
		fmt.Fprintf(&text, "%s\n", strings.TrimSuffix(fmt.Sprintf("%s: %s: %s", task.Title(), task.State, task.Why), ": "))
		if !slices.Contains(uneventful, task.State) || task.State == upgrade.TaskDone && len(status.Nodes) == 1 {
			text.WriteString(renderSteps(task, now))
		}
	}
	for _, state := range uneventful {
		if counted[state] > 0 {
			fmt.Fprintf(&text, "%s: %s\n", wording.Count(counted[state], "node"), state)
		}
	}
	return text.String()
}

func awaitingNodeMessage(id, node string) string {
	return fmt.Sprintf("Node %[2]s is drained and ready for you to upgrade. "+
		"Decant continues when the machine reboots, when the Node is deleted, or when you run `decant node-done %[1]s %[2]s`.", id, node)
}

func awaitingApprovalMessage(id string) string {
	return fmt.Sprintf("The canary is upgraded. Check it, and then run `decant approve %[1]s` to continue, or `decant abort %[1]s` to stop.", id)
}

func renderSteps(task upgrade.Task, now time.Time) string {
	var text strings.Builder
	for _, record := range task.Steps {
		symbol := "✓"
		if record.Interrupted {
			symbol = "✗"
		} else if record.FinishedAt.IsZero() {
			symbol = "▶"
		}
		fmt.Fprintf(&text, "  %s %-28s %s\n", symbol, record.Step.Label(), elapsed(record.StartedAt, record.FinishedAt, now))
	}
	if task.Progress != nil {
		filled := barWidth * task.Progress.Percent() / 100
		fmt.Fprintf(&text, "    [%s%s] %s\n", strings.Repeat("█", filled), strings.Repeat("░", barWidth-filled), task.Progress)
	} else if task.WaitingFor != "" && len(task.Blockers) == 0 && !task.Awaited {
		fmt.Fprintf(&text, "    waiting for %s\n", task.WaitingFor)
	}
	for _, step := range task.Ahead {
		fmt.Fprintf(&text, "  · %s\n", step.Label())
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
		phase, nodes := string(s.Phase), fmt.Sprintf("%d/%d", s.NodesDone, s.NodesTotal)
		if s.Kind != "" {
			nodes = "-"
			phase = strings.TrimSuffix(strings.ReplaceAll(string(s.Kind), "-", " ")+", "+phase, ", "+string(upgrade.PhaseSucceeded))
		}
		if s.NoWorker {
			phase = strings.TrimSuffix("waiting for a worker ("+phase+")", " (running)")
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", s.ID, phase, nodes, s.StartedAt.Local().Format(time.DateTime), s.Targets)
	}
	_ = table.Flush() // writing to memory cannot fail
	return text.String()
}

func elapsed(started, finished, now time.Time) time.Duration {
	if finished.IsZero() {
		finished = now
	}
	return max(0, finished.Sub(started).Round(time.Second))
}
