package workflows

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/testsuite"
	"go.temporal.io/sdk/workflow"
)

func TestNothingIsUndoneAfterAChildThatDidNotWindUp(t *testing.T) {
	child := func(_ workflow.Context, windsUp bool) (Result, error) {
		if !windsUp {
			return Result{}, temporal.NewApplicationError("it broke", "Unforeseen")
		}
		return ending(Result{}, failure)
	}
	for _, windsUp := range []bool{true, false} {
		environment := new(testsuite.WorkflowTestSuite).NewTestWorkflowEnvironment()
		environment.RegisterWorkflow(child)
		environment.ExecuteWorkflow(func(ctx workflow.Context) error {
			_, err := runChild(ctx, child, "child", "", windsUp)
			assert.Error(t, err)
			assert.Equal(t, !windsUp, abandoned(err))
			return nil
		})
		require.NoError(t, environment.GetWorkflowError())
	}
}
