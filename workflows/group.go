package workflows

import (
	"cmp"
	"slices"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// A wave's decision goes stale while the wave waits for maxUnavailable, a pause or a gate. A wave that has waited
// longer than maxWaveAge is therefore dropped and decided again. The wave that replaces it has the longer limit
// maxRedecidedWaveAge, because otherwise a gate that is merely slow to answer would make Decant drop every wave.
const (
	maxWaveAge          = 5 * time.Second
	maxRedecidedWaveAge = 5 * time.Minute
)

// GroupInput is the input of UpgradeCluster. A group is the nodes of one broker cluster, or of several clusters that
// share nodes. The nodes that were set aside also form a group. Some JSON names differ from their fields, because
// stored histories use those names.
type GroupInput struct {
	ChildInput
	Name  string      `json:"name"`
	Nodes []taskEntry `json:"nodes"`
	// RetiringSets are the StatefulSets that shrink as their nodes are upgraded.
	RetiringSets []string `json:"retiring,omitempty"`
	// NeedNoMachine are the nodes that were set aside after their brokers had retired. They now look like nodes without
	// brokers, which would get a new machine, but a retired broker's node must not get one.
	NeedNoMachine []string `json:"unreplaced,omitempty"`
	// MaxNodes, unless zero, is how many of the nodes this workflow upgrades. A later workflow upgrades the others.
	MaxNodes int `json:"most,omitempty"`
	// IsCanary makes the workflow end only after the upgraded brokers have served their replicas for the settle time.
	IsCanary bool `json:"isCanary,omitempty"`
	// MayChain is true if one surge broker may serve several racks (chain.go).
	MayChain bool `json:"mayChain,omitempty"`
}

// UpgradeCluster upgrades a group's nodes in waves, rack by rack. After each rack, and also after an abort, it restores
// the replica placement, and removes the surge brokers and their machines. It also handles the requests to rebuild a
// node that is not in progress, which are called repairs (rebuild.go).
func UpgradeCluster(ctx workflow.Context, group GroupInput) (ChildResult, error) {
	g := newGroupRun(ctx, group)
	endRepairs := g.handleRebuilds(ctx, func() bool { return ctx.Err() != nil })
	err := g.run(ctx)
	err = mostSevere(err, endRepairs())
	g.end(ctx, err)
	return g.workflow.finish(ctx, g.result, err)
}

// groupRun is the state of UpgradeCluster or UndoUpgrade.
type groupRun struct {
	*task
	dispatcher *dispatcher
	group      GroupInput
	// remainingNodes are the nodes whose upgrade has not begun.
	remainingNodes []taskEntry
	// nodesAwaitingTurn have sent the ready signal, to ask whether they may go out of service.
	nodesAwaitingTurn []string
	// droppedLastWave is true if the last wave was dropped because it had waited too long.
	droppedLastWave bool
	// rebuildsAtInspection is how many rebuild requests there were when the last wave was decided.
	rebuildsAtInspection int
	// preparingNodes are the nodes of the wave that do not have their own workflows yet.
	preparingNodes []string
	currentWave    []model.WaveMember
	repairs
	restoreWork
}

func newGroupRun(ctx workflow.Context, group GroupInput) *groupRun {
	child := newChildWorkflow(ctx, group.ChildInput)
	own := taskEntry{IsClusterTask: true, Task: upgrade.Task{Name: group.Name, State: upgrade.TaskRunning}}
	g := &groupRun{task: child.newTask(ctx, own), dispatcher: &dispatcher{childWorkflow: child}, group: group, remainingNodes: group.Nodes}
	onSignal(ctx, signalReady, internalSignal, func(node string) { g.nodesAwaitingTurn = append(g.nodesAwaitingTurn, node) })
	return g
}

// nodesLeftToBegin counts the nodes whose upgrade this workflow has yet to begin. It leaves out the nodes that a later
// workflow will upgrade.
func (g *groupRun) nodesLeftToBegin() int {
	switch {
	case g.group.IsCanary && g.dispatcher.nodesLeftInCanary() == 0:
		return 0
	case g.group.MaxNodes > 0:
		forLaterParts := max(0, len(g.group.Nodes)-g.group.MaxNodes)
		return max(0, len(g.remainingNodes)-forLaterParts)
	}
	return len(g.remainingNodes)
}

// mayStartWave reports whether upgradeRack can go on. It is false while a repair runs, and while the canary awaits
// approval.
func (g *groupRun) mayStartWave() bool {
	needsApproval := g.dispatcher.nodesLeftInCanary() == 0 && g.nodesLeftToBegin() != 0
	return g.unfinishedRepairs == 0 && !needsApproval
}

// run upgrades one rack after another. After each rack it restores the replica placement, even after an abort or a
// failure.
func (g *groupRun) run(ctx workflow.Context) error {
	for g.nodesLeftToBegin() > 0 {
		err := g.upgradeRack(ctx)
		if endedWithoutRollback(err) {
			return err
		}
		if err != nil && g.workflow.EarlyCordon {
			// Uncordon the pool first, because restoring the replica placement can take a day.
			uncordonErr := perform(withoutCancel(ctx), g.runner, "uncordon the waiting nodes", activities.SetEarlyCordon, false)
			if uncordonErr != nil {
				return failWithoutRollback(g.owner.Upgrade, g.group.Name, uncordonErr)
			}
		}
		err = mostSevere(err, g.restoreAfterRack(ctx, err != nil))
		g.endSeparations(ctx)
		if err != nil {
			return err
		}
	}
	return nil
}

// inspectWave decides the next wave, skips the nodes that need no upgrade, and waits until the wave's first node may go
// out of service. rack is the rack in progress, or nil if any rack may begin.
//
// It returns no nodes if the wave has to be decided again. The error is then nil if the wave waited too long, and
// errStoppedWaiting if a rebuild was requested meanwhile.
func (g *groupRun) inspectWave(ctx workflow.Context, rack *string) (model.Wave, []*nodeRun, error) {
	defer g.endCurrentStep(ctx)
	in := activities.WaveInspection{
		Request: g.workflow.Request, Clusters: g.workflow.Clusters, Retiring: g.group.RetiringSets,
		Remaining: model.RemainingNodes{
			Rack: rack, MaxUnavailable: g.workflow.MaxUnavailable, MaxNodes: g.nodesLeftToBegin(), Canary: g.group.IsCanary,
			Chain: g.chain, MayChain: g.group.MayChain,
		},
	}
	if canary := g.dispatcher.nodesLeftInCanary(); canary > 0 {
		in.Remaining.MaxNodes = min(in.Remaining.MaxNodes, canary)
	}
	in.Remaining.Nodes = lists.Map(g.remainingNodes, func(node taskEntry) string { return node.Task.Name })
	inspection := upgrade.StepRecord{Step: upgrade.StepInspect, StartedAt: workflow.Now(ctx)}
	g.rebuildsAtInspection = len(g.control.Rebuilds.Requests)
	outdated := func(upgrade.Wait) bool {
		return g.unfinishedRepairs > 0 || len(g.control.Rebuilds.Requests) > g.rebuildsAtInspection
	}
	r := g.shownWhileWaiting(upgrade.StepInspect).waitingOnlyUntil(outdated)
	wave, err := execute(ctx, r, "inspect, and decide the next wave", activities.InspectWave, in)
	if err != nil || outdated(upgrade.Wait{}) {
		return wave, nil, cmp.Or(err, errStoppedWaiting)
	}
	if err := g.skipNodes(ctx, wave.Skipped); err != nil {
		return wave, nil, err
	}
	if wave.EntersNextRack() && !usesNewBehavior(ctx, changeChainRacks) {
		wave.Nodes[0].RackChange = nil // a worker of format 1 ignored it, so its replay must too
	}
	if len(wave.Nodes) > 0 {
		g.endCurrentStep(ctx)
		decidedAt := workflow.Now(ctx)
		err := g.dispatcher.awaitMaxUnavailable(ctx, g.shownWhileWaiting(upgrade.StepTurn).waitingOnlyUntil(outdated), wave.Nodes[0].PoolNode())
		if err == nil && outdated(upgrade.Wait{}) {
			err = errStoppedWaiting
		}
		waited := workflow.Now(ctx).Sub(decidedAt)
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
		g.takeOverChainMachine(n)
		recordStepDuration(ctx, inspection)
		nodes = append(nodes, n)
	}
	return wave, nodes, nil
}

// skipNodes uncordons the nodes that need no upgrade, and ends their tasks.
func (g *groupRun) skipNodes(ctx workflow.Context, decisions []model.NodeDecision) error {
	var skipped []*nodeRun
	for _, decision := range decisions {
		n := g.takeNode(ctx, decision)
		n.Task.Why, n.endState = decision.Skip, upgrade.TaskSkipped
		if n.Task.NewMachine != "" {
			g.surplusMachines = append(g.surplusMachines, n.Task.NewMachine)
		}
		skipped = append(skipped, n)
	}
	for _, n := range skipped {
		if err := n.uncordon(ctx); err != nil {
			return err
		}
		n.end(ctx, nil)
	}
	return nil
}

// takeNode removes a node from the remaining nodes, and returns its nodeRun.
func (g *groupRun) takeNode(ctx workflow.Context, decision model.NodeDecision) *nodeRun {
	if slices.Contains(g.group.NeedNoMachine, decision.Plan.Name) {
		decision.GetsNewMachine = false
	}
	i := slices.IndexFunc(g.remainingNodes, func(node taskEntry) bool { return node.Task.Name == decision.Plan.Name })
	n := &nodeRun{task: g.workflow.newTask(ctx, g.remainingNodes[i]), dispatcher: g.dispatcher, decision: decision}
	g.remainingNodes = slices.Delete(slices.Clone(g.remainingNodes), i, i+1)
	n.podsToKeepScheduled = nodeLocalPodsOf(decision.Members)
	n.showMembers()
	return n
}
