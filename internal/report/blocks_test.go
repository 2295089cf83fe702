package report

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/upgrade"
)

func TestBlockersAreTimedOnceHoweverTheyOverlap(t *testing.T) {
	gate, reworded := upgrade.Blocker{Reason: upgrade.ReasonGate, Subject: "gate pages", Message: "one alert"}, upgrade.Blocker{Reason: upgrade.ReasonGate, Subject: "gate pages", Message: "two alerts"}
	budget := upgrade.Blocker{Reason: upgrade.ReasonEviction, Subject: "web"}
	heard := func(at int, node string, blockers ...upgrade.Blocker) entry {
		return entry{Task: upgrade.Task{Name: node, Wait: upgrade.Wait{Blockers: blockers}}, key: node, at: second(at)}
	}
	blocks := blocksOf(&board{span: during(0, 100), heard: []entry{
		heard(10, "a", gate), heard(20, "b", gate, gate), heard(25, "a", reworded, budget), heard(30, "a"), heard(40, "b"), heard(90, "a", budget),
	}}, nil)

	stands := Span{From: second(90), Until: second(100), Open: true}
	assert.Equal(t, []Block{
		{reworded, upgrade.Duration(30 * time.Second), []Episode{{"a", during(10, 30)}, {"b", during(20, 40)}}},
		{budget, upgrade.Duration(15 * time.Second), []Episode{{"a", during(25, 30)}, {"a", stands}}},
	}, blocks)
	assert.EqualValues(t, 40*time.Second, blockedTime(blocks))
}

func TestEveryBlockerThatAStepReturnedIsInTheReport(t *testing.T) {
	found := 0
	everyRun(t, func(t *testing.T, r record) {
		report := r.report()
		for _, c := range readCalls(r.collect(), &decoder{}, midnight) {
			// What a step is scheduled again with has stood for a while. The watches beside the work block nothing.
			for _, blocker := range c.seen.Blockers {
				if c.isOwn() || slices.ContainsFunc(report.Lanes, func(l Lane) bool { return l.Name == c.task }) {
					found++
					assert.True(t, slices.ContainsFunc(report.Blocks, func(b Block) bool { return b.Reason == blocker.Reason && b.Subject == blocker.Subject }), blocker)
				}
			}
		}
	})
	assert.Positive(t, found)
}

func TestABlockerThatStandsCountsUpToNow(t *testing.T) {
	r := saved(t, "in-flight-blocked")
	before := r.report()
	report := r.reportAt(before.Until.Add(time.Hour))
	require.Equal(t, upgrade.PhaseBlocked, report.Outcome)
	assert.Equal(t, before.Blocked+upgrade.Duration(time.Hour), report.Blocked)
	assert.Contains(t, report.Message, report.Blocks[0].Message)
	assert.Contains(t, report.Text(), "not cleared")
}
