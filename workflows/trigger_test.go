package workflows

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/upgrade"
)

var noSuchNode = temporal.NewNonRetryableApplicationError("no such node", upgrade.ErrorBadInput, nil)

func TestATriggeredUpgradeWithoutAPlanSucceedsOnlyIfItsNodeIsGoneWithNoData(t *testing.T) {
	for name, c := range map[string]struct {
		cause    error
		atRisk   activities.DataAtRisk
		succeeds bool
	}{
		"the node is gone, without data": {noSuchNode, activities.DataAtRisk{Gone: true}, true},
		"the node is gone, with a disk":  {noSuchNode, activities.DataAtRisk{Gone: true, Pods: []string{"broker-0"}}, false},
		"the node is still there":        {noSuchNode, activities.DataAtRisk{}, false},
		"the plan failed otherwise":      {failure, activities.DataAtRisk{Gone: true}, false},
		"somebody aborted":               {workflow.ErrCanceled, activities.DataAtRisk{Gone: true}, false},
	} {
		callsOf(t, answers{"ReadAftermath": {c.atRisk}}, func(ctx workflow.Context, _ *task) error {
			run := &triggeredRun{topWorkflow: newTopWorkflow(ctx, activities.Owner{})}
			assert.Equal(t, c.succeeds, run.succeedIfNothingLeftToDo(ctx, c.cause) == nil, name)
			return nil
		})
	}
}

func TestATriggeredUpgradePlansOnlyForTheMachineThatTriggeredIt(t *testing.T) {
	var planned upgrade.Request
	record := func(input json.RawMessage) any {
		assert.NoError(t, json.Unmarshal(input, &planned))
		return noSuchNode
	}
	callsOf(t, answers{"PinTaken": {activities.TriggerNode{Fingerprint: "recorded"}}, "Plan": {record}}, func(ctx workflow.Context, _ *task) error {
		top := newTopWorkflow(ctx, activities.Owner{})
		top.status.Request = upgrade.Request{Nodes: []string{"old-0"}, Trigger: upgrade.TriggerDrain}
		assert.Error(t, top.runTriggered(ctx))
		return nil
	})
	assert.Equal(t, "recorded", planned.PlanFingerprint)
}
