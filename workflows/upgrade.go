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

// UpgradeNodes is the top workflow of an upgrade. Its input is one upgrade.Request.
//
// It takes raw JSON, and a second argument that must be absent, because Temporal's decoding silently drops unknown
// fields and extra arguments. Either could be a caller's attempt to ask for a dry run.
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

// ownerOf returns the identity under which this run takes locks and sets annotations. A workflow reset does not change it.
func ownerOf(ctx workflow.Context) activities.Owner {
	info := workflow.GetInfo(ctx)
	return activities.Owner{Upgrade: info.WorkflowExecution.ID, Run: cmp.Or(info.FirstRunID, info.WorkflowExecution.RunID)}
}

// lineageOf appends this workflow to its ancestors, with the run id under which it was started. A reset gives the
// workflow another run id, which is how an activity detects the reset.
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

// upgradeRun is the state of a top workflow: an upgrade, a cleanup or a removal of ghost brokers.
type upgradeRun struct {
	*coordinator
	runner   *runner
	decision model.Decision
	// namesReports is passed on to the children as ChildInput.NamesReports.
	namesReports bool
	// runningChildren counts the children that startChild has started and that have not ended.
	runningChildren int
	// batches counts the batches that have been started.
	batches int
	// failure is the most severe error of any child. The first error cancels the other children.
	failure        error
	cancelChildren func()
	// removingGhosts is true while ghost brokers are being removed under this run's locks.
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
	parsed, err := execute(ctx, u.runner, "read the request", activities.ReadRequest, arguments)
	if err != nil {
		return err
	}
	u.setRequest(parsed.Request)
	if parsed.Request.DryRun {
		if u.decision, err = execute(ctx, u.runner, "plan", activities.Plan, parsed.Request); err == nil {
			u.status.Plan = &u.decision.Plan
		}
		return err
	}
	u.notifier.open(ctx, parsed.Receivers, u.status)
	if parsed.Request.Trigger != "" {
		return u.runTriggered(ctx)
	}
	return u.planAndUpgrade(ctx)
}

// setRequest stores the request. It keeps any rebuild signals that arrived before the request was read.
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

// withAutoscalingSuspended runs work while the provider is kept from removing machines of its own accord.
func (u *upgradeRun) withAutoscalingSuspended(ctx workflow.Context, nodes []string, work func(workflow.Context) error) error {
	if !u.decision.SuspendsAutoscaling {
		return work(ctx)
	}
	name := u.status.Request.Provider
	suspending, stop := workflow.WithCancel(ctx)
	defer stop()
	var err error
	var ended bool
	workflow.Go(suspending, func(ctx workflow.Context) {
		in := activities.AutoscalingSuspension{Provider: name, Nodes: nodes}
		err = perform(ctx, u.runner, "suspend the autoscaling of provider "+name, activities.SuspendAutoscaling, in)
		ended = true
	})
	// A machine in a lifecycle hook will be removed in any case, so it is emptied even while the suspension is blocked.
	// The provider itself refuses any operation that is unsafe without the suspension.
	awaitWithoutCancel(ctx, func() bool {
		return ended || u.status.Request.Trigger == upgrade.TriggerHold && len(u.ownWait.Blockers) > 0
	})
	if err == nil {
		workErr := work(ctx)
		stop()
		awaitWithoutCancel(ctx, func() bool { return ended })
		err = workErr
	}
	if isAbandoned(err) {
		return err
	}
	return cmp.Or(err, perform(withoutCancel(ctx), u.runner, "resume the autoscaling of provider "+name, activities.ResumeAutoscaling, name))
}

// unlock releases the locks and passes err on. After an abandoned child, it leaves the locks for `decant cleanup`.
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
