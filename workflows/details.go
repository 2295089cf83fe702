package workflows

import (
	"fmt"
	"net/url"
	"strings"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/upgrade"
)

// The Markdown that the Temporal web UI shows as a workflow's current details.

// mostRows keeps a large pool within the size that the UI accepts.
const mostRows = 40

func describeUpgrade(ctx workflow.Context, status upgrade.Status) string {
	var page strings.Builder
	page.WriteString(fmt.Sprintf("**%s**: %s\n\n", strings.ToUpper(string(status.Phase)), plainText(status.Message)))
	page.WriteString(describeBlockers(status.Blockers))
	for _, note := range status.Notes {
		page.WriteString("**Note:** " + plainText(note) + "\n\n")
	}
	var rows []string
	for _, tasks := range [][]upgrade.Task{status.Nodes, status.Clusters} {
		for _, task := range tasks {
			if task.State == upgrade.TaskRunning && task.Current() != "" {
				task.Blockers = nil // they stand at the top
				page.WriteString(describeTask(ctx, task))
			}
			rows = append(rows, fmt.Sprintf("| %s | %s | %s |\n", task.Name, task.State, task.Broker))
		}
	}
	if len(rows) > 0 {
		page.WriteString("| Node or cluster | State | Broker |\n|---|---|---|\n" + strings.Join(rows[:min(len(rows), mostRows)], ""))
	}
	if len(rows) > mostRows {
		page.WriteString(fmt.Sprintf("\n…and %d more; the status query has them all.\n", len(rows)-mostRows))
	}
	return page.String()
}

func describeTask(ctx workflow.Context, task upgrade.Task) string {
	var page strings.Builder
	page.WriteString("#### " + task.Name + "\n\n" + describeBlockers(task.Blockers))
	for _, record := range task.Steps {
		switch {
		case record.Interrupted:
			page.WriteString(fmt.Sprintf("- ✗ %s (cut short)\n", record.Step))
		case !record.FinishedAt.IsZero():
			page.WriteString(fmt.Sprintf("- ✓ %s (%s)\n", record.Step, record.FinishedAt.Sub(record.StartedAt).Round(time.Second)))
		default:
			page.WriteString(fmt.Sprintf("- **▶ %s**%s\n", record.Step, describeWait(ctx, task)))
		}
	}
	for _, step := range task.Ahead {
		page.WriteString(fmt.Sprintf("- ○ %s\n", step))
	}
	return page.String() + "\n"
}

func describeWait(ctx workflow.Context, task upgrade.Task) string {
	text := ""
	if task.Awaited {
		text = ": the machine is drained and yours to upgrade. Then reboot it, delete the node, or send the signal `node-done`"
	}
	if task.Progress != nil {
		text = ": " + task.Progress.String()
	}
	// Only the pending activity has the figures of this very second.
	return fmt.Sprintf("%s · [live figures](/namespaces/%s/workflows/%s/%s/pending-activities)", text,
		url.PathEscape(workflow.GetInfo(ctx).Namespace), url.PathEscape(task.WorkflowID), task.RunID)
}

func describeBlockers(blockers []upgrade.Blocker) string {
	var text strings.Builder
	for _, blocker := range blockers[:min(len(blockers), mostRows/2)] {
		text.WriteString(fmt.Sprintf("> **Blocked by %s** (%s): %s\n>\n> **What to do:** %s\n\n",
			plainText(blocker.Subject), blocker.Reason, plainText(blocker.Message), plainText(blocker.Fix)))
	}
	return text.String()
}

// plainText keeps names such as __consumer_offsets, and whatever a broker or a webhook said, from being read as Markdown.
func plainText(text string) string {
	var escaped strings.Builder
	for _, r := range strings.Join(strings.Fields(text), " ") {
		if strings.ContainsRune(`\*_[]<>|`, r) {
			escaped.WriteByte('\\')
		}
		escaped.WriteRune(r)
	}
	return escaped.String()
}
