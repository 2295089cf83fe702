package workflows

import (
	"cmp"
	"errors"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// ChildInput is the input that all child workflows have in common. Some JSON names differ from their fields, because
// stored histories use those names.
type ChildInput struct {
	Owner activities.Owner `json:"owner"`
	// TopWorkflowID identifies the workflow to which the child reports.
	TopWorkflowID  string               `json:"board"`
	Request        upgrade.Request      `json:"request"`
	MaxUnavailable model.MaxUnavailable `json:"budget"`
	EarlyCordon    bool                 `json:"earlyCordon,omitempty"`
	Control        control              `json:"control,omitzero"`
	// Clusters are all the clusters that the upgrade has locked.
	Clusters []model.ClusterRef `json:"clusters,omitempty"`
	// CanaryNodesLeft is how many more nodes may be upgraded before the approval, if the request has a canary.
	CanaryNodesLeft int `json:"canary,omitempty"`
	// ReportEvery limits the number of report signals in a large pool. If it is zero, every change is reported at once.
	// Otherwise the child reports once per ReportEvery finished nodes, and a node's routine changes wait for that
	// report.
	ReportEvery int `json:"reportEvery,omitempty"`
	// NoSetAside makes a blocked node wait instead of being set aside. It is true when nodes that were set aside are
	// tried again, and if the upgrade has only one node.
	NoSetAside bool `json:"lastTry,omitempty"`
	// TracksDataLoss is true if the run records the data that other workloads lose: see changeTrackDataLoss.
	TracksDataLoss bool `json:"namesLosses,omitempty"`
	// UsesNamedReports is true if the top workflow accepts report signals that are named after their content.
	UsesNamedReports bool `json:"namesReports,omitempty"`
	// UnderDeadline is true if a cloud that limits the time for a drain or a lifecycle hook has triggered the upgrade.
	UnderDeadline bool `json:"underDeadline,omitempty"`
	// Ancestors are the workflows above the child, starting with the top workflow.
	Ancestors []activities.Execution `json:"ancestors,omitempty"`
}

// gate returns the maintenance windows and alerts that the request wants checked before each disruptive step.
func (in ChildInput) gate() activities.Gate {
	return activities.Gate{Windows: in.Request.Windows, TimeZone: in.Request.TimeZone, Alerts: in.Request.Gates}
}

func (in ChildInput) autoThrottle() activities.AutoThrottle {
	return activities.AutoThrottle{Gates: in.Request.Gates, UnderDeadline: in.UnderDeadline}
}

// ChildResult is what a child workflow returns. If the child is aborted or fails, the result is in the error's details.
// Some JSON names differ from their fields, because stored histories use those names.
type ChildResult struct {
	// NewMachine is the machine that replaces the node. It differs from the machine that the group added for the node,
	// if that machine was lost and the node's workflow added a second one.
	NewMachine string `json:"newMachine,omitempty"`
	// SurplusMachines are the machines that Decant added and must remove again.
	SurplusMachines []string             `json:"spares,omitempty"`
	Replacements    []ClusterReplacement `json:"bequests,omitempty"`
	Upgraded        bool                 `json:"upgraded,omitempty"`
	Abort           upgrade.AbortOutcome `json:"abort,omitempty"`
	// MissedRack has the emptied brokers whose replacements started in another rack, and must return.
	MissedRack []model.Member `json:"missedRack,omitempty"`
}

// ClusterReplacement is a model.Replacement together with its cluster.
type ClusterReplacement struct {
	model.Replacement
	Cluster model.ClusterRef `json:"cluster"`
}

// combineAbortOutcomes merges the outcomes of two nodes. The abort counts as rolled forward if either node was rolled
// forward.
func combineAbortOutcomes(a, b upgrade.AbortOutcome) upgrade.AbortOutcome {
	if b == upgrade.AbortRolledForward {
		return b
	}
	return cmp.Or(a, b)
}

// childFunc is the function of a child workflow.
type childFunc[In any] = func(workflow.Context, In) (ChildResult, error)

// runChild runs a child workflow. It passes an abort on to the child, and waits for the child's rollback. If the child
// ends without rolling back, for example because it was terminated, runChild returns the error of failWithoutRollback.
func runChild[In any](ctx workflow.Context, child childFunc[In], upgradeID, id, summary string, input In) (ChildResult, error) {
	var result ChildResult
	if ctx.Err() != nil {
		return result, ctx.Err()
	}
	ctx = workflow.WithChildOptions(ctx, workflow.ChildWorkflowOptions{
		WorkflowID: id, StaticSummary: summary, WaitForCancellation: true,
		WorkflowIDReusePolicy: enumspb.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE,
	})
	err := workflow.ExecuteChildWorkflow(ctx, child, input).Get(ctx, &result)
	if err == nil || endedWithoutRollback(err) {
		return result, err
	}
	if canceled, ok := errors.AsType[*temporal.CanceledError](err); ok {
		_ = canceled.Details(&result) // there are no details if the child never started
		return result, err
	}
	failure, ok := errors.AsType[*temporal.ApplicationError](err)
	if ok && failure.Type() == upgrade.ErrorFailed && failure.Details(&result) == nil {
		return result, err // the child failed, and has rolled back
	}
	return result, failWithoutRollback(upgradeID, "workflow "+id, err)
}

// childOutcome converts the result of a child that has finished or rolled back into the form that runChild expects.
func childOutcome(result ChildResult, err error) (ChildResult, error) {
	switch {
	case err == nil || endedWithoutRollback(err):
		return result, err
	case temporal.IsCanceledError(err):
		return result, temporal.NewCanceledError(result)
	}
	return result, temporal.NewNonRetryableApplicationError(causeOf(err), upgrade.ErrorFailed, nil, result)
}

// startChild starts a direct child of the top workflow, and does not wait for it. inputOf builds the child's input.
func startChild[In any](ctx workflow.Context, top *topWorkflow, child childFunc[In], id, summary string, inputOf func(ChildInput) In) *childLink {
	id = top.status.ID + "." + id
	link := top.ensureChild(id)
	link.isDirect = true
	link.sentControl = top.controlFor(len(top.children) - 1)
	input := ChildInput{
		Owner: top.runner.owner, TopWorkflowID: top.status.ID, Request: top.status.Request.WithDefaults(), Clusters: top.decision.Clusters,
		Control: link.sentControl, CanaryNodesLeft: max(0, top.nodesLeftInCanary()), MaxUnavailable: top.decision.MaxUnavailable,
		EarlyCordon: top.decision.Plan.EarlyCordon, NoSetAside: len(top.decision.Plan.Nodes) == 1,
		Ancestors: top.lineage, TracksDataLoss: top.tracksDataLoss, UsesNamedReports: top.usesNamedReports,
		UnderDeadline: top.status.Deadline != nil || top.status.Request.Trigger == upgrade.TriggerHold,
	}
	input.Request.Nodes = nil // a child has no use for the list, which may be long
	top.runningChildren++
	workflow.Go(ctx, func(ctx workflow.Context) {
		result, err := runChild(ctx, child, top.status.ID, id, summary, inputOf(input))
		top.status.Abort = combineAbortOutcomes(top.status.Abort, result.Abort)
		top.failure = mostSevere(top.failure, err)
		if err != nil {
			top.cancelChildren()
		}
		top.receiveReports()
		top.removeChild(id)
		top.runningChildren--
		link.returned = true
		top.updateChildrenAndStatus(ctx)
	})
	return link
}

// runOnlyChild runs the single child of a cleanup or a ghost removal, and waits until that child has returned.
func runOnlyChild[In any](ctx workflow.Context, top *topWorkflow, child childFunc[In], id, summary string, inputOf func(ChildInput) In) error {
	ctx, top.cancelChildren = workflow.WithCancel(ctx)
	defer top.cancelChildren()
	link := startChild(ctx, top, child, id, summary, inputOf)
	awaitWithoutCancel(ctx, func() bool { return link.returned })
	return top.failure
}
