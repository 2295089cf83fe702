package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// This file has the headline figures and the wording that the text report and the HTML page share.

func (r Report) title() string {
	switch {
	case r.Workflow == upgrade.CleanupWorkflowName:
		return "Cleanup"
	case r.Workflow != upgrade.WorkflowName:
		return "Ghost removal"
	case r.Request.DryRun:
		return "Dry run"
	}
	return "Upgrade"
}

func (r Report) describeOutcome() string {
	if r.Outcome == upgrade.PhaseRunning {
		return "still running"
	}
	return withSpaces(r.Outcome)
}

// estimateSign returns the prefix for a byte count: "~" if the counts are estimated, and "" if they were measured.
func (c Copying) estimateSign() string {
	if c.Estimated {
		return "~"
	}
	return ""
}

// footnotes returns the sentences that explain how the byte counts were obtained.
func (c Copying) footnotes() []string {
	sentences := []string{"Each move counts as the size that its replicas had when it began. Data written during the move is not counted."}
	if slices.ContainsFunc(c.Moves, func(m Move) bool { return m.State == MoveUnfinished }) {
		sentences = append(sentences, "An unfinished move counts up to its last recorded progress, which is recorded every 10%.")
	}
	if c.Estimated {
		sentences = append(sentences, "Figures with ~ are estimated from disk usage, and leave out the cluster's own rebalancing.")
	}
	return sentences
}

func (r Result) describe() string {
	switch r {
	case ResultRequested:
		return "removal or reboot requested"
	case ResultHandedOver:
		return "handed over for upgrade"
	case ResultReleased:
		return "lifecycle hook released"
	}
	return string(r)
}

// remarks returns the sentences that are shown under a loss. They give its proof, or say why it has no proof, and then
// mention any earlier, partial or failed proofs.
func (l Loss) remarks() (lines []string) {
	switch proof := l.proofToShow(); {
	case l.Result == ResultUnknown && l.PartialProof != nil:
	case l.Result == ResultUnknown:
		lines = append(lines, "The history has no result for this operation, so it may or may not have taken effect. Check the cluster.")
	case l.Result == ResultKept && l.ProofFailures == 0:
		lines = append(lines, "The operation was cancelled.")
	case l.Result == ResultKept:
	case proof == nil && l.EmptyDir:
		lines = append(lines, "No proof is on record: the pod had already stopped when Decant checked.")
	case proof == nil:
		lines = append(lines, "No proof is on record: this was already done, probably by an attempt whose result was lost.")
	default:
		lines = append(lines, fmt.Sprintf("Proof, read at %s: %s.", formatTime(proof.ReadAt), proof.Evidence))
	}
	if l.ProofAfterStop != nil && l.proofToShow() == nil && l.Result != ResultKept {
		lines = append(lines, fmt.Sprintf("An earlier proof was read at %s, after the pod had stopped: %s.",
			formatTime(l.ProofAfterStop.ReadAt), l.ProofAfterStop.Evidence))
	}
	if l.PartialProof != nil {
		lines = append(lines, fmt.Sprintf("Some of the PVCs were deleted, on the proof read at %s: %s.",
			formatTime(l.PartialProof.ReadAt), l.PartialProof.Evidence))
	}
	if l.ProofFailures > 0 {
		lines = append(lines, fmt.Sprintf("The proof failed %s. The last reason was: %s.",
			wording.Count(l.ProofFailures, "time"), l.LastProofFailure))
	}
	if l.FromStatus {
		lines = append(lines, "This entry comes from the status, because Temporal no longer has the history of the step.")
	}
	return lines
}

func (a Action) describe() string {
	text := map[string]string{
		upgrade.ActionStart:        "started the run",
		upgrade.SignalPause:        "paused the run",
		upgrade.SignalResume:       "resumed the run",
		upgrade.SignalAbort:        "aborted the run",
		upgrade.SignalApprove:      "approved the canary",
		upgrade.SignalNodeDone:     "said that " + cmp.Or(a.Node, "a node") + " was upgraded",
		upgrade.SignalRebuild:      "asked for a rebuild of " + cmp.Or(a.Node, "an unnamed node"),
		upgrade.SignalRemoveGhosts: "asked for the removal of ghost brokers",
		ActionCancel:               "cancelled the workflow, which aborts the run",
		ActionTerminate:            "terminated the workflow",
	}[a.Action]
	if a.Dead {
		text += " and declared its machine dead"
	}
	if a.Reason != "" {
		text += fmt.Sprintf(", with the reason %q", a.Reason)
	}
	switch {
	case a.Ignored:
		return "sent " + strings.TrimSpace(a.Action+" "+a.Node) + ", which was ignored because the run was not waiting for it"
	case a.Unprocessed:
		return text + " (no worker has processed this signal)"
	}
	return text
}

const senderFootnote = "A name is verified if one of this run's workers recorded it: for an HTTP API caller with a valid token, " +
	"for the guard or for a lifecycle hook. Any other name is what the sender claimed. Anybody with direct access to Temporal can record any name."

func (a Action) sender() string { return cmp.Or(a.By, "unknown sender") }

func (a Action) verification() string {
	if a.Verified {
		return "verified"
	}
	return "not verified"
}

// describeState returns the state of a task, in words. A task that was still running when the run ended is shown as
// interrupted.
func (r Report) describeState(task TaskRecord) string {
	switch {
	case task.State == upgrade.TaskRunning && !r.Open:
		return "interrupted"
	case task.State == upgrade.TaskPending:
		return "not begun"
	}
	return withSpaces(task.State)
}

func (r Report) describeStateCounts(tasks []TaskRecord) string {
	var parts []string
	for _, state := range uneventfulStates {
		if n := len(lists.Filter(tasks, func(task TaskRecord) bool { return task.State == state })); n > 0 {
			parts = append(parts, fmt.Sprint(n, " ", r.describeState(TaskRecord{State: state})))
		}
	}
	return strings.Join(parts, ", ")
}

func (m Move) describeCopied(sign string) string {
	switch {
	case m.State == MoveNotBegun:
		return ""
	case m.Copied == nil:
		return "not recorded"
	}
	return sign + m.Copied.String()
}

func describePlanned(bytes upgrade.Bytes, sign string) string {
	if bytes == 0 {
		return "none"
	}
	return sign + bytes.String()
}

func (b BlockerRecord) describePeriods() string {
	text := "from " + formatDayAndTime(b.Periods[0].From)
	if len(b.Periods) > 1 {
		text = wording.Count(len(b.Periods), "time") + ", first at " + formatDayAndTime(b.Periods[0].From)
	}
	if b.IsActive() {
		text += "; not cleared"
	}
	return text
}

func (b BlockerRecord) blockedTasks() string {
	return wording.Enumerate(lists.Map(b.Periods, func(period BlockedPeriod) string { return period.Task }))
}

func withSpaces[T ~string](name T) string { return strings.ReplaceAll(string(name), "-", " ") }

func formatTime(t time.Time) string { return t.UTC().Format(time.TimeOnly) }

func formatDayAndTime(t time.Time) string { return t.UTC().Format("2 Jan 15:04:05") }

func formatDateAndTime(t time.Time) string { return t.UTC().Format("2 Jan 2006 15:04:05") }

// formatDuration shows only the two largest units of a duration.
func formatDuration(d time.Duration) string {
	const day = 24 * time.Hour
	seconds, minutes, hours := d.Round(time.Second), d.Round(time.Minute), d.Round(time.Hour)
	switch {
	case seconds < 10*time.Second:
		return fmt.Sprintf("%.1fs", d.Seconds())
	case seconds < time.Minute:
		return seconds.String()
	case seconds < time.Hour:
		return fmt.Sprintf("%dm %02ds", seconds/time.Minute, seconds%time.Minute/time.Second)
	case minutes < 2*day:
		return fmt.Sprintf("%dh %02dm", minutes/time.Hour, minutes%time.Hour/time.Minute)
	}
	return fmt.Sprintf("%dd %dh", hours/day, hours%day/time.Hour)
}

// figure is one of the headline numbers at the top of a report, such as "Disks deleted".
type figure struct {
	Label, Value, Detail string
	// NeedsAttention is true if the reader should look into the figure.
	NeedsAttention bool
}

func (r Report) figures() []figure {
	var figures []figure
	if r.NodesTotal > 0 {
		machines := countLosses(r.Machines)
		figures = append(figures, figure{
			Label: "Nodes upgraded", Value: fmt.Sprintf("%d of %d", r.NodesDone, r.NodesTotal), NeedsAttention: machines.needsAttention(),
			Detail: wording.Count(machines.tookEffect, "machine") + " removed, rebooted or handed over" + machines.caveats(),
		})
	}
	took := figure{Label: "Took", Value: formatDuration(r.Length())}
	if r.Open {
		took.Label = "Running for"
	}
	if r.Estimate > 0 {
		took.Detail = "the plan expected " + formatDuration(time.Duration(r.Estimate))
	}
	figures = append(figures, took)
	if len(r.Copying.Moves) > 0 && !r.Request.DryRun {
		figures = append(figures, r.Copying.figure())
	}
	blocked := figure{Label: "Blocked", Value: "never"}
	var details []string
	if len(r.Blockers) > 0 {
		blocked.Value, details = formatDuration(time.Duration(r.Blocked)), []string{wording.Count(len(r.Blockers), "blocker")}
	}
	for _, phase := range []upgrade.Phase{upgrade.PhasePaused, upgrade.PhaseAwaitingApproval} {
		if waits := lists.Filter(r.Waits, func(wait Wait) bool { return wait.Phase == phase }); len(waits) > 0 {
			spans := lists.Map(waits, func(wait Wait) Span { return wait.Span })
			details = append(details, formatDuration(time.Duration(totalDuration(spans)))+" "+withSpaces(phase))
		}
	}
	blocked.Detail = strings.Join(details, "; ")
	return append(figures, blocked, r.diskFigure())
}

func (c Copying) figure() figure {
	f := figure{Label: "Copied", Value: c.estimateSign() + c.Copied.String()}
	var details []string
	if c.Planned > 0 {
		details = append(details, fmt.Sprintf("%.0f%% of the %s planned", 100*float64(c.Copied)/float64(c.Planned), c.Planned))
	}
	if c.Estimated {
		details = append(details, "an estimate")
	}
	if c.Partial {
		details = append(details, "more may have been copied")
	}
	f.Detail = strings.Join(details, "; ")
	return f
}

func (r Report) diskFigure() figure {
	counts := countLosses(r.DeletedDisks)
	f := figure{Label: "Disks deleted", Value: fmt.Sprint(counts.tookEffect), Detail: strings.TrimPrefix(counts.caveats(), "; ")}
	f.NeedsAttention = counts.needsAttention() || len(r.Gaps) > 0
	switch {
	case len(r.Gaps) > 0:
		f.Detail = "according to the remaining histories" + counts.caveats()
	case counts.tookEffect > 0 && !counts.needsAttention():
		f.Detail = "each with its proof"
	}
	return f
}

// lossCounts summarizes a list of losses. tookEffect counts those that are known to have happened, and unproven counts
// those among them that have no proof on record. unknown counts the losses with no recorded result.
type lossCounts struct{ tookEffect, unproven, unknown int }

func countLosses(list []Loss) (counts lossCounts) {
	for _, loss := range list {
		switch {
		case loss.Result == ResultUnknown:
			counts.unknown++
		case loss.tookEffect():
			counts.tookEffect++
			if loss.lacksResultOrProof() {
				counts.unproven++
			}
		}
	}
	return counts
}

func (counts lossCounts) needsAttention() bool { return counts.unproven+counts.unknown > 0 }

func (counts lossCounts) caveats() (text string) {
	if counts.unproven > 0 {
		text += fmt.Sprintf("; %d with no proof on record", counts.unproven)
	}
	if counts.unknown > 0 {
		text += fmt.Sprintf("; %d more with no recorded result", counts.unknown)
	}
	return text
}
