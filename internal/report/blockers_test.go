package report

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/upgrade"
)

func TestOverlappingBlockersCountOnce(t *testing.T) {
	gate, reworded := upgrade.Blocker{Reason: upgrade.ReasonGate, Subject: "gate pages", Message: "one alert"}, upgrade.Blocker{Reason: upgrade.ReasonGate, Subject: "gate pages", Message: "two alerts"}
	pdb := upgrade.Blocker{Reason: upgrade.ReasonEviction, Subject: "web"}
	update := func(at int, node string, blockers ...upgrade.Blocker) taskUpdate {
		return taskUpdate{Task: upgrade.Task{Name: node, Wait: upgrade.Wait{Blockers: blockers}}, key: node, at: second(at)}
	}
	blockers := blockersOf(&rootRecord{span: during(0, 100), updates: []taskUpdate{
		update(10, "a", gate), update(20, "b", gate, gate), update(25, "a", reworded, pdb), update(30, "a"), update(40, "b"), update(90, "a", pdb),
	}}, nil)

	stillOpen := Span{From: second(90), Until: second(100), Open: true}
	assert.Equal(t, []BlockerRecord{
		{reworded, upgrade.Duration(30 * time.Second), []BlockedPeriod{{"a", during(10, 30)}, {"b", during(20, 40)}}},
		{pdb, upgrade.Duration(15 * time.Second), []BlockedPeriod{{"a", during(25, 30)}, {"a", stillOpen}}},
	}, blockers)
	assert.EqualValues(t, 40*time.Second, blockedTime(blockers))
}

func TestEveryBlockerThatAStepReturnedIsInTheReport(t *testing.T) {
	found := 0
	forEachRun(t, func(t *testing.T, r recording) {
		report := r.report()
		for _, c := range readActivityCalls(r.collect(), &decoder{}, midnight) {
			// A blocker that a step is rescheduled with has lasted for a while. The background watches block nothing.
			for _, blocker := range c.previousWait.Blockers {
				if c.isRootStep() || slices.ContainsFunc(report.Tasks, func(l TaskRecord) bool { return l.Name == c.task }) {
					found++
					assert.True(t, slices.ContainsFunc(report.Blockers, func(b BlockerRecord) bool { return b.Reason == blocker.Reason && b.Subject == blocker.Subject }), blocker)
				}
			}
		}
	})
	assert.Positive(t, found)
}

func TestAnActiveBlockerCountsUpToNow(t *testing.T) {
	r := openRecording(t, "in-flight-blocked")
	before := r.report()
	report := r.reportAt(before.Until.Add(time.Hour))
	require.Equal(t, upgrade.PhaseBlocked, report.Outcome)
	assert.Equal(t, before.Blocked+upgrade.Duration(time.Hour), report.Blocked)
	assert.Contains(t, report.Message, report.Blockers[0].Message)
	assert.Contains(t, report.Text(), "not cleared")
}
