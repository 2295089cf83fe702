// Package workflows is the procedure of an upgrade. It decides nothing and touches
// nothing itself, and knows no broker system or cloud by name.
//
// UpgradeNodes plans and locks. It runs a child for each batch of plain nodes, and then one
// for each group of broker clusters, which runs an UpgradeNode for each node of each wave.
package workflows

import (
	"cmp"
	"encoding/json"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// UpgradeNodes upgrades the nodes of one upgrade.Request.
//
// It takes the request as raw JSON, because Temporal's own decoding drops unknown
// fields and surplus arguments without a word, and either could be a dryRun.
func UpgradeNodes(ctx workflow.Context, request, extra json.RawMessage) (upgrade.Status, error) {
	u := newUpgradeRun(ctx, ownerOf(ctx))
	u.namesLosses = namesLosses(ctx)
	u.handleRemoveGhosts(ctx)
	work, err := u.listen(ctx)
	if err == nil {
		err = u.run(work, passedArguments(request, extra))
	}
	return u.finish(work, err)
}

// ownerOf names the run in the marks that it sets. A reset keeps the name.
func ownerOf(ctx workflow.Context) activities.Owner {
	info := workflow.GetInfo(ctx)
	return activities.Owner{Upgrade: info.WorkflowExecution.ID, Run: cmp.Or(info.FirstRunID, info.WorkflowExecution.RunID)}
}

// lineageOf adds this workflow to its ancestors, under the run id with which it was started. A reset gives it another, which is how an activity can tell.
func lineageOf(ctx workflow.Context, ancestors []activities.Execution) []activities.Execution {
	info := workflow.GetInfo(ctx)
	if info.OriginalRunID == "" {
		return nil // as in the SDK's test environment
	}
	return append(slices.Clone(ancestors), activities.Execution{ID: info.WorkflowExecution.ID, RunID: info.OriginalRunID})
}

// passedArguments leaves out the arguments that the caller did not pass.
func passedArguments(arguments ...json.RawMessage) []json.RawMessage {
	return slices.DeleteFunc(arguments, func(argument json.RawMessage) bool { return argument == nil })
}

type upgradeRun struct {
	*coordinator
	runner   *runner
	decision model.Decision
	// namesReports is passed on to the children, in their Assignment.
	namesReports bool
	// runningChildren counts the children that have not ended. The first failure stops the others.
	runningChildren int
	// batches counts those of plain nodes that have been started.
	batches        int
	failure        error
	cancelChildren func()
	// removingGhosts is true while ghosts are removed under this run's lock.
	removingGhosts bool
}

func newUpgradeRun(ctx workflow.Context, owner activities.Owner) *upgradeRun {
	u := &upgradeRun{coordinator: &coordinator{statusTracker: newStatusTracker(ctx)}}
	u.lineage, u.namesReports = lineageOf(ctx, nil), acceptNamedReports(ctx)
	u.runner = &runner{sharedState: &u.sharedState, owner: owner, name: "upgrade", onWait: u.setWait}
	return u
}

func (u *upgradeRun) run(ctx workflow.Context, arguments []json.RawMessage) error {
	u.announce(ctx, "planning")
	opening, err := execute(ctx, u.runner, "read the request", activities.ReadRequest, arguments)
	if err != nil {
		return err
	}
	u.setRequest(opening.Request)
	if opening.Request.DryRun {
		if u.decision, err = execute(ctx, u.runner, "plan", activities.Plan, opening.Request); err == nil {
			u.status.Plan = &u.decision.Plan
		}
		return err
	}
	u.notifier.open(ctx, opening.Receivers, u.status)
	if opening.Request.Trigger != "" {
		return u.runTriggered(ctx)
	}
	return u.planAndUpgrade(ctx)
}

// setRequest keeps the rebuilds that were signalled before the request was read.
func (u *upgradeRun) setRequest(request upgrade.Request) {
	early := u.control.Rebuilds.Requests
	u.status.Request, u.control.Rebuilds = request, model.RebuildsOf(request, u.status.StartedAt)
	if len(early) > 0 {
		u.control.Rebuilds.Provider, u.control.Rebuilds.Requests = request.Provider, append(u.control.Rebuilds.Requests, early...)
	}
}

func (u *upgradeRun) planAndUpgrade(ctx workflow.Context) (err error) {
	if u.decision, err = execute(ctx, u.runner, "plan", activities.Plan, u.status.Request); err != nil {
		return err
	}
	targets := activities.LockTargets{Clusters: u.decision.Clusters, Skipped: u.decision.Plan.Skipped, Conflicts: u.decision.Conflicts}
	for _, node := range u.decision.Plan.Nodes {
		targets.Nodes = append(targets.Nodes, node.Name)
	}
	u.setPlannedNodes(ctx, u.decision.Plan)
	u.announce(ctx, "taking the locks")
	if err = perform(ctx, u.runner, "lock the nodes and clusters", activities.AcquireLocks, targets); err == nil {
		err = u.withAutoscalingSuspended(ctx, targets.Nodes, u.upgradePool)
	}
	return u.unlock(ctx, targets.Clusters, err)
}

// withAutoscalingSuspended keeps the provider from acting by itself during the work.
func (u *upgradeRun) withAutoscalingSuspended(ctx workflow.Context, nodes []string, work func(workflow.Context) error) error {
	if !u.decision.SuspendsAutoscaling {
		return work(ctx)
	}
	name := u.status.Request.Provider
	restraining, stop := workflow.WithCancel(ctx)
	defer stop()
	var err error
	var ended bool
	workflow.Go(restraining, func(ctx workflow.Context) {
		err = perform(ctx, u.runner, "restrain provider "+name, activities.SuspendAutoscaling, activities.AutoscalingSuspension{Provider: name, Nodes: nodes})
		ended = true
	})
	// A machine that is going anyway is emptied even while this is blocked. A provider itself refuses whatever is unsafe without it.
	awaitWithoutCancel(ctx, func() bool {
		return ended || u.status.Request.Trigger == upgrade.TriggerHold && len(u.ownWait.Blockers) > 0
	})
	if err == nil {
		worked := work(ctx)
		stop()
		awaitWithoutCancel(ctx, func() bool { return ended })
		err = worked
	}
	if isAbandoned(err) {
		return err
	}
	return cmp.Or(err, perform(withoutCancel(ctx), u.runner, "restore provider "+name, activities.ResumeAutoscaling, name))
}

func (u *upgradeRun) unlock(ctx workflow.Context, clusters []model.ClusterRef, err error) error {
	if isAbandoned(err) {
		return err
	}
	u.awaitGhostRemoval(ctx)
	u.announce(ctx, "releasing the locks")
	notes, unlockErr := execute(withoutCancel(ctx), u.runner, "release the locks", activities.ReleaseLocks, clusters)
	u.status.Notes = append(u.status.Notes, notes...)
	return cmp.Or(err, unlockErr)
}
