// Package upgrade holds Decant's public vocabulary: the request that starts an
// upgrade, the plan that describes it, the status that reports on it, and the
// names by which Temporal clients reach it.
package upgrade

const (
	// TaskQueue is the Temporal task queue that Decant's workers poll.
	TaskQueue = "decant"

	// WorkflowName is the workflow type to start. It takes one Request and returns a Status.
	WorkflowName = "UpgradeNodes"

	// CleanupWorkflowName is the workflow type that undoes what a terminated upgrade left. It takes a Run and returns a Status.
	CleanupWorkflowName = "CleanUp"

	// QueryStatus answers with a Status.
	QueryStatus = "status"

	// QueryTasks is answered by the workflow of a running Task, with the tasks that it has in work.
	QueryTasks = "tasks"

	// SignalPause starts nothing new until a resume. Moves that have begun go on.
	// Like the other signals it needs no argument, and records who sent it if given {"by": NAME}.
	SignalPause = "pause"

	// SignalResume ends a pause. It also orders anew a machine that is blocked because it never
	// became usable, and runs again a Job that failed.
	SignalResume = "resume"

	// SignalApprove lets an upgrade go on after its canary. It is ignored before then.
	SignalApprove = "approve"

	// SignalAbort ends the upgrade safely.
	SignalAbort = "abort"

	// SignalNodeDone says that the machine of an awaited node has been dealt with.
	// It takes the node's name or {"node": NAME}, or nothing if only one is awaited.
	SignalNodeDone = "node-done"

	// SignalRebuild drops the disks of one node's brokers and has them refilled from their peers.
	// It takes the node's name, or a Rebuild.
	SignalRebuild = "rebuild"

	// LargePool is the number of nodes above which the status query gives nodes in brief, and a little late.
	LargePool = 50

	// MemoSummary is the memo field that holds a Summary.
	MemoSummary = "decant"

	// MemoStartedBy is the memo field that names who started the upgrade.
	MemoStartedBy = "startedBy"

	// MetricStepDuration is the timer that workflows record on their client's metrics handler, with the Step under MetricTagStep.
	MetricStepDuration = "decant_step_duration_seconds"
	MetricTagStep      = "step"
)

// Types of the application errors with which the workflow fails. The details of each hold the last Status.
const (
	// ErrorBadInput means that the request is wrong. Nothing was changed.
	ErrorBadInput = "BadInput"
	// ErrorInProgress means that another upgrade holds one of the nodes or clusters. Nothing was changed.
	ErrorInProgress = "UpgradeInProgress"
	// ErrorFailed is any other failure.
	ErrorFailed = "UpgradeFailed"
)
