package workflows

import (
	"context"
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

func TestWhenAnotherWorkloadsPVCIsDeleted(t *testing.T) {
	const (
		drain   = "PinLosses Drain "
		removal = drain + "GiveUpMachine AwaitRemoval"
		offer   = drain + "OfferMachine AwaitRestart"
	)
	blocked := upgrade.Wait{Blockers: []upgrade.Blocker{{Reason: upgrade.ReasonUnreachable}}}
	by := func(action model.MachineAction) func(*nodeRun) {
		return func(n *nodeRun) { n.decision.Action = action }
	}
	drainsFirst := func(n *nodeRun) {
		n.decision.DrainsFirst, n.Task.Ahead = true, append([]upgrade.Step{upgrade.StepDrain}, n.Task.Ahead...)
	}
	for name, c := range map[string]struct {
		change func(*nodeRun)
		script answers
		want   string
	}{
		"the machine is removed":                         {nil, nil, removal + " DeleteLostPVCs"},
		"before a lazy replacement, which may take long": {func(n *nodeRun) { n.decision.GetsNewMachine, n.workflow.Request.Strategy = true, upgrade.StrategyLazy }, nil, removal + " DeleteLostPVCs AddMachine AwaitMachine"},
		"it is rebooted":                                 {by(model.MachineReboot), nil, drain + "GiveUpMachine AwaitRestart"},
		"somebody else reboots it":                       {by(model.MachineExternal), nil, offer},
		"somebody else removes it":                       {by(model.MachineExternal), answers{"AwaitRestart": {activities.RestartResult{Gone: true}}}, offer + " DeleteLostPVCs"},
		"it vanishes during the drain":                   {nil, answers{"Drain": {false}}, drain + "PinLosses DeleteLostPVCs Finish"},
		"it was gone before the rebuild":                 {func(n *nodeRun) { n.decision.NodeDeleted, n.Task.Ahead = true, nil }, nil, "PinLosses DeleteLostPVCs"},
		"the run fails before the removal":               {nil, answers{"Drain": {failure}}, drain + "Finish"},
		"the removal request may have arrived":           {nil, answers{"GiveUpMachine": {failure}, "LeaveCordon": {true}}, drain + "GiveUpMachine LeaveCordon"},
		"the run fails after the removal was accepted":   {nil, answers{"AwaitRemoval": {failure}}, removal + " AwaitRemoval DeleteLostPVCs Finish"},
		"and the deletion is then blocked":               {nil, answers{"AwaitRemoval": {failure}, "DeleteLostPVCs": {blocked}}, removal + " AwaitRemoval DeleteLostPVCs Finish"},
		"otherwise a blocked deletion is waited for":     {nil, answers{"DeleteLostPVCs": {blocked}}, removal + " DeleteLostPVCs DeleteLostPVCs"},
		"the PVC may be on the network":                  {nil, answers{"PinLosses": {model.AllowedLoss{PVCs: []model.LostPVC{{UID: "db"}}}}}, removal},
		"the other pods are drained first":               {drainsFirst, nil, drain + removal + " DeleteLostPVCs"},
		"nothing is allowed":                             {func(n *nodeRun) { n.workflow.Request.AllowLocalDataLoss = false }, nil, "Drain GiveUpMachine AwaitRemoval"},
		"a worker of format 1 began the run":             {func(n *nodeRun) { n.tracksDataLoss = false }, nil, "Drain GiveUpMachine AwaitRemoval"},
	} {
		t.Run(name, func(t *testing.T) {
			script := answers{"PinLosses": {model.AllowedLoss{PVCs: []model.LostPVC{{UID: "db", Delete: true}}}}}
			for activity, values := range c.script {
				script[activity] = values
			}
			assert.Equal(t, c.want, callsOf(t, script, func(ctx workflow.Context, t *task) error {
				t.Task.Ahead, t.tracksDataLoss, t.workflow.Request.AllowLocalDataLoss = []upgrade.Step{upgrade.StepDrain, upgrade.StepUpgradeMachine}, true, true
				n := &nodeRun{task: t, decision: model.NodeDecision{Action: model.MachineReplace}, hasTurn: true}
				if c.change != nil {
					c.change(n)
				}
				_ = n.finishOrRollBack(ctx, n.runRemainingSteps(ctx)) // some cases fail on purpose
				return nil
			}))
		})
	}
}

// A replay computes the activities' inputs again, so only the recorded version can say which defaults a run began with.
func TestEveryActivityOfARunIsToldWhichDefaultsItBeganWith(t *testing.T) {
	for version, want := range map[workflow.Version]bool{workflow.DefaultVersion: false, 1: true} {
		environment := newEnvironment()
		environment.OnGetVersion("name-losses", workflow.DefaultVersion, 1).Return(version)
		environment.RegisterWorkflow(UpgradeNodesWithoutBrokers)
		received := map[string]bool{}
		values := map[string]any{
			"ReadRequest": activities.ParsedRequest{Request: upgrade.Request{Nodes: []string{"node-0"}}.WithDefaults()},
			"Plan":        model.Decision{Plan: upgrade.Plan{Nodes: []upgrade.NodePlan{{Name: "node-0"}}}, WithoutBrokers: []model.PoolNode{{Name: "node-0"}}, MaxUnavailable: model.MaxUnavailable{Nodes: 1}},
			"Inspect":     model.NodeDecision{Plan: upgrade.NodePlan{Steps: []upgrade.Step{upgrade.StepInspect, upgrade.StepDrain}}},
			"Drain":       true,
		}
		for name := range activities.ByName(nil) {
			environment.RegisterActivityWithOptions(func(_ context.Context, call activities.Call, _ json.RawMessage) (activities.Outcome[any], error) {
				received[name] = call.TracksDataLoss
				return activities.Outcome[any]{Done: true, Value: values[name]}, nil
			}, activity.RegisterOptions{Name: name})
		}
		environment.ExecuteWorkflow(UpgradeNodes, json.RawMessage(`{}`), nil)
		require.NoError(t, environment.GetWorkflowError())
		assert.Subset(t, received, map[string]bool{"Plan": want, "Inspect": want, "Drain": want})
	}
}
