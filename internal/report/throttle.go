package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// Throttling is how the limit on copying changed in one cluster.
type Throttling struct {
	Cluster string `json:"cluster"`
	// Periods are in order, and do not overlap. Between two periods nothing was copied, or nothing was recorded.
	Periods []ThrottlePeriod `json:"periods"`
}

// ThrottlePeriod is the time from one sample of the throttle to the next. Its fields mean the same as those of
// upgrade.Progress.
type ThrottlePeriod struct {
	Span
	Throttle     upgrade.Bytes         `json:"throttle,omitempty"`
	Cause        upgrade.ThrottleCause `json:"cause"`
	ResponseTime upgrade.Duration      `json:"responseTime,omitempty"`
	// Reason may be empty if the period before has the same cause.
	Reason string `json:"reason,omitempty"`
}

// maxSampleGap is the longest time after the end of one activity that still counts as part of the same move. The next
// activity of a move needs a moment to take its first sample.
const maxSampleGap = 10 * time.Second

// throttlingOf merges the samples in the activities' results, by cluster. Activities that ran at the same time have
// sampled the same throttle.
func throttlingOf(calls []*activityCall) (clusters []Throttling) {
	byCluster := map[string][]ThrottlePeriod{}
	for _, c := range calls {
		for _, s := range c.throttle.Samples {
			// The worker's clock may be ahead of Temporal's.
			span := Span{From: s.At.UTC(), Until: later(c.Until, s.At.UTC())}
			byCluster[c.throttle.Cluster] = append(byCluster[c.throttle.Cluster], ThrottlePeriod{span, s.Throttle, s.Cause, s.ResponseTime, s.Reason})
		}
	}
	for _, cluster := range slices.Sorted(maps.Keys(byCluster)) {
		periods := byCluster[cluster]
		slices.SortStableFunc(periods, func(a, b ThrottlePeriod) int { return a.From.Compare(b.From) })
		var watchedUntil time.Time
		for i := range periods {
			watchedUntil = later(watchedUntil, periods[i].Until)
			periods[i].Until = watchedUntil
			if i+1 < len(periods) && periods[i+1].From.Sub(watchedUntil) <= maxSampleGap {
				periods[i].Until = periods[i+1].From
			}
		}
		clusters = append(clusters, Throttling{cluster, periods})
	}
	return clusters
}

// stretch is a series of periods that have the same cause, with no gap between them.
type stretch struct {
	Span
	Cause  upgrade.ThrottleCause
	Reason string
	// before is the limit just before the stretch, and last is the limit at its end. Zero means no limit, or none known.
	before, last upgrade.Bytes
}

func (t Throttling) stretches() (stretches []stretch) {
	for _, period := range t.Periods {
		next := stretch{Span: period.Span, Cause: period.Cause, Reason: period.Reason, last: period.Throttle}
		if n := len(stretches) - 1; n >= 0 && stretches[n].Until.Equal(period.From) {
			if previous := &stretches[n]; previous.Cause == period.Cause {
				previous.Until, previous.last, previous.Reason = period.Until, period.Throttle, cmp.Or(previous.Reason, period.Reason)
				continue
			}
			next.before = stretches[n].last
		}
		stretches = append(stretches, next)
	}
	return stretches
}

// describeLimit says where the stretch took the limit.
func (s stretch) describeLimit() string {
	switch {
	case s.last == 0 && s.Cause == upgrade.ThrottleFixed:
		return "a hidden limit"
	case s.last == 0:
		return "no limit"
	case s.before == 0 || s.before == s.last:
		return formatRate(s.last)
	}
	return s.before.String() + "/s to " + formatRate(s.last)
}

func formatRate(rate upgrade.Bytes) string { return rate.String() + "/s" }

// maxShownChanges is how many changes of the throttle the text and the page list for each cluster. A run of days has
// thousands. If there are more, at most maxShownOfCause have the same cause.
const maxShownChanges, maxShownOfCause = 12, 4

// causesByImportance starts with the causes that a reader most needs to know about.
var causesByImportance = []upgrade.ThrottleCause{
	upgrade.ThrottleFloor, upgrade.ThrottleLifted, upgrade.ThrottleLowered, upgrade.ThrottleCeiling, upgrade.ThrottleFixed,
	upgrade.ThrottleRaised, upgrade.ThrottleStarting,
}

// notableChanges returns at most maxShownChanges stretches, in order of time, and the number of the others. It takes
// the most notable stretch of each cause, and then further stretches of the three most important causes in turn. The
// deepest cuts are the most notable, and for any other cause the longest stretches.
func (t Throttling) notableChanges() (shown []stretch, omitted int) {
	all := t.stretches()
	if len(all) <= maxShownChanges {
		return all, 0
	}
	weight := func(s stretch) float64 {
		if s.Cause == upgrade.ThrottleLowered {
			return float64(s.before - s.last)
		}
		return s.Length().Seconds()
	}
	ranked := slices.SortedStableFunc(slices.Values(all), func(a, b stretch) int { return cmp.Compare(weight(b), weight(a)) })
	for rank := range maxShownOfCause {
		for i, cause := range causesByImportance {
			if ofCause := lists.Filter(ranked, func(s stretch) bool { return s.Cause == cause }); rank < len(ofCause) && (rank == 0 || i < 3) {
				shown = append(shown, ofCause[rank])
			}
		}
	}
	shown = shown[:min(len(shown), maxShownChanges)]
	slices.SortFunc(shown, func(a, b stretch) int { return a.From.Compare(b.From) })
	return shown, len(all) - len(shown)
}

func (t Throttling) countCuts() (cuts int) {
	for i := 1; i < len(t.Periods); i++ {
		period := t.Periods[i]
		if (period.Cause == upgrade.ThrottleLowered || period.Cause == upgrade.ThrottleFloor) && period.Throttle < t.Periods[i-1].Throttle {
			cuts++
		}
	}
	return cuts
}

func (t Throttling) timeAt(cause upgrade.ThrottleCause) (total time.Duration) {
	for _, period := range t.Periods {
		if period.Cause == cause {
			total += period.Length()
		}
	}
	return total
}

// summary returns a few sentences about the whole run.
func (t Throttling) summary() (sentences []string) {
	if limits := spreadOf(t.Periods, func(p ThrottlePeriod) upgrade.Bytes { return p.Throttle }); limits.highest > 0 {
		sentences = append(sentences, "The limit for each broker was "+limits.describe(formatRate)+".")
	}
	if times := spreadOf(t.Periods, func(p ThrottlePeriod) upgrade.Duration { return p.ResponseTime }); times.highest > 0 {
		sentences = append(sentences, "The latency that Decant saw on the slowest broker was "+times.describe(upgrade.DescribeResponseTime)+".")
	}
	if cuts := t.countCuts(); cuts > 0 {
		sentences = append(sentences, "The samples show that Decant lowered the limit "+wording.Count(cuts, "time")+".")
	}
	for _, part := range []struct {
		cause upgrade.ThrottleCause
		text  string
	}{
		{upgrade.ThrottleCeiling, "The limit was at the cluster's own throttle for %s."},
		{upgrade.ThrottleFloor, "The limit was at its floor for %s."},
		{upgrade.ThrottleLifted, "The limit was lifted for %s."},
	} {
		if total := t.timeAt(part.cause); total > 0 {
			sentences = append(sentences, fmt.Sprintf(part.text, formatDuration(total)))
		}
	}
	return sentences
}

// floorWarning returns "" if the throttle was never at its floor.
func (t Throttling) floorWarning() string {
	if t.timeAt(upgrade.ThrottleFloor) == 0 {
		return ""
	}
	return fmt.Sprintf("For %s, no rate suited both the clients of %s and the move. Either clients were slow, or the cluster's own throttle "+
		"was too low for the move to catch up with their writes.", formatDuration(t.timeAt(upgrade.ThrottleFloor)), t.Cluster)
}

// spread describes the values that a figure had. Each value counts towards the median for as long as it lasted.
type spread[T ~int64] struct{ lowest, median, highest T }

// spreadOf ignores the periods in which the value is zero, which means unknown.
func spreadOf[T ~int64](periods []ThrottlePeriod, value func(ThrottlePeriod) T) (s spread[T]) {
	periods = lists.Filter(periods, func(p ThrottlePeriod) bool { return value(p) > 0 })
	slices.SortFunc(periods, func(a, b ThrottlePeriod) int { return cmp.Compare(value(a), value(b)) })
	var whole, below time.Duration
	for _, period := range periods {
		whole += period.Length()
	}
	for _, period := range periods {
		if below <= whole/2 {
			s.median = value(period)
		}
		s.lowest, s.highest, below = cmp.Or(s.lowest, value(period)), value(period), below+period.Length()
	}
	return s
}

func (s spread[T]) describe(format func(T) string) string {
	if s.lowest == s.highest {
		return format(s.lowest)
	}
	return fmt.Sprintf("between %s and %s, with a median of %s", format(s.lowest), format(s.highest), format(s.median))
}
