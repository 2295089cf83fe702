package upgrade

import (
	"fmt"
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

	// Nodes are in the order in which they go.
	Nodes []Task `json:"nodes"`
	// Clusters hold the steps that follow a cluster's nodes, such as removing a surge broker.
	Clusters []Task `json:"clusters,omitempty"`

	// Blockers is everything in the way right now.
	Blockers []Blocker `json:"blockers,omitempty"`
	// AwaitingNodes are drained, and their machines are free for somebody else to upgrade.
	AwaitingNodes []string `json:"awaitingNodes,omitempty"`
	// Progress is that of the move under way.
	Progress *Progress `json:"progress,omitempty"`

	// Aborting is true from an abort until the upgrade has ended.
	Aborting bool `json:"aborting,omitempty"`
	// Abort says how an aborted upgrade was wound up.
	Abort AbortOutcome `json:"abort,omitempty"`
	// Notes name whatever Decant left behind, and why.
	Notes []string `json:"notes,omitempty"`
	// Plan is set for a dry run.
	Plan *Plan `json:"plan,omitempty"`
}

// Phase is the overall state of an upgrade.
type Phase string

// The phases.
const (
	PhaseRunning   Phase = "running"
	PhaseBlocked   Phase = "blocked"
	PhaseSucceeded Phase = "succeeded"
	PhaseFailed    Phase = "failed"
	PhaseAborted   Phase = "aborted"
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

// Task is the work on one node or one cluster.
type Task struct {
	Name  string    `json:"name"`
	State TaskState `json:"state"`
	// WorkflowID and RunID are the child workflow that does the work, once it has started.
	WorkflowID string `json:"workflowId,omitempty"`
	RunID      string `json:"runId,omitempty"`
	// Broker is the pod of the node's broker.
	Broker string `json:"broker,omitempty"`
	// Steps are those begun so far.
	Steps []StepRecord `json:"steps,omitempty"`
	// Ahead are the steps still to come.
	Ahead []Step `json:"ahead,omitempty"`
	Wait
	// Awaited is true while the machine is free for somebody else to upgrade.
	Awaited bool `json:"awaited,omitempty"`
	// Proofs are what was read before each disk or machine was given up.
	Proofs []Proof `json:"proofs,omitempty"`
	// Upgraded is true once the node's machine has been upgraded, even if an abort follows.
	Upgraded bool `json:"upgraded,omitempty"`
	// Notes are this task's share of the status's notes.
	Notes []string `json:"notes,omitempty"`
}

// Title names the task and its broker.
func (t Task) Title() string {
	if t.Broker == "" {
		return t.Name
	}
	return t.Name + " (" + t.Broker + ")"
}

// Current returns the step under way, or "" if there is none.
func (t Task) Current() Step {
	if n := len(t.Steps); n > 0 && t.Steps[n-1].FinishedAt.IsZero() {
		return t.Steps[n-1].Step
	}
	return ""
}

// TaskState is how far a task has come.
type TaskState string

// The states of a task.
const (
	TaskPending TaskState = "pending"
	TaskRunning TaskState = "running"
	TaskDone    TaskState = "done"
	TaskAborted TaskState = "aborted"
	TaskFailed  TaskState = "failed"
)

// Wait is what a step is waiting for. It is also the heartbeat of every activity.
type Wait struct {
	WaitingFor string    `json:"waitingFor,omitempty"`
	Progress   *Progress `json:"progress,omitempty"`
	Blockers   []Blocker `json:"blockers,omitempty"`
}

// Step is one line of the runbook.
type Step string

// The steps of a node, in order.
const (
	StepInspect        Step = "inspect"
	StepCordon         Step = "cordon"
	StepMakeRoom       Step = "make room"
	StepDecommission   Step = "decommission"
	StepMove           Step = "wait for partition movement"
	StepDeleteClaims   Step = "delete PVC"
	StepDrain          Step = "drain"
	StepUpgradeMachine Step = "upgrade the machine"
	StepUncordon       Step = "uncordon"
	StepWaitHealthy    Step = "wait until healthy"
)

// The steps that follow a cluster's nodes, and those of an abort.
const (
	StepHandBack       Step = "hand replicas back"
	StepRemoveSurge    Step = "remove surge brokers"
	StepReturnMachines Step = "return machines"
	StepRecall         Step = "call off the move"
)

// StepRecord says when a step ran.
type StepRecord struct {
	Step       Step      `json:"step"`
	StartedAt  time.Time `json:"startedAt"`
	FinishedAt time.Time `json:"finishedAt,omitzero"`
	// Interrupted is true if an abort cut the step short.
	Interrupted bool `json:"interrupted,omitempty"`
}

// Proof is what an activity read just before it gave up a disk or a machine.
type Proof struct {
	Subject  string    `json:"subject"`
	Evidence string    `json:"evidence"`
	ReadAt   time.Time `json:"readAt"`
}

// Progress is how far a move has come.
type Progress struct {
	ReplicasLeft  int   `json:"replicasLeft"`
	ReplicasTotal int   `json:"replicasTotal"`
	BytesLeft     Bytes `json:"bytesLeft"`
	BytesTotal    Bytes `json:"bytesTotal"`
	// BytesPerSecond is the recent rate at which BytesLeft falls.
	BytesPerSecond Bytes `json:"bytesPerSecond"`
	// TimeRemaining is nil while there is no rate to estimate it from.
	TimeRemaining *Duration `json:"timeRemaining,omitempty"`
	// StartedAt is when the move was first measured, and AdvancedAt when it last got further.
	StartedAt  time.Time `json:"startedAt,omitzero"`
	AdvancedAt time.Time `json:"advancedAt,omitzero"`
}

// Percent is the share done, by bytes where they are known. It is 100 only when no replica is left.
func (p Progress) Percent() int {
	switch {
	case p.ReplicasLeft == 0:
		return 100
	case p.BytesTotal > 0:
		return min(99, int(100*(p.BytesTotal-p.BytesLeft)/p.BytesTotal))
	default:
		return 100 * (p.ReplicasTotal - p.ReplicasLeft) / max(1, p.ReplicasTotal)
	}
}

func (p Progress) String() string {
	text := fmt.Sprintf("%d%%, %d of %d replicas and %s left", p.Percent(), p.ReplicasLeft, p.ReplicasTotal, p.BytesLeft)
	if p.TimeRemaining != nil {
		text += fmt.Sprintf(", %s/s, about %s to go", p.BytesPerSecond, p.TimeRemaining)
	}
	return text
}

// Summary is what a listing shows of an upgrade. It is kept in the workflow's memo, so it needs no worker.
type Summary struct {
	ID         string    `json:"id,omitempty"`
	Phase      Phase     `json:"phase"`
	Targets    string    `json:"targets"`
	NodesDone  int       `json:"nodesDone"`
	NodesTotal int       `json:"nodesTotal"`
	StartedAt  time.Time `json:"startedAt,omitzero"`
}

// Summary condenses the status.
func (s Status) Summary() Summary {
	summary := Summary{ID: s.ID, Phase: s.Phase, Targets: s.Request.Targets(), NodesTotal: len(s.Nodes), StartedAt: s.StartedAt}
	for _, node := range s.Nodes {
		if node.State == TaskDone || node.Upgraded {
			summary.NodesDone++
		}
	}
	return summary
}

// RollUp derives the phase, message, blockers, progress and awaited nodes of a
// running upgrade from its tasks. While no task runs, own says what the upgrade itself waits for.
func (s *Status) RollUp(own Wait) {
	s.Phase, s.Message, s.Blockers, s.Progress, s.AwaitingNodes = PhaseRunning, own.WaitingFor, own.Blockers, nil, nil
	for _, tasks := range [][]Task{s.Clusters, s.Nodes} {
		for _, task := range tasks {
			if task.State != TaskRunning || task.Current() == "" {
				continue
			}
			s.Message = task.Name + ": " + string(task.Current())
			s.Blockers = append(s.Blockers[:len(s.Blockers):len(s.Blockers)], task.Blockers...)
			s.Progress = task.Progress
			if task.Awaited && !s.Aborting {
				s.AwaitingNodes = append(s.AwaitingNodes, task.Name)
			}
		}
	}
	if len(s.Blockers) > 0 {
		s.Phase = PhaseBlocked
	}
	if s.Aborting {
		s.Message = "aborting; " + s.Message
	}
}
