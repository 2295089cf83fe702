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
	// mostListed is the number of nodes above which those that need no attention are only counted.
	mostListed = 20
)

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

// renderActions shows who took the decisions. The JSON has the pauses and the rest.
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
	var text strings.Builder
	fmt.Fprintf(&text, "Upgrade %s: %s (%s)\n%s\n", status.ID, status.Phase, elapsed(status.StartedAt, status.FinishedAt, now), status.Message)
	text.WriteString(renderActions(status.Actions))
	if deadline := status.Deadline; deadline != nil && !status.Phase.Ended() {
		fmt.Fprintf(&text, "Deadline: %s, by %s\n", deadline.At.Local().Format(time.DateTime), deadline.Of)
	}
	for _, alarm := range status.Alarms {
		fmt.Fprintf(&text, "\nALARM: %s\n", alarm.Message)
	}
	if len(status.Blockers) > 0 {
		text.WriteString("\n" + renderBlockers(status.Blockers))
	}
	for _, node := range status.AwaitingNodes {
		fmt.Fprintf(&text, "\n%s\n", awaiting(status.ID, node))
	}
	if status.AwaitingApproval {
		fmt.Fprintf(&text, "\n%s\n", approval(status.ID))
	}
	// Only what is in work, or went wrong, or is all there is, gets its steps spelt out.
	tasks := append(status.Nodes[:len(status.Nodes):len(status.Nodes)], status.Clusters...)
	text.WriteString("\n")
	quiet := []upgrade.TaskState{upgrade.TaskDone, upgrade.TaskSkipped, upgrade.TaskPending}
	counted := map[upgrade.TaskState]int{}
	for _, task := range tasks {
		if len(status.Nodes) > mostListed && slices.Contains(quiet, task.State) && !slices.ContainsFunc(status.Clusters, func(t upgrade.Task) bool { return t.Name == task.Name }) {
			counted[task.State]++
			continue
		}
		fmt.Fprintf(&text, "%s\n", strings.TrimSuffix(fmt.Sprintf("%s: %s: %s", task.Title(), task.State, task.Why), ": "))
		if !slices.Contains(quiet, task.State) || task.State == upgrade.TaskDone && len(status.Nodes) == 1 {
			text.WriteString(renderSteps(task, now))
		}
	}
	for _, state := range quiet {
		if counted[state] > 0 {
			fmt.Fprintf(&text, "%s: %s\n", count(counted[state], "node"), state)
		}
	}
	return text.String() + renderNotes(status.Notes)
}

func awaiting(id, node string) string {
	return fmt.Sprintf("%[2]s is drained and yours to upgrade. Then reboot it, delete the node, or run `decant node-done %[1]s %[2]s`.", id, node)
}

func approval(id string) string {
	return fmt.Sprintf("The canary is done. Look it over, then run `decant approve %[1]s` or `decant abort %[1]s`.", id)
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
		fmt.Fprintf(&text, "  %s %-28s %s\n", mark, record.Step.Label(), elapsed(record.StartedAt, record.FinishedAt, now))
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
			phase = "waiting for a worker (" + phase + ")"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", s.ID, strings.Replace(phase, "worker (running)", "worker", 1), nodes, s.StartedAt.Local().Format(time.DateTime), s.Targets)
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

// count spares the functions that call an upgrade.Plan "plan" from naming the package.
var count = wording.Count
