package report

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/upgrade"
)

// plotColumns is the width of a plot's SVG. All the samples that fall into one column are drawn as one vertical line,
// so a plot has a bounded size and loses no peak.
const plotColumns = 1000

// minGapShare is the share of a plot's time above which a gap is folded. A fold is about that wide.
const minGapShare = 0.1

// throttleSection is what the HTML page shows of one cluster's throttle. Its plots share a time axis, which covers only
// the copying and folds the long gaps in it.
type throttleSection struct {
	Cluster string
	Summary []string
	Ticks   []tick
	Folds   []bar
	// Marks show where the limit was lowered, at its floor or lifted.
	Marks   []bar
	Plots   []plot
	Changes []stretch
	Omitted int
}

// plot is one figure over time. Line and Area are SVG paths, in a box that is plotColumns wide and 100 high.
type plot struct {
	Class, Title, Line, Area string
	Levels                   []level
}

// level is a labelled horizontal line. Y is in percent from the bottom.
type level struct {
	Y     float64
	Label string
}

func (t Throttling) section() throttleSection {
	var gaps []Span
	for i := 1; i < len(t.Periods); i++ {
		gaps = append(gaps, Span{From: t.Periods[i-1].Until, Until: t.Periods[i].From})
	}
	a := foldedAxis(Span{From: t.Periods[0].From, Until: t.Periods[len(t.Periods)-1].Until}, gaps, minGapShare)
	section := throttleSection{Cluster: t.Cluster, Summary: t.summary(), Ticks: a.ticks(), Folds: a.foldBars(), Marks: t.marks(a)}
	section.Changes, section.Omitted = t.notableChanges()

	limit := func(p ThrottlePeriod) upgrade.Bytes { return p.Throttle }
	if limits := spreadOf(t.Periods, limit); limits.highest > 0 {
		levels, height := rateScale(limits.highest)
		line, area := drawSteps(a, t.Periods, limit, height)
		section.Plots = append(section.Plots, plot{"rate", "Limit for each broker", line, area, levels})
	}
	responseTime := func(p ThrottlePeriod) upgrade.Duration { return p.ResponseTime }
	if times := spreadOf(t.Periods, responseTime); times.highest > 0 {
		levels, height := responseTimeScale(times.lowest, times.highest)
		line, _ := drawSteps(a, withHeldResponseTimes(t.Periods), responseTime, height)
		section.Plots = append(section.Plots, plot{"latency", "Latency that Decant saw on the slowest broker, on a logarithmic scale", line, "", levels})
	}
	return section
}

// withHeldResponseTimes fills in a response time that is missing only briefly, as it is when an activity has just begun.
func withHeldResponseTimes(periods []ThrottlePeriod) []ThrottlePeriod {
	held := slices.Clone(periods)
	var measured ThrottlePeriod
	for i, period := range periods {
		if period.ResponseTime > 0 {
			measured = period
		} else if period.Until.Sub(measured.Until) <= maxSampleGap {
			held[i].ResponseTime = measured.ResponseTime
		}
	}
	return held
}

// marks leaves out a mark that the last mark of the same cause would hide.
func (t Throttling) marks(a axis) (marks []bar) {
	drawnUntil := map[upgrade.ThrottleCause]float64{upgrade.ThrottleLowered: -1, upgrade.ThrottleFloor: -1, upgrade.ThrottleLifted: -1}
	for _, s := range t.stretches() {
		mark := a.bar(s.Span, appearance{class: string(s.Cause)}, strings.TrimSuffix(fmt.Sprintf("%s, %s: %s", s.Cause, s.describeLimit(), s.Reason), ": "))
		if s.Cause == upgrade.ThrottleLowered {
			mark.Width = minBarWidth
		}
		if until, isMarked := drawnUntil[s.Cause]; isMarked && mark.X+mark.Width >= until+minBarWidth {
			marks, drawnUntil[s.Cause] = append(marks, mark), mark.X+mark.Width
		}
	}
	return marks
}

// rateScale returns a linear scale from zero, with at most five round steps.
func rateScale(highest upgrade.Bytes) (levels []level, height func(upgrade.Bytes) float64) {
	unit := math.Pow(1024, math.Floor(math.Log2(float64(highest))/10))
	steps := []float64{0.5, 1, 2, 5, 10, 20, 50, 100, 256}
	step := unit * steps[slices.IndexFunc(steps, func(step float64) bool { return 5*step*unit >= float64(highest) })]
	count := math.Ceil(float64(highest) / step)
	for i := 0.0; i <= count; i++ {
		levels = append(levels, level{100 * i / count, formatRate(upgrade.Bytes(i * step))})
	}
	levels[0].Label = "0"
	return levels, func(rate upgrade.Bytes) float64 { return 100 * float64(rate) / (count * step) }
}

// responseTimeScale returns a logarithmic scale, because one timeout would flatten everything else on a linear scale.
func responseTimeScale(lowest, highest upgrade.Duration) (levels []level, height func(upgrade.Duration) float64) {
	var round []upgrade.Duration
	for decade := upgrade.Duration(100 * time.Microsecond); decade <= upgrade.Duration(100*time.Second); decade *= 10 {
		if round = append(round, decade); highest/lowest < 20 {
			round = append(round, 2*decade, 5*decade)
		}
	}
	first := max(0, len(lists.Filter(round, func(d upgrade.Duration) bool { return d < lowest }))-1)
	last := min(len(round)-1, len(lists.Filter(round, func(d upgrade.Duration) bool { return d <= highest })))
	first = min(first, len(round)-2)
	round = round[first : max(last, first+1)+1]
	bottom, top := math.Log(float64(round[0])), math.Log(float64(round[len(round)-1]))
	height = func(d upgrade.Duration) float64 {
		return min(100, max(0, 100*(math.Log(float64(d))-bottom)/(top-bottom)))
	}
	return lists.Map(round, func(d upgrade.Duration) level { return level{height(d), d.String()} }), height
}

// drawSteps returns a line that holds each period's value for the length of the period, and the area under that line.
// The line has a gap where no period has a value.
func drawSteps[T ~int64](a axis, periods []ThrottlePeriod, value func(ThrottlePeriod) T, height func(T) float64) (line, area string) {
	column := func(t time.Time) int { return int(math.Round(a.position(t) * plotColumns / 100)) }
	y := func(p ThrottlePeriod) float64 { return 100 - height(value(p)) }
	periods = lists.Filter(periods, func(p ThrottlePeriod) bool { return value(p) > 0 })
	var lines, areas, piece strings.Builder
	for i := 0; i < len(periods); {
		start, first := column(periods[i].From), y(periods[i])
		for end := start; i < len(periods) && column(periods[i].From) <= end; {
			x, top, bottom := column(periods[i].From), y(periods[i]), y(periods[i])
			for ; i < len(periods) && column(periods[i].From) == x; i++ {
				top, bottom = min(top, y(periods[i])), max(bottom, y(periods[i]))
			}
			if top != bottom {
				fmt.Fprintf(&piece, "V%.1fV%.1f", top, bottom)
			}
			end = max(x+1, column(periods[i-1].Until))
			fmt.Fprintf(&piece, "V%.1fH%d", y(periods[i-1]), end)
		}
		fmt.Fprintf(&lines, "M%d %.1f%s", start, first, piece.String())
		fmt.Fprintf(&areas, "M%d 100%sV100Z", start, piece.String())
		piece.Reset()
	}
	return lines.String(), areas.String()
}
