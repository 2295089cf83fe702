package report

import (
	"cmp"
	"slices"
	"time"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/upgrade"
)

// BlockerRecord describes one blocker, with its latest message, and all the periods in which it was active. The JSON
// names differ from the fields' names, because the JSON names are already released and must not change.
type BlockerRecord struct {
	upgrade.Blocker
	// Duration is the total time during which the blocker was active on at least one node or cluster, or in the root
	// workflow.
	Duration upgrade.Duration `json:"lasted"`
	Periods  []BlockedPeriod  `json:"episodes"`
}

// BlockedPeriod is a period in which a blocker was active in one task. A task is the work on one node or cluster, or
// the root workflow's own work. The released JSON calls a task a "lane".
type BlockedPeriod struct {
	Task string `json:"lane"`
	Span
}

// IsActive reports whether the blocker had not cleared by the end of the history.
func (b BlockerRecord) IsActive() bool {
	return slices.ContainsFunc(b.Periods, func(period BlockedPeriod) bool { return period.Open })
}

func (b BlockerRecord) spans() []Span {
	return lists.Map(b.Periods, func(period BlockedPeriod) Span { return period.Span })
}

func blockedTime(blockers []BlockerRecord) upgrade.Duration {
	return totalDuration(slices.Concat(lists.Map(blockers, BlockerRecord.spans)...))
}

// blockersOf lists the run's blockers, the longest-lasting first. No blocker is missed: in an upgrade of many nodes a
// child workflow delays its other updates, but it reports each change of its blockers immediately.
func blockersOf(root *rootRecord, calls []*activityCall) []BlockerRecord {
	collector := &blockerCollector{
		runEnd: root.span.Until, index: map[blockerKey]int{}, active: map[string]map[blockerKey]int{}, records: []BlockerRecord{},
	}
	for _, update := range root.updates {
		collector.observe(update.key, update.Task.Name, update.at, update.Task.Blockers)
	}
	for _, c := range calls {
		if c.isRootStep() {
			collector.observe(rootTaskName, rootTaskName, c.From, c.previousWait.Blockers)
			if !c.Open {
				collector.observe(rootTaskName, rootTaskName, c.Until, c.wait.Blockers)
			}
		}
	}
	for i := range collector.records {
		collector.records[i].Duration = totalDuration(collector.records[i].spans())
	}
	slices.SortStableFunc(collector.records, func(a, b BlockerRecord) int { return cmp.Compare(b.Duration, a.Duration) })
	return collector.records
}

// blockerKey identifies a blocker, even if its message changes.
type blockerKey struct {
	reason  upgrade.Reason
	subject string
}

type blockerCollector struct {
	records []BlockerRecord
	index   map[blockerKey]int
	// active maps a task's key to the task's active blockers, and each of those blockers to the index of its open
	// period in BlockerRecord.Periods.
	active map[string]map[blockerKey]int
	runEnd time.Time
}

// observe records that, from the time at, the task has exactly these blockers. It opens a period for each new blocker,
// and closes the period of each blocker that has cleared.
func (l *blockerCollector) observe(taskKey, task string, at time.Time, blockers []upgrade.Blocker) {
	before, current := l.active[taskKey], map[blockerKey]int{}
	for _, blocker := range blockers {
		key := blockerKey{blocker.Reason, blocker.Subject}
		if _, isDuplicate := current[key]; isDuplicate {
			continue
		}
		if _, known := l.index[key]; !known {
			l.index[key], l.records = len(l.records), append(l.records, BlockerRecord{})
		}
		record := &l.records[l.index[key]]
		period, stillActive := before[key]
		if !stillActive {
			period = len(record.Periods)
			record.Periods = append(record.Periods, BlockedPeriod{task, Span{From: at, Until: l.runEnd, Open: true}})
		}
		record.Blocker, current[key] = blocker, period
	}
	for key, i := range before {
		if _, stillActive := current[key]; !stillActive {
			period := &l.records[l.index[key]].Periods[i]
			period.Until, period.Open = at, false
		}
	}
	l.active[taskKey] = current
}
