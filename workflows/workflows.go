// Package workflows contains the Temporal workflows, which put the steps of an upgrade in order. They read and change
// nothing themselves: package activities does that. They know no broker system or cloud by name.
//
// Start with procedure.go, which lists every step of one node, and then read rollback.go. runner.go shows how a step
// runs its activities. A "member" is a broker or a voter of a metadata quorum.
//
// # Workflows
//
//	UpgradeNodes                    upgrade.go  plans, takes the locks, keeps the status; pool.go starts its children
//	├─ UpgradeNodesWithoutBrokers   batch.go    upgrades a batch of nodes that have no members
//	├─ UpgradeCluster               group.go    upgrades the nodes of a group of broker clusters, in waves
//	│  └─ UpgradeNode               node.go     upgrades one node of a wave
//	└─ Notify                       notify.go   delivers one notification
//	CleanUp                         cleanup.go  undoes what a terminated upgrade left behind
//	RemoveGhosts                    ghost.go    removes broker ids that are still registered but no longer run
//
// The workflow that a person starts is called the top workflow. Every workflow below it is a child.
//
// # Signals
//
// People signal only the top workflow (coordinator.go). The abort signal cancels the children, which roll back before they
// end. Pause, resume, approve and rebuild reach the children in the internal control signal, and node-done is forwarded
// to the node's workflow. Each child sends its progress to the top workflow in report signals (reporting.go), from
// which the top workflow builds the status (coordinator.go, status.go). Before a node of a wave goes out of service, it
// sends the ready signal to its group, and waits for the turn signal.
//
// # Changing this package
//
// A new release must replay the histories of running upgrades. The order of the commands, the signal names, the child
// workflow ids and the activity ids must therefore stay the same, unless a version in versions.go guards the change.
// Activity ids are made from the names of tasks and runners, so those names are fixed. Summaries and notes may change.
package workflows

import (
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/upgrade"
)

// ByName returns the function of every workflow by its registered name. Histories record these names, so a name never
// changes once it is released, although its function may be renamed.
func ByName() map[string]any {
	return map[string]any{
		upgrade.WorkflowName:           UpgradeNodes,
		upgrade.CleanupWorkflowName:    CleanUp,
		upgrade.GhostsWorkflowName:     RemoveGhosts,
		upgrade.HeldGhostsWorkflowName: RemoveGhostsUnderLock,

		"UpgradeCluster":    UpgradeCluster,
		"UpgradePlainNodes": UpgradeNodesWithoutBrokers,
		"UpgradeNode":       UpgradeNode,
		"UndoUpgrade":       UndoUpgrade,
		"RemoveEachGhost":   RemoveEachGhost,
		"Notify":            Notify,
	}
}

// Register adds the workflows to a worker. The SDK then knows the registered name of a child that is started by its
// function.
func Register(registry worker.WorkflowRegistry) {
	for name, function := range ByName() {
		registry.RegisterWorkflowWithOptions(function, workflow.RegisterOptions{Name: name})
	}
}
