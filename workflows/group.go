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

// A wave that has waited longer than maxWaveAge for maxUnavailable, a pause or a gate is dropped and decided again. The
// next wave gets the longer limit, so that a gate which is merely slow to answer cannot make every wave too old.
const (
	maxWaveAge          = 5 * time.Second
	maxRedecidedWaveAge = 5 * time.Minute
)

// GroupInput is the input of UpgradeCluster. A group is the nodes of one broker cluster, or of several clusters that
// share nodes. The nodes that were set aside also form a group.
type GroupInput struct {
	ChildInput
	Name  string      `json:"name"`
	Nodes []taskEntry `json:"nodes"`
	// RetiringSets are the StatefulSets that shrink as their nodes are upgraded.
	RetiringSets []string `json:"retiring,omitempty"`
	// NeedNoMachine are nodes that were set aside after their brokers had retired. They look like nodes without
	// brokers, but must not get a new machine.
	NeedNoMachine []string `json:"unreplaced,omitempty"`
	// MaxNodes, unless zero, is how many of the nodes this workflow upgrades. The others are left for the next part.
	MaxNodes int `json:"most,omitempty"`
	// IsCanary makes the workflow end only after the upgraded brokers have served their replicas for the settle time.
	IsCanary bool `json:"isCanary,omitempty"`
}

// UpgradeCluster upgrades a group's nodes in waves, rack by rack. After each rack, and also after an abort, it restores
// the replica placement, and removes the surge brokers and their machines.
func UpgradeCluster(ctx workflow.Context, group GroupInput) (ChildResult, error) {
	g := newGroupRun(ctx, group)
	endRepairs := g.handleRebuilds(ctx, func() bool { return ctx.Err() != nil })
	err := g.run(ctx)
	err = mostSevere(err, endRepairs())
	g.end(ctx, err)
	return g.parent.finish(ctx, g.result, err)
}

// groupRun is the state of UpgradeCluster or UndoUpgrade.
type groupRun struct {
	*task
	dispatcher *dispatcher
	group      GroupInput
	// remaining are the nodes that have not begun.
	remaining []taskEntry
	// awaitingTurn are the nodes of the wave that have sent the ready signal.
	awaitingTurn []string
	// droppedLastWave is true if the last wave was dropped because it had waited too long.
	droppedLastWave bool
	// rebuildsAtInspection is how many rebuild requests there were when the last wave was decided.
	rebuildsAtInspection int
	// preparing are the nodes of the wave that do not have their own workflows yet.
	preparing   []string
	currentWave []model.WaveMember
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

// nodesLeft counts the nodes that this workflow has yet to begin.
func (g *groupRun) nodesLeft() int {
	switch {
	case g.group.IsCanary && g.dispatcher.canaryLeft() == 0:
		return 0
	case g.group.MaxNodes > 0:
		return max(0, len(g.remaining)-max(0, len(g.group.Nodes)-g.group.MaxNodes))
	}
	return len(g.remaining)
}

// mayStartWave reports whether upgradeRack can go on. It must wait while a repair runs, and for the canary's approval.
func (g *groupRun) mayStartWave() bool {
	needsApproval := g.dispatcher.canaryLeft() == 0 && g.nodesLeft() != 0
	return g.repairsRequested == 0 && !needsApproval
}

// run upgrades one rack after another. It restores each rack even after an abort or a failure.
func (g *groupRun) run(ctx workflow.Context) error {
	for g.nodesLeft() > 0 {
		err := g.upgradeRack(ctx)
		if isAbandoned(err) {
			return err
		}
		if err != nil && g.parent.EarlyCordon {
			// Restoring the placement can take a day, and the pool need not stay cordoned for that.
			uncordonErr := perform(withoutCancel(ctx), g.runner, "uncordon the waiting nodes", activities.CordonWaiting, false)
			if uncordonErr != nil {
				return abandon(g.owner.Upgrade, g.group.Name, uncordonErr)
			}
		}
		err = mostSevere(err, g.restore(ctx, err != nil))
		g.endSeparations(ctx)
		if err != nil {
			return err
		}
	}
	return nil
}

// inspect decides the next wave, ends the nodes that need nothing, and waits until the wave's first node may go out of
// service. It returns no nodes if the wave has to be decided again, and also errGaveUp if a rebuild is the reason.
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
	r := g.shownWhileWaiting(upgrade.StepInspect).givingUpWhen(outdated)
	wave, err := execute(ctx, r, "inspect, and decide the next wave", activities.InspectWave, in)
	if err != nil || outdated(upgrade.Wait{}) {
		return wave, nil, cmp.Or(err, errGaveUp)
	}
	var skipped []*nodeRun
	for _, decision := range wave.Skipped {
		n := g.takeNode(ctx, decision)
		n.Task.Why, n.endState = decision.Skip, upgrade.TaskSkipped
		if n.Task.NewMachine != "" {
			g.surplusMachines = append(g.surplusMachines, n.Task.NewMachine)
		}
		skipped = append(skipped, n)
	}
	for _, n := range skipped {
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

// takeNode removes a node from the remaining nodes, and returns its nodeRun.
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
