// Package report explains what happened in a run, which here means an upgrade, a cleanup or a ghost removal. It reads
// only Temporal's workflow histories, so it needs no worker and no Kubernetes cluster.
//
// Collect fetches the histories, Build turns them into a Report, and the Text and HTML methods render the Report. A
// report states only what the histories show. Report.Gaps says which parts of the histories are missing.
package report

import (
	"fmt"
	"slices"
	"time"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// Report describes what happened in one run. Its times are in UTC. Some JSON names differ from their fields' names,
// because the JSON names are already released and must not change.
type Report struct {
	ID    string `json:"id"`
	RunID string `json:"runId"`
	// Workflow is the workflow type, which shows whether the run is an upgrade, a cleanup or a ghost removal.
	Workflow string `json:"workflow"`
	// Outcome is the run's latest phase. It can also be Terminated or TimedOut, which a status never shows.
	Outcome upgrade.Phase   `json:"outcome"`
	Message string          `json:"message"`
	Request upgrade.Request `json:"request,omitzero"`
	// Span is the duration of the run. If the run has not ended, the span ends at the time of the report.
	Span
	// Estimate is how long the plan expected the whole run to take.
	Estimate   upgrade.Duration `json:"estimate,omitempty"`
	NodesDone  int              `json:"nodesDone"`
	NodesTotal int              `json:"nodesTotal"`

	// Tasks are the rows of the timeline: the root workflow's own work, and the work on each node and cluster.
	Tasks    []TaskRecord    `json:"lanes"`
	Copying  Copying         `json:"copying"`
	Blockers []BlockerRecord `json:"blocks"`
	// Throttles has an entry for each cluster in which Decant limited the copying.
	Throttles []Throttling `json:"throttles,omitempty"`
	// Blocked is the total time during which at least one blocker was active.
	Blocked upgrade.Duration `json:"blocked"`
	// Waits are the periods in which the run was paused or awaited approval.
	Waits   []Wait   `json:"waits"`
	Actions []Action `json:"actions"`

	// DeletedDisks lists the members' disks that the run deleted, or tried to delete.
	DeletedDisks []Loss `json:"disks"`
	// Machines lists the machines that were removed, rebooted or left for somebody else to upgrade.
	Machines []Loss `json:"machines"`
	// RemovedMembers lists the pods that were force-deleted and the ghost brokers that were removed.
	RemovedMembers []Loss `json:"members"`
	// LostVolumes lists the volumes of other workloads whose loss the request allowed.
	LostVolumes []Loss `json:"data,omitempty"`

	Alarms []upgrade.Alarm `json:"alarms,omitempty"`
	Notes  []string        `json:"notes,omitempty"`
	// PlanNotes are the notes of the plan, such as the signals that `throttle: auto` could not read.
	PlanNotes []string `json:"planNotes,omitempty"`
	// Gaps describe what is missing from the histories, so that a reader does not mistake an empty list for proof that
	// nothing happened.
	Gaps []string `json:"gaps,omitempty"`
}

// The outcomes of a run that Temporal ended by force. Such a run had no chance to roll back or to release its locks.
const (
	Terminated upgrade.Phase = "terminated"
	TimedOut   upgrade.Phase = "timed-out"
)

// Span is a period of time. It is unrelated to the spans of a trace.
type Span struct {
	From  time.Time `json:"from"`
	Until time.Time `json:"until"`
	// Open is true if the period has no recorded end. Until is then the end of the run, or the time of the report if
	// the run has not ended.
	Open bool `json:"open,omitempty"`
}

// Length returns the duration of the span.
func (s Span) Length() time.Duration { return max(0, s.Until.Sub(s.From)) }

// totalDuration returns the time that the spans cover. Time in which spans overlap counts once.
func totalDuration(spans []Span) upgrade.Duration {
	var total time.Duration
	var countedUntil time.Time
	for _, span := range slices.SortedFunc(slices.Values(spans), func(a, b Span) int { return a.From.Compare(b.From) }) {
		span.From = later(span.From, countedUntil)
		total, countedUntil = total+span.Length(), later(countedUntil, span.Until)
	}
	return upgrade.Duration(total)
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// Build makes the report from the histories. If the run has not ended, the report covers the period up to the time now.
func Build(histories Histories, now time.Time) (Report, error) {
	payloads := &decoder{}
	for _, runHistory := range slices.Concat(histories.root, histories.children) {
		now = later(now.UTC(), timeOf(runHistory.last())) // Temporal's clock may be ahead of the local clock
	}
	root := readRoot(histories.root, payloads, now)
	calls := readActivityCalls(histories, payloads, now)
	planned := lastRootResult[model.Decision](calls, activities.Plan.Name).Plan
	request := lastRootResult[activities.ParsedRequest](calls, activities.ReadRequest.Name).Request
	blockers := blockersOf(root, calls)
	r := Report{
		ID: root.id, RunID: root.runID, Workflow: root.workflow, Outcome: root.outcome, Message: root.message(blockers), Request: request,
		Span: root.span, Estimate: planned.Estimate, NodesDone: root.summary.NodesDone, NodesTotal: root.summary.NodesTotal,
		Tasks: tasksOf(root, planned, calls), Copying: copyingOf(root, planned, calls, histories.missingIDs),
		Blockers: blockers, Blocked: blockedTime(blockers), Waits: root.waits, Actions: actionsOf(histories, root),
		Alarms: root.alarms, Notes: root.notes, PlanNotes: planned.Notes, Gaps: gapsOf(histories), Throttles: throttlingOf(calls),
	}
	r.DeletedDisks, r.Machines, r.RemovedMembers = lossesOf(root, calls, histories.missingIDs)
	r.LostVolumes = workloadLossesOf(calls, r.Machines)
	if payloads.failure != nil {
		return Report{}, fmt.Errorf("cannot read the history of %s, which may have been written by a newer version of Decant: %w", r.ID, payloads.failure)
	}
	return r, nil
}
