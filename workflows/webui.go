package workflows

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// This file formats what the Temporal web UI shows of the status: a headline on the timeline, and a page of Markdown as
// the workflow's current details.

// These limits keep the page of a large pool within the size that the UI accepts.
const (
	maxPageRows  = 40
	maxPageBytes = 12_000
)

// maxHeadlineLength is the most characters in a headline. It leaves room within the UI's limit for characters of
// several bytes.
const maxHeadlineLength = 120

// describeHeadline formats the status as one label for the timeline. Each time the headline changes, the workflow adds
// a command to its history. A replay does not compare the text, so a new release may reword a headline. It must not
// make the headline change at different moments.
func describeHeadline(status upgrade.Status) string {
	headline := status.Message
	switch {
	case len(status.Alarms) > 0 && !status.Phase.Ended():
		headline = fmt.Sprintf("ALARM (%s): see User Metadata", status.Alarms[len(status.Alarms)-1].Kind)
	case status.Phase == upgrade.PhasePaused:
		headline = "PAUSED: send the signal resume"
	case status.Phase == upgrade.PhaseAwaitingApproval:
		headline = "The canary is done: send the signal approve"
	case len(status.Blockers) > 0:
		headline = fmt.Sprintf("BLOCKED by %s (%s): see User Metadata", status.Blockers[0].Subject, status.Blockers[0].Reason)
	case len(status.AwaitingNodes) > 0:
		headline = status.AwaitingNodes[0] + " is drained: upgrade its machine now"
	case len(status.Nodes) > upgrade.LargePool && !status.Phase.Ended():
		headline = fmt.Sprintf("%d%% of the nodes are upgraded", 100*status.Summary().NodesDone/len(status.Nodes))
	case status.Progress != nil:
		headline += fmt.Sprintf(", %d%%", status.Progress.Percent()/10*10)
	}
	return fmt.Sprintf("%.*s", maxHeadlineLength, headline)
}

func describeUpgrade(ctx workflow.Context, status upgrade.Status) string {
	page := fmt.Sprintf("**%s**: %s\n\n", strings.ToUpper(string(status.Phase)), escapeMarkdown(status.Message))
	for _, alarm := range status.Alarms {
		page += "> **ALARM:** " + escapeMarkdown(alarm.Message) + "\n\n"
	}
	if remaining := status.DescribeTimeRemaining(); remaining != "" {
		page += fmt.Sprintf("**Time remaining** at %s: %s\n\n", workflow.Now(ctx).UTC().Format("2 Jan 15:04 MST"), remaining)
	}
	if status.Progress != nil && status.Progress.ThrottleCause == upgrade.ThrottleFloor {
		page += "> **WARNING:** " + upgrade.FloorWarning + "\n\n"
	}
	page += describeBlockers(status.Blockers)
	for _, note := range status.Notes[:min(len(status.Notes), maxPageRows/4)] {
		page += "**Note:** " + escapeMarkdown(note) + "\n\n"
	}
	var rows []string
	for _, tasks := range [][]upgrade.Task{status.Nodes, status.Clusters} {
		for _, task := range tasks {
			if task.State == upgrade.TaskRunning && task.Current() != "" {
				task.Blockers = nil // the blockers are listed at the top of the page
				if len(page) < maxPageBytes {
					page += describeTask(ctx, task)
				}
			}
			if len(rows) < maxPageRows {
				rows = append(rows, fmt.Sprintf("- %s: %s\n", task.Name, task.State))
			}
		}
	}
	if len(rows) > 0 {
		page += "#### All nodes\n\n" + strings.Join(rows, "")
	}
	if more := len(status.Nodes) + len(status.Clusters) - len(rows); more > 0 {
		page += fmt.Sprintf("\n…and %d more; the status query has them all.\n", more)
	}
	return page
}

func describeTask(ctx workflow.Context, task upgrade.Task) string {
	page := "#### " + task.Title() + "\n\n" + describeBlockers(task.Blockers)
	for _, record := range task.Steps {
		switch {
		case record.Interrupted:
			page += fmt.Sprintf("✗ %s (interrupted)  \n", record.Step.Label())
		case !record.FinishedAt.IsZero():
			page += fmt.Sprintf("✓ %s (%s)  \n", record.Step.Label(), record.FinishedAt.Sub(record.StartedAt).Round(time.Second))
		default:
			page += fmt.Sprintf("**▶ %s**%s  \n", record.Step.Label(), describeWait(ctx, task))
		}
	}
	for _, step := range task.Ahead {
		page += fmt.Sprintf("○ %s  \n", step.Label())
	}
	return page + "\n"
}

func describeWait(ctx workflow.Context, task upgrade.Task) string {
	text := ""
	if task.Awaited {
		text = ": the node is drained. Upgrade its machine, and then reboot it, delete the node, or send the signal `node-done`"
	}
	if task.Progress != nil {
		text = ": " + task.Progress.String()
		if why := task.Progress.ExplainThrottle(); why != "" {
			text += ": " + escapeMarkdown(why)
		}
	}
	// Link to the pending activity, because only its heartbeat has the latest progress.
	return fmt.Sprintf("%s · [live figures](/namespaces/%s/workflows/%s/%s/pending-activities)", text,
		url.PathEscape(workflow.GetInfo(ctx).Namespace), url.PathEscape(task.WorkflowID), task.RunID)
}

func describeBlockers(blockers []upgrade.Blocker) string {
	text := ""
	for _, blocker := range blockers[:min(len(blockers), maxPageRows/2)] {
		text += fmt.Sprintf("> **Blocked by %s** (%s): %s\n>\n> **What to do:** %s\n\n",
			escapeMarkdown(blocker.Subject), blocker.Reason, escapeMarkdown(blocker.Message), escapeMarkdown(blocker.Fix))
	}
	return text
}

// escapeMarkdown keeps names such as __consumer_offsets, and messages from brokers or webhooks, from being read as Markdown.
func escapeMarkdown(text string) string {
	var escaped strings.Builder
	for _, r := range strings.Join(strings.Fields(text), " ") {
		if strings.ContainsRune(`\*_[]<>|`, r) {
			escaped.WriteByte('\\')
		}
		escaped.WriteRune(r)
	}
	return escaped.String()
}

// signalName describes a report by its most notable entry, because the timeline shows only the name of a signal. A
// replay compares that name with the recorded name, so it is built only from values that never change between releases.
func (r report) signalName() string {
	switch {
	case len(r.Entries) == 0 && r.Ended:
		return model.ReportSignalName(r.From, "ended")
	case len(r.Entries) == 0:
		return model.ReportSignalName(r.From, "running")
	}
	blocked := slices.IndexFunc(r.Entries, func(e taskEntry) bool { return len(e.Task.Blockers) > 0 })
	task := r.Entries[max(0, blocked)].Task
	content := cmp.Or(string(task.Current()), string(task.State))
	if task.Progress != nil {
		content += fmt.Sprintf(" %d%%", task.Progress.Percent())
	}
	if blocked >= 0 {
		content += fmt.Sprintf(", BLOCKED (%s)", task.Blockers[0].Reason)
	}
	if others := len(r.Entries) - 1; others > 0 {
		content += fmt.Sprintf(" (+%d more)", others)
	}
	return model.ReportSignalName(task.Name, content)
}

// Interceptor delivers every report signal to one channel, whatever the signal's name. Using one channel keeps the
// reports in order, and keeps their many names out of the web UI's list of signals to send. Any worker that runs or
// replays these workflows needs the interceptor.
func Interceptor() interceptor.WorkerInterceptor { return &reportInterceptor{} }

type reportInterceptor struct {
	interceptor.WorkerInterceptorBase
}

func (*reportInterceptor) InterceptWorkflow(_ workflow.Context, next interceptor.WorkflowInboundInterceptor) interceptor.WorkflowInboundInterceptor {
	return &reportRouter{interceptor.WorkflowInboundInterceptorBase{Next: next}}
}

type reportRouter struct {
	interceptor.WorkflowInboundInterceptorBase
}

func (r *reportRouter) HandleSignal(ctx workflow.Context, in *interceptor.HandleSignalInput) error {
	if model.IsReportSignal(in.SignalName) {
		in.SignalName = model.ReportSignal
	}
	return r.Next.HandleSignal(ctx, in)
}
