package report

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

func TestEveryStringIsEscaped(t *testing.T) {
	const hostile = "\"'><b id=odd>\x1b[2J\u202e"
	loss := []Loss{{Subject: hostile, Node: hostile, PVCs: []model.PVC{{Name: hostile, UID: hostile}}, Result: ResultDeleted, Proof: &upgrade.Proof{Evidence: hostile}, ProofFailures: 1, LastProofFailure: hostile}}
	r := Report{
		ID: hostile, RunID: hostile, Outcome: hostile, Message: hostile, Request: upgrade.Request{Selector: hostile}, Span: during(0, 9),
		Tasks:        []TaskRecord{{Name: hostile, Kind: KindNode, State: hostile, Why: hostile, Members: []string{hostile}, NewMachine: hostile, Steps: []Step{{Name: hostile, Span: during(0, 9)}}}},
		Copying:      Copying{Moves: []Move{{What: hostile, Node: hostile}}},
		Blockers:     []BlockerRecord{{Blocker: upgrade.Blocker{Reason: hostile, Subject: hostile, Message: hostile, Fix: hostile}, Periods: []BlockedPeriod{{hostile, Span{Open: true}}}}},
		Actions:      []Action{{Action: upgrade.SignalRebuild, By: hostile, Node: hostile, Reason: hostile}},
		Throttles:    []Throttling{{hostile, []ThrottlePeriod{{during(0, 5), 1, hostile, 1, hostile}, {during(5, 9), 1, upgrade.ThrottleFloor, 1, hostile}}}},
		PlanNotes:    []string{hostile},
		DeletedDisks: loss, Machines: loss, RemovedMembers: loss, Alarms: []upgrade.Alarm{{Kind: hostile, Message: hostile}}, Notes: []string{hostile}, Gaps: []string{hostile},
	}
	page := pageOf(t, r)
	assert.Contains(t, page, "&lt;b id=odd&gt;")
	assert.NotContains(t, page, "<b id=odd")
	assert.NotContains(t, r.Text(), "\x1b")
	assert.NotContains(t, r.Text(), "\u202e")
}

func TestAPageLoadsNothing(t *testing.T) {
	outside := regexp.MustCompile(`<script|<link rel="s|src=|url\(|@import|href="[^d]|ZgotmplZ|NaN|Inf%|<no value>|%!`)
	forEachRun(t, func(t *testing.T, r recording) { assert.Empty(t, outside.FindString(pageOf(t, r.report()))) })
}

func TestALargePoolIsCollapsed(t *testing.T) {
	report := openRecording(t, "plain-pool").report()
	assert.Less(t, strings.Count(report.Text(), "\n"), 40)
	drawn, bars := report.timeline(), 0
	for _, line := range drawn.Packed {
		bars += len(line)
	}
	assert.Greater(t, len(drawn.Collapsed), upgrade.LargePool)
	assert.Equal(t, len(drawn.Collapsed), bars)
	assert.Less(t, len(drawn.Packed), bars)
}

// Three moves of twenty hours, each between steps that take a second or some minutes.
func TestLongWaitsLeaveRoomForShortSteps(t *testing.T) {
	r, now := Report{}, 0
	for range 3 {
		task := TaskRecord{Kind: KindNode}
		for _, seconds := range []int{1, 180, 1, 20 * 3600, 20, 300, 1, 60} {
			task.Steps, now = append(task.Steps, Step{Span: during(now, now+seconds)}), now+seconds
		}
		r.Tasks = append(r.Tasks, task)
	}
	r.Span = during(0, now)
	drawn := r.timeline()
	require.Len(t, drawn.Folds, 3)
	assert.Equal(t, "20h 00m", drawn.Folds[0].Label)
	for _, row := range drawn.Rows {
		edge := 0.0
		for _, bar := range row.Bars {
			assert.GreaterOrEqual(t, bar.X, edge-1e-9, "it hides its neighbour")
			assert.GreaterOrEqual(t, bar.Width, minBarWidth-1e-9)
			edge = bar.X + bar.Width
		}
		assert.LessOrEqual(t, edge, 100+1e-9)
		assert.Greater(t, row.Bars[5].Width, 10.0, "five minutes")
	}
	require.NotEmpty(t, drawn.Ticks)
	assert.Equal(t, "1 Mar", drawn.Ticks[0].Day)
	for _, tick := range drawn.Ticks {
		for _, fold := range drawn.Folds {
			assert.False(t, tick.X > fold.X+1e-9 && tick.X < fold.X+fold.Width-1e-9, "a tick within a fold")
		}
	}
}

func TestAnEvenRunIsNotFolded(t *testing.T) {
	a := newAxis(during(0, 1000), []time.Time{second(200), second(400), second(600), second(800)})
	assert.Empty(t, a.folds)
	assert.InDelta(t, 25, a.position(second(250)), 1e-9)
}

func TestFormatDuration(t *testing.T) {
	for text, want := range map[string]string{"40ms": "0.0s", "2.34s": "2.3s", "59.7s": "1m 00s", "59m59.7s": "1h 00m", "26h4m40s": "26h 05m", "75h": "3d 3h"} {
		d, err := time.ParseDuration(text)
		require.NoError(t, err)
		assert.Equal(t, want, formatDuration(d))
	}
}
