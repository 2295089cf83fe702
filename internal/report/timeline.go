package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/decant/decant/upgrade"
)

// minBarWidth is the least width of a bar, in percent. The bar of a shorter step takes the missing width from its
// neighbours.
const minBarWidth = 0.45

// timeline is the layout of the lanes on the time axis.
type timeline struct {
	Ticks []tick
	Folds []bar
	Rows  []row
	// Collapsed are the nodes that share one row. Packed has a bar for each of those nodes, in as many lines as there
	// were nodes in progress at once.
	Collapsed       []row
	CollapsedStates string
	Packed          [][]bar
}

type row struct {
	Lane
	Detail, Status, Took string
	Bars, BlockerBars    []bar
}

type bar struct {
	X, Width float64
	// Class is the CSS class. Label is shown inside the bar if it fits, and Title is the tooltip.
	Class, Label, Title string
}

// appearance is how a step is drawn: a CSS class and a short label. The classes differ in height and pattern as well as
// in colour.
type appearance struct{ class, label string }

var appearances = map[upgrade.Step]appearance{
	upgrade.StepAddMachine: {"prepare", "add machine"}, upgrade.StepMakeRoom: {"prepare", "make room"},
	upgrade.StepDecommission: {"copy", "decommission"}, upgrade.StepMove: {"copy", "move"}, upgrade.StepRecall: {"copy", "cancel move"},
	upgrade.StepHandBack: {"copy", "restore"}, upgrade.StepRemoveSurge: {"copy", "remove surge"},
	upgrade.StepDeleteClaims: {"delete", "delete"},
	upgrade.StepDrain:        {"machine", "drain"}, upgrade.StepStop: {"machine", "stop"}, upgrade.StepUpgradeMachine: {"machine", "machine"},
	upgrade.StepUncordon: {"machine", "uncordon"}, upgrade.StepReturnMachines: {"machine", "remove"},
	upgrade.StepWaitHealthy: {"health", "health"}, upgrade.StepTurn: {"turn", ""},
}

func (r Report) timeline() timeline {
	blockers := map[string][]bar{}
	a := newAxis(r.Span, r.eventTimes())
	for _, blocker := range r.Blockers {
		for _, period := range blocker.Periods {
			blockers[period.Lane] = append(blockers[period.Lane], a.bar(period.Span, appearance{class: "blocked"}, "blocked by "+blocker.String()))
		}
	}
	rows := func(lanes []Lane) (rows []row) {
		for _, l := range lanes {
			rows = append(rows, r.row(a, l, blockers[l.Name]))
		}
		return rows
	}
	single, collapsed := r.splitLanes()
	t := timeline{
		Ticks: a.ticks(), Rows: rows(single),
		Collapsed: rows(collapsed), CollapsedStates: r.countStates(collapsed), Packed: packLanes(a, collapsed),
	}
	for _, fold := range a.folds {
		t.Folds = append(t.Folds, a.bar(fold, appearance{label: formatDuration(fold.Length())}, "drawn shorter"))
	}
	for _, wait := range r.Waits {
		t.Rows[0].Bars = append(t.Rows[0].Bars, a.bar(wait.Span, appearance{"person", withSpaces(wait.Phase)}, withSpaces(wait.Phase)))
	}
	return t
}

func (r Report) eventTimes() (moments []time.Time) {
	for _, l := range r.Lanes {
		for _, step := range l.Steps {
			moments = append(moments, step.From, step.Until)
		}
	}
	for _, blocker := range r.Blockers {
		for _, period := range blocker.Periods {
			moments = append(moments, period.From, period.Until)
		}
	}
	for _, wait := range r.Waits {
		moments = append(moments, wait.From, wait.Until)
	}
	return moments
}

func (a axis) bar(span Span, drawn appearance, title string) bar {
	x := min(a.position(span.From), 100-minBarWidth)
	return bar{
		X: x, Width: max(minBarWidth, a.position(span.Until)-x), Class: drawn.class, Label: drawn.label,
		Title: fmt.Sprintf("%s: %s, from %s", title, formatDuration(span.Length()), formatDayAndTime(span.From)),
	}
}

func (r Report) row(a axis, l Lane, blockers []bar) row {
	drawn := row{Lane: l, Detail: strings.Join(l.Members, ", "), Status: r.describeState(l), BlockerBars: blockers}
	if len(l.Steps) > 0 && l.Kind == LaneNode {
		drawn.Took = formatDuration(l.span().Length())
	}
	for _, step := range l.Steps {
		drawn.Bars = append(drawn.Bars, a.bar(step.Span, cmp.Or(appearances[step.Name], appearance{"prepare", step.Name.Label()}), step.Name.Label()))
	}
	separateBars(drawn.Bars)
	return drawn
}

// separateBars keeps the bars of a lane from overlapping. It pushes bars to the right, and then pushes back the bars
// that overflow the right edge.
func separateBars(bars []bar) {
	edge := 0.0
	for i := range bars {
		b := &bars[i]
		end := b.X + b.Width
		b.X = max(b.X, edge)
		b.Width = max(minBarWidth, end-b.X)
		edge = b.X + b.Width
	}
	edge = 100
	for i := range slices.Backward(bars) {
		b := &bars[i]
		end := min(edge, b.X+b.Width)
		b.X = max(0, min(b.X, end-minBarWidth))
		b.Width, edge = max(0, end-b.X), b.X
	}
}

// packLanes draws each lane as one bar, on the first line that is free when the lane begins.
func packLanes(a axis, lanes []Lane) (lines [][]bar) {
	lanes = slices.DeleteFunc(slices.Clone(lanes), func(l Lane) bool { return len(l.Steps) == 0 })
	slices.SortStableFunc(lanes, func(a, b Lane) int { return a.span().From.Compare(b.span().From) })
	var freeAt []time.Time
	for _, l := range lanes {
		line := slices.IndexFunc(freeAt, func(t time.Time) bool { return !t.After(l.span().From) })
		if line < 0 {
			line, lines, freeAt = len(lines), append(lines, nil), append(freeAt, time.Time{})
		}
		lines[line], freeAt[line] = append(lines[line], a.bar(l.span(), appearance{class: "machine"}, l.Name)), l.span().Until
	}
	return lines
}
