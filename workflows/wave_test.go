package workflows

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// waveOf has a node with one broker for each name.
func waveOf(ctx workflow.Context, own *task, fate upgrade.Fate, names ...string) (g *groupRun, nodes []*nodeRun) {
	g = &groupRun{task: own, dispatcher: &dispatcher{parentLink: own.parent}}
	for _, name := range names {
		n := nodeWith(own.parent.newTask(ctx, entry{Task: upgrade.Task{Name: name}}), fate)
		n.dispatcher, n.decision.Plan.Name, nodes = g.dispatcher, name, append(nodes, n)
	}
	return g, nodes
}

func TestWhoHasATurnAsTheNodesOfAWaveGetReadyLastFirst(t *testing.T) {
	for name, c := range map[string]struct {
		fate   upgrade.Fate
		budget int
		// out is who is out of service once b is ready, once a is too, and once the first of them is back.
		out [3]string
	}{
		"room for both":             {upgrade.FateMove, 2, [3]string{"b", "b a", "a"}},
		"room for one":              {upgrade.FateMove, 1, [3]string{"b", "b", "a"}},
		"their StatefulSet shrinks": {upgrade.FateRetire, 2, [3]string{"", "a", "b"}},
	} {
		var out [3]string
		callsOf(t, nil, func(ctx workflow.Context, own *task) error {
			own.parent.MaxUnavailable = model.MaxUnavailable{Nodes: c.budget}
			g, nodes := waveOf(ctx, own, c.fate, "a", "b")
			workflow.Go(ctx, func(ctx workflow.Context) { _ = g.giveTurns(ctx, nodes, new([]string)) })
			for i, event := range []func(){
				func() { g.ready = append(g.ready, "b") },
				func() { g.ready = append(g.ready, "a") },
				func() { g.dispatcher.leave(g.dispatcher.out[0].Name) },
			} {
				event()
				settle(ctx)
				out[i] = strings.Join(model.NamesOf(g.dispatcher.out), " ")
			}
			return nil
		})
		assert.Equal(t, c.out, out, name)
	}
}

func TestANodeStopsNoBrokerBeforeItsTurn(t *testing.T) {
	assert.Equal(t, "Idle", callsOf(t, answers{"Idle": {failure}}, func(ctx workflow.Context, own *task) error {
		workflow.GetInfo(ctx).ParentWorkflowExecution = &workflow.Execution{ID: "group"}
		n := nodeWith(own, upgrade.FateMove)
		n.hasTurn = false
		assert.Error(t, n.finishNode(ctx))
		return nil
	}))
}

func TestAWaveIsPreparedNoFurtherThanItsFirstFailure(t *testing.T) {
	for failing, want := range map[string]string{"AddMachine": "AddMachine", "Cordon": "AddMachine AwaitMachine Admit Cordon"} {
		assert.Equal(t, want, callsOf(t, answers{failing: {failure}}, func(ctx workflow.Context, own *task) error {
			own.parent.MaxUnavailable = model.MaxUnavailable{Nodes: 1}
			g, nodes := waveOf(ctx, own, upgrade.FateMove, "a")
			nodes[0].Task.Ahead = []upgrade.Step{upgrade.StepCordon}
			_, err := g.prepareWave(ctx, model.Wave{Machines: 1}, nodes)
			assert.Error(t, err)
			return nil
		}))
	}
}

func TestAWaveThatHasWaitedIsDecidedAgain(t *testing.T) {
	wave := model.Wave{Nodes: []model.NodeDecision{{Plan: upgrade.NodePlan{Name: "a", Steps: []upgrade.Step{upgrade.StepInspect}}}}}
	for waits, begun := range map[bool]int{false: 1, true: 0} {
		callsOf(t, answers{"InspectWave": {wave}}, func(ctx workflow.Context, own *task) error {
			own.parent.MaxUnavailable = model.MaxUnavailable{Nodes: 1}
			g, _ := waveOf(ctx, own, upgrade.FateMove)
			if g.remaining = []entry{{Task: upgrade.Task{Name: "a"}}}; waits {
				g.dispatcher.enter(model.PoolNode{Name: "earlier"})
				workflow.Go(ctx, func(ctx workflow.Context) {
					settle(ctx)
					g.dispatcher.leave("earlier")
				})
			}
			_, nodes, err := g.inspect(ctx, nil)
			assert.Len(t, nodes, begun)
			return err
		})
	}
}
