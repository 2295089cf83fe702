package report

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"

	"github.com/decant/decant/starter"
	"github.com/decant/decant/upgrade"
)

func TestIDsThatHaveNoReport(t *testing.T) {
	r := openRecording(t, "abort-before")
	_, err := Collect(t.Context(), r.saved.Events, "tset")
	assert.ErrorIs(t, err, starter.ErrNotFound)

	_, err = Collect(t.Context(), r.saved.Events, "test.node.old-0")
	assert.Equal(t, upgrade.BadInput("test.node.old-0 is a child workflow of test; run `decant report test`"), err)

	foreign := r.modified(func(h history) history {
		h.start().WorkflowType = &commonpb.WorkflowType{Name: "Payroll"}
		return h
	})
	_, err = Collect(t.Context(), foreign.saved.Events, "test")
	assert.ErrorIs(t, err, starter.ErrNotFound)
	assert.ErrorContains(t, err, "of type Payroll")
}

func TestAnUnreadableChildIsNotMistakenForExpired(t *testing.T) {
	r, outage := openRecording(t, "abort-before"), errors.New("unavailable")
	_, err := Collect(t.Context(), func(ctx context.Context, id, run string) ([]*historypb.HistoryEvent, error) {
		if id == "test.node.old-0" {
			return nil, outage
		}
		return r.saved.Events(ctx, id, run)
	}, "test")
	assert.ErrorIs(t, err, outage)
}

// A child workflow ends before its parent, so in a long upgrade the child's history expires first.
func TestAnExpiredChildIsReportedFromTheStatus(t *testing.T) {
	r := openRecording(t, "move-with-surge")
	whole := r.report()
	for _, part := range []string{".node.old-0", ".cluster."} {
		report := r.without(part).report()
		require.Len(t, report.Gaps, 1)
		assert.Contains(t, report.Gaps[0], "no longer has the history of test"+part)
		assert.Contains(t, report.Text(), "This report is incomplete. ")
		assert.Contains(t, pageOf(t, report), "This report is incomplete")
		assert.True(t, report.diskFigure().NeedsAttention)
		assert.ElementsMatch(t, proofsOf(whole.DeletedDisks), proofsOf(report.DeletedDisks))
		assert.ElementsMatch(t, proofsOf(whole.Machines), proofsOf(report.Machines))
		assert.True(t, report.DeletedDisks[0].FromStatus)
		assert.Equal(t, taskOf(t, whole, "old-0").Steps, taskOf(t, report, "old-0").Steps)
		assert.True(t, report.Copying.Partial)
		assert.False(t, slices.ContainsFunc(report.Copying.Moves, func(m Move) bool { return m.State == MoveNotBegun }))
	}
}

// splitIntoTwoRuns splits a workflow's history into two runs, as a continue-as-new or a retry would.
func (r recording) splitIntoTwoRuns(id string, ending *historypb.HistoryEvent, at time.Time) recording {
	var second history
	r = r.modified(func(h history) history {
		if h.start().GetWorkflowId() != id {
			return h
		}
		split := slices.IndexFunc(h, func(event *historypb.HistoryEvent) bool { return !timeOf(event).Before(at) })
		start := &historypb.WorkflowExecutionStartedEventAttributes{
			WorkflowId: id, WorkflowType: h.start().GetWorkflowType(), OriginalExecutionRunId: "second", ContinuedExecutionRunId: h.start().GetOriginalExecutionRunId(),
		}
		ending.EventTime = h[split].GetEventTime()
		second = slices.Concat(history{{EventTime: ending.EventTime, Attributes: &historypb.HistoryEvent_WorkflowExecutionStartedEventAttributes{WorkflowExecutionStartedEventAttributes: start}}}, h[split:])
		return append(h[:split], ending)
	})
	r.saved = append(r.saved, &historypb.History{Events: second})
	return r
}

func TestEveryRunOfAChainIsRead(t *testing.T) {
	r := openRecording(t, "move-with-surge")
	whole, deletion := r.report(), r.calls("DeleteClaims")[0]
	for name, ending := range map[string]*historypb.HistoryEvent{
		"continued": {EventType: enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_CONTINUED_AS_NEW, Attributes: &historypb.HistoryEvent_WorkflowExecutionContinuedAsNewEventAttributes{
			WorkflowExecutionContinuedAsNewEventAttributes: &historypb.WorkflowExecutionContinuedAsNewEventAttributes{NewExecutionRunId: "second"},
		}},
		"retried": {EventType: enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_FAILED, Attributes: &historypb.HistoryEvent_WorkflowExecutionFailedEventAttributes{
			WorkflowExecutionFailedEventAttributes: &historypb.WorkflowExecutionFailedEventAttributes{NewExecutionRunId: "second"},
		}},
	} {
		for _, id := range []string{"test", "test.node." + deletion.task} {
			report := r.splitIntoTwoRuns(id, ending, deletion.From).report()
			assert.Equal(t, whole.DeletedDisks, report.DeletedDisks, "%s %s", id, name)
			assert.Equal(t, whole.Span, report.Span, "%s %s", id, name)
			assert.Empty(t, report.Gaps)
		}
	}
}

func TestAResetIsAGap(t *testing.T) {
	report := openRecording(t, "in-flight-moving").modified(func(h history) history {
		if h.start().GetWorkflowId() != "test" {
			return h
		}
		return append(h, &historypb.HistoryEvent{EventType: enumspb.EVENT_TYPE_WORKFLOW_TASK_FAILED, EventTime: h.last().GetEventTime(), Attributes: &historypb.HistoryEvent_WorkflowTaskFailedEventAttributes{
			WorkflowTaskFailedEventAttributes: &historypb.WorkflowTaskFailedEventAttributes{Cause: enumspb.WORKFLOW_TASK_FAILED_CAUSE_RESET_WORKFLOW, BaseRunId: "old", NewRunId: "new"},
		}})
	}).report()
	assert.Equal(t, "new", report.RunID)
	assert.Equal(t, []string{"Workflow test was reset. This report lacks what its earlier run old did after the reset point."}, report.Gaps)
}
