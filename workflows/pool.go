package workflows

import (
	"cmp"
	"fmt"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/lists"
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

func (top *topWorkflow) upgradePool(ctx workflow.Context) error {
	top.showCurrentWork(ctx, "starting the next step")
	stopScheduling := top.keepWaitingPodsScheduled(ctx)
	err := top.runChildren(ctx)
	stopScheduling() // not deferred, because Temporal loses the message of a panic if a deferred call blocks
	return err
}

func (top *topWorkflow) runChildren(ctx workflow.Context) error {
	ctx, top.cancelChildren = workflow.WithCancel(ctx)
	defer top.cancelChildren()
	// A worker of format 1 ignored these two fields of the decision, so a replay of its history must ignore them too.
	if (top.decision.Canary != nil || top.decision.PartSize > 0) && !usesNewBehavior(ctx, changeUpgradeInParts) {
		top.decision.Canary, top.decision.PartSize = nil, 0
	}
	withoutBrokers := top.decision.WithoutBrokers
	if canary := top.decision.Canary; canary != nil {
		top.upgradeCanary(ctx, withoutBrokers[:canary.WithoutBrokers])
		withoutBrokers = withoutBrokers[canary.WithoutBrokers:]
	}
	top.upgradeBatches(ctx, withoutBrokers)
	for _, group := range top.decision.Groups {
		top.upgradeGroupInParts(ctx, group, false)
	}
	// Retry the nodes that were set aside. A batch may still be running, and may set more nodes aside.
	for round := 1; ctx.Err() == nil; round++ {
		awaitWithoutCancel(ctx, func() bool {
			return top.runningChildren == 0 || ctx.Err() != nil || len(top.nodesIn(upgrade.TaskSetAside)) > 0
		})
		names := lists.Map(top.nodesIn(upgrade.TaskSetAside), func(node upgrade.Task) string { return node.Name })
		if len(names) == 0 {
			break
		}
		group := GroupInput{Name: fmt.Sprintf("nodes set aside, round %d", round), MaxNodes: top.decision.PartSize}
		top.upgradeGroup(ctx, fmt.Sprintf("again.%d", round), group, names, true)
	}
	awaitWithoutCancel(ctx, func() bool { return top.runningChildren == 0 })
	if left := top.nodesIn(upgrade.TaskPending, upgrade.TaskRunning, upgrade.TaskSetAside); len(left) > 0 {
		return cmp.Or(top.failure, ctx.Err(), fmt.Errorf("no report says that %s and %d other nodes were upgraded", left[0].Name, len(left)-1))
	}
	return top.failure
}

// upgradeCanary upgrades the canary's nodes, and returns once their brokers have served their replicas for the settle
// time. It does not wait for the approval: the child workflows that start afterwards do.
func (top *topWorkflow) upgradeCanary(ctx workflow.Context, withoutBrokers []model.PoolNode) {
	top.canaryRunning = true
	top.upgradeBatches(ctx, withoutBrokers)
	for _, group := range top.decision.Groups {
		top.upgradeGroupInParts(ctx, group, true)
	}
	top.canaryRunning = false
}

func (top *topWorkflow) upgradeBatches(ctx workflow.Context, nodes []model.PoolNode) {
	for batch := range slices.Chunk(nodes, batchSize) {
		if ctx.Err() == nil {
			top.upgradeBatch(ctx, batch)
		}
	}
}

// upgradeGroupInParts upgrades a group's pending nodes. If canary is true, it upgrades only as many nodes as the canary
// still needs. A large group is split into parts, and each part is one child workflow.
func (top *topWorkflow) upgradeGroupInParts(ctx workflow.Context, group model.Group, canary bool) {
	name := wording.Enumerate(lists.Map(group.Clusters, model.ClusterRef.String))
	hasBegun := func(node string) bool { return top.status.Nodes[top.taskIndexes[node]].State != upgrade.TaskPending }
	inParts := canary || top.decision.PartSize > 0
	for part := 1; part == 1 || inParts && ctx.Err() == nil; part++ {
		pending := slices.DeleteFunc(slices.Clone(group.Nodes), hasBegun)
		if len(pending) == 0 || canary && top.nodesLeftInCanary() <= 0 {
			return
		}
		id := "cluster." + group.Clusters[0].Namespace + "." + group.Clusters[0].Name
		next := GroupInput{Name: name, MaxNodes: top.decision.PartSize, IsCanary: canary}
		if canary {
			id, next.Name = "canary."+id, "canary of "+next.Name
			next.MaxNodes = min(top.nodesLeftInCanary(), cmp.Or(next.MaxNodes, len(pending)))
		}
		if part > 1 {
			id, next.Name = fmt.Sprintf("%s.part-%d", id, part), fmt.Sprintf("%s, part %d", next.Name, part)
		}
		top.upgradeGroup(ctx, id, next, pending, false)
	}
}

// keepWaitingPodsScheduled starts an activity that keeps node-local pods running on the cordoned nodes whose upgrade
// has not begun. The function that it returns cancels the activity and waits for it to end, so that the activity cannot
// annotate anything while Decant releases the locks.
func (top *topWorkflow) keepWaitingPodsScheduled(ctx workflow.Context) (stop func()) {
	if len(top.decision.NodeLocalPods) == 0 {
		return func() {}
	}
	r := top.runner.inBackground("tend")
	r.onWait = func(ctx workflow.Context, wait upgrade.Wait) { top.setWait(ctx, upgrade.Wait{Blockers: wait.Blockers}) }
	return goUntilStopped(withoutCancel(ctx), func(ctx workflow.Context) {
		// The activity ends only when it is cancelled.
		_ = perform(ctx, r, "keep the waiting nodes' pods running", activities.KeepScheduled, top.decision.NodeLocalPods)
	})
}

// upgradeBatch starts a batch, and returns as soon as the batch has started its last node. The next batch can then use
// the rest of maxUnavailable, so a stuck node does not stall the pool. If the upgrade has a canary that is not approved
// yet, upgradeBatch instead waits for the batch to end.
func (top *topWorkflow) upgradeBatch(ctx workflow.Context, nodes []model.PoolNode) {
	top.batchCount++
	id, summary := fmt.Sprintf("plain.%d", top.batchCount), fmt.Sprintf("Upgrade nodes without brokers, batch %d", top.batchCount)
	link := startChild(ctx, top, UpgradeNodesWithoutBrokers, id, summary, func(common ChildInput) BatchInput {
		if len(top.decision.Plan.Nodes) > upgrade.LargePool {
			common.ReportEvery = (len(top.decision.WithoutBrokers) + maxBatchReports - 1) / maxBatchReports
		}
		return BatchInput{ChildInput: common, Nodes: nodes}
	})
	awaitWithoutCancel(ctx, func() bool { return link.returned || link.AllNodesStarted && top.nodesLeftInCanary() == noCanaryLimit })
}

// upgradeGroup runs UpgradeCluster for the named nodes, and waits for it to end.
func (top *topWorkflow) upgradeGroup(ctx workflow.Context, id string, group GroupInput, nodes []string, wereSetAside bool) {
	group.RetiringSets, group.MayChain = top.decision.Retiring, top.decision.HasChain
	for _, node := range nodes {
		task := top.status.Nodes[top.taskIndexes[node]]
		task.Proofs, task.Notes = nil, nil
		group.Nodes = append(group.Nodes, taskEntry{Task: task, Revision: top.taskRevisions[node]})
	}
	for _, node := range top.decision.Plan.Nodes {
		if wereSetAside && node.Broker != nil && node.Broker.Fate == upgrade.FateRetire {
			group.NeedNoMachine = append(group.NeedNoMachine, node.Name)
		}
	}
	link := startChild(ctx, top, UpgradeCluster, id, "Upgrade "+group.Name, func(common ChildInput) GroupInput {
		group.ChildInput = common
		group.NoSetAside = group.NoSetAside || wereSetAside
		nodesWithMembers := len(top.decision.Plan.Nodes) - len(top.decision.WithoutBrokers)
		if nodesWithMembers > upgrade.LargePool || len(nodes) > upgrade.LargePool {
			group.ReportEvery = 1
		}
		return group
	})
	awaitWithoutCancel(ctx, func() bool { return link.returned })
}
