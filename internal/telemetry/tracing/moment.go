package tracing

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/decant/decant/internal/telemetry"
	"github.com/decant/decant/upgrade"
)

// moment is one thing that has happened.
type moment struct {
	// line and details, which are pairs, are for the log and the trace.
	line    string
	details []string
	warning bool
	// reason and message are for the node's Event. A moment without a reason has none.
	reason, message string
	// begins or ends is set if it is a step's beginning or end.
	begins, ends *upgrade.StepRecord
}

func (m moment) event(where place, traceID, id string, at time.Time) telemetry.Event {
	return telemetry.Event{
		Node: where.Node, ID: id, At: at, Warning: m.warning, Reason: m.reason,
		Message: telemetry.Text(m.message) + " (upgrade " + fmt.Sprintf("%.100s", where.Upgrade) + ")", Upgrade: where.Upgrade, TraceID: traceID,
	}
}

// between lists, in order, what has happened from one state of a task to the next.
func between(before, after upgrade.Task) (moments []moment) {
	for _, proof := range after.Proofs[min(len(before.Proofs), len(after.Proofs)):] {
		moments = append(moments, moment{
			line: "Read a proof.", details: []string{"subject", proof.Subject, "evidence", proof.Evidence},
			reason: "ProvenSafe", message: "Proof for " + proof.Subject + ": " + proof.Evidence,
		})
	}
	for _, blocker := range missing(before.Blockers, after.Blockers) {
		moments = append(moments, moment{
			line: "No longer blocked.", details: []string{"reason", string(blocker.Reason), "subject", blocker.Subject},
			reason: "Unblocked", message: fmt.Sprintf("No longer held up by %s [%s]", blocker.Subject, blocker.Reason),
		})
	}
	moments = append(moments, stepsBetween(before, after)...)
	for _, blocker := range missing(after.Blockers, before.Blockers) {
		moments = append(moments, blocked(blocker))
	}
	if now := after.Progress; now != nil && (before.Progress == nil || now.Percent()/10 > before.Progress.Percent()/10) {
		moments = append(moments, moment{line: "Moving replicas.", details: []string{"progress", now.String()}, reason: "Moving", message: now.String()})
	}
	if after.Awaited && !before.Awaited {
		moments = append(moments, moment{line: "The machine is free for somebody else to upgrade.", reason: "AwaitingMachine", message: "The machine is free for somebody else to upgrade"})
	}
	for _, note := range after.Notes[min(len(before.Notes), len(after.Notes)):] {
		moments = append(moments, moment{line: "Left something to a person.", details: []string{"note", note}, warning: true, reason: "NeedsAttention", message: note})
	}
	if end, ended := endings[after.State]; ended && after.State != before.State {
		end.line, end.details = "Ended the work.", []string{"state", string(after.State), "why", after.Why}
		if after.Why != "" {
			end.message += ": " + after.Why
		}
		moments = append(moments, end)
	}
	return moments
}

var endings = map[upgrade.TaskState]moment{
	upgrade.TaskDone:     {reason: "UpgradeDone", message: "The work on the node is done"},
	upgrade.TaskSkipped:  {reason: "UpgradeSkipped", message: "The node is skipped"},
	upgrade.TaskSetAside: {reason: "UpgradeSetAside", message: "The node is set aside, to be tried again at the end", warning: true},
	upgrade.TaskAborted:  {reason: "UpgradeAborted", message: "The work on the node was aborted", warning: true},
	upgrade.TaskFailed:   {reason: "UpgradeFailed", message: "The work on the node failed; `decant status` says why", warning: true},
}

func stepsBetween(before, after upgrade.Task) (moments []moment) {
	for i, record := range after.Steps {
		step, known := string(record.Step), i < len(before.Steps)
		if !known {
			moments = append(moments, moment{line: "Began a step.", details: []string{"step", step}, begins: &record, reason: "UpgradeStep", message: "Step: " + record.Step.Label()})
		}
		if record.FinishedAt.IsZero() || known && !before.Steps[i].FinishedAt.IsZero() {
			continue
		}
		end := moment{line: "Ended a step.", details: []string{"step", step, "took", record.FinishedAt.Sub(record.StartedAt).Round(time.Millisecond).String()}, ends: &record}
		if record.Interrupted {
			end.line = "Broke off a step."
		}
		moments = append(moments, end)
	}
	return moments
}

// missing are the blockers that are not among the others, however they are worded.
func missing(blockers, others []upgrade.Blocker) []upgrade.Blocker {
	return slices.DeleteFunc(slices.Clone(blockers), func(b upgrade.Blocker) bool {
		return slices.ContainsFunc(others, func(other upgrade.Blocker) bool { return other.Reason == b.Reason && other.Subject == b.Subject })
	})
}

func blocked(b upgrade.Blocker) moment {
	return moment{
		line: "Blocked.", details: []string{"reason", string(b.Reason), "subject", b.Subject, "why", b.Message, "fix", b.Fix}, warning: true,
		reason: "Blocked", message: fmt.Sprintf("%s [%s]. %s", b, b.Reason, b.Fix),
	}
}

// stillAt says again how a step stands.
func stillAt(step string, wait upgrade.Wait) moment {
	switch {
	case len(wait.Blockers) > 0:
		return blocked(wait.Blockers[0])
	case wait.Progress != nil:
		return moment{reason: "Moving", message: wait.Progress.String()}
	}
	return moment{reason: "StillWaiting", message: "Step: " + upgrade.Step(step).Label() + ", waiting for " + cmp.Or(wait.WaitingFor, "an answer")}
}
