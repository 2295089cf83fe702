package upgrade

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
)

// Task is the work on one node or one cluster.
type Task struct {
	Name  string    `json:"name"`
	State TaskState `json:"state"`
	// WorkflowID and RunID identify the child workflow that does the work, once that workflow has started.
	WorkflowID string `json:"workflowId,omitempty"`
	RunID      string `json:"runId,omitempty"`
	// Activity is the prefix of the ids of this task's activities. It tells them apart from the activities of other
	// tasks in the same child workflow.
	Activity string `json:"activity,omitempty"`
	// Why says why the node was skipped or set aside.
	Why string `json:"why,omitempty"`
	// Broker names the pods of all the node's brokers and voters, in one string for display.
	Broker string `json:"broker,omitempty"`
	// Members lists the same pods as Broker, each as namespace/name.
	Members []string `json:"members,omitempty"`
	// Steps are the steps that have begun.
	Steps []StepRecord `json:"steps,omitempty"`
	// Ahead are the steps that have not begun.
	Ahead []Step `json:"ahead,omitempty"`
	Wait
	// Awaited is true while Decant waits for somebody else to upgrade the node's machine.
	Awaited bool `json:"awaited,omitempty"`
	// Proofs are the evidence that Decant read before it deleted each disk, or let the machine be rebooted or removed.
	Proofs []Proof `json:"proofs,omitempty"`
	// NewMachine is the node that was added to replace this node.
	NewMachine string `json:"newMachine,omitempty"`
	// Upgraded is true once the node's machine has been upgraded, even if an abort follows.
	Upgraded bool `json:"upgraded,omitempty"`
	// Notes are the notes in Status.Notes that came from this task.
	Notes []string `json:"notes,omitempty"`
}

// Title returns the task's name, followed by its brokers and voters.
func (t Task) Title() string {
	if t.Broker == "" {
		return t.Name
	}
	return t.Name + " (" + t.Broker + ")"
}

// Current returns the step in progress, or "" if there is none.
func (t Task) Current() Step {
	if n := len(t.Steps); n > 0 && t.Steps[n-1].FinishedAt.IsZero() {
		return t.Steps[n-1].Step
	}
	return ""
}

// HandedOver reports whether the node's machine is free to be taken away: either the node is awaited, or its machine
// has already been upgraded.
func (t Task) HandedOver() bool { return t.Awaited || t.Upgraded }

// TaskState is how far a task has come.
type TaskState string

// The states of a task.
const (
	TaskPending TaskState = "pending"
	TaskRunning TaskState = "running"
	TaskDone    TaskState = "done"
	// TaskSkipped is the state of a node that needed no upgrade, or that left the pool.
	TaskSkipped TaskState = "skipped"
	// TaskSetAside is the state of a node that could not be drained. Decant tries the node again at the end.
	TaskSetAside TaskState = "set-aside"
	TaskAborted  TaskState = "aborted"
	TaskFailed   TaskState = "failed"
)

// Wait describes what a step is waiting for. Every activity sends a Wait as the details of its heartbeats.
type Wait struct {
	WaitingFor string    `json:"waitingFor,omitempty"`
	Progress   *Progress `json:"progress,omitempty"`
	Blockers   []Blocker `json:"blockers,omitempty"`
}

// Proof is the evidence that Decant read just before it deleted a disk, or let a machine be rebooted or removed.
type Proof struct {
	Subject  string    `json:"subject"`
	Evidence string    `json:"evidence"`
	ReadAt   time.Time `json:"readAt"`
}

// Progress measures how far a replica move has come.
type Progress struct {
	ReplicasLeft  int   `json:"replicasLeft"`
	ReplicasTotal int   `json:"replicasTotal"`
	BytesLeft     Bytes `json:"bytesLeft"`
	BytesTotal    Bytes `json:"bytesTotal"`
	// BytesPerSecond is the recent rate at which BytesLeft falls.
	BytesPerSecond Bytes `json:"bytesPerSecond"`
	// TimeRemaining is nil until a rate is known.
	TimeRemaining *Duration `json:"timeRemaining,omitempty"`
	// StartedAt is when the move was first measured. AdvancedAt is when the move last made progress.
	StartedAt  time.Time `json:"startedAt,omitzero"`
	AdvancedAt time.Time `json:"advancedAt,omitzero"`
	// Throttle is the limit on copying that is in force now, in bytes a second for each broker. It is zero if there is no
	// limit, or if Decant does not know the limit.
	Throttle Bytes `json:"throttle,omitempty"`
	// ThrottleCause is why the limit has its current value. ThrottleReason says so in a sentence, with the figures.
	ThrottleCause  ThrottleCause `json:"throttleCause,omitempty"`
	ThrottleReason string        `json:"throttleReason,omitempty"`
	// ResponseTime is the latency that Decant recently saw on the slowest broker of the move: the time that the broker took
	// to answer, plus on Kafka the time that its followers took to catch up. It is zero if Decant does not measure it.
	ResponseTime Duration `json:"responseTime,omitempty"`
}

// Percent returns how much of the move is done, in bytes if sizes are known and otherwise in replicas. It returns 100
// only when no replica is left.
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
	if p.ThrottleCause != "" {
		text += ", throttle " + DescribeThrottle(p.Throttle, p.ThrottleCause)
	}
	return text
}

// ExplainThrottle says why the throttle has its value, and what latency Decant sees. It returns "" if Decant
// knows neither.
func (p Progress) ExplainThrottle() string {
	var parts []string
	if p.ThrottleReason != "" {
		parts = append(parts, strings.TrimSuffix(p.ThrottleReason, "."))
	}
	if p.ResponseTime > 0 {
		parts = append(parts, "latency on the slowest broker: "+DescribeResponseTime(p.ResponseTime))
	}
	return strings.Join(parts, "; ")
}

// DescribeThrottle formats a limit and its cause, as in "20 MiB/s (lowered)".
func DescribeThrottle(limit Bytes, cause ThrottleCause) string {
	if limit == 0 {
		return string(cause)
	}
	return fmt.Sprintf("%s/s (%s)", limit, cause)
}

// DescribeResponseTime formats a response time with no more digits than are meaningful.
func DescribeResponseTime(d Duration) string {
	if exact := time.Duration(d); exact < 10*time.Millisecond {
		return max(exact, 100*time.Microsecond).Round(100 * time.Microsecond).String()
	}
	return time.Duration(d).Round(time.Millisecond).String()
}

// FloorWarning is what people are told while the throttle's cause is ThrottleFloor.
const FloorWarning = "No rate suits both the clients and the move. A rate that spares the clients, and that the cluster's own " +
	"throttle allows, would not catch up with their writes. Reduce the clients' load, raise that throttle, or abort and upgrade at a quieter time."

// combineProgress returns the total progress of two concurrent moves. Either argument may be nil.
func combineProgress(a, b *Progress) *Progress {
	if a == nil || b == nil {
		return cmp.Or(a, b)
	}
	sum := Progress{
		ReplicasLeft: a.ReplicasLeft + b.ReplicasLeft, ReplicasTotal: a.ReplicasTotal + b.ReplicasTotal,
		BytesLeft: a.BytesLeft + b.BytesLeft, BytesTotal: a.BytesTotal + b.BytesTotal, BytesPerSecond: a.BytesPerSecond + b.BytesPerSecond,
		StartedAt:  slices.MinFunc([]time.Time{a.StartedAt, b.StartedAt}, time.Time.Compare),
		AdvancedAt: slices.MaxFunc([]time.Time{a.AdvancedAt, b.AdvancedAt}, time.Time.Compare),
	}
	if a.TimeRemaining != nil && b.TimeRemaining != nil {
		sum.TimeRemaining = new(max(*a.TimeRemaining, *b.TimeRemaining))
	}
	// A throttle applies to each broker, so the throttles of two moves do not add up.
	throttled := slices.MinFunc([]*Progress{a, b}, func(a, b *Progress) int { return cmp.Compare(a.throttleRank(), b.throttleRank()) })
	sum.Throttle, sum.ThrottleCause, sum.ThrottleReason = throttled.Throttle, throttled.ThrottleCause, throttled.ThrottleReason
	sum.ResponseTime = max(a.ResponseTime, b.ResponseTime)
	return &sum
}

// throttleRank is lowest for the move whose throttle most needs to be seen. A throttle at its floor comes first, then
// the limits from the lowest up, then a lifted throttle, and last a move of whose throttle nothing is known.
func (p Progress) throttleRank() Bytes {
	switch {
	case p.ThrottleCause == ThrottleFloor:
		return math.MinInt64 + p.Throttle
	case p.Throttle > 0:
		return p.Throttle
	case p.ThrottleCause != "":
		return math.MaxInt64 - 1
	}
	return math.MaxInt64
}
