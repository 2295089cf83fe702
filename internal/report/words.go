package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// The wording that the text and the page share.

func (r Report) title() string {
	switch {
	case r.Workflow == upgrade.CleanupWorkflowName:
		return "Cleanup"
	case r.Workflow != upgrade.WorkflowName:
		return "Removal of ghosts"
	case r.Request.DryRun:
		return "Dry run"
	}
	return "Upgrade"
}

func (r Report) verdict() string {
	if r.Outcome == upgrade.PhaseRunning {
		return "still running"
	}
	return words(r.Outcome)
}

func (c Copying) about() string {
	if c.Estimated {
		return "~"
	}
	return ""
}

// basis says what the figures are, and are not.
func (c Copying) basis() []string {
	sentences := []string{"A move counts for the size of its replicas when it began, without what was written meanwhile."}
	if slices.ContainsFunc(c.Moves, func(m Move) bool { return m.State == MoveUnfinished }) {
		sentences = append(sentences, "An unfinished one counts as far as its last reading, and there is one for each tenth.")
	}
	if c.Estimated {
		sentences = append(sentences, "Figures with ~ are estimates from the use of the disks, and leave out the cluster's own rebalancing.")
	}
	return sentences
}

// remarks are the proof, and whatever a reader must know beside it or in its place.
func (l Loss) remarks() (lines []string) {
	switch proof := l.evidence(); {
	case l.Fate == FateUnknown && l.Partly != nil:
	case l.Fate == FateUnknown:
		lines = append(lines, "The history has no result. It may or may not have taken effect.")
	case l.Fate == FateKept && l.Refusals == 0:
		lines = append(lines, "It was called off.")
	case l.Fate == FateKept:
	case proof == nil && l.EmptyDir:
		lines = append(lines, "No proof is on record: its pod was found stopped already.")
	case proof == nil:
		lines = append(lines, "No proof is on record: it was found done already, as after a try whose result was lost.")
	default:
		lines = append(lines, fmt.Sprintf("Proof, read at %s: %s.", clock(proof.ReadAt), proof.Evidence))
	}
	if l.Stopped != nil && l.evidence() == nil && l.Fate != FateKept {
		lines = append(lines, fmt.Sprintf("Read before, at %s, once its pod had stopped: %s.", clock(l.Stopped.ReadAt), l.Stopped.Evidence))
	}
	if l.Partly != nil {
		lines = append(lines, fmt.Sprintf("Some of its claims were deleted on the proof read at %s: %s.", clock(l.Partly.ReadAt), l.Partly.Evidence))
	}
	if l.Refusals > 0 {
		lines = append(lines, fmt.Sprintf("The proof failed %s, last because: %s.", wording.Count(l.Refusals, "time"), l.Refusal))
	}
	if l.FromStatus {
		lines = append(lines, "This is the status's copy: the history of the step is lost.")
	}
	return lines
}

func (a Action) deed() string {
	text := map[string]string{
		upgrade.ActionStart: "started it", upgrade.SignalPause: "paused it", upgrade.SignalResume: "resumed it", upgrade.SignalAbort: "aborted it",
		upgrade.SignalApprove: "approved going on after the canary", upgrade.SignalNodeDone: "said that " + cmp.Or(a.Node, "a node") + " was upgraded",
		upgrade.SignalRebuild: "asked for a rebuild of " + cmp.Or(a.Node, "no node"), upgrade.SignalRemoveGhosts: "asked for the removal of ghosts",
		ActionCancel: "cancelled it, which is an abort", ActionTerminate: "terminated it",
	}[a.Action]
	if a.Dead {
		text += ", declaring it dead"
	}
	if a.Reason != "" {
		text += fmt.Sprintf(", saying %q", a.Reason)
	}
	switch {
	case a.Ignored:
		return "sent " + strings.TrimSpace(a.Action+" "+a.Node) + ", which was ignored: nothing was waiting for it"
	case a.Unread:
		return text + " (no worker has read this)"
	}
	return text
}

const aboutNames = "A checked name was given by a worker of this run: the caller whose token its API verified, its guard, or a hook. " +
	"Any other is the sender's own word. Whoever can reach Temporal itself can record any name."

func (a Action) who() string { return cmp.Or(a.By, "somebody unnamed") }

func (a Action) check() string {
	if a.Checked {
		return "checked"
	}
	return "not checked"
}

// state does not call a lane running when its run is over.
func (r Report) state(l Lane) string {
	switch {
	case l.State == upgrade.TaskRunning && !r.Open:
		return "cut off"
	case l.State == upgrade.TaskPending:
		return "not begun"
	}
	return words(l.State)
}

func (r Report) states(lanes []Lane) string {
	var parts []string
	for _, state := range quietStates {
		if n := len(slices.DeleteFunc(slices.Clone(lanes), func(l Lane) bool { return l.State != state })); n > 0 {
			parts = append(parts, fmt.Sprint(n, " ", r.state(Lane{State: state})))
		}
	}
	return strings.Join(parts, ", ")
}

func (m Move) copied(about string) string {
	switch {
	case m.State == MoveNotBegun:
		return ""
	case m.Copied == nil:
		return "no figure"
	}
	return about + m.Copied.String()
}

func plannedBytes(bytes upgrade.Bytes, about string) string {
	if bytes == 0 {
		return "none"
	}
	return about + bytes.String()
}

func (b Block) when() string {
	text := "from " + moment(b.Episodes[0].From)
	if len(b.Episodes) > 1 {
		text = wording.Count(len(b.Episodes), "time") + ", first at " + moment(b.Episodes[0].From)
	}
	if b.Stands() {
		text += "; not cleared"
	}
	return text
}

func (b Block) heldUp() string {
	var lanes []string
	for _, episode := range b.Episodes {
		lanes = append(lanes, episode.Lane)
	}
	return wording.Enumerate(lanes)
}

func words[T ~string](name T) string { return strings.ReplaceAll(string(name), "-", " ") }

func clock(t time.Time) string { return t.UTC().Format(time.TimeOnly) }

func moment(t time.Time) string { return t.UTC().Format("2 Jan 15:04:05") }

func dated(t time.Time) string { return t.UTC().Format("2 Jan 2006 15:04:05") }

// length keeps the two largest units.
func length(d time.Duration) string {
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
