package upgrade

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/decant/decant/internal/lists"
)

// Status is the state of an upgrade. It is the answer to QueryStatus, and the result of the workflow.
type Status struct {
	ID    string `json:"id"`
	Phase Phase  `json:"phase"`
	// Message says in one line what the upgrade is doing, or how it ended.
	Message    string    `json:"message"`
	Request    Request   `json:"request"`
	StartedAt  time.Time `json:"startedAt,omitzero"`
	FinishedAt time.Time `json:"finishedAt,omitzero"`
	// TraceID is the id of the upgrade's OpenTelemetry trace, if it has a trace.
	TraceID string `json:"traceId,omitempty"`

	// Nodes are listed in the order in which they are upgraded.
	Nodes []Task `json:"nodes"`
	// Clusters has the tasks that belong to a cluster and not to one node, such as removing a surge broker.
	Clusters []Task `json:"clusters,omitempty"`

	// Blockers lists everything that currently blocks the upgrade.
	Blockers []Blocker `json:"blockers,omitempty"`
	// BlockedSince says, for each reason in Blockers, since when that reason has continuously blocked the upgrade.
	BlockedSince map[Reason]time.Time `json:"blockedSince,omitempty"`
	// AwaitingNodes are the drained nodes whose machines somebody else must now upgrade.
	AwaitingNodes []string `json:"awaitingNodes,omitempty"`
	// Progress is the combined progress of the replica moves that are running.
	Progress *Progress `json:"progress,omitempty"`
	// TimeRemaining estimates how long the whole upgrade still needs, if nothing pauses or blocks it and nobody has to
	// approve it. It is nil until the plan is made, during an abort, and after the end. TimeRemainingAssumed is true
	// while the estimate uses the plan's copy rate or machine time, because the upgrade has not measured its own yet.
	TimeRemaining        *Duration `json:"timeRemaining,omitempty"`
	TimeRemainingAssumed bool      `json:"timeRemainingAssumed,omitempty"`

	// Pausing is true while a pause has been requested, but some step could still start something new. Paused is true
	// once the pause has taken effect.
	Pausing bool `json:"pausing,omitempty"`
	Paused  bool `json:"paused,omitempty"`
	// Resumes counts the resume signals that the upgrade has processed.
	Resumes int `json:"resumes,omitempty"`
	// Rebuilds lists the rebuild signals that the upgrade has processed. The outcome of each is a task in Clusters.
	Rebuilds []Rebuild `json:"rebuilds,omitempty"`
	// AwaitingApproval is true from the end of the canary until the upgrade is approved.
	AwaitingApproval bool `json:"awaitingApproval,omitempty"`
	Approved         bool `json:"approved,omitempty"`

	// Aborting is true from an abort until the upgrade has ended.
	Aborting bool `json:"aborting,omitempty"`
	// Abort says whether an aborted upgrade was rolled back or rolled forward.
	Abort AbortOutcome `json:"abort,omitempty"`
	// Actions lists the upgrade's start and the signals that it received, in order and with their senders.
	Actions []Action `json:"actions,omitempty"`
	// Deadline is when something outside Decant, such as a cloud, will stop waiting and take the machine away. It is
	// nil if Decant knows of no such limit.
	Deadline *Deadline `json:"deadline,omitempty"`
	// Alarms need a person's attention at once. An alarm stays in the status after its cause has gone.
	Alarms []Alarm `json:"alarms,omitempty"`
	// Notes describe anything that Decant left behind, and why.
	Notes []string `json:"notes,omitempty"`
	// Plan is set for a dry run.
	Plan *Plan `json:"plan,omitempty"`
}

// DescribeTimeRemaining says how long the whole upgrade still needs, as in "about 2h10m". It returns "" if that is
// unknown.
func (s Status) DescribeTimeRemaining() string {
	if s.TimeRemaining == nil {
		return ""
	}
	text := "about " + s.TimeRemaining.String()
	for _, zero := range []string{"m0s", "h0m"} {
		if strings.HasSuffix(text, zero) {
			text = text[:len(text)-len("0s")]
		}
	}
	if s.Phase != PhaseRunning {
		text += " once it continues"
	}
	if s.TimeRemainingAssumed {
		text += ", partly from the plan's assumptions"
	}
	return text
}

// Phase is the overall state of an upgrade.
type Phase string

// The phases.
const (
	PhaseRunning          Phase = "running"
	PhaseBlocked          Phase = "blocked"
	PhasePaused           Phase = "paused"
	PhaseAwaitingApproval Phase = "awaiting-approval"
	PhaseSucceeded        Phase = "succeeded"
	PhaseFailed           Phase = "failed"
	PhaseAborted          Phase = "aborted"
)

// Ended reports whether the phase is final.
func (p Phase) Ended() bool { return p == PhaseSucceeded || p == PhaseFailed || p == PhaseAborted }

// AbortOutcome says whether an abort came before or after the point of no return.
type AbortOutcome string

// The outcomes of an abort.
const (
	// AbortRolledBack means that the broker that was being upgraded kept its disk, and is still part of its cluster.
	AbortRolledBack AbortOutcome = "rolled-back"
	// AbortRolledForward means that the broker could not return to its old disk or machine, so Decant brought up the
	// broker's replacement.
	AbortRolledForward AbortOutcome = "rolled-forward"
)

// Summary is what a list shows of an upgrade. It is stored in the workflow's memo, so reading it needs no worker.
type Summary struct {
	ID         string    `json:"id,omitempty"`
	Phase      Phase     `json:"phase"`
	Targets    string    `json:"targets"`
	NodesDone  int       `json:"nodesDone"`
	NodesTotal int       `json:"nodesTotal"`
	StartedAt  time.Time `json:"startedAt,omitzero"`
	// Kind is empty for an upgrade.
	Kind Kind `json:"kind,omitempty"`
	// NoWorker is true if the upgrade has not ended and no worker is running.
	NoWorker bool `json:"noWorker,omitempty"`
	// HoldLostAt is when the upgrade raised AlarmHoldLost. It is zero if the upgrade has not raised that alarm.
	HoldLostAt time.Time `json:"holdLostAt,omitzero"`
}

// Summary returns the summary of the status.
func (s Status) Summary() Summary {
	summary := Summary{ID: s.ID, Phase: s.Phase, Targets: s.Request.Targets(), NodesTotal: len(s.Nodes), StartedAt: s.StartedAt}
	if s.Request.DryRun {
		summary.Kind = KindDryRun
	}
	for _, node := range s.Nodes {
		if node.State == TaskDone || node.Upgraded {
			summary.NodesDone++
		}
		if node.State == TaskSkipped {
			summary.NodesTotal--
		}
	}
	if alarm, raised := s.lostHookAlarm(); raised {
		summary.HoldLostAt = alarm.At
	}
	return summary
}

func (s Status) lostHookAlarm() (alarm Alarm, raised bool) {
	return lists.Find(s.Alarms, func(alarm Alarm) bool { return alarm.Kind == AlarmHoldLost })
}

// RollUp sets the phase, message, blockers, progress and awaited nodes of a running upgrade from its tasks. own is what
// the upgrade waits for outside any task. Its blockers are always included, and its WaitingFor becomes the message
// while no task is running.
func (s *Status) RollUp(own Wait) {
	s.Message, s.Blockers, s.Progress, s.AwaitingNodes = own.WaitingFor, slices.Clone(own.Blockers), nil, nil
	inProgress := 0
	for _, tasks := range [][]Task{s.Nodes, s.Clusters} {
		for _, task := range tasks {
			if task.State != TaskRunning || task.Current() == "" {
				continue
			}
			inProgress++
			if inProgress == 1 {
				s.Message = task.Name + ": " + task.Current().Label()
			}
			s.Blockers = lists.AppendNew(s.Blockers, task.Blockers...)
			s.Progress = combineProgress(s.Progress, task.Progress)
			if task.Awaited && !s.Aborting {
				s.AwaitingNodes = append(s.AwaitingNodes, task.Name)
			}
		}
	}
	if inProgress > 1 {
		s.Message += fmt.Sprintf(", and %d more in progress", inProgress-1)
	}
	s.Blockers = append(s.lostHookBlockers(), s.Blockers...)
	s.Phase, s.Message = s.phaseAndMessage()
}

// lostHookBlockers repeats AlarmHoldLost as a blocker until the node is empty, so that people keep seeing the
// emergency. This blocker does not stop the replica moves, because each replica that leaves the machine in time is
// saved.
func (s *Status) lostHookBlockers() []Blocker {
	alarm, raised := s.lostHookAlarm()
	if !raised || len(s.Nodes) > 0 && s.Nodes[0].HandedOver() {
		return nil
	}
	return []Blocker{{
		Reason: ReasonHoldLost, Subject: s.Request.Targets(), Message: alarm.Message,
		Fix: "Stop the removal of the machine if you still can, and keep every other broker running. " +
			"Decant keeps moving the replicas that it can reach.",
	}}
}

// Sender returns the Action.By of the first Action with the given name. taken is false if there is no such Action.
func (s Status) Sender(action string) (by string, taken bool) {
	first, taken := lists.Find(s.Actions, func(a Action) bool { return a.Action == action })
	return first.By, taken
}

func (s *Status) phaseAndMessage() (Phase, string) {
	phase := PhaseRunning
	if len(s.Blockers) > 0 {
		phase = PhaseBlocked
	}
	switch {
	case s.Aborting:
		return phase, "aborting; " + s.Message
	case s.Paused:
		return PhasePaused, "paused; " + s.Message
	case s.Pausing:
		return phase, "pausing; " + s.Message
	case s.AwaitingApproval:
		return PhaseAwaitingApproval, "the canary is done; awaiting approval"
	}
	return phase, s.Message
}

// Kind distinguishes dry runs and cleanups from upgrades in a list.
type Kind string

// The values of Kind.
const (
	KindDryRun  Kind = "dry-run"
	KindCleanup Kind = "cleanup"
)
