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

// ChildInput is the part of its input that every child workflow receives.
type ChildInput struct {
	Owner activities.Owner `json:"owner"`
	// TopWorkflow is the id of the workflow to which the child reports.
	TopWorkflow    string               `json:"board"`
	Request        upgrade.Request      `json:"request"`
	MaxUnavailable model.MaxUnavailable `json:"budget"`
	EarlyCordon    bool                 `json:"earlyCordon,omitempty"`
	Control        control              `json:"control,omitzero"`
	// Clusters are all the clusters that the upgrade has locked.
	Clusters []model.ClusterRef `json:"clusters,omitempty"`
	// CanaryNodesLeft is how many more nodes may be upgraded before the approval, if the request has a canary.
	CanaryNodesLeft int `json:"canary,omitempty"`
	// ReportEvery limits the reports in a large pool. If it is set, routine changes of a node are not reported, and
	// only one in every ReportEvery nodes causes a report when it ends.
	ReportEvery int `json:"reportEvery,omitempty"`
	// NoSetAside is true if a blocked node must wait, because it was set aside before or is the only node.
	NoSetAside bool `json:"lastTry,omitempty"`
	// NamesLosses is false in a run that a worker of format 1 began: see versions.go.
	NamesLosses bool `json:"namesLosses,omitempty"`
	// NamesReports is true if the top workflow accepts reports that are named after their content.
	NamesReports bool `json:"namesReports,omitempty"`
	// Ancestors are the workflows above the child, starting with the top workflow.
	Ancestors []activities.Execution `json:"ancestors,omitempty"`
}

// gate returns the maintenance windows and alerts that the request wants checked before each disruptive step.
func (a ChildInput) gate() activities.Gate {
	return activities.Gate{Windows: a.Request.Windows, TimeZone: a.Request.TimeZone, Alerts: a.Request.Gates}
}

// ChildResult is what a child workflow returns. If the child is aborted or fails, the result is in the error's details.
type ChildResult struct {
	// NewMachine replaces the node. It differs from the machine that the group added if that machine was lost.
	NewMachine string `json:"newMachine,omitempty"`
	// SurplusMachines were added by Decant, and are to be removed again.
	SurplusMachines []string             `json:"spares,omitempty"`
	Replacements    []ClusterReplacement `json:"bequests,omitempty"`
	Upgraded        bool                 `json:"upgraded,omitempty"`
	Abort           upgrade.AbortOutcome `json:"abort,omitempty"`
}

// ClusterReplacement is a model.Replacement together with its cluster.
type ClusterReplacement struct {
	model.Replacement
	Cluster model.ClusterRef `json:"cluster"`
}

// combineAbortOutcomes merges the outcomes of two nodes. An abort counts as rolled forward if any node was.
func combineAbortOutcomes(a, b upgrade.AbortOutcome) upgrade.AbortOutcome {
	if b == upgrade.AbortRolledForward {
		return b
	}
	return cmp.Or(a, b)
}

// runChild runs a child workflow. It passes an abort on to the child, and waits for the child's rollback. A child that
// ends without rolling back, for example because it was terminated, abandons the upgrade.
func runChild[In any](
	ctx workflow.Context, child func(workflow.Context, In) (ChildResult, error), upgradeID, id, summary string, input In,
) (ChildResult, error) {
	var result ChildResult
	if ctx.Err() != nil {
		return result, ctx.Err()
	}
	ctx = workflow.WithChildOptions(ctx, workflow.ChildWorkflowOptions{
		WorkflowID: id, StaticSummary: summary, WaitForCancellation: true,
		WorkflowIDReusePolicy: enumspb.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE,
	})
	err := workflow.ExecuteChildWorkflow(ctx, child, input).Get(ctx, &result)
	if err == nil || isAbandoned(err) {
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
	return result, abandon(upgradeID, "workflow "+id, err)
}

// childOutcome converts the result of a child that has finished or rolled back into the form that runChild expects.
func childOutcome(result ChildResult, err error) (ChildResult, error) {
	switch {
	case err == nil || isAbandoned(err):
		return result, err
	case temporal.IsCanceledError(err):
		return result, temporal.NewCanceledError(result)
	}
	return result, temporal.NewNonRetryableApplicationError(causeOf(err), upgrade.ErrorFailed, nil, result)
}
