package workflows

import (
	"context"
	"encoding/json"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/mock"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/testsuite"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/upgrade"
)

// newEnvironment returns a test environment that logs nothing, and does not mistake a busy machine for a deadlock.
func newEnvironment() *testsuite.TestWorkflowEnvironment {
	const timeout = 5 * time.Minute
	var suite testsuite.WorkflowTestSuite
	suite.SetLogger(log.NewStructuredLogger(slog.New(slog.DiscardHandler)))
	options := worker.Options{DeadlockDetectionTimeout: timeout, Interceptors: []interceptor.WorkerInterceptor{Interceptor()}}
	return suite.NewTestWorkflowEnvironment().SetTestTimeout(timeout).SetWorkerOptions(options)
}

// Each real activity checks its own preconditions, which would hide a workflow that wrongly continues after a refusal.
// These tests therefore script the activities' answers, and check which activities are called next. They use the
// registered names, which activities/names.go maps to the Go names.

// answers maps an activity's name to the results of its first calls. An error fails the call, an upgrade.Wait makes the
// activity return unfinished, an Outcome is returned as it is, and a function computes the result from the input.
type answers map[string][]any

var (
	refusal = activities.Verdict{Refusal: "it has a replica"}
	failure = temporal.NewNonRetryableApplicationError("no", upgrade.ErrorInProgress, nil)
	// unansweredWrite is the outcome of an unfinished activity whose write got no answer.
	unansweredWrite = activities.Outcome[any]{UnansweredAt: time.Unix(1e9, 0), Wait: upgrade.Wait{Blockers: []upgrade.Blocker{{Reason: upgrade.ReasonUnreachable}}}}
)

// callsOf runs part of a child workflow, and returns the names of the activities that it called. A call that has no
// scripted answer succeeds.
func callsOf(t *testing.T, script answers, part func(workflow.Context, *task) error) string {
	environment := newEnvironment()
	var mutex sync.Mutex
	var calls []string
	usual := map[string]any{"Cordon": true, "Drain": true, "AwaitStopped": true}
	for name := range activities.ByName(nil) {
		environment.RegisterActivityWithOptions(func(_ context.Context, _ activities.Call, input json.RawMessage) (activities.Outcome[any], error) {
			mutex.Lock()
			defer mutex.Unlock()
			value := usual[name]
			if calls = append(calls, name); len(script[name]) > 0 {
				value, script[name] = script[name][0], script[name][1:]
			}
			if answer, asks := value.(func(json.RawMessage) any); asks {
				value = answer(input)
			}
			if wait, waits := value.(upgrade.Wait); waits {
				return activities.Outcome[any]{Wait: wait}, nil
			}
			if outcome, whole := value.(activities.Outcome[any]); whole {
				return outcome, nil
			}
			err, _ := value.(error)
			return activities.Outcome[any]{Done: true, Value: value}, err
		}, activity.RegisterOptions{Name: name})
	}
	environment.RegisterWorkflow(UndoUpgrade)
	environment.RegisterWorkflow(RemoveEachGhost)
	environment.OnSignalExternalWorkflow(mock.Anything, mock.Anything, mock.Anything, mock.Anything, mock.Anything).Return(nil)
	environment.ExecuteWorkflow(func(ctx workflow.Context) error {
		child := newChildWorkflow(ctx, ChildInput{TopWorkflowID: "top", Request: upgrade.Request{}.WithDefaults()})
		return part(ctx, child.newTask(ctx, taskEntry{Task: upgrade.Task{Name: "old-0"}}))
	})
	require.NoError(t, environment.GetWorkflowError())
	return strings.Join(calls, " ")
}

// callsOfTop is callsOf for part of a top workflow. It ignores the error of that part.
func callsOfTop(t *testing.T, script answers, part func(workflow.Context, *topWorkflow) error) string {
	return callsOf(t, script, func(ctx workflow.Context, _ *task) error {
		top := newTopWorkflow(ctx, activities.Owner{})
		work, err := top.listen(ctx)
		if err == nil {
			_ = part(work, top)
		}
		return err
	})
}

// letOthersRun lets every other goroutine run until it blocks. The test environment skips the sleep.
func letOthersRun(ctx workflow.Context) { _ = workflow.Sleep(ctx, time.Minute) }
