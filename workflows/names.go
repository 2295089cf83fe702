package workflows

import (
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/upgrade"
)

// ByName returns the function of every workflow by its registered name. Histories record these
// names, so a name never changes once it is released, although its function may be renamed.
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

// Register adds the workflows to a worker. The SDK then starts a child that is given as a function under that function's registered name.
func Register(registry worker.WorkflowRegistry) {
	for name, function := range ByName() {
		registry.RegisterWorkflowWithOptions(function, workflow.RegisterOptions{Name: name})
	}
}
