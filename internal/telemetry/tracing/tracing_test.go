package tracing

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/testsuite"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/internal/telemetry"
	"github.com/decant/decant/internal/telemetry/telemetrytest"
	"github.com/decant/decant/upgrade"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func top(ctx workflow.Context) (string, error) {
	return TraceID(ctx), workflow.ExecuteChildWorkflow(ctx, child).Get(ctx, nil)
}

func child(ctx workflow.Context) error {
	task := upgrade.Task{Name: "old-0", Activity: "old-0#"}
	recorder := NewTaskRecorder(ctx, "run old-0", task, true)
	task.Steps = []upgrade.StepRecord{{Step: upgrade.StepDrain, StartedAt: workflow.Now(ctx)}}
	recorder.RecordChanges(ctx, task, 1)
	err := workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, workflow.ActivityOptions{ActivityID: "old-0#1", StartToCloseTimeout: time.Hour}), drain).Get(ctx, nil)
	task.Steps[0].FinishedAt, task.State = workflow.Now(ctx), upgrade.TaskDone
	recorder.RecordChanges(ctx, task, 2)
	return err
}

// drain succeeds at its second attempt.
func drain(ctx context.Context) error {
	if activity.GetInfo(ctx).Attempt == 1 {
		return errors.New("the worker stopped")
	}
	defer telemetry.BeginPoll(ctx)("", nil)
	activity.GetLogger(ctx).Info("Evicted.")
	return nil
}

type recording struct {
	traceID, log string
	events       []telemetry.Event
}

func runWorkflow(ctx context.Context, t *testing.T, traceHeaderValue string) (got recording) {
	var suite testsuite.WorkflowTestSuite
	var lines strings.Builder
	suite.SetLogger(log.NewStructuredLogger(slog.New(slog.NewTextHandler(&lines, nil))))
	env := suite.NewTestWorkflowEnvironment()
	env.SetStartTime(noon)
	env.SetStartWorkflowOptions(client.StartWorkflowOptions{ID: "pool"})
	env.SetHeader(&commonpb.Header{Fields: header{traceHeader: {Data: []byte(traceHeaderValue)}}})
	env.SetWorkerOptions(worker.Options{Interceptors: []interceptor.WorkerInterceptor{WorkerInterceptor(ctx, func(e telemetry.Event) { got.events = append(got.events, e) })}})
	env.RegisterWorkflow(child)
	env.RegisterActivity(drain)
	env.ExecuteWorkflow(top)
	require.NoError(t, env.GetWorkflowResult(&got.traceID))
	got.log = lines.String()
	return got
}

func TestARunIsOneTraceWhateverItsHeader(t *testing.T) {
	const callers = "0af7651916cd43dd8448eb211c80319c"
	for name, value := range map[string]string{"none": "", "garbled": `{"traceparent":"00-zz"}`, "a caller's": `{"traceparent":"00-` + callers + `-b7ad6b7169203331-01"}`} {
		t.Run(name, func(t *testing.T) {
			ctx, spans := telemetrytest.Start(t.Context())
			got := runWorkflow(ctx, t, value)
			assert.Equal(t, name == "a caller's", got.traceID == callers)

			names, parents := map[string]string{}, map[string]string{}
			for _, span := range spans.Ended() {
				assert.Equal(t, got.traceID, span.SpanContext().TraceID().String())
				assert.Equal(t, "pool", telemetrytest.Attribute(span, telemetry.UpgradeKey))
				names[span.SpanContext().SpanID().String()] = span.Name()
			}
			for _, span := range spans.Ended() {
				parents[span.Name()] = names[span.Parent().SpanID().String()]
			}
			assert.Len(t, spans.Ended(), len(parents), "each is exported once")
			assert.Equal(t, map[string]string{
				"RunWorkflow:top": "", "RunWorkflow:child": "RunWorkflow:top", "old-0: drain": "RunWorkflow:child",
				"RunActivity:drain": "old-0: drain", "attempt": "RunActivity:drain", "look": "RunActivity:drain",
			}, parents)
			assert.Regexp(t, `msg=Evicted\. .*upgrade=pool node=old-0 step=drain trace_id=`+got.traceID, got.log)
			assert.Regexp(t, `msg="Ended a step\." .*upgrade=pool trace_id=`+got.traceID+` node=old-0 step=drain took=`, got.log)
		})
	}
}

func TestLogsAndEventsNeedNoTrace(t *testing.T) {
	ctx, spans := telemetrytest.Start(t.Context())
	unsampled := runWorkflow(ctx, t, `{"traceparent":"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-00"}`)
	assert.Empty(t, spans.Ended())
	for _, got := range []recording{runWorkflow(t.Context(), t, ""), unsampled} {
		assert.Empty(t, got.traceID)
		assert.NotContains(t, got.log, telemetry.TraceField)
		assert.Regexp(t, `msg="Began a step\." .*upgrade=pool node=old-0 step=drain`, got.log)
		require.Len(t, got.events, 2)
		assert.Equal(t, "Step: drain (upgrade pool)", got.events[0].Message)
		assert.Equal(t, unsampled.events[0].ID, got.events[0].ID)
		assert.Less(t, got.events[0].ID, got.events[1].ID)
	}
}

func TestWhichChangesOfATaskAreRecorded(t *testing.T) {
	blocker := upgrade.Blocker{Reason: upgrade.ReasonEviction, Subject: "pod web", Message: "its PodDisruptionBudget allows no eviction", Fix: "Scale it up."}
	moved := func(left int) func(*upgrade.Task) {
		return func(task *upgrade.Task) { task.Progress = &upgrade.Progress{ReplicasLeft: left, ReplicasTotal: 100} }
	}
	var task upgrade.Task
	for _, c := range []struct {
		change func(*upgrade.Task)
		want   string
	}{
		{func(task *upgrade.Task) {
			task.Steps = []upgrade.StepRecord{{Step: upgrade.StepInspect, StartedAt: noon, FinishedAt: noon}, {Step: upgrade.StepMove}}
		}, "Began a step. UpgradeStep|Ended a step. |Began a step. UpgradeStep"},
		{func(task *upgrade.Task) { task.WaitingFor = "something else" }, ""},
		{moved(100), "Moving replicas. Moving"},
		{moved(95), ""},
		{moved(85), "Moving replicas. Moving"},
		{func(task *upgrade.Task) { task.Blockers = []upgrade.Blocker{blocker} }, "Blocked. Blocked"},
		{func(task *upgrade.Task) {
			task.Blockers = []upgrade.Blocker{{Reason: blocker.Reason, Subject: blocker.Subject, Message: "reworded"}}
		}, ""},
		{func(task *upgrade.Task) { task.Proofs, task.Awaited = []upgrade.Proof{{Subject: "machine"}}, true }, "Recorded a safety proof. ProvenSafe|The machine is ready for you to upgrade. AwaitingMachine"},
		{func(task *upgrade.Task) {
			task.Wait, task.Notes, task.State = upgrade.Wait{}, []string{"It stays."}, upgrade.TaskSetAside
			task.Steps[1].FinishedAt, task.Steps[1].Interrupted = noon, true
		}, "No longer blocked. Unblocked|Interrupted a step. |Something needs manual attention. NeedsAttention|Ended the task. UpgradeSetAside"},
		{func(*upgrade.Task) {}, ""},
	} {
		before := task
		before.Steps = slices.Clone(task.Steps)
		c.change(&task)
		var got []string
		for _, c := range taskChanges(before, task) {
			got = append(got, c.logMessage+" "+c.eventReason)
		}
		assert.Equal(t, c.want, strings.Join(got, "|"))
	}
}

type heartbeatDiscarder struct {
	interceptor.ActivityOutboundInterceptorBase
}

func (*heartbeatDiscarder) RecordHeartbeat(context.Context, ...any) {}

func TestALongStepGetsANewEventBeforeItsLastOneExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events []telemetry.Event
		a := &activityInterceptor{worker: &workerInterceptor{recordEvent: func(e telemetry.Event) { events = append(events, e) }}, location: location{"pool", "old-0", "drain"}, scheduledAt: time.Now()}
		a.ActivityOutboundInterceptorBase.Next = &heartbeatDiscarder{}
		for range 24 * 60 {
			time.Sleep(time.Minute)
			a.RecordHeartbeat(t.Context(), upgrade.Wait{WaitingFor: "its pods to go"})
		}
		require.Len(t, events, 48)
		assert.Equal(t, "Step: drain, waiting for its pods to go (upgrade pool)", events[47].Message)
		assert.NotEqual(t, events[46].ID, events[47].ID)
	})
}
