package plan

import (
	"encoding/json"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

const (
	// Temporal accepts at most 10,000 signals for a workflow. Nodes with members, and nodes that a person upgrades,
	// report often to the root workflow.
	maxMemberNodes   = 250
	maxExternalNodes = 2000
	// maxPlanBytes is Temporal's limit of 2 MiB on a payload, less room for the status that contains a dry run's plan.
	maxPlanBytes = 1900 << 10
)

// CheckDecision rejects a decision that is not for the nodes that the request approves, or is too large for Temporal.
func CheckDecision(request upgrade.Request, decision model.Decision) error {
	nodes := len(decision.Plan.Nodes)
	memberNodes := nodes - len(decision.WithoutBrokers)
	approved, _ := SplitFingerprint(request.PlanFingerprint)
	switch planned, _ := SplitFingerprint(decision.Plan.Fingerprint); {
	case request.PlanFingerprint != "" && approved != planned:
		return upgrade.BadInput("these are not the nodes that the plan was made for: they have changed, or the worker uses another Kubernetes cluster")
	case memberNodes > maxMemberNodes:
		return upgrade.BadInput("the request covers %d nodes with brokers or voters, and one upgrade takes at most %d", memberNodes, maxMemberNodes)
	case nodes > maxExternalNodes && request.Provider == upgrade.ProviderExternal:
		return upgrade.BadInput("the request covers %d nodes, and one upgrade with the provider external takes at most %d", nodes, maxExternalNodes)
	}
	// The list of losses is never shortened to fit, because data that the plan does not name must not be destroyed.
	encoded, err := json.Marshal(decision)
	if len(encoded) > maxPlanBytes {
		return upgrade.BadInput("the plan for these %d nodes and all their volumes takes %s, but Temporal stores at most %s; upgrade fewer nodes at a time",
			nodes, upgrade.Bytes(len(encoded)), upgrade.Bytes(maxPlanBytes))
	}
	return err
}
