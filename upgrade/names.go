// Package upgrade holds Decant's public vocabulary: the request that starts an
// upgrade, the plan that describes it, the status that reports on it, and the
// names by which Temporal clients reach it.
package upgrade

const (
	// TaskQueue is the Temporal task queue that Decant's workers poll.
	TaskQueue = "decant"

	// WorkflowName is the workflow type to start. It takes one Request and returns a Status.
	WorkflowName = "UpgradeNodes"

	// QueryStatus answers with a Status.
	QueryStatus = "status"

	// SignalAbort ends the upgrade safely. It takes no argument.
	SignalAbort = "abort"

	// SignalNodeDone says that the machine of an awaited node has been dealt with.
	// It takes the node's name, or nothing for whichever node is awaited.
	SignalNodeDone = "node-done"

	// MemoSummary is the memo field that holds a Summary.
	MemoSummary = "decant"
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
