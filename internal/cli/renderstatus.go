package cli

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

const (
	progressBarWidth = 24
	// maxListedNames is how many names a list shows. Any further names are only counted.
	maxListedNames = 20
)

// shownActionVerbs has a verb for each user action that the text form of a status shows, as in "Approved by NAME". The
// other actions appear only in the JSON output.
var shownActionVerbs = map[string]string{upgrade.ActionStart: "Started", upgrade.SignalApprove: "Approved", upgrade.SignalAbort: "Aborted"}

func nodeNamesInStatus(status upgrade.Status) []string {
	return lists.Map(status.Nodes, func(task upgrade.Task) string { return task.Name })
}

func renderStatus(status upgrade.Status, now time.Time) string {
	p := &page{}
	nodes := nodeNamesInStatus(status)
	fmt.Fprintf(p, "Upgrade %s: %s (%s)\n%s\n", status.ID, status.Phase, elapsed(status.StartedAt, status.FinishedAt, now), status.Message)
	if remaining := status.DescribeTimeRemaining(); remaining != "" {
		fmt.Fprintf(p, "Time remaining: %s\n", remaining)
	}
	if move := status.Progress; move != nil && move.ThrottleCause != "" {
		fmt.Fprintf(p, "Throttle: %s\n", throttleMessage(*move))
	}
	for _, action := range status.Actions {
		if verb := shownActionVerbs[action.Action]; verb != "" && action.By != "" {
			fmt.Fprintf(p, "%s by %s at %s\n", verb, strings.Trim(strconv.Quote(action.By), `"`), action.At.Local().Format(time.DateTime))
		}
	}
	if deadline := status.Deadline; deadline != nil && !status.Phase.Ended() {
		fmt.Fprintf(p, "Deadline: %s, set by %s\n", deadline.At.Local().Format(time.DateTime), deadline.Of)
	}
	for _, alarm := range status.Alarms {
		fmt.Fprintf(p, "\nALARM: %s\n", alarm.Message)
	}
	if status.Progress != nil && status.Progress.ThrottleCause == upgrade.ThrottleFloor {
		fmt.Fprintf(p, "\nWARNING: %s\n", upgrade.FloorWarning)
	}
	if len(status.Blockers) > 0 {
		p.writeHeading("Blockers:")
		p.writeBlockers("  ", status.Blockers, nodes)
	}
	for _, node := range status.AwaitingNodes {
		fmt.Fprintf(p, "\n%s\n", awaitingNodeMessage(status.ID, node))
	}
	if status.AwaitingApproval {
		fmt.Fprintf(p, "\n%s\n", awaitingApprovalMessage(status.ID))
	}
	p.WriteString("\n")
	p.writeTasks(status, now)
	p.writeNotes(status.Notes, nil, nodes)
	return p.String()
}

// writeTasks lists the status's tasks, each of which is the work on one node or on a cluster as a whole. It shows the
// steps of a task that is in progress or has gone wrong. If the upgrade has only one node, it also shows the steps of a
// finished task. If the upgrade has more than maxListedNames nodes, those that are done, skipped or pending are only
// counted.
func (p *page) writeTasks(status upgrade.Status, now time.Time) {
	uneventfulStates := []upgrade.TaskState{upgrade.TaskDone, upgrade.TaskSkipped, upgrade.TaskPending}
	counted := map[upgrade.TaskState]int{}
	for _, task := range slices.Concat(status.Nodes, status.Clusters) {
		isCluster := slices.ContainsFunc(status.Clusters, func(t upgrade.Task) bool { return t.Name == task.Name })
		if len(status.Nodes) > maxListedNames && slices.Contains(uneventfulStates, task.State) && !isCluster {
			counted[task.State]++
			continue
		}
		fmt.Fprintf(p, "%s\n", strings.TrimSuffix(fmt.Sprintf("%s: %s: %s", task.Title(), task.State, task.Why), ": "))
		if !slices.Contains(uneventfulStates, task.State) || task.State == upgrade.TaskDone && len(status.Nodes) == 1 {
			p.writeTaskSteps(task, now)
		}
	}
	for _, state := range uneventfulStates {
		if counted[state] > 0 {
			fmt.Fprintf(p, "%s: %s\n", wording.Count(counted[state], "node"), state)
		}
	}
}

func throttleMessage(move upgrade.Progress) string {
	return strings.TrimSuffix(upgrade.DescribeThrottle(move.Throttle, move.ThrottleCause)+": "+move.ExplainThrottle(), ": ")
}

func awaitingNodeMessage(id, node string) string {
	return fmt.Sprintf("Node %[2]s is drained and ready for you to upgrade. "+
		"Decant continues when the machine reboots, when the Node is deleted, or when you run `decant node-done %[1]s %[2]s`.", id, node)
}

func awaitingApprovalMessage(id string) string {
	return fmt.Sprintf("The canary is upgraded. Check it, and then run `decant approve %[1]s` to continue, or `decant abort %[1]s` to stop.", id)
}

func (p *page) writeTaskSteps(task upgrade.Task, now time.Time) {
	for _, record := range task.Steps {
		symbol := "✓"
		if record.Interrupted {
			symbol = "✗"
		} else if record.FinishedAt.IsZero() {
			symbol = "▶"
		}
		fmt.Fprintf(p, "  %s %-28s %s\n", symbol, record.Step.Label(), elapsed(record.StartedAt, record.FinishedAt, now))
	}
	if task.Progress != nil {
		filled := progressBarWidth * task.Progress.Percent() / 100
		fmt.Fprintf(p, "    [%s%s] %s\n", strings.Repeat("█", filled), strings.Repeat("░", progressBarWidth-filled), task.Progress)
	} else if task.WaitingFor != "" && len(task.Blockers) == 0 && !task.Awaited {
		fmt.Fprintf(p, "    waiting for %s\n", task.WaitingFor)
	}
	for _, step := range task.Ahead {
		fmt.Fprintf(p, "  · %s\n", step.Label())
	}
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
