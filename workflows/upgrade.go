// Package workflows is the procedure of an upgrade. It decides nothing and touches
// nothing itself, and knows no broker system or cloud by name.
//
// UpgradeNodes plans and locks. It runs a child for each batch of plain nodes, and then one
// for each group of broker clusters, which runs an UpgradeNode for each node of each wave.
package workflows

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/upgrade"
)

const (
	// plainBatch is how many plain nodes one child takes.
	plainBatch = 50
	// mostPlainReports bounds what plain nodes add to the top workflow's history, however many they are.
	mostPlainReports = 1000
)

// Register adds the workflows to a worker.
func Register(registry worker.WorkflowRegistry) {
	registry.RegisterWorkflowWithOptions(UpgradeNodes, workflow.RegisterOptions{Name: upgrade.WorkflowName})
	registry.RegisterWorkflowWithOptions(CleanUp, workflow.RegisterOptions{Name: upgrade.CleanupWorkflowName})
	registry.RegisterWorkflow(UpgradeCluster)
	registry.RegisterWorkflow(UpgradePlainNodes)
	registry.RegisterWorkflow(UpgradeNode)
	registry.RegisterWorkflow(UndoUpgrade)
	registry.RegisterWorkflow(Notify)
	registerGhosts(registry)
}

// UpgradeNodes upgrades the nodes of one upgrade.Request.
//
// It takes the request as raw JSON, because Temporal's own decoding drops unknown
// fields and surplus arguments without a word, and either could be a dryRun.
func UpgradeNodes(ctx workflow.Context, request, surplus json.RawMessage) (upgrade.Status, error) {
	info := workflow.GetInfo(ctx)
	u := newUpgradeRun(ctx, activities.Owner{Upgrade: info.WorkflowExecution.ID, Run: cmp.Or(info.FirstRunID, info.WorkflowExecution.RunID)})
	u.takeGhostErrands(ctx)
	work, err := u.listen(ctx)
	if err == nil {
		err = u.run(work, slices.DeleteFunc([]json.RawMessage{request, surplus}, func(argument json.RawMessage) bool { return argument == nil }))
	}
	return u.conclude(work, err)
}

type upgradeRun struct {
	*steering
	runner   *runner
	decision plan.Decision
	// running counts the children that have not ended. The first failure stops the others.
	running int
	failure error
	stop    func()
	// onErrand is true while ghosts are removed under this run's lock.
	onErrand bool
}

func newUpgradeRun(ctx workflow.Context, owner activities.Owner) *upgradeRun {
	u := &upgradeRun{steering: &steering{board: newBoard(ctx)}}
	u.runner = &runner{callState: &u.callState, owner: owner, name: "upgrade", onWait: u.setWait}
	return u
}

func (u *upgradeRun) run(ctx workflow.Context, arguments []json.RawMessage) error {
	u.announce(ctx, "planning")
	opening, err := do(ctx, u.runner, "read the request", acts.ReadRequest, arguments)
	if err != nil {
		return err
	}
	u.takeRequest(opening.Request)
	if opening.Request.DryRun {
		if u.decision, err = do(ctx, u.runner, "plan", acts.Plan, opening.Request); err == nil {
			u.status.Plan = &u.decision.Plan
		}
		return err
	}
	u.herald.open(ctx, opening.Receivers, u.status)
	if opening.Request.Trigger != "" {
		return u.answerTrigger(ctx)
	}
	return u.planAndUpgrade(ctx)
}

// takeRequest keeps the rebuilds that were signalled before the request was read.
func (u *upgradeRun) takeRequest(request upgrade.Request) {
	early := u.control.Rebuilds.Asked
	u.status.Request, u.control.Rebuilds = request, plan.RebuildsOf(request, u.status.StartedAt)
	if len(early) > 0 {
		u.control.Rebuilds.Provider, u.control.Rebuilds.Asked = request.Provider, append(u.control.Rebuilds.Asked, early...)
	}
}

func (u *upgradeRun) planAndUpgrade(ctx workflow.Context) (err error) {
	if u.decision, err = do(ctx, u.runner, "plan", acts.Plan, u.status.Request); err != nil {
		return err
	}
	holdings := activities.Holdings{Clusters: u.decision.Clusters, Skipped: u.decision.Plan.Skipped, Rivals: u.decision.Rivals}
	for _, node := range u.decision.Plan.Nodes {
		holdings.Nodes = append(holdings.Nodes, node.Name)
	}
	u.lay(ctx, u.decision.Plan)
	u.announce(ctx, "taking the locks")
	if err = act(ctx, u.runner, "lock the nodes and clusters", acts.Lock, holdings); err == nil {
		err = u.restrained(ctx, holdings.Nodes, u.upgradePool)
	}
	return u.unlock(ctx, holdings.Clusters, err)
}

// restrained keeps the provider from acting by itself during the work.
func (u *upgradeRun) restrained(ctx workflow.Context, nodes []string, work func(workflow.Context) error) error {
	if !u.decision.Restrains {
		return work(ctx)
	}
	name := u.status.Request.Provider
	restraining, stop := workflow.WithCancel(ctx)
	defer stop()
	var err error
	var ended bool
	workflow.Go(restraining, func(ctx workflow.Context) {
		err = act(ctx, u.runner, "restrain provider "+name, acts.Restrain, activities.Restraint{Provider: name, Nodes: nodes})
		ended = true
	})
	// A machine that is going anyway is emptied even while this is blocked. A provider itself refuses whatever is unsafe without it.
	awaitAnyway(ctx, func() bool {
		return ended || u.status.Request.Trigger == upgrade.TriggerHold && len(u.own.Blockers) > 0
	})
	if err == nil {
		worked := work(ctx)
		stop()
		awaitAnyway(ctx, func() bool { return ended })
		err = worked
	}
	if abandoned(err) {
		return err
	}
	return cmp.Or(err, act(uninterruptible(ctx), u.runner, "restore provider "+name, acts.Unrestrain, name))
}

func (u *upgradeRun) unlock(ctx workflow.Context, clusters []plan.ClusterRef, err error) error {
	if abandoned(err) {
		return err
	}
	u.awaitGhostErrand(ctx)
	u.announce(ctx, "releasing the locks")
	notes, unlockErr := do(uninterruptible(ctx), u.runner, "release the locks", acts.Unlock, clusters)
	u.status.Notes = append(u.status.Notes, notes...)
	return cmp.Or(err, unlockErr)
}

func (u *upgradeRun) upgradePool(ctx workflow.Context) error {
	u.announce(ctx, "starting the next step")
	defer u.tendWaiting(ctx)()
	ctx, u.stop = workflow.WithCancel(ctx)
	defer u.stop()

	for start, plain := 0, u.decision.Plain; start < len(plain) && ctx.Err() == nil; start += plainBatch {
		u.upgradeBatch(ctx, start/plainBatch+1, plain[start:min(start+plainBatch, len(plain))])
	}
	for _, group := range u.decision.Groups {
		var names []string
		for _, cluster := range group.Clusters {
			names = append(names, cluster.String())
		}
		u.upgradeGroup(ctx, "cluster."+group.Clusters[0].Namespace+"."+group.Clusters[0].Name, plan.Enumerate(names), group.Nodes, false)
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
		u.upgradeGroup(ctx, fmt.Sprintf("again.%d", round), fmt.Sprintf("nodes set aside, round %d", round), names, true)
	}
	awaitAnyway(ctx, func() bool { return u.running == 0 })
	if left := u.nodesIn(upgrade.TaskPending, upgrade.TaskRunning, upgrade.TaskSetAside); len(left) > 0 {
		return cmp.Or(u.failure, ctx.Err(), fmt.Errorf("no report says that %s and %d other nodes were upgraded", left[0].Name, len(left)-1))
	}
	return u.failure
}

// tendWaiting keeps pods running on the cordoned nodes whose turn has not come, until the function that it returns is called.
func (u *upgradeRun) tendWaiting(ctx workflow.Context) (stop func()) {
	ctx, stop = workflow.WithCancel(uninterruptible(ctx))
	if len(u.decision.Anchors) > 0 {
		tender := *u.runner
		tender.name = "tend"
		workflow.Go(ctx, func(ctx workflow.Context) {
			_ = act(ctx, &tender, "keep the waiting nodes' pods running", acts.TendWaiting, u.decision.Anchors) // it ends only by being stopped
		})
	}
	return stop
}

// upgradeBatch returns as soon as the batch has started its last node, so that the budget stays full and
// a node that is stuck holds up only its own share of it. Before an approval it waits for the end.
func (u *upgradeRun) upgradeBatch(ctx workflow.Context, number int, nodes []plan.Target) {
	p, ended := launch(ctx, u, UpgradePlainNodes, fmt.Sprintf("plain.%d", number), fmt.Sprintf("Upgrade plain nodes, batch %d", number), func(a Assignment) Batch {
		if len(u.decision.Plan.Nodes) > upgrade.LargePool {
			a.ReportEvery = (len(u.decision.Plain) + mostPlainReports - 1) / mostPlainReports
		}
		return Batch{Assignment: a, Nodes: nodes}
	})
	awaitAnyway(ctx, func() bool { return *ended || p.Dispatched && u.canaryLeft() < 0 })
}

func (u *upgradeRun) upgradeGroup(ctx workflow.Context, id, name string, nodes []string, again bool) {
	group := Group{Name: name, Retiring: u.decision.Retiring}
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
	_, ended := launch(ctx, u, UpgradeCluster, id, "Upgrade "+name, func(a Assignment) Group {
		group.Assignment = a
		group.LastTry = group.LastTry || again
		if len(u.decision.Plan.Nodes)-len(u.decision.Plain) > upgrade.LargePool || len(nodes) > upgrade.LargePool {
			group.ReportEvery = 1
		}
		return group
	})
	awaitAnyway(ctx, func() bool { return *ended })
}

// launch starts a batch or a group beside whatever still runs.
func launch[In any](ctx workflow.Context, u *upgradeRun, child func(workflow.Context, In) (Result, error), id, summary string, input func(Assignment) In) (p *childLink, ended *bool) {
	id, ended = u.status.ID+"."+id, new(bool)
	p = u.child(id)
	p.leads = true
	p.told = u.controlFor(len(u.children) - 1)
	assignment := Assignment{
		Owner: u.runner.owner, Board: u.status.ID, Request: u.status.Request.WithDefaults(), Clusters: u.decision.Clusters, Control: p.told, Canary: max(0, u.canaryLeft()),
		Budget: u.decision.Budget, EarlyCordon: u.decision.Plan.EarlyCordon, LastTry: len(u.decision.Plan.Nodes) == 1,
	}
	assignment.Request.Nodes = nil // a child has no use for the list, which may be long
	u.running++
	workflow.Go(ctx, func(ctx workflow.Context) {
		result, err := runChild(ctx, child, id, summary, input(assignment))
		if u.status.Abort, u.failure = furthest(u.status.Abort, result.Abort), gravest(u.failure, err); err != nil {
			u.stop()
		}
		u.takeReports()
		u.forget(id)
		u.running, *ended = u.running-1, true
		u.update(ctx)
	})
	return p, ended
}
