package activities

import (
	"slices"
	"strings"
	"time"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/upgrade"
)

// This file decides when an unfinished activity reports to its workflow. Each report adds events to the history.

const (
	// freeReports is how many times a step may report before its reports are spaced out.
	freeReports = 30
	// rewordAfter is how long a step waits before it reports a blocker of which only the message has changed. Some
	// messages contain a figure that never stops changing, so a step spends at most half of freeReports on them.
	rewordAfter = 5 * time.Minute
)

// shouldReport decides whether an unfinished activity returns to its workflow with the current wait. elapsed is how
// long the activity has run.
func shouldReport(call Call, wait upgrade.Wait, alwaysReported bool, elapsed time.Duration) bool {
	last := call.LastReport
	hasNewWait := alwaysReported && wait.WaitingFor != last.WaitingFor
	isReworded := elapsed >= rewordAfter && call.ReportCount < freeReports/2 && !slices.Equal(last.Blockers, wait.Blockers)
	return (hasNewWait || isReworded || isNews(last, wait)) && elapsed >= minReportInterval(call.ReportCount)
}

// isNews reports whether the set of blockers has changed, or a move has advanced by another tenth.
func isNews(last, now upgrade.Wait) bool {
	tenths := func(p *upgrade.Progress) int {
		if p == nil {
			return -1
		}
		return min(9, p.Percent()/10)
	}
	return keyOf(last.Blockers) != keyOf(now.Blockers) || tenths(now.Progress) > tenths(last.Progress)
}

// minReportInterval keeps a step that flaps for days from filling the history. Its heartbeats still show the current
// wait.
func minReportInterval(reportCount int) time.Duration {
	return min(time.Hour, time.Duration(max(0, reportCount-freeReports))*time.Minute)
}

// keyOf identifies a set of blockers by their reasons and subjects, and ignores their wording.
func keyOf(blockers []upgrade.Blocker) string {
	keys := lists.Map(blockers, func(blocker upgrade.Blocker) string { return string(blocker.Reason) + " " + blocker.Subject })
	slices.Sort(keys)
	return strings.Join(keys, ",")
}
