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

// This file is how the top workflow divides the pool among its children: first the nodes without brokers, in batches,
// then each group of clusters, and last the nodes that were set aside.

const (
	// batchSize is how many nodes without brokers one child upgrades.
	batchSize = 50
	// maxBatchReports limits the reports that all the batches together add to the top workflow's history.
	maxBatchReports = 1000
)

func (u *upgradeRun) upgradePool(ctx workflow.Context) error {
	u.announce(ctx, "starting the next step")
	stopKeeping := u.keepWaitingPodsScheduled(ctx)
	err := u.runChildren(ctx)
	stopKeeping() // not deferred, because Temporal loses the message of a panic if a deferred call blocks
	return err
}

func (u *upgradeRun) runChildren(ctx workflow.Context) error {
	ctx, u.cancelChildren = workflow.WithCancel(ctx)
	defer u.cancelChildren()
	// A worker of format 1 ignored the canary and the part size.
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
	// Retry the nodes that were set aside. A batch may still be running, and may set more nodes aside.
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
		group := GroupInput{Name: fmt.Sprintf("nodes set aside, round %d", round), MaxNodes: u.decision.PartSize}
		u.upgradeGroup(ctx, fmt.Sprintf("again.%d", round), group, names, true)
	}
	awaitWithoutCancel(ctx, func() bool { return u.runningChildren == 0 })
	if left := u.nodesIn(upgrade.TaskPending, upgrade.TaskRunning, upgrade.TaskSetAside); len(left) > 0 {
		return cmp.Or(u.failure, ctx.Err(), fmt.Errorf("no report says that %s and %d other nodes were upgraded", left[0].Name, len(left)-1))
	}
	return u.failure
}

// upgradeCanary upgrades the canary's nodes, and returns once their brokers have served their replicas for the settle
// time. The children that follow wait for the approval.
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

// upgradeGroupInParts upgrades a group's pending nodes, or for a canary as many as the canary still needs. A large
// group is split into parts, which run as one child after another.
func (u *upgradeRun) upgradeGroupInParts(ctx workflow.Context, group model.Group, canary bool) {
	var names []string
	for _, cluster := range group.Clusters {
		names = append(names, cluster.String())
	}
	hasBegun := func(node string) bool { return u.status.Nodes[u.indexes[node]].State != upgrade.TaskPending }
	inParts := canary || u.decision.PartSize > 0
	for part := 1; part == 1 || inParts && ctx.Err() == nil; part++ {
		pending := slices.DeleteFunc(slices.Clone(group.Nodes), hasBegun)
		if len(pending) == 0 || canary && u.canaryLeft() <= 0 {
			return
		}
		id := "cluster." + group.Clusters[0].Namespace + "." + group.Clusters[0].Name
		next := GroupInput{Name: wording.Enumerate(names), MaxNodes: u.decision.PartSize, IsCanary: canary}
		if canary {
			id, next.Name, next.MaxNodes = "canary."+id, "canary of "+next.Name, min(u.canaryLeft(), cmp.Or(next.MaxNodes, len(pending)))
		}
		if part > 1 {
			id, next.Name = fmt.Sprintf("%s.part-%d", id, part), fmt.Sprintf("%s, part %d", next.Name, part)
		}
		u.upgradeGroup(ctx, id, next, pending, false)
	}
}

// keepWaitingPodsScheduled keeps node-local pods running on the cordoned nodes whose turn has not come. The function
// that it returns waits for that activity to stop, so that it cannot annotate anything while the locks are released.
func (u *upgradeRun) keepWaitingPodsScheduled(ctx workflow.Context) (stop func()) {
	if len(u.decision.NodeLocalPods) == 0 {
		return func() {}
	}
	r := u.runner.inBackground("tend")
	r.onWait = func(ctx workflow.Context, wait upgrade.Wait) { u.setWait(ctx, upgrade.Wait{Blockers: wait.Blockers}) }
	return goUntilStopped(withoutCancel(ctx), func(ctx workflow.Context) {
		// The activity ends only when it is cancelled.
		_ = perform(ctx, r, "keep the waiting nodes' pods running", activities.KeepScheduled, u.decision.NodeLocalPods)
	})
}

// upgradeBatch returns as soon as the batch has started its last node. The next batch can then use the rest of
// maxUnavailable, so a stuck node does not stall the pool. Before an approval, it waits for the batch to end.
func (u *upgradeRun) upgradeBatch(ctx workflow.Context, number int, nodes []model.PoolNode) {
	id, summary := fmt.Sprintf("plain.%d", number), fmt.Sprintf("Upgrade nodes without brokers, batch %d", number)
	link, ended := startChild(ctx, u, UpgradeNodesWithoutBrokers, id, summary, func(a ChildInput) BatchInput {
		if len(u.decision.Plan.Nodes) > upgrade.LargePool {
			a.ReportEvery = (len(u.decision.WithoutBrokers) + maxBatchReports - 1) / maxBatchReports
		}
		return BatchInput{ChildInput: a, Nodes: nodes}
	})
	awaitWithoutCancel(ctx, func() bool { return *ended || link.AllStarted && u.canaryLeft() < 0 })
}

// upgradeGroup runs UpgradeCluster for the named nodes, and waits for it to end.
func (u *upgradeRun) upgradeGroup(ctx workflow.Context, id string, group GroupInput, nodes []string, wereSetAside bool) {
	group.RetiringSets = u.decision.Retiring
	for _, node := range nodes {
		task := u.status.Nodes[u.indexes[node]]
		task.Proofs, task.Notes = nil, nil
		group.Nodes = append(group.Nodes, taskEntry{Task: task, Revision: u.revisions[node]})
	}
	for _, node := range u.decision.Plan.Nodes {
		if wereSetAside && node.Broker != nil && node.Broker.Fate == upgrade.FateRetire {
			group.NeedNoMachine = append(group.NeedNoMachine, node.Name)
		}
	}
	_, ended := startChild(ctx, u, UpgradeCluster, id, "Upgrade "+group.Name, func(a ChildInput) GroupInput {
		group.ChildInput = a
		group.NoSetAside = group.NoSetAside || wereSetAside
		nodesWithMembers := len(u.decision.Plan.Nodes) - len(u.decision.WithoutBrokers)
		if nodesWithMembers > upgrade.LargePool || len(nodes) > upgrade.LargePool {
			group.ReportEvery = 1
		}
		return group
	})
	awaitWithoutCancel(ctx, func() bool { return *ended })
}

// startChild starts a direct child of the top workflow, and returns without waiting. *ended becomes true when the child ends.
func startChild[In any](
	ctx workflow.Context, u *upgradeRun, child func(workflow.Context, In) (ChildResult, error), id, summary string, inputOf func(ChildInput) In,
) (link *childLink, ended *bool) {
	id, ended = u.status.ID+"."+id, new(bool)
	link = u.ensureChild(id)
	link.isDirect = true
	link.sent = u.controlFor(len(u.children) - 1)
	input := ChildInput{
		Owner: u.runner.owner, TopWorkflow: u.status.ID, Request: u.status.Request.WithDefaults(), Clusters: u.decision.Clusters,
		Control: link.sent, CanaryNodesLeft: max(0, u.canaryLeft()), MaxUnavailable: u.decision.MaxUnavailable,
		EarlyCordon: u.decision.Plan.EarlyCordon, NoSetAside: len(u.decision.Plan.Nodes) == 1,
		Ancestors: u.lineage, NamesLosses: u.namesLosses, NamesReports: u.namesReports,
	}
	input.Request.Nodes = nil // a child has no use for the list, which may be long
	u.runningChildren++
	workflow.Go(ctx, func(ctx workflow.Context) {
		result, err := runChild(ctx, child, u.status.ID, id, summary, inputOf(input))
		u.status.Abort, u.failure = combineAbortOutcomes(u.status.Abort, result.Abort), mostSevere(u.failure, err)
		if err != nil {
			u.cancelChildren()
		}
		u.receiveReports()
		u.removeChild(id)
		u.runningChildren, *ended = u.runningChildren-1, true
		u.update(ctx)
	})
	return link, ended
}
