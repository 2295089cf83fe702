package upgrade

import (
	"fmt"
	"slices"
	"time"
)

// Status is the state of an upgrade: the answer to the status query, and the workflow's result.
type Status struct {
	ID    string `json:"id"`
	Phase Phase  `json:"phase"`
	// Message says in one line what is going on, or how it ended.
	Message    string    `json:"message"`
	Request    Request   `json:"request"`
	StartedAt  time.Time `json:"startedAt,omitzero"`
	FinishedAt time.Time `json:"finishedAt,omitzero"`
	// TraceID is that of the upgrade's OpenTelemetry trace, if it has one.
	TraceID string `json:"traceId,omitempty"`

	// Nodes are in the order in which they go.
	Nodes []Task `json:"nodes"`
	// Clusters hold the steps that follow a cluster's nodes, such as removing a surge broker.
	Clusters []Task `json:"clusters,omitempty"`

	// Blockers is everything in the way right now.
	Blockers []Blocker `json:"blockers,omitempty"`
	// BlockedSince says since when there has been a blocker of each reason, without a break.
	BlockedSince map[Reason]time.Time `json:"blockedSince,omitempty"`
	// AwaitingNodes are drained, and their machines are free for somebody else to upgrade.
	AwaitingNodes []string `json:"awaitingNodes,omitempty"`
	// Progress is that of the moves under way, taken together.
	Progress *Progress `json:"progress,omitempty"`

	// Pausing is true from a pause until every step that could still start something has stood back. Paused is true from then on.
	Pausing bool `json:"pausing,omitempty"`
	Paused  bool `json:"paused,omitempty"`
	// Resumes counts the resume signals that have been taken.
	Resumes int `json:"resumes,omitempty"`
	// Rebuilds are the rebuild signals that have been taken. What comes of each is a task among the Clusters.
	Rebuilds []Rebuild `json:"rebuilds,omitempty"`
	// AwaitingApproval is true from the end of the canary until Approved is.
	AwaitingApproval bool `json:"awaitingApproval,omitempty"`
	Approved         bool `json:"approved,omitempty"`

	// Aborting is true from an abort until the upgrade has ended.
	Aborting bool `json:"aborting,omitempty"`
	// Abort says how an aborted upgrade was wound up.
	Abort AbortOutcome `json:"abort,omitempty"`
	// Actions say who started and steered the upgrade, in order.
	Actions []Action `json:"actions,omitempty"`
	// Deadline is when somebody else's clock takes the machine, if Decant knows of one.
	Deadline *Deadline `json:"deadline,omitempty"`
	// Alarms need a person at once. They stay in the status once raised.
	Alarms []Alarm `json:"alarms,omitempty"`
	// Notes name whatever Decant left behind, and why.
	Notes []string `json:"notes,omitempty"`
	// Plan is set for a dry run.
	Plan *Plan `json:"plan,omitempty"`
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

// AbortOutcome says on which side of the point of no return an abort came.
type AbortOutcome string

// The outcomes of an abort.
const (
	// AbortRolledBack means that the broker in work kept its disk and its place in the cluster.
	AbortRolledBack AbortOutcome = "rolled-back"
	// AbortRolledForward means that the broker or its machine was already given up, and a replacement was brought up.
	AbortRolledForward AbortOutcome = "rolled-forward"
)

// Summary is what a listing shows of an upgrade. It is kept in the workflow's memo, so it needs no worker.
type Summary struct {
	ID         string    `json:"id,omitempty"`
	Phase      Phase     `json:"phase"`
	Targets    string    `json:"targets"`
	NodesDone  int       `json:"nodesDone"`
	NodesTotal int       `json:"nodesTotal"`
	StartedAt  time.Time `json:"startedAt,omitzero"`
	// Kind is empty for an upgrade.
	Kind Kind `json:"kind,omitempty"`
	// NoWorker is true of one that has not ended while no worker runs.
	NoWorker bool `json:"noWorker,omitempty"`
	// HoldLostAt is when it raised that alarm, if it did.
	HoldLostAt time.Time `json:"holdLostAt,omitzero"`
}

// Summary condenses the status.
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
	if i := slices.IndexFunc(s.Alarms, func(alarm Alarm) bool { return alarm.Kind == AlarmHoldLost }); i >= 0 {
		summary.HoldLostAt = s.Alarms[i].At
	}
	return summary
}

// RollUp derives the phase, message, blockers, progress and awaited nodes of a
// running upgrade from its tasks. While no task runs, own says what the upgrade itself waits for.
func (s *Status) RollUp(own Wait) {
	s.Message, s.Blockers, s.Progress, s.AwaitingNodes = own.WaitingFor, slices.Clone(own.Blockers), nil, nil
	working := 0
	for _, tasks := range [][]Task{s.Nodes, s.Clusters} {
		for _, task := range tasks {
			if task.State != TaskRunning || task.Current() == "" {
				continue
			}
			working++
			if working == 1 {
				s.Message = task.Name + ": " + task.Current().Label()
			}
			for _, blocker := range task.Blockers {
				if !slices.Contains(s.Blockers, blocker) {
					s.Blockers = append(s.Blockers, blocker)
				}
			}
			s.Progress = together(s.Progress, task.Progress)
			if task.Awaited && !s.Aborting {
				s.AwaitingNodes = append(s.AwaitingNodes, task.Name)
			}
		}
	}
	if working > 1 {
		s.Message += fmt.Sprintf(", and %d more in work", working-1)
	}
	s.Blockers = append(s.lostHold(), s.Blockers...)
	s.Phase, s.Message = s.phase()
}

// lostHold keeps an emergency in front of people until the node is empty. The work goes on meanwhile, since every byte moved is one saved.
func (s *Status) lostHold() []Blocker {
	i := slices.IndexFunc(s.Alarms, func(alarm Alarm) bool { return alarm.Kind == AlarmHoldLost })
	if i < 0 || len(s.Nodes) > 0 && s.Nodes[0].HandedOver() {
		return nil
	}
	return []Blocker{{
		Reason: ReasonHoldLost, Subject: s.Request.Targets(), Message: s.Alarms[i].Message,
		Fix: "Stop the machine's removal if you still can, and let no other broker go down. Decant goes on moving what it can reach.",
	}}
}

// Sender names who first took an action, and reports whether anybody has.
func (s Status) Sender(action string) (by string, taken bool) {
	if i := slices.IndexFunc(s.Actions, func(a Action) bool { return a.Action == action }); i >= 0 {
		return s.Actions[i].By, true
	}
	return "", false
}

func (s *Status) phase() (Phase, string) {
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

// Kind tells the other runs in a listing from upgrades.
type Kind string

// The kinds.
const (
	KindDryRun  Kind = "dry-run"
	KindCleanup Kind = "cleanup"
)
