package report

import (
	"context"
	"errors"
	"fmt"
	"slices"

	enumspb "go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/client"

	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/starter"
	"github.com/decant/decant/upgrade"
)

// reportableWorkflows are the workflow types that have a status of their own, and therefore a report of their own.
var reportableWorkflows = []string{upgrade.WorkflowName, upgrade.CleanupWorkflowName, upgrade.GhostsWorkflowName, upgrade.HeldGhostsWorkflowName}

// notifyWorkflow is the type of the child workflows that deliver notifications. A report leaves them out.
const notifyWorkflow = "Notify"

// Source reads the whole history of a workflow run. An empty runID means the latest run. If Temporal has no such
// history, a Source returns no events and no error.
type Source func(ctx context.Context, workflowID, runID string) ([]*historypb.HistoryEvent, error)

// TemporalSource returns a Source that reads from a Temporal server.
func TemporalSource(temporal client.Client) Source {
	return func(ctx context.Context, workflowID, runID string) (events []*historypb.HistoryEvent, err error) {
		for pages := temporal.GetWorkflowHistory(ctx, workflowID, runID, false, enumspb.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); pages.HasNext(); {
			event, err := pages.Next()
			if _, gone := errors.AsType[*serviceerror.NotFound](err); gone {
				return nil, nil
			}
			if err != nil {
				return nil, fmt.Errorf("cannot read the history of %s; check TEMPORAL_ADDRESS and TEMPORAL_NAMESPACE: %w", workflowID, err)
			}
			events = append(events, event)
		}
		return events, nil
	}
}

// Histories contains the histories of one root workflow and of all the child workflows that did its work.
type Histories struct {
	// root has the histories of the root workflow's Temporal runs, the oldest first. children has the histories of all
	// its descendants.
	root, children []history
	// missingIDs are the ids of the workflows for which a history is missing, because it expired or was deleted.
	missingIDs []string
}

// Collect reads the history of a workflow's latest Temporal run. It also reads the earlier runs that led to that run
// through continue-as-new or a retry, and the child workflows of all those runs.
func Collect(ctx context.Context, source Source, id string) (Histories, error) {
	var h Histories
	latest, err := source(ctx, id, "")
	if err == nil {
		err = checkReportable(id, latest)
	}
	for run := history(latest); err == nil; {
		h.root = slices.Insert(h.root, 0, run)
		earlier := run.start().GetContinuedExecutionRunId()
		if earlier == "" || run.start().GetInitiator() == enumspb.CONTINUE_AS_NEW_INITIATOR_CRON_SCHEDULE {
			break
		}
		run, err = source(ctx, id, earlier)
		if len(run) == 0 {
			h.missingIDs = append(h.missingIDs, id)
			break
		}
	}
	for _, run := range h.root {
		if err == nil {
			err = h.collectChildren(ctx, source, run)
		}
	}
	return h, err
}

func checkReportable(id string, latest history) error {
	if len(latest) == 0 {
		return fmt.Errorf("%w: %s; check the id with `decant list`, which shows every run that Temporal still retains", starter.ErrNotFound, id)
	}
	start := latest.start()
	switch root := start.GetRootWorkflowExecution().GetWorkflowId(); {
	case slices.Contains(reportableWorkflows, start.GetWorkflowType().GetName()):
		return nil
	case root != "" && start.GetTaskQueue().GetName() == upgrade.TaskQueue:
		return upgrade.BadInput("%s is a child workflow of %s; run `decant report %[2]s`", id, root)
	}
	return fmt.Errorf("%w: %s is a workflow of type %s; run `decant list` to see the ids", starter.ErrNotFound, id, start.GetWorkflowType().GetName())
}

// collectChildren reads the histories of a Temporal run's child workflows, recursively. It asks for each child by run
// id, because a later upgrade may reuse this upgrade's id, and its children then have the same workflow ids.
func (h *Histories) collectChildren(ctx context.Context, source Source, parent history) error {
	for _, event := range parent {
		child := event.GetChildWorkflowExecutionStartedEventAttributes()
		if kind := child.GetWorkflowType().GetName(); child == nil || kind == notifyWorkflow || slices.Contains(reportableWorkflows, kind) {
			continue
		}
		id := child.GetWorkflowExecution().GetWorkflowId()
		for runID := child.GetWorkflowExecution().GetRunId(); runID != ""; {
			run, err := readChildRun(ctx, source, id, runID)
			if err != nil {
				return err
			}
			if len(run) == 0 {
				h.missingIDs = append(h.missingIDs, id)
				break
			}
			h.children, runID = append(h.children, run), run.nextRunID()
			if err := h.collectChildren(ctx, source, run); err != nil {
				return err
			}
		}
	}
	return nil
}

// readChildRun reads a Temporal run of a child workflow. If the child was reset, it returns the run that the reset
// created, and not the terminated run that the parent's history names.
func readChildRun(ctx context.Context, source Source, id, runID string) (history, error) {
	run, err := source(ctx, id, runID)
	if len(run) == 0 || history(run).last().GetEventType() != enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_TERMINATED {
		return run, err
	}
	latest, err := source(ctx, id, "")
	if len(latest) > 0 && history(latest).start().GetOriginalExecutionRunId() == history(run).start().GetOriginalExecutionRunId() {
		return latest, err
	}
	return run, err
}

// gapsOf returns sentences that say what the report lacks, because a history is missing or a workflow was reset.
func gapsOf(h Histories) (gaps []string) {
	if len(h.missingIDs) > 0 {
		gaps = append(gaps, fmt.Sprintf("Temporal no longer has the history of %s, because it expired or was deleted. "+
			"This report shows only what the status recorded of that work, so steps, bytes, disks and machines may be missing.",
			wording.Enumerate(h.missingIDs)))
	}
	for _, run := range slices.Concat(h.root, h.children) {
		for _, event := range run {
			if reset := event.GetWorkflowTaskFailedEventAttributes(); reset.GetCause() == enumspb.WORKFLOW_TASK_FAILED_CAUSE_RESET_WORKFLOW {
				gaps = append(gaps, fmt.Sprintf("Workflow %s was reset. This report lacks what its earlier run %s did after the reset point.",
					run.start().GetWorkflowId(), reset.GetBaseRunId()))
			}
		}
	}
	return gaps
}
