package workflows

import (
	"cmp"
	"fmt"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// How the top workflow hands the pool to its children: plain nodes in batches, then each group of clusters, then what was set aside.

const (
	// batchSize is how many plain nodes one child takes.
	batchSize = 50
	// maxBatchReports bounds what plain nodes add to the top workflow's history, however many they are.
	maxBatchReports = 1000
)

func (u *upgradeRun) upgradePool(ctx workflow.Context) error {
	u.announce(ctx, "starting the next step")
	stopKeeping := u.keepWaitingPodsScheduled(ctx)
	err := u.runChildren(ctx)
	stopKeeping() // not deferred, since Temporal loses the words of a panic that waits
	return err
}

func (u *upgradeRun) runChildren(ctx workflow.Context) error {
	ctx, u.cancelChildren = workflow.WithCancel(ctx)
	defer u.cancelChildren()
	// A worker of an earlier version ignores these two.
	if (u.decision.Canary != nil || u.decision.PartSize > 0) && !upgradesInParts(ctx) {
		u.decision.Canary, u.decision.PartSize = nil, 0
	}
	withoutBrokers := u.decision.WithoutBrokers
	if canary := u.decision.Canary; canary != nil {
		u.upgradeCanary(ctx, withoutBrokers[:canary.WithoutBrokers])
		withoutBrokers = withoutBrokers[canary.WithoutBrokers:]
	}
	u.upgradeBatches(ctx, withoutBrokers)
	for _, group := range u.decision.Groups {
		u.upgradeGroupInParts(ctx, group, false)
	}
	for round := 1; ctx.Err() == nil; round++ {
		awaitWithoutCancel(ctx, func() bool {
			return u.runningChildren == 0 || ctx.Err() != nil || len(u.nodesIn(upgrade.TaskSetAside)) > 0
		})
		var names []string
		for _, node := range u.nodesIn(upgrade.TaskSetAside) {
			names = append(names, node.Name)
		}
		if len(names) == 0 {
			break
		}
		u.upgradeGroup(ctx, fmt.Sprintf("again.%d", round), GroupInput{Name: fmt.Sprintf("nodes set aside, round %d", round), MaxNodes: u.decision.PartSize}, names, true)
	}
	awaitWithoutCancel(ctx, func() bool { return u.runningChildren == 0 })
	if left := u.nodesIn(upgrade.TaskPending, upgrade.TaskRunning, upgrade.TaskSetAside); len(left) > 0 {
		return cmp.Or(u.failure, ctx.Err(), fmt.Errorf("no report says that %s and %d other nodes were upgraded", left[0].Name, len(left)-1))
	}
	return u.failure
}

// upgradeCanary ends once the canary's brokers have served their share of the replicas. The children that follow wait for the approval.
func (u *upgradeRun) upgradeCanary(ctx workflow.Context, withoutBrokers []model.PoolNode) {
	u.canaryRunning = true
	u.upgradeBatches(ctx, withoutBrokers)
	for _, group := range u.decision.Groups {
		u.upgradeGroupInParts(ctx, group, true)
	}
	u.canaryRunning = false
}

func (u *upgradeRun) upgradeBatches(ctx workflow.Context, nodes []model.PoolNode) {
	for batch := range slices.Chunk(nodes, batchSize) {
		if ctx.Err() == nil {
			u.batches++
			u.upgradeBatch(ctx, u.batches, batch)
		}
	}
}

// upgradeGroupInParts gives a group's pending nodes, or those that the canary still needs, to one child after another.
func (u *upgradeRun) upgradeGroupInParts(ctx workflow.Context, group model.Group, canary bool) {
	var names []string
	for _, cluster := range group.Clusters {
		names = append(names, cluster.String())
	}
	inParts := canary || u.decision.PartSize > 0
	for part := 1; part == 1 || inParts && ctx.Err() == nil; part++ {
		pending := slices.DeleteFunc(slices.Clone(group.Nodes), func(node string) bool { return u.status.Nodes[u.indexes[node]].State != upgrade.TaskPending })
		if len(pending) == 0 || canary && u.canaryLeft() <= 0 {
			return
		}
		id, next := "cluster."+group.Clusters[0].Namespace+"."+group.Clusters[0].Name, GroupInput{Name: wording.Enumerate(names), MaxNodes: u.decision.PartSize, IsCanary: canary}
		if canary {
			id, next.Name, next.MaxNodes = "canary."+id, "canary of "+next.Name, min(u.canaryLeft(), cmp.Or(next.MaxNodes, len(pending)))
		}
		if part > 1 {
			id, next.Name = fmt.Sprintf("%s.part-%d", id, part), fmt.Sprintf("%s, part %d", next.Name, part)
		}
		u.upgradeGroup(ctx, id, next, pending, false)
	}
}

// keepWaitingPodsScheduled keeps pods running on the cordoned nodes whose turn has not come, until the function that it returns is called.
// That waits for the tending to end, so that it sets no mark while the marks are removed.
func (u *upgradeRun) keepWaitingPodsScheduled(ctx workflow.Context) (stop func()) {
	if len(u.decision.NodeLocalPods) == 0 {
		return func() {}
	}
	tending, cancel := workflow.WithCancel(withoutCancel(ctx))
	tender, ended := *u.runner, false
	tender.name = "tend"
	tender.onWait = func(ctx workflow.Context, wait upgrade.Wait) { u.setWait(ctx, upgrade.Wait{Blockers: wait.Blockers}) }
	workflow.Go(tending, func(ctx workflow.Context) {
		_ = perform(ctx, &tender, "keep the waiting nodes' pods running", activities.KeepScheduled, u.decision.NodeLocalPods) // it ends only by being stopped
		ended = true
	})
	return func() {
		cancel()
		awaitWithoutCancel(ctx, func() bool { return ended })
	}
}

// upgradeBatch returns as soon as the batch has started its last node, so that the budget stays full and
// a node that is stuck holds up only its own share of it. Before an approval it waits for the end.
func (u *upgradeRun) upgradeBatch(ctx workflow.Context, number int, nodes []model.PoolNode) {
	link, ended := startChild(ctx, u, UpgradeNodesWithoutBrokers, fmt.Sprintf("plain.%d", number), fmt.Sprintf("Upgrade plain nodes, batch %d", number), func(a ChildInput) BatchInput {
		if len(u.decision.Plan.Nodes) > upgrade.LargePool {
			a.ReportEvery = (len(u.decision.WithoutBrokers) + maxBatchReports - 1) / maxBatchReports
		}
		return BatchInput{ChildInput: a, Nodes: nodes}
	})
	awaitWithoutCancel(ctx, func() bool { return *ended || link.AllStarted && u.canaryLeft() < 0 })
}

func (u *upgradeRun) upgradeGroup(ctx workflow.Context, id string, group GroupInput, nodes []string, again bool) {
	group.RetiringSets = u.decision.Retiring
	for _, node := range nodes {
		task := u.status.Nodes[u.indexes[node]]
		task.Proofs, task.Notes = nil, nil
		group.Nodes = append(group.Nodes, taskEntry{Task: task, Revision: u.revisions[node]})
	}
	for _, node := range u.decision.Plan.Nodes {
		if again && node.Broker != nil && node.Broker.Fate == upgrade.FateRetire {
			group.NeedNoMachine = append(group.NeedNoMachine, node.Name)
		}
	}
	_, ended := startChild(ctx, u, UpgradeCluster, id, "Upgrade "+group.Name, func(a ChildInput) GroupInput {
		group.ChildInput = a
		group.NoSetAside = group.NoSetAside || again
		if len(u.decision.Plan.Nodes)-len(u.decision.WithoutBrokers) > upgrade.LargePool || len(nodes) > upgrade.LargePool {
			group.ReportEvery = 1
		}
		return group
	})
	awaitWithoutCancel(ctx, func() bool { return *ended })
}

// startChild starts a batch or a group beside whatever still runs.
func startChild[In any](ctx workflow.Context, u *upgradeRun, child func(workflow.Context, In) (ChildResult, error), id, summary string, inputOf func(ChildInput) In) (link *childLink, ended *bool) {
	id, ended = u.status.ID+"."+id, new(bool)
	link = u.ensureChild(id)
	link.isDirect = true
	link.sent = u.controlFor(len(u.children) - 1)
	input := ChildInput{
		Owner: u.runner.owner, TopWorkflow: u.status.ID, Request: u.status.Request.WithDefaults(), Clusters: u.decision.Clusters, Control: link.sent, CanaryNodesLeft: max(0, u.canaryLeft()),
		MaxUnavailable: u.decision.MaxUnavailable, EarlyCordon: u.decision.Plan.EarlyCordon, NoSetAside: len(u.decision.Plan.Nodes) == 1, NamesLosses: u.namesLosses,
		Ancestors: u.lineage, NamesReports: u.namesReports,
	}
	input.Request.Nodes = nil // a child has no use for the list, which may be long
	u.runningChildren++
	workflow.Go(ctx, func(ctx workflow.Context) {
		result, err := runChild(ctx, child, u.status.ID, id, summary, inputOf(input))
		if u.status.Abort, u.failure = combineAbortOutcomes(u.status.Abort, result.Abort), mostSevere(u.failure, err); err != nil {
			u.cancelChildren()
		}
		u.receiveReports()
		u.removeChild(id)
		u.runningChildren, *ended = u.runningChildren-1, true
		u.update(ctx)
	})
	return link, ended
}
