package tracing

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/decant/decant/internal/telemetry"
	"github.com/decant/decant/upgrade"
)

// change is one change in a task's state, described for the log, the trace and the node's Events.
type change struct {
	// logMessage and details are for the log and the trace. details are key-value pairs.
	logMessage string
	details    []string
	warning    bool
	// reason and message are for the node's Event. A change without a reason gets no Event.
	reason, message string
	// startedStep or endedStep is set if the change is the start or the end of a step.
	startedStep, endedStep *upgrade.StepRecord
}

func (c change) event(where location, traceID, id string, at time.Time) telemetry.Event {
	return telemetry.Event{
		Node: where.Node, ID: id, At: at, Warning: c.warning, Reason: c.reason,
		Message: telemetry.CleanText(c.message) + " (upgrade " + fmt.Sprintf("%.100s", where.Upgrade) + ")", Upgrade: where.Upgrade, TraceID: traceID,
	}
}

// taskChanges lists, in order, the changes between two states of a task.
func taskChanges(before, after upgrade.Task) (changes []change) {
	for _, proof := range after.Proofs[min(len(before.Proofs), len(after.Proofs)):] {
		changes = append(changes, change{
			logMessage: "Recorded a safety proof.", details: []string{"subject", proof.Subject, "evidence", proof.Evidence},
			reason: "ProvenSafe", message: "Proof for " + proof.Subject + ": " + proof.Evidence,
		})
	}
	for _, blocker := range blockersNotIn(before.Blockers, after.Blockers) {
		changes = append(changes, change{
			logMessage: "No longer blocked.", details: []string{"reason", string(blocker.Reason), "subject", blocker.Subject},
			reason: "Unblocked", message: fmt.Sprintf("No longer blocked by %s [%s]", blocker.Subject, blocker.Reason),
		})
	}
	changes = append(changes, stepChanges(before, after)...)
	for _, blocker := range blockersNotIn(after.Blockers, before.Blockers) {
		changes = append(changes, blockedChange(blocker))
	}
	// Progress is recorded only when it passes another 10%.
	if now := after.Progress; now != nil && (before.Progress == nil || now.Percent()/10 > before.Progress.Percent()/10) {
		changes = append(changes, change{logMessage: "Moving replicas.", details: []string{"progress", now.String()}, reason: "Moving", message: now.String()})
	}
	if after.Awaited && !before.Awaited {
		changes = append(changes, change{
			logMessage: "The machine is ready for you to upgrade.", reason: "AwaitingMachine", message: "The machine is ready for you to upgrade",
		})
	}
	for _, note := range after.Notes[min(len(before.Notes), len(after.Notes)):] {
		changes = append(changes, change{
			logMessage: "Something needs manual attention.", details: []string{"note", note}, warning: true, reason: "NeedsAttention", message: note,
		})
	}
	if end, ended := finalStateChanges[after.State]; ended && after.State != before.State {
		end.logMessage, end.details = "Ended the task.", []string{"state", string(after.State), "why", after.Why}
		if after.Why != "" {
			end.message += ": " + after.Why
		}
		changes = append(changes, end)
	}
	return changes
}

var finalStateChanges = map[upgrade.TaskState]change{
	upgrade.TaskDone:     {reason: "UpgradeDone", message: "The work on the node is done"},
	upgrade.TaskSkipped:  {reason: "UpgradeSkipped", message: "The node is skipped"},
	upgrade.TaskSetAside: {reason: "UpgradeSetAside", message: "The node is set aside, to be tried again at the end", warning: true},
	upgrade.TaskAborted:  {reason: "UpgradeAborted", message: "The work on the node was aborted", warning: true},
	upgrade.TaskFailed:   {reason: "UpgradeFailed", message: "The work on the node failed; `decant status` says why", warning: true},
}

func stepChanges(before, after upgrade.Task) (changes []change) {
	for i, record := range after.Steps {
		step, known := string(record.Step), i < len(before.Steps)
		if !known {
			changes = append(changes, change{
				logMessage: "Began a step.", details: []string{"step", step}, startedStep: &record,
				reason: "UpgradeStep", message: "Step: " + record.Step.Label(),
			})
		}
		if record.FinishedAt.IsZero() || known && !before.Steps[i].FinishedAt.IsZero() {
			continue
		}
		took := record.FinishedAt.Sub(record.StartedAt).Round(time.Millisecond)
		end := change{logMessage: "Ended a step.", details: []string{"step", step, "took", took.String()}, endedStep: &record}
		if record.Interrupted {
			end.logMessage = "Interrupted a step."
		}
		changes = append(changes, end)
	}
	return changes
}

// blockersNotIn returns the blockers that are not among the others. It compares the reason and subject, and ignores the
// message.
func blockersNotIn(blockers, others []upgrade.Blocker) []upgrade.Blocker {
	return slices.DeleteFunc(slices.Clone(blockers), func(b upgrade.Blocker) bool {
		return slices.ContainsFunc(others, func(other upgrade.Blocker) bool { return other.Reason == b.Reason && other.Subject == b.Subject })
	})
}

func blockedChange(b upgrade.Blocker) change {
	return change{
		logMessage: "Blocked.", details: []string{"reason", string(b.Reason), "subject", b.Subject, "why", b.Message, "fix", b.Fix}, warning: true,
		reason: "Blocked", message: fmt.Sprintf("%s [%s]. %s", b, b.Reason, b.Fix),
	}
}

// reminderChange describes the current state of a long step.
func reminderChange(step string, wait upgrade.Wait) change {
	switch {
	case len(wait.Blockers) > 0:
		return blockedChange(wait.Blockers[0])
	case wait.Progress != nil:
		return change{reason: "Moving", message: wait.Progress.String()}
	}
	return change{reason: "StillWaiting", message: "Step: " + upgrade.Step(step).Label() + ", waiting for " + cmp.Or(wait.WaitingFor, "an answer")}
}
