package report

import (
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	enumspb "go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"

	"github.com/decant/decant/upgrade"
)

// lastStatus returns the run's final status, or nil if it has none.
func (r recording) lastStatus() *upgrade.Status {
	return readRoot(r.collect().root, &decoder{}, time.Time{}).status
}

// The report derives from events what the workflow knew directly, so the final status is an independent check of the
// report.
func TestAReportAgreesWithTheLastStatus(t *testing.T) {
	compared := 0
	forEachRun(t, func(t *testing.T, r recording) {
		status, report := r.lastStatus(), r.report()
		if status == nil {
			assert.False(t, report.Outcome.Ended(), "it ended as %s with no status", report.Outcome)
			return
		}
		compared++
		assert.Equal(t, status.Phase, report.Outcome)
		assert.Equal(t, status.Message, report.Message)
		assert.Equal(t, []int{status.Summary().NodesDone, status.Summary().NodesTotal}, []int{report.NodesDone, report.NodesTotal})
		assert.Subset(t, report.Notes, status.Notes)
		assert.Empty(t, report.Gaps)
		assert.False(t, slices.ContainsFunc(report.Blockers, BlockerRecord.IsActive))

		last := map[string]upgrade.TaskState{}
		for _, node := range status.Nodes {
			last[node.Name] = node.State
		}
		for name, state := range last {
			assert.Equal(t, state, taskOf(t, report, name).State, name)
		}
		var recorded, effective []string
		for _, action := range status.Actions {
			recorded = append(recorded, action.Action)
		}
		for _, action := range report.Actions {
			if !action.Ignored && action.Action != ActionCancel {
				effective = append(effective, action.Action)
			}
		}
		assert.Equal(t, recorded, effective)
	})
	assert.Positive(t, compared)
}

func TestAnyMomentOfAnyRunHasAReport(t *testing.T) {
	const moments = 4
	forEachRun(t, func(t *testing.T, r recording) {
		whole := r.report()
		for i := range moments {
			moment := whole.From.Add(whole.Length() * time.Duration(i) / moments)
			report := r.until(moment).reportAt(moment)
			require.True(t, report.Open)
			assert.False(t, report.Outcome.Ended())
			assert.LessOrEqual(t, countLosses(report.DeletedDisks).tookEffect, countLosses(whole.DeletedDisks).tookEffect)
			assert.LessOrEqual(t, time.Duration(report.Blocked), report.Length())
			assert.Contains(t, report.Text(), "Running for")
			assert.Contains(t, pageOf(t, report), "when this report was made")
		}
	})
}

func TestARunThatNoWorkerHasSeen(t *testing.T) {
	r := openRecording(t, "abort-before")
	started := timeOf(r.rootHistory()[0])
	report := r.modified(func(h history) history { return h[:2] }).reportAt(started.Add(time.Hour))
	assert.Equal(t, upgrade.PhaseRunning, report.Outcome)
	assert.Equal(t, "no worker has started the run yet", report.Message)
	assert.Equal(t, time.Hour, report.Length())
}

func TestATerminatedOrTimedOutRun(t *testing.T) {
	r := openRecording(t, "move-with-surge")
	moving := r.calls("AwaitEmpty")[0]
	timeout := &historypb.HistoryEvent{EventType: enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_TIMED_OUT}
	for outcome, ending := range map[upgrade.Phase]*historypb.HistoryEvent{Terminated: termination, TimedOut: timeout} {
		report := r.endedAt(moving.From, ending).reportAt(moving.From.Add(time.Hour))
		assert.Equal(t, outcome, report.Outcome)
		assert.Contains(t, report.Message, "decant cleanup")
		assert.Equal(t, Span{From: timeOf(r.rootHistory()[0]), Until: moving.From}, report.Span)
		assert.Equal(t, "interrupted", report.describeState(taskOf(t, report, moving.task)))
		assert.Equal(t, MoveUnfinished, report.Copying.Moves[0].State)
		assert.True(t, report.Copying.Partial)
	}
}

func TestAPayloadThatCannotBeReadIsAnError(t *testing.T) {
	_, err := Build(openRecording(t, "abort-before").withResult("DeleteClaims", `{"done":true,"value":{"proof":7}}`).collect(), time.Time{})
	assert.ErrorContains(t, err, "cannot read the history of test")
	assert.ErrorContains(t, err, "the result of DeleteClaims")
}

func TestTheJSONHasListsEvenWhenEmpty(t *testing.T) {
	encoded, err := json.Marshal(openRecording(t, "dry-run").report())
	require.NoError(t, err)
	assert.Contains(t, string(encoded), `"disks":[]`)
	assert.NotContains(t, string(encoded), "null")
}

func TestTotalDuration(t *testing.T) {
	assert.EqualValues(t, 7*time.Second, totalDuration([]Span{during(10, 12), during(0, 4), during(1, 2), during(3, 5)}))
}

var midnight = time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)

func second(n int) time.Time { return midnight.Add(time.Duration(n) * time.Second) }

func during(from, until int) Span { return Span{From: second(from), Until: second(until)} }
