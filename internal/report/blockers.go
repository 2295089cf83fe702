package report

import (
	"cmp"
	"slices"
	"time"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/upgrade"
)

// BlockerRecord describes one blocker, in its latest wording, and all the periods in which it was active.
type BlockerRecord struct {
	upgrade.Blocker
	// Duration is the total time during which at least one task had the blocker. The JSON names are the released names.
	Duration upgrade.Duration `json:"lasted"`
	Periods  []BlockedPeriod  `json:"episodes"`
}

// BlockedPeriod is a period in which one task had a blocker. "lane" is the released JSON name for a task.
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

// blockersOf lists the run's blockers, the longest first. The list is complete even for a large pool, because a child
// workflow reports each change of its blockers immediately.
func blockersOf(root *rootRecord, calls []*activityCall) []BlockerRecord {
	log := &blockerLog{end: root.span.Until, index: map[blockerKey]int{}, active: map[string]map[blockerKey]int{}, records: []BlockerRecord{}}
	for _, update := range root.updates {
		log.observe(update.key, update.Task.Name, update.at, update.Task.Blockers)
	}
	for _, c := range calls {
		if c.isRootStep() {
			log.observe(rootTask, rootTask, c.From, c.previousWait.Blockers)
			if !c.Open {
				log.observe(rootTask, rootTask, c.Until, c.wait.Blockers)
			}
		}
	}
	for i := range log.records {
		log.records[i].Duration = totalDuration(log.records[i].spans())
	}
	slices.SortStableFunc(log.records, func(a, b BlockerRecord) int { return cmp.Compare(b.Duration, a.Duration) })
	return log.records
}

// blockerKey identifies a blocker regardless of its wording.
type blockerKey struct {
	reason  upgrade.Reason
	subject string
}

type blockerLog struct {
	records []BlockerRecord
	index   map[blockerKey]int
	// active has, for each task, its active blockers and the index of each blocker's open period.
	active map[string]map[blockerKey]int
	end    time.Time
}

// observe records the complete list of a task's blockers from the given time on.
func (l *blockerLog) observe(taskKey, task string, at time.Time, blockers []upgrade.Blocker) {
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
			record.Periods = append(record.Periods, BlockedPeriod{task, Span{From: at, Until: l.end, Open: true}})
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
