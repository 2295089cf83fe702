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

// reportable are the types of workflow that have a status, and so a report, of their own.
var reportable = []string{upgrade.WorkflowName, upgrade.CleanupWorkflowName, upgrade.GhostsWorkflowName, upgrade.HeldGhostsWorkflowName}

// notifier is the type of the children that deliver notifications, which are no part of the work.
const notifier = "Notify"

// Source reads the whole history of a run, or of the workflow's latest for "". It is empty if Temporal has none.
type Source func(ctx context.Context, workflowID, runID string) ([]*historypb.HistoryEvent, error)

// Temporal is the Source of a server.
func Temporal(temporal client.Client) Source {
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

// Histories are those of one workflow and of all the children that did its work.
type Histories struct {
	// own are the workflow's runs, the oldest first.
	own, children []history
	// lost are the ids of the workflows of which Temporal no longer has a run.
	lost []string
}

// Collect reads the latest run of a workflow, the runs that it continues or retries, and their children.
func Collect(ctx context.Context, source Source, id string) (Histories, error) {
	var h Histories
	latest, err := source(ctx, id, "")
	if err == nil {
		err = checkReportable(id, latest)
	}
	for run := history(latest); err == nil; {
		h.own = slices.Insert(h.own, 0, run)
		earlier := run.start().GetContinuedExecutionRunId()
		if earlier == "" || run.start().GetInitiator() == enumspb.CONTINUE_AS_NEW_INITIATOR_CRON_SCHEDULE {
			break
		}
		if run, err = source(ctx, id, earlier); len(run) == 0 {
			h.lost = append(h.lost, id)
			break
		}
	}
	for _, run := range h.own {
		if err == nil {
			err = h.descend(ctx, source, run)
		}
	}
	return h, err
}

func checkReportable(id string, latest history) error {
	if len(latest) == 0 {
		return fmt.Errorf("%w: %s; `decant list` shows the ids, until a history has passed Temporal's retention", starter.ErrNotFound, id)
	}
	start := latest.start()
	switch root := start.GetRootWorkflowExecution().GetWorkflowId(); {
	case slices.Contains(reportable, start.GetWorkflowType().GetName()):
		return nil
	case root != "" && start.GetTaskQueue().GetName() == upgrade.TaskQueue:
		return upgrade.BadInput("%s is a part of %s; run `decant report %[2]s`", id, root)
	}
	return fmt.Errorf("%w: %s is a workflow of type %s; `decant list` shows the ids", starter.ErrNotFound, id, start.GetWorkflowType().GetName())
}

// descend asks for each child by its run id, since a later upgrade of the same id has children of the same ids.
func (h *Histories) descend(ctx context.Context, source Source, parent history) error {
	for _, event := range parent {
		child := event.GetChildWorkflowExecutionStartedEventAttributes()
		if kind := child.GetWorkflowType().GetName(); child == nil || kind == notifier || slices.Contains(reportable, kind) {
			continue
		}
		id := child.GetWorkflowExecution().GetWorkflowId()
		for runID := child.GetWorkflowExecution().GetRunId(); runID != ""; {
			run, err := afterReset(ctx, source, id, runID)
			if err != nil {
				return err
			}
			if len(run) == 0 {
				h.lost = append(h.lost, id)
				break
			}
			h.children, runID = append(h.children, run), run.next()
			if err := h.descend(ctx, source, run); err != nil {
				return err
			}
		}
	}
	return nil
}

// afterReset reads a child's run, or the one that a reset has put in its place. The parent's history names only the first.
func afterReset(ctx context.Context, source Source, id, runID string) (history, error) {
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

func gapsOf(h Histories) (gaps []string) {
	if len(h.lost) > 0 {
		gaps = append(gaps, fmt.Sprintf("Temporal no longer has the history of %s, which has passed its retention or was deleted. "+
			"That work is shown only as far as the status recorded it, so steps, bytes, disks and machines may be missing.", wording.Enumerate(h.lost)))
	}
	for _, run := range slices.Concat(h.own, h.children) {
		for _, event := range run {
			if reset := event.GetWorkflowTaskFailedEventAttributes(); reset.GetCause() == enumspb.WORKFLOW_TASK_FAILED_CAUSE_RESET_WORKFLOW {
				gaps = append(gaps, fmt.Sprintf("%s was reset. What its run %s did after the point of the reset is not in this report.", run.start().GetWorkflowId(), reset.GetBaseRunId()))
			}
		}
	}
	return gaps
}
