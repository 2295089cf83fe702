package workflows

import (
	"encoding/json"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

func (g *groupRun) requestRebuild(node string) {
	g.control.Rebuilds.Requests = append(g.control.Rebuilds.Requests, model.Rebuild{Rebuild: upgrade.Rebuild{Node: node}})
}

func TestHowFarARepairGoes(t *testing.T) {
	const inspected, wiped, replaced = "InspectRebuild", "DeleteClaims", "GiveUpMachine"
	rebuild := model.Wave{Nodes: []model.NodeDecision{{
		RebuiltWhileDown: true, Action: model.MachineReplace, Members: []model.Member{{Pod: "broker-0", Node: "a", DiskAction: upgrade.FateRebuild}},
		Plan: upgrade.NodePlan{Name: "a", Steps: []upgrade.Step{upgrade.StepDeleteClaims, upgrade.StepUpgradeMachine}},
	}}}
	for name, c := range map[string]struct {
		reserved, abortedBefore, abortedMeanwhile bool
		reaches, omits                            string
	}{
		"nothing is in the way":           {reaches: replaced},
		"its node has a workflow":         {reserved: true, omits: inspected},
		"an abort comes during the check": {abortedMeanwhile: true, reaches: inspected, omits: wiped},
		"it is requested during an abort": {abortedBefore: true, reaches: wiped, omits: replaced},
	} {
		t.Run(name, func(t *testing.T) {
			var aborted atomic.Bool
			aborted.Store(c.abortedBefore)
			inspect := func(json.RawMessage) any {
				aborted.CompareAndSwap(false, c.abortedMeanwhile)
				return rebuild
			}
			calls := callsOf(t, answers{inspected: {inspect}}, func(ctx workflow.Context, task *task) error {
				g, _ := groupWithWave(ctx, task, upgrade.FateMove)
				end := g.handleRebuilds(ctx, aborted.Load)
				if c.reserved {
					g.markNodeBusy("a")
				}
				g.requestRebuild("a")
				letOthersRun(ctx)
				return end()
			})
			assert.Contains(t, calls, c.reaches)
			if c.omits != "" {
				assert.NotContains(t, calls, c.omits)
			}
		})
	}
}

func TestAWaveIsDroppedIfARebuildOfOneOfItsNodesIsRequested(t *testing.T) {
	for node, want := range map[string]error{"a": skipError("a rebuild was asked for"), "another": nil} {
		callsOf(t, nil, func(ctx workflow.Context, task *task) error {
			g := &groupRun{task: task, preparingNodes: []string{"a"}}
			assert.Equal(t, want, g.cancelOnRebuild(ctx, func(workflow.Context) error {
				g.requestRebuild(node)
				return nil
			}))
			return nil
		})
	}
}

func TestARetiringBrokerIsScaledBackBeforeItIsRebuilt(t *testing.T) {
	assert.Equal(t, "ScaleBack Seize", callsOf(t, nil, func(ctx workflow.Context, task *task) error {
		n := nodeWithBroker(task, upgrade.FateRetire)
		n.wipeBegun = true
		return n.switchToRebuild(ctx, model.Wave{Nodes: []model.NodeDecision{{}}})
	}))
}

func TestARebuiltBrokerThatKeepsItsIDIsNotDecommissioned(t *testing.T) {
	for successor, want := range map[int32]string{0: "", 4: "Supersede AwaitEmpty"} {
		assert.Equal(t, want, callsOf(t, nil, func(ctx workflow.Context, task *task) error {
			return nodeWithBroker(task, upgrade.FateRebuild).decommissionOldID(ctx, task.runner, model.Member{ID: 0}, successor)
		}))
	}
}
