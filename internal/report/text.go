package report

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/wording"
)

// maxShownBlockers is how many blockers are shown in full. The text report only counts any further blockers, and the
// HTML page puts them in a section that opens on a click.
const maxShownBlockers = 10

// Text renders the report for a terminal.
func (r Report) Text() string {
	var text strings.Builder
	w := textWriter{tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)}
	w.row(fmt.Sprintf("%s %s: %s", r.title(), r.ID, r.describeOutcome()))
	w.row(r.Message)
	w.row(fmt.Sprintf("%s to %s. All times are UTC.", formatDateAndTime(r.From), formatDateAndTime(r.Until)))
	w.row()
	for _, f := range r.figures() {
		w.row(f.Label, f.Value, f.Detail)
	}
	for _, alarm := range r.Alarms {
		w.heading(fmt.Sprintf("ALARM (%s) at %s: %s", alarm.Kind, formatDayAndTime(alarm.At), alarm.Message))
	}
	for _, gap := range r.Gaps {
		w.heading("This report is incomplete. " + gap)
	}
	for _, throttling := range r.Throttles {
		if warning := throttling.floorWarning(); warning != "" {
			w.heading("WARNING: " + warning)
		}
	}
	w.tasks(r)
	w.copying(r.Copying)
	for _, throttling := range r.Throttles {
		w.throttling(throttling)
	}
	w.blockers(r.Blockers)
	w.heading("Who did what")
	for _, action := range r.Actions {
		w.row("", formatDayAndTime(action.At), fmt.Sprintf("%s [%s] %s", action.sender(), action.verification(), action.describe()))
	}
	w.losses("Disks", r.DeletedDisks)
	w.losses("Data of other workloads", r.LostVolumes)
	w.losses("Members removed", r.RemovedMembers)
	if len(r.Machines) > maxRows {
		w.losses("Machines with no proof or no result on record", lists.Filter(r.Machines, Loss.lacksResultOrProof))
		w.heading("To see the proof for every machine, add --html FILE or -o json.")
	} else {
		w.losses("Machines", r.Machines)
	}
	for _, note := range r.Notes {
		w.heading("Note: " + note)
	}
	_ = w.Flush() // writing to memory cannot fail
	return trailingSpaces.ReplaceAllString(text.String(), "")
}

var trailingSpaces = regexp.MustCompile(`(?m) +$`)

type textWriter struct{ *tabwriter.Writer }

// row writes one line of cells. It replaces control characters with spaces, because names and messages come from
// outside Decant and could carry terminal escape sequences.
func (w textWriter) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = strings.Map(func(r rune) rune {
			if !unicode.IsGraphic(r) {
				return ' '
			}
			return r
		}, cell)
	}
	fmt.Fprintln(w, strings.Join(cells, "\t"))
}

func (w textWriter) heading(text string) {
	w.row()
	w.row(text)
}

func (w textWriter) tasks(r Report) {
	withOwnRow, collapsed := r.splitCollapsedTasks()
	if len(r.Tasks) > 1 {
		w.heading("Timeline")
	}
	for _, task := range withOwnRow {
		if task.Kind == KindRun {
			continue
		}
		if len(task.Steps) == 0 {
			w.row("", task.Name, r.describeState(task), "", "", task.Why)
			continue
		}
		step, label := slices.MaxFunc(task.Steps, func(a, b Step) int { return cmp.Compare(a.Length(), b.Length()) }), "longest step"
		if task.span().Open {
			step, label = task.Steps[len(task.Steps)-1], "current step"
		}
		w.row("", task.Name, r.describeState(task), formatDayAndTime(task.span().From), formatDuration(task.span().Length()),
			fmt.Sprintf("%s: %s, %s", label, step.Name.Label(), formatDuration(step.Length())))
	}
	if len(collapsed) > 0 {
		w.row("", wording.Count(len(collapsed), "other node")+": "+r.describeStateCounts(collapsed))
	}
}

func (w textWriter) copying(c Copying) {
	if len(c.Moves) == 0 {
		return
	}
	w.heading("Data copied")
	for _, move := range c.Moves {
		w.row("", move.What, withSpaces(move.State), move.describeCopied(c.estimateSign()), "planned: "+describePlanned(move.Planned, c.estimateSign()))
	}
	for _, sentence := range c.footnotes() {
		w.row("", sentence)
	}
}

func (w textWriter) throttling(t Throttling) {
	w.heading("Throttle of " + t.Cluster)
	for _, sentence := range t.summary() {
		w.row("", sentence)
	}
	changes, omitted := t.notableChanges()
	for _, change := range changes {
		w.row("", formatDayAndTime(change.From), string(change.Cause), "for "+formatDuration(change.Length()), change.describeLimit(), change.Reason)
	}
	if omitted > 0 {
		w.row("", "The list leaves out "+wording.Count(omitted, "lesser change")+". For a plot, add --html FILE. For every sample, add -o json.")
	}
}

func (w textWriter) blockers(blockers []BlockerRecord) {
	if len(blockers) > 0 {
		w.heading("Blockers")
	}
	for _, blocker := range blockers[:min(len(blockers), maxShownBlockers)] {
		w.row("", formatDuration(time.Duration(blocker.Duration)), fmt.Sprintf("%s [%s], %s", blocker.Blocker, blocker.Reason, blocker.describePeriods()))
	}
	if len(blockers) > maxShownBlockers {
		w.row("", "", "and "+wording.Count(len(blockers)-maxShownBlockers, "shorter blocker"))
	}
}

func (w textWriter) losses(heading string, list []Loss) {
	if len(list) > 0 {
		w.heading(heading)
	}
	for _, loss := range list {
		subject := loss.Subject
		if loss.BrokerID != nil {
			subject += fmt.Sprintf(", id %d,", *loss.BrokerID)
		}
		if loss.Node != "" {
			subject += " on " + loss.Node
		}
		if pvcs := lists.Map(loss.PVCs, func(pvc model.PVC) string { return pvc.Name }); len(pvcs) > 0 {
			subject += " (" + wording.Enumerate(pvcs) + ")"
		}
		w.row("", formatDayAndTime(loss.At), subject+": "+loss.Result.describe())
		for _, remark := range loss.remarks() {
			w.row("", "", "  "+remark)
		}
	}
}
