package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/upgrade"
)

// minBarWidth is the least width of a bar, in percent of the time axis. The bar of a very short step is widened at the
// expense of its neighbours.
const minBarWidth = 0.45

// timeline is the layout of the HTML page's chart, which has a time axis, a row for each task (the work on a node or a
// cluster), and a bar for each step.
type timeline struct {
	Ticks []tick
	// Folds mark the long, uneventful periods that the axis draws shorter than their true length.
	Folds []bar
	Rows  []row
	// Collapsed are the uneventful nodes without brokers, which share one summary row until the reader clicks it.
	// CollapsedStates counts those nodes by state. Packed has the summary row's bars, one for each node. Nodes that
	// were in progress at the same time are on different lines of Packed.
	Collapsed       []row
	CollapsedStates string
	Packed          [][]bar
}

type row struct {
	TaskRecord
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
			blockers[period.Task] = append(blockers[period.Task], a.bar(period.Span, appearance{class: "blocked"}, "blocked by "+blocker.String()))
		}
	}
	rowOf := func(task TaskRecord) row { return r.row(a, task, blockers[task.Name]) }
	withOwnRow, collapsed := r.splitCollapsedTasks()
	t := timeline{
		Ticks: a.ticks(), Folds: a.foldBars(), Rows: lists.Map(withOwnRow, rowOf),
		Collapsed: lists.Map(collapsed, rowOf), CollapsedStates: r.describeStateCounts(collapsed), Packed: packTasks(a, collapsed),
	}
	for _, wait := range r.Waits {
		t.Rows[0].Bars = append(t.Rows[0].Bars, a.bar(wait.Span, appearance{"person", withSpaces(wait.Phase)}, withSpaces(wait.Phase)))
	}
	return t
}

func (r Report) eventTimes() (moments []time.Time) {
	for _, task := range r.Tasks {
		for _, step := range task.Steps {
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

func (a axis) foldBars() []bar {
	return lists.Map(a.folds, func(fold Span) bar {
		return a.bar(fold, appearance{label: formatDuration(fold.Length())}, "drawn shorter")
	})
}

func (r Report) row(a axis, task TaskRecord, blockers []bar) row {
	drawn := row{TaskRecord: task, Detail: strings.Join(task.Members, ", "), Status: r.describeState(task), BlockerBars: blockers}
	if len(task.Steps) > 0 && task.Kind == KindNode {
		drawn.Took = formatDuration(task.span().Length())
	}
	for _, step := range task.Steps {
		drawn.Bars = append(drawn.Bars, a.bar(step.Span, cmp.Or(appearances[step.Name], appearance{"prepare", step.Name.Label()}), step.Name.Label()))
	}
	separateBars(drawn.Bars)
	return drawn
}

// separateBars keeps the bars of a row from overlapping. It pushes bars to the right, and then pushes back the bars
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

// packTasks draws each task as one bar, on the first line that is free when the task begins.
func packTasks(a axis, tasks []TaskRecord) (lines [][]bar) {
	tasks = lists.Filter(tasks, func(task TaskRecord) bool { return len(task.Steps) > 0 })
	slices.SortStableFunc(tasks, func(a, b TaskRecord) int { return a.span().From.Compare(b.span().From) })
	var freeAt []time.Time
	for _, task := range tasks {
		line := slices.IndexFunc(freeAt, func(t time.Time) bool { return !t.After(task.span().From) })
		if line < 0 {
			line, lines, freeAt = len(lines), append(lines, nil), append(freeAt, time.Time{})
		}
		lines[line], freeAt[line] = append(lines[line], a.bar(task.span(), appearance{class: "machine"}, task.Name)), task.span().Until
	}
	return lines
}

const (
	// A period in which nothing begins or ends may be folded, that is, drawn shorter. Periods are folded longest first,
	// as long as each lasts at least minFoldDuration and is more than minFoldShare of the remaining time.
	minFoldShare    = 0.25
	minFoldDuration = time.Minute
	// The following widths are in percent of the whole axis.
	foldWidth, maxTotalFoldWidth = 9.0, 45.0
	tickSpacing                  = 11.0
)

// axis maps the times of a run to positions from 0 to 100. It is linear except for its folds, which are long uneventful
// periods drawn at a fixed width. Without folds, a replica move that takes a day would leave no room for any other
// step.
type axis struct {
	Span
	folds []Span
	// widthPerFold is the width of one fold, and widthPerSecond is the width of one second outside the folds.
	widthPerFold, widthPerSecond float64
}

// newAxis builds the axis for a run, given the times at which anything began or ended.
func newAxis(whole Span, moments []time.Time) axis {
	moments = append(moments, whole.From, whole.Until)
	moments = slices.DeleteFunc(moments, func(t time.Time) bool { return t.Before(whole.From) || t.After(whole.Until) })
	slices.SortFunc(moments, time.Time.Compare)
	var periods []Span
	for i := 1; i < len(moments); i++ {
		periods = append(periods, Span{From: moments[i-1], Until: moments[i]})
	}
	return foldedAxis(whole, periods, minFoldShare)
}

// foldedAxis builds an axis that folds those of the given periods that are more than minShare of the remaining time.
func foldedAxis(whole Span, periods []Span, minShare float64) axis {
	slices.SortStableFunc(periods, func(a, b Span) int { return cmp.Compare(b.Length(), a.Length()) })
	a, unfolded := axis{Span: whole}, whole.Length()
	for _, period := range periods {
		if period.Length() < minFoldDuration || period.Length() == unfolded || period.Length().Seconds() <= minShare*unfolded.Seconds() {
			break
		}
		a.folds, unfolded = append(a.folds, period), unfolded-period.Length()
	}
	slices.SortFunc(a.folds, func(a, b Span) int { return a.From.Compare(b.From) })
	a.widthPerFold = min(foldWidth, maxTotalFoldWidth/float64(max(1, len(a.folds))))
	a.widthPerSecond = (100 - a.widthPerFold*float64(len(a.folds))) / max(unfolded, time.Millisecond).Seconds()
	return a
}

// position returns where a time lies on the axis, from 0 to 100.
func (a axis) position(t time.Time) float64 {
	x, unfolded := 0.0, t.Sub(a.From)
	for _, fold := range a.folds {
		within := min(fold.Length(), max(0, t.Sub(fold.From)))
		x, unfolded = x+a.widthPerFold*within.Seconds()/fold.Length().Seconds(), unfolded-within
	}
	return min(100, max(0, x+a.widthPerSecond*unfolded.Seconds()))
}

type tick struct {
	X         float64
	Time, Day string
}

var tickIntervals = []time.Duration{
	time.Second, 2 * time.Second, 5 * time.Second, 10 * time.Second, 15 * time.Second, 30 * time.Second,
	time.Minute, 2 * time.Minute, 5 * time.Minute, 10 * time.Minute, 15 * time.Minute, 30 * time.Minute,
	time.Hour, 2 * time.Hour, 3 * time.Hour, 6 * time.Hour, 12 * time.Hour, 24 * time.Hour,
}

// ticks returns labels at round times outside the folds. The first tick of each day also shows the date.
func (a axis) ticks() (ticks []tick) {
	step, layout := tickIntervals[len(tickIntervals)-1], "15:04"
	if i := slices.IndexFunc(tickIntervals, func(step time.Duration) bool { return step.Seconds()*a.widthPerSecond >= tickSpacing }); i >= 0 {
		step = tickIntervals[i]
	}
	if step < time.Minute {
		layout = time.TimeOnly
	}
	day := ""
	for t := a.From.Truncate(step).Add(step); t.Before(a.Until); t = t.Add(step) {
		if fold, inFold := lists.Find(a.folds, func(fold Span) bool { return t.After(fold.From) && t.Before(fold.Until) }); inFold {
			t = fold.Until.Truncate(step)
			continue
		}
		next := tick{X: a.position(t), Time: t.Format(layout)}
		if next.X > 100-tickSpacing/2 || len(ticks) > 0 && next.X-ticks[len(ticks)-1].X < 0.9*tickSpacing {
			continue
		}
		if today := t.Format("2 Jan"); today != day {
			next.Day, day = today, today
		}
		ticks = append(ticks, next)
	}
	return ticks
}
