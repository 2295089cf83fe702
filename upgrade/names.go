// Package upgrade defines Decant's public types: the Request that starts an upgrade, the Plan that describes it and the
// Status that reports on it. It also has the workflow, signal and query names that Temporal clients use. It contains no
// logic of the upgrade itself.
package upgrade

const (
	// TaskQueue is the Temporal task queue that Decant's workers poll.
	TaskQueue = "decant"

	// WorkflowName is the workflow type to start. It takes one Request and returns a Status.
	WorkflowName = "UpgradeNodes"

	// CleanupWorkflowName is the workflow type that undoes what a terminated upgrade left behind. It takes a Run and
	// returns a Status.
	CleanupWorkflowName = "CleanUp"

	// QueryStatus is the query that returns a Status.
	QueryStatus = "status"

	// QueryTasks is the query that returns the running tasks of a child workflow. Task.WorkflowID identifies that
	// child.
	QueryTasks = "tasks"

	// QueryTimeRemaining is the query with which package starter brings Status.TimeRemaining up to date. Its argument
	// and its answer may change in any release.
	QueryTimeRemaining = "time-remaining"

	// SignalPause makes the upgrade start nothing new until it is resumed. Replica moves that have begun continue. The
	// signal needs no argument. Every signal accepts {"by": NAME}, which the upgrade records as the sender.
	SignalPause = "pause"

	// SignalResume ends a pause. It also retries two operations if they are blocked: it requests another machine if a
	// new machine never became usable, and it reruns a reboot Job that failed.
	SignalResume = "resume"

	// SignalApprove lets an upgrade continue after its canary. It is ignored until the canary is done.
	SignalApprove = "approve"

	// SignalAbort ends the upgrade safely.
	SignalAbort = "abort"

	// SignalNodeDone reports that somebody has upgraded the machine of a node in Status.AwaitingNodes. It takes the
	// node's name or {"node": NAME}. It needs no argument if the upgrade waits for only one node.
	SignalNodeDone = "node-done"

	// SignalRebuild deletes the disks of one node's brokers, which then re-replicate their data from the other brokers.
	// It takes the node's name or a Rebuild.
	SignalRebuild = "rebuild"

	// LargePool is a number of nodes. If an upgrade has more nodes than this, the answer to QueryStatus has less detail
	// for each node, and may be slightly out of date.
	LargePool = 50

	// MemoSummary is the memo field that holds a Summary.
	MemoSummary = "decant"

	// MemoStartedBy is the memo field that names who started the upgrade.
	MemoStartedBy = "startedBy"

	// MetricStepDuration is the timer for the duration of each step. The workflows record it through the MetricsHandler
	// of the worker's Temporal client, with the Step in the tag MetricTagStep.
	MetricStepDuration = "decant_step_duration_seconds"
	MetricTagStep      = "step"
)

// The types of the application errors with which the workflow fails. Each error has the final Status as its details.
const (
	// ErrorBadInput means that the request is wrong. Nothing was changed.
	ErrorBadInput = "BadInput"
	// ErrorInProgress means that another upgrade has the lock on one of the nodes or clusters. Nothing was changed.
	ErrorInProgress = "UpgradeInProgress"
	// ErrorFailed is any other failure.
	ErrorFailed = "UpgradeFailed"
)
