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
	stopTending := u.keepWaitingPodsScheduled(ctx)
	err := u.upgradeNodes(ctx)
	stopTending() // not deferred, since Temporal loses the words of a panic that waits
	return err
}

func (u *upgradeRun) upgradeNodes(ctx workflow.Context) error {
	ctx, u.stop = workflow.WithCancel(ctx)
	defer u.stop()
	// A worker of an earlier version ignores these two.
	if (u.decision.Canary != nil || u.decision.PartSize > 0) && !upgradesInParts(ctx) {
		u.decision.Canary, u.decision.PartSize = nil, 0
	}
	plain := u.decision.WithoutBrokers
	if canary := u.decision.Canary; canary != nil {
		u.upgradeCanary(ctx, plain[:canary.WithoutBrokers])
		plain = plain[canary.WithoutBrokers:]
	}
	u.upgradeBatches(ctx, plain)
	for _, group := range u.decision.Groups {
		u.upgradeParts(ctx, group, false)
	}
	for round := 1; ctx.Err() == nil; round++ {
		awaitAnyway(ctx, func() bool { return u.running == 0 || ctx.Err() != nil || len(u.nodesIn(upgrade.TaskSetAside)) > 0 })
		var names []string
		for _, node := range u.nodesIn(upgrade.TaskSetAside) {
			names = append(names, node.Name)
		}
		if len(names) == 0 {
			break
		}
		u.upgradeGroup(ctx, fmt.Sprintf("again.%d", round), Group{Name: fmt.Sprintf("nodes set aside, round %d", round), MaxNodes: u.decision.PartSize}, names, true)
	}
	awaitAnyway(ctx, func() bool { return u.running == 0 })
	if left := u.nodesIn(upgrade.TaskPending, upgrade.TaskRunning, upgrade.TaskSetAside); len(left) > 0 {
		return cmp.Or(u.failure, ctx.Err(), fmt.Errorf("no report says that %s and %d other nodes were upgraded", left[0].Name, len(left)-1))
	}
	return u.failure
}

// upgradeCanary ends once the canary's brokers have served their share of the replicas. The children that follow wait for the approval.
func (u *upgradeRun) upgradeCanary(ctx workflow.Context, plain []model.PoolNode) {
	u.servingCanary = true
	u.upgradeBatches(ctx, plain)
	for _, group := range u.decision.Groups {
		u.upgradeParts(ctx, group, true)
	}
	u.servingCanary = false
}

func (u *upgradeRun) upgradeBatches(ctx workflow.Context, nodes []model.PoolNode) {
	for batch := range slices.Chunk(nodes, batchSize) {
		if ctx.Err() == nil {
			u.batches++
			u.upgradeBatch(ctx, u.batches, batch)
		}
	}
}

// upgradeParts gives a group's pending nodes, or those that the canary still needs, to one child after another.
func (u *upgradeRun) upgradeParts(ctx workflow.Context, group model.Group, canary bool) {
	var names []string
	for _, cluster := range group.Clusters {
		names = append(names, cluster.String())
	}
	inParts := canary || u.decision.PartSize > 0
	for part := 1; part == 1 || inParts && ctx.Err() == nil; part++ {
		pending := slices.DeleteFunc(slices.Clone(group.Nodes), func(node string) bool { return u.status.Nodes[u.places[node]].State != upgrade.TaskPending })
		if len(pending) == 0 || canary && u.canaryLeft() <= 0 {
			return
		}
		id, next := "cluster."+group.Clusters[0].Namespace+"."+group.Clusters[0].Name, Group{Name: wording.Enumerate(names), MaxNodes: u.decision.PartSize, IsCanary: canary}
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
	tending, cancel := workflow.WithCancel(uninterruptible(ctx))
	tender, ended := *u.runner, false
	tender.name = "tend"
	tender.onWait = func(ctx workflow.Context, wait upgrade.Wait) { u.setWait(ctx, upgrade.Wait{Blockers: wait.Blockers}) }
	workflow.Go(tending, func(ctx workflow.Context) {
		_ = perform(ctx, &tender, "keep the waiting nodes' pods running", activities.KeepScheduled, u.decision.NodeLocalPods) // it ends only by being stopped
		ended = true
	})
	return func() {
		cancel()
		awaitAnyway(ctx, func() bool { return ended })
	}
}

// upgradeBatch returns as soon as the batch has started its last node, so that the budget stays full and
// a node that is stuck holds up only its own share of it. Before an approval it waits for the end.
func (u *upgradeRun) upgradeBatch(ctx workflow.Context, number int, nodes []model.PoolNode) {
	link, ended := launch(ctx, u, UpgradeNodesWithoutBrokers, fmt.Sprintf("plain.%d", number), fmt.Sprintf("Upgrade plain nodes, batch %d", number), func(a Assignment) Batch {
		if len(u.decision.Plan.Nodes) > upgrade.LargePool {
			a.ReportEvery = (len(u.decision.WithoutBrokers) + maxBatchReports - 1) / maxBatchReports
		}
		return Batch{Assignment: a, Nodes: nodes}
	})
	awaitAnyway(ctx, func() bool { return *ended || link.Dispatched && u.canaryLeft() < 0 })
}

func (u *upgradeRun) upgradeGroup(ctx workflow.Context, id string, group Group, nodes []string, again bool) {
	group.Retiring = u.decision.Retiring
	for _, node := range nodes {
		task := u.status.Nodes[u.places[node]]
		task.Proofs, task.Notes = nil, nil
		group.Nodes = append(group.Nodes, entry{Task: task, Serial: u.serials[node]})
	}
	for _, node := range u.decision.Plan.Nodes {
		if again && node.Broker != nil && node.Broker.Fate == upgrade.FateRetire {
			group.Unreplaced = append(group.Unreplaced, node.Name)
		}
	}
	_, ended := launch(ctx, u, UpgradeCluster, id, "Upgrade "+group.Name, func(a Assignment) Group {
		group.Assignment = a
		group.LastTry = group.LastTry || again
		if len(u.decision.Plan.Nodes)-len(u.decision.WithoutBrokers) > upgrade.LargePool || len(nodes) > upgrade.LargePool {
			group.ReportEvery = 1
		}
		return group
	})
	awaitAnyway(ctx, func() bool { return *ended })
}

// launch starts a batch or a group beside whatever still runs.
func launch[In any](ctx workflow.Context, u *upgradeRun, child func(workflow.Context, In) (Result, error), id, summary string, input func(Assignment) In) (link *childLink, ended *bool) {
	id, ended = u.status.ID+"."+id, new(bool)
	link = u.child(id)
	link.leads = true
	link.told = u.controlFor(len(u.children) - 1)
	assignment := Assignment{
		Owner: u.runner.owner, TopWorkflow: u.status.ID, Request: u.status.Request.WithDefaults(), Clusters: u.decision.Clusters, Control: link.told, Canary: max(0, u.canaryLeft()),
		MaxUnavailable: u.decision.MaxUnavailable, EarlyCordon: u.decision.Plan.EarlyCordon, LastTry: len(u.decision.Plan.Nodes) == 1, NamesLosses: u.namesLosses,
		Ancestors: u.lineage, NamesReports: u.namesReports,
	}
	assignment.Request.Nodes = nil // a child has no use for the list, which may be long
	u.running++
	workflow.Go(ctx, func(ctx workflow.Context) {
		result, err := runChild(ctx, child, u.status.ID, id, summary, input(assignment))
		if u.status.Abort, u.failure = furthestOutcome(u.status.Abort, result.Abort), mostSevere(u.failure, err); err != nil {
			u.stop()
		}
		u.takeReports()
		u.forget(id)
		u.running, *ended = u.running-1, true
		u.update(ctx)
	})
	return link, ended
}
