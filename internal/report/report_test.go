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

// lastStatus is the one with which the run wound up, or nil.
func (r record) lastStatus() *upgrade.Status {
	return readBoard(r.collect().own, &decoder{}, time.Time{}).status
}

// The report works out from events what the workflow knew first hand, so each status is an oracle.
func TestAReportAgreesWithTheLastStatus(t *testing.T) {
	compared := 0
	everyRun(t, func(t *testing.T, r record) {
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
		assert.False(t, slices.ContainsFunc(report.Blocks, Block.Stands))

		last := map[string]upgrade.TaskState{}
		for _, node := range status.Nodes {
			last[node.Name] = node.State
		}
		for name, state := range last {
			assert.Equal(t, state, laneOf(t, report, name).State, name)
		}
		var recorded, heeded []string
		for _, action := range status.Actions {
			recorded = append(recorded, action.Action)
		}
		for _, action := range report.Actions {
			if !action.Ignored && action.Action != ActionCancel {
				heeded = append(heeded, action.Action)
			}
		}
		assert.Equal(t, recorded, heeded)
	})
	assert.Positive(t, compared)
}

func TestAnyMomentOfAnyRunHasAReport(t *testing.T) {
	const moments = 4
	everyRun(t, func(t *testing.T, r record) {
		whole := r.report()
		for i := range moments {
			moment := whole.From.Add(whole.Length() * time.Duration(i) / moments)
			report := r.until(moment).reportAt(moment)
			require.True(t, report.Open)
			assert.False(t, report.Outcome.Ended())
			assert.LessOrEqual(t, tallyOf(report.Disks).given, tallyOf(whole.Disks).given)
			assert.LessOrEqual(t, time.Duration(report.Blocked), report.Length())
			assert.Contains(t, report.Text(), "Running for")
			assert.Contains(t, pageOf(t, report), "when this report was made")
		}
	})
}

func TestARunThatNoWorkerHasSeen(t *testing.T) {
	r := saved(t, "abort-before")
	started := timeOf(r.top()[0])
	report := r.changed(func(h history) history { return h[:2] }).reportAt(started.Add(time.Hour))
	assert.Equal(t, upgrade.PhaseRunning, report.Outcome)
	assert.Equal(t, "no worker has taken it up yet", report.Message)
	assert.Equal(t, time.Hour, report.Length())
}

func TestARunThatNeverWoundUp(t *testing.T) {
	r := saved(t, "move-with-surge")
	moving := r.calls("AwaitEmpty")[0]
	timeout := &historypb.HistoryEvent{EventType: enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_TIMED_OUT}
	for outcome, ending := range map[upgrade.Phase]*historypb.HistoryEvent{Terminated: termination, TimedOut: timeout} {
		report := r.endedAt(moving.From, ending).reportAt(moving.From.Add(time.Hour))
		assert.Equal(t, outcome, report.Outcome)
		assert.Contains(t, report.Message, "decant cleanup")
		assert.Equal(t, Span{From: timeOf(r.top()[0]), Until: moving.From}, report.Span)
		assert.Equal(t, "cut off", report.state(laneOf(t, report, moving.task)))
		assert.Equal(t, MoveUnfinished, report.Copying.Moves[0].State)
		assert.True(t, report.Copying.Partial)
	}
}

func TestAPayloadThatCannotBeReadIsAnError(t *testing.T) {
	_, err := Build(saved(t, "abort-before").withResult("DeleteClaims", `{"done":true,"value":{"proof":7}}`).collect(), time.Time{})
	assert.ErrorContains(t, err, "cannot read the history of test")
	assert.ErrorContains(t, err, "the result of DeleteClaims")
}

func TestTheJSONHasListsEvenWhenEmpty(t *testing.T) {
	encoded, err := json.Marshal(saved(t, "dry-run").report())
	require.NoError(t, err)
	assert.Contains(t, string(encoded), `"disks":[]`)
	assert.NotContains(t, string(encoded), "null")
}

func TestCovered(t *testing.T) {
	assert.EqualValues(t, 7*time.Second, covered([]Span{during(10, 12), during(0, 4), during(1, 2), during(3, 5)}))
}

var midnight = time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)

func second(n int) time.Time { return midnight.Add(time.Duration(n) * time.Second) }

func during(from, until int) Span { return Span{From: second(from), Until: second(until)} }
