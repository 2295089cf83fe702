package workflows

import (
	"cmp"
	"encoding/json"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// UpgradeNodes is the top workflow of an upgrade. Its input is one upgrade.Request.
//
// It takes raw JSON, and a second argument that must be absent, so that it can refuse unknown fields and extra
// arguments. Temporal's decoding would silently drop both. A caller who had tried to ask for a dry run in either way
// would then get a real upgrade.
func UpgradeNodes(ctx workflow.Context, request, extra json.RawMessage) (upgrade.Status, error) {
	top := newTopWorkflow(ctx, ownerOf(ctx))
	top.tracksDataLoss = usesNewBehavior(ctx, changeTrackDataLoss)
	top.handleRemoveGhosts(ctx)
	work, err := top.listen(ctx)
	if err == nil {
		err = top.run(work, passedArguments(request, extra))
	}
	return top.finish(work, err)
}

// ownerOf returns the identity under which this run takes locks and sets annotations. A workflow reset does not change it.
func ownerOf(ctx workflow.Context) activities.Owner {
	info := workflow.GetInfo(ctx)
	return activities.Owner{Upgrade: info.WorkflowExecution.ID, Run: cmp.Or(info.FirstRunID, info.WorkflowExecution.RunID)}
}

// lineageOf returns the ancestors followed by this workflow. It records the run id with which the workflow was first
// started. A reset gives the workflow a new run id, so an activity can detect a reset by comparing the two ids.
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

// topWorkflow is the state of a workflow that a person starts: an upgrade, a cleanup or a removal of ghost brokers.
type topWorkflow struct {
	*coordinator
	runner           *runner
	decision         model.Decision
	usesNamedReports bool
	// runningChildren counts the children that startChild has started and that have not ended.
	runningChildren int
	// batchCount counts the batches of nodes without brokers that have been started.
	batchCount int
	// failure is the most severe error of any child. The first error cancels the other children.
	failure        error
	cancelChildren func()
	// removingGhosts is true while ghost brokers are being removed under this run's locks.
	removingGhosts bool
}

func newTopWorkflow(ctx workflow.Context, owner activities.Owner) *topWorkflow {
	top := &topWorkflow{coordinator: &coordinator{statusTracker: newStatusTracker(ctx)}}
	top.lineage, top.usesNamedReports = lineageOf(ctx, nil), enableNamedReports(ctx)
	top.runner = &runner{sharedState: &top.sharedState, owner: owner, name: "upgrade", onWait: top.setWait}
	return top
}

func (top *topWorkflow) run(ctx workflow.Context, arguments []json.RawMessage) error {
	top.showCurrentWork(ctx, "planning")
	parsed, err := execute(ctx, top.runner, "read the request", activities.ReadRequest, arguments)
	if err != nil {
		return err
	}
	top.setRequest(parsed.Request)
	if parsed.Request.DryRun {
		if top.decision, err = execute(ctx, top.runner, "plan", activities.Plan, parsed.Request); err == nil {
			top.status.Plan = &top.decision.Plan
		}
		return err
	}
	top.notifier.open(ctx, parsed.Receivers, top.status)
	if parsed.Request.Trigger != "" {
		return top.runTriggered(ctx)
	}
	return top.planAndUpgrade(ctx)
}

// setRequest stores the request. It keeps any rebuild signals that arrived before the request was read.
func (top *topWorkflow) setRequest(request upgrade.Request) {
	earlier := top.control.Rebuilds.Requests
	top.status.Request, top.control.Rebuilds = request, model.RebuildsOf(request, top.status.StartedAt)
	if len(earlier) > 0 {
		top.control.Rebuilds.Provider, top.control.Rebuilds.Requests = request.Provider, append(top.control.Rebuilds.Requests, earlier...)
	}
}

func (top *topWorkflow) planAndUpgrade(ctx workflow.Context) (err error) {
	if top.decision, err = execute(ctx, top.runner, "plan", activities.Plan, top.status.Request); err != nil {
		return err
	}
	targets := activities.LockTargets{Clusters: top.decision.Clusters, Skipped: top.decision.Plan.Skipped, Conflicts: top.decision.Conflicts}
	targets.Nodes = lists.Map(top.decision.Plan.Nodes, func(node upgrade.NodePlan) string { return node.Name })
	top.setPlannedNodes(ctx, top.decision.Plan)
	top.showCurrentWork(ctx, "taking the locks")
	if err = perform(ctx, top.runner, "lock the nodes and clusters", activities.AcquireLocks, targets); err == nil {
		err = top.upgradeWithAutoscalingSuspended(ctx, targets.Nodes)
	}
	return top.unlock(ctx, targets.Clusters, err)
}

// upgradeWithAutoscalingSuspended upgrades the pool while the provider is kept from removing machines by itself.
func (top *topWorkflow) upgradeWithAutoscalingSuspended(ctx workflow.Context, nodes []string) error {
	if !top.decision.SuspendsAutoscaling {
		return top.upgradePool(ctx)
	}
	name := top.status.Request.Provider
	suspending, stop := workflow.WithCancel(ctx)
	defer stop()
	var err error
	var ended bool
	workflow.Go(suspending, func(ctx workflow.Context) {
		in := activities.AutoscalingSuspension{Provider: name, Nodes: nodes}
		err = perform(ctx, top.runner, "suspend the autoscaling of provider "+name, activities.SuspendAutoscaling, in)
		ended = true
	})
	// A machine that is waiting at a lifecycle hook will be removed in any case, so its upgrade starts even if the
	// suspension of autoscaling is blocked. The provider itself refuses any operation that is unsafe without the
	// suspension.
	awaitWithoutCancel(ctx, func() bool {
		return ended || top.status.Request.Trigger == upgrade.TriggerHold && len(top.ownWait.Blockers) > 0
	})
	if err == nil {
		upgradeErr := top.upgradePool(ctx)
		stop()
		awaitWithoutCancel(ctx, func() bool { return ended })
		err = upgradeErr // any error of the suspension no longer matters
	}
	if endedWithoutRollback(err) {
		return err
	}
	return cmp.Or(err, perform(withoutCancel(ctx), top.runner, "resume the autoscaling of provider "+name, activities.ResumeAutoscaling, name))
}

// unlock releases the locks, and returns err, or the release's error if err is nil. If a child did not roll back, the
// locks stay for `decant cleanup`.
func (top *topWorkflow) unlock(ctx workflow.Context, clusters []model.ClusterRef, err error) error {
	if endedWithoutRollback(err) {
		return err
	}
	top.awaitGhostRemoval(ctx)
	top.showCurrentWork(ctx, "releasing the locks")
	notes, unlockErr := execute(withoutCancel(ctx), top.runner, "release the locks", activities.ReleaseLocks, clusters)
	top.status.Notes = append(top.status.Notes, notes...)
	return cmp.Or(err, unlockErr)
}
