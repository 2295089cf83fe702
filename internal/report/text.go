package report

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/decant/decant/internal/wording"
)

// mostBlocks is how many blockers are spelt out before the rest is only counted.
const mostBlocks = 10

// Text is the summary for a terminal.
func (r Report) Text() string {
	var text strings.Builder
	s := summary{tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)}
	s.row(fmt.Sprintf("%s %s: %s", r.title(), r.ID, r.verdict()))
	s.row(r.Message)
	s.row(fmt.Sprintf("%s to %s. All times are UTC.", dated(r.From), dated(r.Until)))
	s.row()
	for _, f := range r.figures() {
		s.row(f.Label, f.Value, f.Detail)
	}
	for _, alarm := range r.Alarms {
		s.heading(fmt.Sprintf("ALARM (%s) at %s: %s", alarm.Kind, moment(alarm.At), alarm.Message))
	}
	for _, gap := range r.Gaps {
		s.heading("Incomplete: " + gap)
	}
	s.lanes(r)
	s.copying(r.Copying)
	s.blocks(r.Blocks)
	s.heading("Who did what")
	for _, action := range r.Actions {
		s.row("", moment(action.At), fmt.Sprintf("%s [%s] %s", action.who(), action.check(), action.deed()))
	}
	s.losses("Disks", r.Disks)
	s.losses("Data of other workloads", r.Data)
	s.losses("Members removed", r.Members)
	if len(r.Machines) > mostLanes {
		s.losses("Machines in doubt", r.doubtfulMachines())
		s.heading("--html and -o json have each machine's proof.")
	} else {
		s.losses("Machines", r.Machines)
	}
	for _, note := range r.Notes {
		s.heading("Note: " + note)
	}
	_ = s.Flush() // into memory
	var trimmed strings.Builder
	for line := range strings.Lines(text.String()) {
		trimmed.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
	return trimmed.String()
}

type summary struct{ *tabwriter.Writer }

// row blanks control characters, since names and messages come from others and could steer the terminal.
func (s summary) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = strings.Map(func(r rune) rune {
			if !unicode.IsGraphic(r) {
				return ' '
			}
			return r
		}, cell)
	}
	fmt.Fprintln(s, strings.Join(cells, "\t"))
}

func (s summary) heading(text string) {
	s.row()
	s.row(text)
}

func (s summary) lanes(r Report) {
	single, crowd := r.crowd()
	if len(r.Lanes) > 1 {
		s.heading("Timeline")
	}
	for _, l := range single {
		if l.Kind == LaneRun {
			continue
		}
		if len(l.Steps) == 0 {
			s.row("", l.Name, r.state(l), "", "", l.Why)
			continue
		}
		step, which := slices.MaxFunc(l.Steps, func(a, b Step) int { return int(a.Length() - b.Length()) }), "longest"
		if l.span().Open {
			step, which = l.Steps[len(l.Steps)-1], "at"
		}
		s.row("", l.Name, r.state(l), moment(l.span().From), length(l.span().Length()), fmt.Sprintf("%s: %s, %s", which, step.Name.Label(), length(step.Length())))
	}
	if len(crowd) > 0 {
		s.row("", wording.Count(len(crowd), "other node")+": "+r.states(crowd))
	}
}

func (s summary) copying(c Copying) {
	if len(c.Moves) == 0 {
		return
	}
	s.heading("Bytes copied")
	for _, move := range c.Moves {
		s.row("", move.What, words(move.State), move.copied(c.about()), "planned: "+plannedBytes(move.Planned, c.about()))
	}
	for _, sentence := range c.basis() {
		s.row("", sentence)
	}
}

func (s summary) blocks(blocks []Block) {
	if len(blocks) > 0 {
		s.heading("What blocked")
	}
	for _, block := range blocks[:min(len(blocks), mostBlocks)] {
		s.row("", length(time.Duration(block.Lasted)), fmt.Sprintf("%s [%s], %s", block.Blocker, block.Reason, block.when()))
	}
	if len(blocks) > mostBlocks {
		s.row("", "", fmt.Sprintf("and %d shorter ones", len(blocks)-mostBlocks))
	}
}

func (s summary) losses(heading string, list []Loss) {
	if len(list) > 0 {
		s.heading(heading)
	}
	for _, loss := range list {
		var parts []string
		for _, claim := range loss.Claims {
			parts = append(parts, claim.Name)
		}
		subject := loss.Subject
		if loss.BrokerID != nil {
			subject += fmt.Sprintf(", id %d,", *loss.BrokerID)
		}
		if loss.Node != "" {
			subject += " on " + loss.Node
		}
		if len(parts) > 0 {
			subject += " (" + wording.Enumerate(parts) + ")"
		}
		s.row("", moment(loss.At), subject+": "+words(loss.Fate))
		for _, remark := range loss.remarks() {
			s.row("", "", "  "+remark)
		}
	}
}
