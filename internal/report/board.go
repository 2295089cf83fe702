package report

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"time"

	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"

	"github.com/decant/decant/upgrade"
)

// Wait is a time in which the run was paused or awaited approval.
type Wait struct {
	Phase upgrade.Phase `json:"phase"`
	Span
}

// entry is a task as a child reported it to the top workflow. Like all that is decoded here, it must
// fit the histories of every release, so the saved ones and not a shared type hold it to the workflows.
type entry struct {
	Task    upgrade.Task `json:"task"`
	OfGroup bool         `json:"ofGroup"`
	// Serial orders the reports of one task, and Again tells apart the tasks of one name.
	Serial int `json:"serial"`
	Again  int `json:"again"`

	key string
	at  time.Time
}

// board is what the top workflow knew. Its history is the last to expire, so this much is always there.
type board struct {
	id, runID, workflow string
	span                Span
	outcome             upgrade.Phase
	// status is the one with which the run wound up, if it did. Otherwise ending says how it was ended, if it was.
	status *upgrade.Status
	ending string
	// summary is the last that a listing showed.
	summary upgrade.Summary
	// heard are the children's reports in order, and latest the last of each task.
	heard  []entry
	latest map[string]entry
	waits  []Wait
	alarms []upgrade.Alarm
	notes  []string
}

func readBoard(runs []history, payloads *decoder, now time.Time) *board {
	last := runs[len(runs)-1]
	b := &board{
		id: last.start().GetWorkflowId(), runID: last.start().GetOriginalExecutionRunId(), workflow: last.start().GetWorkflowType().GetName(),
		span: last.span(now), latest: map[string]entry{}, waits: []Wait{},
	}
	b.span.From = timeOf(runs[0][0])
	for i, run := range runs {
		for _, event := range run {
			switch event.GetEventType() {
			case enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED:
				b.hear(i, event)
			case enumspb.EVENT_TYPE_WORKFLOW_PROPERTIES_MODIFIED:
				b.list(event, payloads)
			case enumspb.EVENT_TYPE_MARKER_RECORDED:
				b.noticeAlarm(event, payloads)
			case enumspb.EVENT_TYPE_WORKFLOW_TASK_FAILED:
				b.runID = cmp.Or(event.GetWorkflowTaskFailedEventAttributes().GetNewRunId(), b.runID) // a reset
			case enumspb.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_STARTED:
				if event.GetChildWorkflowExecutionStartedEventAttributes().GetWorkflowType().GetName() == upgrade.HeldGhostsWorkflowName {
					b.note(fmt.Sprintf("A removal of ghosts ran under this run's lock. `decant report %s` has its proofs.", upgrade.GhostsUnder(b.id)))
				}
			}
		}
	}
	b.conclude(last.last(), payloads)
	return b
}

// hear takes a child's report as the workflow does: unless it is malformed, or a later one came first.
func (b *board) hear(run int, event *historypb.HistoryEvent) {
	signal := event.GetWorkflowExecutionSignaledEventAttributes()
	var news struct{ Entries []entry }
	if signal.GetSignalName() != "report" || json.Unmarshal(nth(signal.GetInput(), 0).GetData(), &news) != nil {
		return
	}
	for _, e := range news.Entries {
		e.key, e.at = fmt.Sprint(run, " ", e.Again, " ", e.Task.Name), timeOf(event)
		if e.Serial > b.latest[e.key].Serial {
			b.heard, b.latest[e.key] = append(b.heard, e), e
			b.note(e.Task.Notes...)
		}
	}
}

// tasks are the last reports of all tasks, in the order in which they came.
func (b *board) tasks() []entry {
	return slices.DeleteFunc(slices.Clone(b.heard), func(e entry) bool { return e.Serial != b.latest[e.key].Serial })
}

func (b *board) note(notes ...string) {
	for _, note := range notes {
		if !slices.Contains(b.notes, note) {
			b.notes = append(b.notes, note)
		}
	}
}

// list follows the summary in the memo, which is the only record of each change of phase.
func (b *board) list(event *historypb.HistoryEvent, payloads *decoder) {
	memo := event.GetWorkflowPropertiesModifiedEventAttributes().GetUpsertedMemo().GetFields()[upgrade.MemoSummary]
	if memo == nil {
		return
	}
	before := b.summary.Phase
	if b.summary = decode[upgrade.Summary](payloads, "the summary", memo); b.summary.Phase == before {
		return
	}
	if n := len(b.waits); n > 0 && b.waits[n-1].Open {
		b.waits[n-1].Until, b.waits[n-1].Open = timeOf(event), false
	}
	if phase := b.summary.Phase; phase == upgrade.PhasePaused || phase == upgrade.PhaseAwaitingApproval {
		b.waits = append(b.waits, Wait{phase, Span{From: timeOf(event), Until: b.span.Until, Open: true}})
	}
}

var alarmHeadline = regexp.MustCompile(`^ALARM \(([a-z-]+)\)`)

// noticeAlarm reads the labels on the web UI's timeline. Until a run has wound up, its history has no other trace of an alarm.
func (b *board) noticeAlarm(event *historypb.HistoryEvent, payloads *decoder) {
	if match := alarmHeadline.FindStringSubmatch(decode[string](payloads, "a headline", event.GetUserMetadata().GetSummary())); match != nil {
		b.alarms = append(b.alarms, upgrade.Alarm{Kind: upgrade.AlarmKind(match[1]), At: timeOf(event), Message: "the history has an alarm's text only once the run has wound up"})
	}
}

func (b *board) conclude(end *historypb.HistoryEvent, payloads *decoder) {
	var status *commonpb.Payloads
	switch end.GetEventType() {
	case enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED:
		b.outcome, status = upgrade.PhaseSucceeded, end.GetWorkflowExecutionCompletedEventAttributes().GetResult()
	case enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_CANCELED:
		b.outcome, b.ending, status = upgrade.PhaseAborted, "it was cancelled", end.GetWorkflowExecutionCanceledEventAttributes().GetDetails()
	case enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_FAILED:
		failure := end.GetWorkflowExecutionFailedEventAttributes().GetFailure()
		b.outcome, b.ending, status = upgrade.PhaseFailed, "it failed ("+failure.GetMessage()+")", failure.GetApplicationFailureInfo().GetDetails()
	case enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_TERMINATED:
		b.outcome, b.ending = Terminated, "it was terminated"
	case enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_TIMED_OUT:
		b.outcome, b.ending = TimedOut, "it reached the timeout that it was started with"
	default:
		b.outcome = cmp.Or(b.summary.Phase, upgrade.PhaseRunning)
	}
	if b.status = decode[*upgrade.Status](payloads, "the last status", nth(status, 0)); b.status != nil {
		b.alarms = b.status.Alarms
		b.note(b.status.Notes...)
	}
}

func (b *board) message(blocks []Block) string {
	switch standing := slices.IndexFunc(blocks, Block.Stands); {
	case b.status != nil:
		return b.status.Message
	case b.ending != "":
		return b.ending + " and did not wind up, so any cordons, surge brokers and locks were left for `decant cleanup`"
	case b.summary.Phase == "":
		return "no worker has taken it up yet"
	case b.outcome == upgrade.PhaseBlocked && standing >= 0:
		return "it goes on once this clears: " + blocks[standing].Subject + ": " + blocks[standing].Message
	}
	return "it has not ended; this is the story so far"
}
