package workflows

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/internal/model"
)

func TestAChildThatDidNotRollBackIsToldApartFromOneThatDid(t *testing.T) {
	child := func(_ workflow.Context, rollsBack bool) (ChildResult, error) {
		if !rollsBack {
			return ChildResult{}, temporal.NewApplicationError("it broke", "Unforeseen")
		}
		return childOutcome(ChildResult{}, failure)
	}
	for _, rollsBack := range []bool{true, false} {
		environment := newEnvironment()
		environment.RegisterWorkflow(child)
		environment.ExecuteWorkflow(func(ctx workflow.Context) error {
			_, err := runChild(ctx, child, "test", "child", "", rollsBack)
			assert.Error(t, err)
			assert.Equal(t, !rollsBack, endedWithoutRollback(err))
			return nil
		})
		require.NoError(t, environment.GetWorkflowError())
	}
}

func TestTheLocksStayAfterAChildThatDidNotRollBack(t *testing.T) {
	for want, cause := range map[string]error{"Unlock": failure, "": failWithoutRollback("test", "old-0", failure)} {
		assert.Equal(t, want, callsOf(t, nil, func(ctx workflow.Context, task *task) error {
			assert.Equal(t, cause, newTopWorkflow(ctx, task.owner).unlock(ctx, nil, cause))
			return nil
		}))
	}
}

func TestAGroupUndoesNothingAfterANodeThatDidNotRollBack(t *testing.T) {
	for want, cause := range map[string]error{"HandBack Unthrottle PinSurge AwaitHealthy": failure, "": failWithoutRollback("test", "old-0", failure)} {
		assert.Equal(t, want, callsOf(t, nil, func(ctx workflow.Context, task *task) error {
			g := &groupRun{task: task, dispatcher: &dispatcher{childWorkflow: task.workflow}, remainingNodes: []taskEntry{{}}}
			g.group.Nodes, g.clustersWithMoves, g.repairFailure = g.remainingNodes, []model.ClusterRef{{}}, cause
			assert.Equal(t, cause, g.run(ctx))
			return nil
		}))
	}
}
