package workflows

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// groupWithWave returns a group, and for each name a node with one broker.
func groupWithWave(ctx workflow.Context, task *task, diskAction upgrade.Fate, names ...string) (g *groupRun, nodes []*nodeRun) {
	g = &groupRun{task: task, dispatcher: &dispatcher{childWorkflow: task.workflow}}
	for _, name := range names {
		n := nodeWithBroker(task.workflow.newTask(ctx, taskEntry{Task: upgrade.Task{Name: name}}), diskAction)
		n.dispatcher, n.decision.Plan.Name, nodes = g.dispatcher, name, append(nodes, n)
	}
	return g, nodes
}

func TestTheOrderOfTurnsWhenTheLastNodeOfAWaveIsReadyFirst(t *testing.T) {
	for name, c := range map[string]struct {
		diskAction     upgrade.Fate
		maxUnavailable int
		// out lists the nodes that are out of service once b is ready, once a is ready too, and once the first is back.
		out [3]string
	}{
		"room for both":             {upgrade.FateMove, 2, [3]string{"b", "b a", "a"}},
		"room for one":              {upgrade.FateMove, 1, [3]string{"b", "b", "a"}},
		"their StatefulSet shrinks": {upgrade.FateRetire, 2, [3]string{"", "a", "b"}},
	} {
		var out [3]string
		callsOf(t, nil, func(ctx workflow.Context, task *task) error {
			task.workflow.MaxUnavailable = model.MaxUnavailable{Nodes: c.maxUnavailable}
			g, nodes := groupWithWave(ctx, task, c.diskAction, "a", "b")
			workflow.Go(ctx, func(ctx workflow.Context) { _ = g.grantTurns(ctx, nodes, new([]string)) })
			for i, event := range []func(){
				func() { g.nodesAwaitingTurn = append(g.nodesAwaitingTurn, "b") },
				func() { g.nodesAwaitingTurn = append(g.nodesAwaitingTurn, "a") },
				func() { g.dispatcher.markAvailable(g.dispatcher.unavailable[0].Name) },
			} {
				event()
				letOthersRun(ctx)
				out[i] = strings.Join(model.NamesOf(g.dispatcher.unavailable), " ")
			}
			return nil
		})
		assert.Equal(t, c.out, out, name)
	}
}

func TestANodeStopsNoBrokerBeforeItsTurn(t *testing.T) {
	assert.Equal(t, "Idle", callsOf(t, answers{"Idle": {failure}}, func(ctx workflow.Context, task *task) error {
		workflow.GetInfo(ctx).ParentWorkflowExecution = &workflow.Execution{ID: "group"}
		n := nodeWithBroker(task, upgrade.FateMove)
		n.hasTurn = false
		assert.Error(t, n.runRemainingSteps(ctx))
		return nil
	}))
}

func TestAWaveIsPreparedNoFurtherThanItsFirstFailure(t *testing.T) {
	for failing, want := range map[string]string{"AddMachine": "AddMachine", "Cordon": "AddMachine AwaitMachine Admit Cordon"} {
		assert.Equal(t, want, callsOf(t, answers{failing: {failure}}, func(ctx workflow.Context, task *task) error {
			task.workflow.MaxUnavailable = model.MaxUnavailable{Nodes: 1}
			g, nodes := groupWithWave(ctx, task, upgrade.FateMove, "a")
			nodes[0].Task.Ahead = []upgrade.Step{upgrade.StepCordon}
			_, err := g.prepareWave(ctx, model.Wave{MachinesToAdd: 1}, nodes)
			assert.Error(t, err)
			return nil
		}))
	}
}

func TestAWaveThatHasWaitedIsDecidedAgain(t *testing.T) {
	wave := model.Wave{Nodes: []model.NodeDecision{{Plan: upgrade.NodePlan{Name: "a", Steps: []upgrade.Step{upgrade.StepInspect}}}}}
	for waits, begun := range map[bool]int{false: 1, true: 0} {
		callsOf(t, answers{"InspectWave": {wave}}, func(ctx workflow.Context, task *task) error {
			task.workflow.MaxUnavailable = model.MaxUnavailable{Nodes: 1}
			g, _ := groupWithWave(ctx, task, upgrade.FateMove)
			if g.remainingNodes = []taskEntry{{Task: upgrade.Task{Name: "a"}}}; waits {
				g.dispatcher.markUnavailable(model.PoolNode{Name: "earlier"})
				workflow.Go(ctx, func(ctx workflow.Context) {
					letOthersRun(ctx)
					g.dispatcher.markAvailable("earlier")
				})
			}
			_, nodes, err := g.inspectWave(ctx, nil)
			assert.Len(t, nodes, begun)
			return err
		})
	}
}
