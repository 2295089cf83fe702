package workflows

import (
	"cmp"
	"slices"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// A wave that has waited for the budget, a pause or a gate is decided again. The second limit is for
// the wave that follows, so that a gate which is merely slow to answer cannot keep that up for ever.
const (
	maxWaveAge          = 5 * time.Second
	maxRedecidedWaveAge = 5 * time.Minute
)

// GroupInput is the nodes of broker clusters that share some, or the nodes that were set aside.
type GroupInput struct {
	ChildInput
	Name         string      `json:"name"`
	Nodes        []taskEntry `json:"nodes"`
	RetiringSets []string    `json:"retiring,omitempty"`
	// NeedNoMachine were set aside after their brokers had retired, so they look plain but need no new machine.
	NeedNoMachine []string `json:"unreplaced,omitempty"`
	// Most, unless zero, is how many of the nodes it takes. The others stay as they are, for the next part.
	MaxNodes int `json:"most,omitempty"`
	// IsCanary has the brokers serve their share for the settle time before it ends.
	IsCanary bool `json:"isCanary,omitempty"`
}

// UpgradeCluster upgrades a group's nodes in waves, rack by rack. After each rack, and after an
// abort too, it hands the replicas back, removes the surge brokers and returns their machines.
func UpgradeCluster(ctx workflow.Context, group GroupInput) (ChildResult, error) {
	g := newGroupRun(ctx, group)
	endRepairs := g.handleRebuilds(ctx, func() bool { return ctx.Err() != nil })
	err := g.run(ctx)
	err = mostSevere(err, endRepairs())
	g.end(ctx, err)
	return g.parent.finish(ctx, g.result, err)
}

type groupRun struct {
	*task
	dispatcher *dispatcher
	group      GroupInput
	// remaining are the nodes that have not been begun, and ready those of the wave that have asked for their turn.
	remaining    []taskEntry
	awaitingTurn []string
	// droppedLastWave is true if the last wave was dropped for having waited.
	droppedLastWave bool
	// rebuildsAtInspection counts the rebuilds that the last wave was decided on. Its nodes are in preparing until they have workflows of their own.
	rebuildsAtInspection int
	preparing            []string
	currentWave          []model.WaveMember
	repairs
	restoreWork
}

func newGroupRun(ctx workflow.Context, group GroupInput) *groupRun {
	link := newParentLink(ctx, group.ChildInput)
	own := taskEntry{IsClusterTask: true, Task: upgrade.Task{Name: group.Name, State: upgrade.TaskRunning}}
	g := &groupRun{task: link.newTask(ctx, own), dispatcher: &dispatcher{parentLink: link}, group: group, remaining: group.Nodes}
	onSignal(ctx, signalReady, internalSignal, func(node string) { g.awaitingTurn = append(g.awaitingTurn, node) })
	return g
}

// nodesLeft counts those that this workflow has yet to begin.
func (g *groupRun) nodesLeft() int {
	switch {
	case g.group.IsCanary && g.dispatcher.canaryLeft() == 0:
		return 0
	case g.group.MaxNodes > 0:
		return max(0, len(g.remaining)-max(0, len(g.group.Nodes)-g.group.MaxNodes))
	}
	return len(g.remaining)
}

func (g *groupRun) run(ctx workflow.Context) error {
	for g.nodesLeft() > 0 {
		err := g.upgradeRack(ctx)
		if isAbandoned(err) {
			return err
		}
		if err != nil && g.parent.EarlyCordon {
			// Giving back can take a day, and the pool need not stay closed for it.
			if uncordonErr := perform(withoutCancel(ctx), g.runner, "uncordon the nodes that wait", activities.CordonWaiting, false); uncordonErr != nil {
				return abandon(g.owner.Upgrade, g.group.Name, uncordonErr)
			}
		}
		err = mostSevere(err, g.restore(ctx, err != nil))
		if g.endSeparations(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (g *groupRun) inspect(ctx workflow.Context, rack *string) (model.Wave, []*nodeRun, error) {
	defer g.endCurrentStep(ctx)
	in := activities.WaveInspection{
		Request: g.parent.Request, Clusters: g.parent.Clusters, Retiring: g.group.RetiringSets,
		Remaining: model.RemainingNodes{Rack: rack, MaxUnavailable: g.parent.MaxUnavailable, MaxNodes: g.nodesLeft(), Canary: g.group.IsCanary},
	}
	if canary := g.dispatcher.canaryLeft(); canary > 0 {
		in.Remaining.MaxNodes = min(in.Remaining.MaxNodes, canary)
	}
	for _, node := range g.remaining {
		in.Remaining.Nodes = append(in.Remaining.Nodes, node.Task.Name)
	}
	inspection := upgrade.StepRecord{Step: upgrade.StepInspect, StartedAt: workflow.Now(ctx)}
	g.rebuildsAtInspection = len(g.control.Rebuilds.Requests)
	outdated := func(upgrade.Wait) bool {
		return g.repairsRequested > 0 || len(g.control.Rebuilds.Requests) > g.rebuildsAtInspection
	}
	wave, err := execute(ctx, g.shownWhileWaiting(upgrade.StepInspect).givingUpWhen(outdated), "inspect, and decide the next wave", activities.InspectWave, in)
	if err != nil || outdated(upgrade.Wait{}) {
		return wave, nil, cmp.Or(err, errGaveUp)
	}
	var skips []*nodeRun
	for _, decision := range wave.Skipped {
		n := g.takeNode(ctx, decision)
		n.Task.Why, n.endState = decision.Skip, upgrade.TaskSkipped
		if n.Task.NewMachine != "" {
			g.surplusMachines = append(g.surplusMachines, n.Task.NewMachine)
		}
		skips = append(skips, n)
	}
	for _, n := range skips {
		if err := n.uncordon(ctx); err != nil {
			return wave, nil, err
		}
		n.end(ctx, nil)
	}
	if len(wave.Nodes) > 0 {
		g.endCurrentStep(ctx)
		decided := workflow.Now(ctx)
		err := g.dispatcher.awaitMaxUnavailable(ctx, g.shownWhileWaiting(upgrade.StepTurn).givingUpWhen(outdated), wave.Nodes[0].PoolNode())
		if err == nil && outdated(upgrade.Wait{}) {
			err = errGaveUp
		}
		waited := workflow.Now(ctx).Sub(decided)
		g.droppedLastWave = waited > maxRedecidedWaveAge || waited > maxWaveAge && !g.droppedLastWave
		if g.droppedLastWave || err != nil {
			return model.Wave{Rack: wave.Rack}, nil, err
		}
	}
	inspection.FinishedAt = workflow.Now(ctx)
	var nodes []*nodeRun
	for _, decision := range wave.Nodes {
		n := g.takeNode(ctx, decision)
		n.Task.Steps, n.Task.Ahead, n.Task.Why = append(n.Task.Steps, inspection), decision.Plan.Steps[1:], ""
		recordStepDuration(ctx, inspection)
		nodes = append(nodes, n)
	}
	return wave, nodes, nil
}

// takeNode moves a node from those that remain into this workflow's work.
func (g *groupRun) takeNode(ctx workflow.Context, decision model.NodeDecision) *nodeRun {
	if slices.Contains(g.group.NeedNoMachine, decision.Plan.Name) {
		decision.GetsNewMachine = false
	}
	i := slices.IndexFunc(g.remaining, func(node taskEntry) bool { return node.Task.Name == decision.Plan.Name })
	n := &nodeRun{task: g.parent.newTask(ctx, g.remaining[i]), dispatcher: g.dispatcher, decision: decision}
	g.remaining = slices.Delete(slices.Clone(g.remaining), i, i+1)
	n.keepScheduled = nodeLocalPodsOf(decision.Members)
	n.showMembers()
	return n
}
