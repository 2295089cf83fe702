// Package balancer checks the controllers that move replicas on their own, such as Cruise Control. Decant cannot pause
// them. Each broker system's adapter detects its own balancers, and lists them in observed.Cluster.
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

// Check blocks the upgrade if a balancer would move the same replicas. No data would be lost, but the move might never
// end.
func Check(r *controller.Review) {
	resource := inventory.FindCustom[AutoRebalancer](r.Snapshot.Objects, r.Cluster.Ref.Namespace, r.Cluster.Ref.Name)
	for _, b := range r.Cluster.State.Balancers {
		harmless := func(detail string) { r.Report(b.Kind, b.Subject, upgrade.RivalHarmless, detail) }
		why := fmt.Sprintf("%s %s, so it could conflict with Decant's replica moves", b.Name, b.AutomaticAction)
		switch {
		case len(r.EmptiedBrokers) == 0:
			harmless("this upgrade moves no replica")
		case resource != nil && resource.RebalancesWhenScaled(): // the workload's own check adds the blocker
			r.Report(b.Kind, b.Subject, upgrade.RivalBlocks, "it rebalances whenever a pool is scaled")
		case b.AutomaticAction == "":
			harmless("it starts no rebalance by itself; do not start one during the upgrade")
		case b.OnlyFillsNewBrokers && !r.EmptyBrokerJoins:
			harmless("it acts only when an empty broker joins, and none does")
		case b.NeedsConfirmation && r.Request.BalancerPaused:
			harmless("the request says that it is paused")
		// Only warn in these two cases. With a trigger, the machine is removed whether or not Decant blocks. In a run
		// that an older worker began, the request has no balancerPaused field with which to clear a blocker.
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
