package report

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"time"

	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// Wait is a period in which the run was paused or awaited approval.
type Wait struct {
	Phase upgrade.Phase `json:"phase"`
	Span
}

// taskUpdate is the state of one task, which is the work on one node or cluster, as a child workflow reported it to the
// root workflow. Package workflows has its own type for this. This copy is separate because it must decode the
// histories of every release. Its JSON names are those in stored histories, and the tests check it against saved
// histories.
type taskUpdate struct {
	Task          upgrade.Task `json:"task"`
	IsClusterTask bool         `json:"ofGroup"`
	// Revision orders the updates of one task. RebuildNumber distinguishes the additional tasks that rebuilds create
	// under the same name.
	Revision      int `json:"serial"`
	RebuildNumber int `json:"again"`

	// key identifies the task across all its updates, and at is when the root workflow received this update.
	key string
	at  time.Time
}

// rootRecord is what the history of the root workflow records. It is available even if the child workflows' histories
// have expired, because the root workflow ends last, and so its history expires last.
type rootRecord struct {
	id, runID, workflow string
	span                Span
	outcome             upgrade.Phase
	// status is the run's final status. It is nil if the run has not ended. It is also nil if the run ended without a
	// status, and endDescription then says how the run ended.
	status         *upgrade.Status
	endDescription string
	// summary is the latest summary in the workflow's memo.
	summary upgrade.Summary
	// updates are the task updates from the child workflows, in order. latestByKey has the last update of each task.
	updates     []taskUpdate
	latestByKey map[string]taskUpdate
	waits       []Wait
	alarms      []upgrade.Alarm
	notes       []string
}

func readRoot(runs []history, payloads *decoder, now time.Time) *rootRecord {
	last := runs[len(runs)-1]
	r := &rootRecord{
		id: last.start().GetWorkflowId(), runID: last.start().GetOriginalExecutionRunId(), workflow: last.start().GetWorkflowType().GetName(),
		span: last.span(now), latestByKey: map[string]taskUpdate{}, waits: []Wait{},
	}
	r.span.From = timeOf(runs[0][0])
	for i, run := range runs {
		for _, event := range run {
			switch event.GetEventType() {
			case enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED:
				r.readTaskUpdates(i, event)
			case enumspb.EVENT_TYPE_WORKFLOW_PROPERTIES_MODIFIED:
				r.readSummary(event, payloads)
			case enumspb.EVENT_TYPE_MARKER_RECORDED:
				r.readAlarm(event, payloads)
			case enumspb.EVENT_TYPE_WORKFLOW_TASK_FAILED:
				r.runID = cmp.Or(event.GetWorkflowTaskFailedEventAttributes().GetNewRunId(), r.runID) // the workflow was reset
			case enumspb.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_STARTED:
				if event.GetChildWorkflowExecutionStartedEventAttributes().GetWorkflowType().GetName() == upgrade.HeldGhostsWorkflowName {
					r.addNotes("A ghost removal ran under this run's lock. For the proofs, run `decant report " + upgrade.GhostsUnder(r.id) + "`.")
				}
			}
		}
	}
	r.readEnd(last.last(), payloads)
	return r
}

// readTaskUpdates records the task updates in a signal from a child workflow. As the root workflow does, it ignores
// malformed signals, and ignores an update that arrives after a newer update of the same task.
func (r *rootRecord) readTaskUpdates(runIndex int, event *historypb.HistoryEvent) {
	signal := event.GetWorkflowExecutionSignaledEventAttributes()
	var batch struct{ Entries []taskUpdate }
	if !model.IsReportSignal(signal.GetSignalName()) || json.Unmarshal(payloadAt(signal.GetInput(), 0).GetData(), &batch) != nil {
		return
	}
	for _, update := range batch.Entries {
		update.key, update.at = fmt.Sprint(runIndex, " ", update.RebuildNumber, " ", update.Task.Name), timeOf(event)
		if update.Revision > r.latestByKey[update.key].Revision {
			r.updates, r.latestByKey[update.key] = append(r.updates, update), update
			r.addNotes(update.Task.Notes...)
		}
	}
}

// latestUpdates returns the last update of each task, in the order in which those updates arrived.
func (r *rootRecord) latestUpdates() []taskUpdate {
	return lists.Filter(r.updates, func(update taskUpdate) bool { return update.Revision == r.latestByKey[update.key].Revision })
}

func (r *rootRecord) addNotes(notes ...string) { r.notes = lists.AppendNew(r.notes, notes...) }

// readSummary records a change of the summary in the workflow's memo. From the summary's phase it derives the periods
// of pause and of waiting for approval, because the history has no other record of the phase.
func (r *rootRecord) readSummary(event *historypb.HistoryEvent, payloads *decoder) {
	memo := event.GetWorkflowPropertiesModifiedEventAttributes().GetUpsertedMemo().GetFields()[upgrade.MemoSummary]
	if memo == nil {
		return
	}
	before := r.summary.Phase
	r.summary = decode[upgrade.Summary](payloads, "the summary", memo)
	if r.summary.Phase == before {
		return
	}
	if n := len(r.waits); n > 0 && r.waits[n-1].Open {
		r.waits[n-1].Until, r.waits[n-1].Open = timeOf(event), false
	}
	if phase := r.summary.Phase; phase == upgrade.PhasePaused || phase == upgrade.PhaseAwaitingApproval {
		r.waits = append(r.waits, Wait{phase, Span{From: timeOf(event), Until: r.span.Until, Open: true}})
	}
}

var alarmLabelPattern = regexp.MustCompile(`^ALARM \(([a-z-]+)\)`)

// readAlarm records an alarm, if the event is a marker whose label announces one. The workflow writes such markers for
// the timeline in Temporal's web UI. They are the only record of an alarm in the history until the run ends with a
// final status.
func (r *rootRecord) readAlarm(event *historypb.HistoryEvent, payloads *decoder) {
	if match := alarmLabelPattern.FindStringSubmatch(decode[string](payloads, "a headline", event.GetUserMetadata().GetSummary())); match != nil {
		r.alarms = append(r.alarms, upgrade.Alarm{
			Kind: upgrade.AlarmKind(match[1]), At: timeOf(event),
			Message: "the history has no text for this alarm; while the run is in progress, `decant status` shows it",
		})
	}
}

// readEnd records the outcome and the final status from the last event of the history.
func (r *rootRecord) readEnd(end *historypb.HistoryEvent, payloads *decoder) {
	var status *commonpb.Payloads
	switch end.GetEventType() {
	case enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED:
		r.outcome, status = upgrade.PhaseSucceeded, end.GetWorkflowExecutionCompletedEventAttributes().GetResult()
	case enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_CANCELED:
		r.outcome, r.endDescription = upgrade.PhaseAborted, "the workflow was cancelled"
		status = end.GetWorkflowExecutionCanceledEventAttributes().GetDetails()
	case enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_FAILED:
		failure := end.GetWorkflowExecutionFailedEventAttributes().GetFailure()
		r.outcome, r.endDescription = upgrade.PhaseFailed, "the workflow failed ("+failure.GetMessage()+")"
		status = failure.GetApplicationFailureInfo().GetDetails()
	case enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_TERMINATED:
		r.outcome, r.endDescription = Terminated, "the workflow was terminated"
	case enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_TIMED_OUT:
		r.outcome, r.endDescription = TimedOut, "the workflow reached its timeout"
	default:
		r.outcome = cmp.Or(r.summary.Phase, upgrade.PhaseRunning)
	}
	r.status = decode[*upgrade.Status](payloads, "the last status", payloadAt(status, 0))
	if r.status != nil {
		r.alarms = r.status.Alarms
		r.addNotes(r.status.Notes...)
	}
}

func (r *rootRecord) message(blockers []BlockerRecord) string {
	switch blocker, isActive := lists.Find(blockers, BlockerRecord.IsActive); {
	case r.status != nil:
		return r.status.Message
	case r.endDescription != "":
		return r.endDescription + " and could not roll back, so it may have left cordons, surge brokers and locks for `decant cleanup`"
	case r.summary.Phase == "":
		return "no worker has started the run yet"
	case r.outcome == upgrade.PhaseBlocked && isActive:
		return "the run continues once this blocker clears: " + blocker.Subject + ": " + blocker.Message
	}
	return "the run has not ended, so this report shows only what has happened so far"
}
