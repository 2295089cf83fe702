// Package balancer checks the controllers that move replicas on their own, such as Cruise Control. Decant cannot pause
// them. The code for each broker system, in internal/system, detects that system's balancers and lists them in
// observed.Cluster.
package balancer

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/conflicts/controller"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/upgrade"
)

// AutoRebalancer is an operator's resource that can request a rebalance whenever its cluster is scaled. The resource
// has the same name as the cluster.
type AutoRebalancer interface {
	metav1.Object
	RebalancesWhenScaled() bool
}

// Review adds the cluster's balancers to the review, with a blocker for each balancer that could move replicas while
// Decant does. Such a conflict would lose no data, but Decant's move might never end.
func Review(r *controller.Review) {
	resource := inventory.FindCustom[AutoRebalancer](r.Snapshot.Objects, r.Cluster.Ref.Namespace, r.Cluster.Ref.Name)
	for _, b := range r.Cluster.State.Balancers {
		harmless := func(detail string) { r.Report(b.Kind, b.Subject, upgrade.RivalHarmless, detail) }
		why := fmt.Sprintf("%s %s, so it could conflict with Decant's replica moves", b.Name, b.AutomaticAction)
		switch {
		case len(r.BrokersToEmpty) == 0:
			harmless("this upgrade moves no replica")
		case resource != nil && resource.RebalancesWhenScaled(): // package workload/strimzi adds the blocker
			r.Report(b.Kind, b.Subject, upgrade.RivalBlocks, "it rebalances whenever a pool is scaled")
		case b.AutomaticAction == "":
			harmless("it starts no rebalance by itself; do not start one during the upgrade")
		case b.OnlyFillsNewBrokers && !r.EmptyBrokerWillJoin:
			harmless("it acts only when an empty broker joins, and none does")
		case b.NeedsConfirmation && r.Request.BalancerPaused:
			harmless("the request says that it is paused")
		// Add a note instead of a blocker in two cases. If a drain or a lifecycle hook started the upgrade, the machine
		// is removed whether or not Decant blocks. If a worker of the first release began the run, the request has no
		// balancerPaused field, so nobody could clear the blocker with it.
		case r.Request.Trigger != "" || r.Snapshot.Format1Defaults:
			r.Report(b.Kind, b.Subject, upgrade.RivalBlocks, why)
			r.Notes = append(r.Notes, fmt.Sprintf("In %s, %s. %s", b.Subject, why, b.Fix))
		case b.NeedsConfirmation:
			r.Block(b.Kind, b.Subject, why, b.Fix+" If it is off and this blocker remains, set balancerPaused in the request.")
		default:
			r.Block(b.Kind, b.Subject, why, b.Fix)
		}
	}
}
