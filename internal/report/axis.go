package report

import (
	"slices"
	"time"
)

const (
	// A period in which nothing begins or ends is folded if it would take more than this share of the unfolded width.
	foldAbove    = 0.25
	shortestFold = time.Minute
	// The following widths are in percent of the whole axis.
	foldWidth, allFoldsWidth = 9.0, 45.0
	tickSpacing              = 11.0
)

// axis maps the time of a run onto a width of 100. It is linear except for its folds, which are long uneventful periods
// drawn at a fixed width. Without folds, a move that takes a day would leave no room for any other step.
type axis struct {
	Span
	folds []Span
	// perFold is the width of one fold, and perSecond is the width of one second outside the folds.
	perFold, perSecond float64
}

// newAxis builds the axis for a run, given the times at which anything began or ended.
func newAxis(whole Span, moments []time.Time) axis {
	moments = slices.DeleteFunc(append(moments, whole.From, whole.Until), func(t time.Time) bool { return t.Before(whole.From) || t.After(whole.Until) })
	slices.SortFunc(moments, time.Time.Compare)
	var stretches []Span
	for i := 1; i < len(moments); i++ {
		stretches = append(stretches, Span{From: moments[i-1], Until: moments[i]})
	}
	slices.SortStableFunc(stretches, func(a, b Span) int { return int(b.Length() - a.Length()) })
	a, unfolded := axis{Span: whole}, whole.Length()
	for _, stretch := range stretches {
		if stretch.Length() < shortestFold || stretch.Length() == unfolded || stretch.Length().Seconds() <= foldAbove*unfolded.Seconds() {
			break
		}
		a.folds, unfolded = append(a.folds, stretch), unfolded-stretch.Length()
	}
	slices.SortFunc(a.folds, func(a, b Span) int { return a.From.Compare(b.From) })
	a.perFold = min(foldWidth, allFoldsWidth/float64(max(1, len(a.folds))))
	a.perSecond = (100 - a.perFold*float64(len(a.folds))) / max(unfolded, time.Millisecond).Seconds()
	return a
}

// position returns where a time lies on the axis, from 0 to 100.
func (a axis) position(t time.Time) float64 {
	x, unfolded := 0.0, t.Sub(a.From)
	for _, fold := range a.folds {
		within := min(fold.Length(), max(0, t.Sub(fold.From)))
		x, unfolded = x+a.perFold*within.Seconds()/fold.Length().Seconds(), unfolded-within
	}
	return min(100, max(0, x+a.perSecond*unfolded.Seconds()))
}

type tick struct {
	X         float64
	Time, Day string
}

var tickSteps = []time.Duration{
	time.Second, 2 * time.Second, 5 * time.Second, 10 * time.Second, 15 * time.Second, 30 * time.Second,
	time.Minute, 2 * time.Minute, 5 * time.Minute, 10 * time.Minute, 15 * time.Minute, 30 * time.Minute,
	time.Hour, 2 * time.Hour, 3 * time.Hour, 6 * time.Hour, 12 * time.Hour, 24 * time.Hour,
}

// ticks returns labels at round times outside the folds. The first tick of each day also shows the date.
func (a axis) ticks() (ticks []tick) {
	step, layout := tickSteps[len(tickSteps)-1], "15:04"
	if i := slices.IndexFunc(tickSteps, func(step time.Duration) bool { return step.Seconds()*a.perSecond >= tickSpacing }); i >= 0 {
		step = tickSteps[i]
	}
	if step < time.Minute {
		layout = time.TimeOnly
	}
	day := ""
	for t := a.From.Truncate(step).Add(step); t.Before(a.Until); t = t.Add(step) {
		if i := slices.IndexFunc(a.folds, func(fold Span) bool { return t.After(fold.From) && t.Before(fold.Until) }); i >= 0 {
			t = a.folds[i].Until.Truncate(step)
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
