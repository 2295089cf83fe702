package workflows

import (
	"context"
	"encoding/json"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/mock"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/upgrade"
)

// Each activity proves for itself what it relies on, which hides a workflow that goes on after a refusal.
// So these tests script the activities' answers, and look at what is called next.

// answers are the values of the first calls of some activities. An error is a failure, an upgrade.Wait is news,
// an Outcome is itself, and a function answers by the input.
type answers map[string][]any

var (
	refusal = activities.Verdict{Refused: "it has a replica"}
	failure = temporal.NewNonRetryableApplicationError("no", upgrade.ErrorInProgress, nil)
	// unansweredWrite is news after a write that got no answer.
	unansweredWrite = activities.Outcome[any]{UnansweredAt: time.Unix(1e9, 0), Wait: upgrade.Wait{Blockers: []upgrade.Blocker{{Reason: upgrade.ReasonUnreachable}}}}
)

// callsOf runs part of a workflow, and names the activities that it called. Those with no answer left succeed.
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
		link := newParentLink(ctx, ChildInput{TopWorkflow: "top", Request: upgrade.Request{}.WithDefaults()})
		return part(ctx, link.newTask(ctx, taskEntry{Task: upgrade.Task{Name: "old-0"}}))
	})
	require.NoError(t, environment.GetWorkflowError())
	return strings.Join(calls, " ")
}

// callsOfTop is callsOf for part of a top workflow, whose error is of no interest.
func callsOfTop(t *testing.T, script answers, part func(workflow.Context, *upgradeRun) error) string {
	return callsOf(t, script, func(ctx workflow.Context, _ *task) error {
		u := newUpgradeRun(ctx, activities.Owner{})
		work, err := u.listen(ctx)
		if err == nil {
			_ = part(work, u)
		}
		return err
	})
}

// letOthersRun lets all else run. The time is skipped.
func letOthersRun(ctx workflow.Context) { _ = workflow.Sleep(ctx, time.Minute) }
