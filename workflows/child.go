package workflows

import (
	"cmp"
	"errors"
	"slices"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// ChildInput is what every child workflow is told.
type ChildInput struct {
	Owner activities.Owner `json:"owner"`
	// TopWorkflow is the workflow that takes the reports.
	TopWorkflow    string               `json:"board"`
	Request        upgrade.Request      `json:"request"`
	MaxUnavailable model.MaxUnavailable `json:"budget"`
	EarlyCordon    bool                 `json:"earlyCordon,omitempty"`
	Control        control              `json:"control,omitzero"`
	// Clusters are all those that the upgrade has locked.
	Clusters []model.ClusterRef `json:"clusters,omitempty"`
	// CanaryNodesLeft is how many more nodes may be upgraded before an approval, if the request has one.
	CanaryNodesLeft int `json:"canary,omitempty"`
	// ReportEvery is set in a large pool, whose top workflow hears of only one in so many nodes ending, and of no routine step.
	ReportEvery int `json:"reportEvery,omitempty"`
	// NoSetAside is true if no node may be set aside.
	NoSetAside bool `json:"lastTry,omitempty"`
	// NamesLosses is false in a run that an earlier version began.
	NamesLosses bool `json:"namesLosses,omitempty"`
	// NamesReports is true if the top workflow accepts reports that are named after their content.
	NamesReports bool `json:"namesReports,omitempty"`
	// Ancestors are the workflows above the child, from the top.
	Ancestors []activities.Execution `json:"ancestors,omitempty"`
}

// gate is what the request wants to hold before each disruptive step.
func (a ChildInput) gate() activities.Gate {
	return activities.Gate{Windows: a.Request.Windows, TimeZone: a.Request.TimeZone, Alerts: a.Request.Gates}
}

// ChildResult is what a child workflow tells its parent. If the child is aborted or fails, it is in the error's details.
type ChildResult struct {
	// NewMachine is the one that takes a node's place. It is not the one that the group added if that was lost.
	NewMachine string `json:"newMachine,omitempty"`
	// SurplusMachines are machines that were added, and are to be returned.
	SurplusMachines []string             `json:"spares,omitempty"`
	Replacements    []ClusterReplacement `json:"bequests,omitempty"`
	Upgraded        bool                 `json:"upgraded,omitempty"`
	Abort           upgrade.AbortOutcome `json:"abort,omitempty"`
}

// ClusterReplacement is a plan.Bequest and its cluster.
type ClusterReplacement struct {
	model.Replacement
	Cluster model.ClusterRef `json:"cluster"`
}

// combineAbortOutcomes is the outcome of an abort that met several nodes.
func combineAbortOutcomes(a, b upgrade.AbortOutcome) upgrade.AbortOutcome {
	if b == upgrade.AbortRolledForward {
		return b
	}
	return cmp.Or(a, b)
}

// mostSevere picks, of the errors of steps that ran side by side, the one that decides how the upgrade ends.
func mostSevere(errs ...error) error {
	if i := slices.IndexFunc(errs, isAbandoned); i >= 0 {
		return errs[i]
	}
	if i := slices.IndexFunc(errs, func(err error) bool { return err != nil && !temporal.IsCanceledError(err) }); i >= 0 {
		return errs[i]
	}
	return cmp.Or(errs...)
}

// errorAbandoned is the type of failure after which nothing may be undone, because a
// child ended without winding up and the state of its broker is unknown.
const errorAbandoned = activities.ErrorEnded

func abandon(upgradeID, subject string, cause error) error {
	message := subject + " ended without winding up, so cordons, surge brokers and locks are left as they are, for `decant cleanup " + upgrade.ShellWord(upgradeID) + "` to undo: " + causeOf(cause)
	return temporal.NewNonRetryableApplicationError(message, errorAbandoned, nil)
}

func isAbandoned(err error) bool {
	failure, ok := errors.AsType[*temporal.ApplicationError](err)
	return ok && failure.Type() == errorAbandoned
}

// runChild runs a child workflow. An abort is passed on to it, and waits for it to wind up.
func runChild[In any](ctx workflow.Context, child func(workflow.Context, In) (ChildResult, error), upgradeID, id, summary string, input In) (ChildResult, error) {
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
		_ = canceled.Details(&result) // there are none if the child never started
		return result, err
	}
	if failure, ok := errors.AsType[*temporal.ApplicationError](err); ok && failure.Type() == upgrade.ErrorFailed && failure.Details(&result) == nil {
		return result, err
	}
	return result, abandon(upgradeID, "workflow "+id, err)
}

// childOutcome closes a child workflow that has wound up.
func childOutcome(result ChildResult, err error) (ChildResult, error) {
	switch {
	case err == nil || isAbandoned(err):
		return result, err
	case temporal.IsCanceledError(err):
		return result, temporal.NewCanceledError(result)
	}
	return result, temporal.NewNonRetryableApplicationError(causeOf(err), upgrade.ErrorFailed, nil, result)
}

// causeOf strips Temporal's wrappers from an error's message.
func causeOf(err error) string {
	if failure, ok := errors.AsType[*temporal.ApplicationError](err); ok {
		return failure.Message()
	}
	if cause := errors.Unwrap(err); cause != nil {
		return causeOf(cause)
	}
	return err.Error()
}
