// Package balancer judges the controllers that move replicas by themselves, such as Cruise Control. Decant cannot pause
// them. Each broker system's adapter finds its own, and lists them in observed.Cluster.
package balancer

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/conflicts/controller"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/upgrade"
)

// AutoRebalancer is an operator's resource that has the name of its cluster, and that can ask for a rebalance whenever
// the cluster is scaled.
type AutoRebalancer interface {
	metav1.Object
	RebalancesWhenScaled() bool
}

// Check blocks on the balancers that would move the same replicas as the upgrade. The proofs would hold, but the move might never end.
func Check(r *controller.Review) {
	resource := inventory.FindCustom[AutoRebalancer](r.Snapshot.Objects, r.Cluster.Ref.Namespace, r.Cluster.Ref.Name)
	for _, b := range r.Cluster.State.Balancers {
		harmless := func(detail string) { r.Report(b.Kind, b.Subject, upgrade.RivalHarmless, detail) }
		why := fmt.Sprintf("%s %s, so it could fight Decant's moves", b.Name, b.AutomaticAction)
		switch {
		case len(r.Emptied) == 0:
			harmless("this upgrade moves no replica")
		case resource != nil && resource.RebalancesWhenScaled(): // the check of the pool has the blocker
			r.Report(b.Kind, b.Subject, upgrade.RivalBlocks, "it rebalances whenever a pool is scaled")
		case b.AutomaticAction == "":
			harmless("it starts no rebalance by itself; ask for none during the upgrade")
		case b.OnlyFillsNewBrokers && !r.EmptyBrokerJoins:
			harmless("no empty broker joins")
		case b.NeedsConfirmation && r.Request.BalancerPaused:
			harmless("the request says that it is paused")
		// With a trigger the machine goes in any case. The request of a run that an earlier version began cannot say that it is paused.
		case r.Request.Trigger != "" || r.Snapshot.Format1Defaults:
			r.Report(b.Kind, b.Subject, upgrade.RivalBlocks, why)
			r.Notes = append(r.Notes, fmt.Sprintf("In %s, %s. %s", b.Subject, why, b.Fix))
		case b.NeedsConfirmation:
			r.Block(b.Kind, b.Subject, why, b.Fix+" If Decant cannot see that it is off, set balancerPaused.")
		default:
			r.Block(b.Kind, b.Subject, why, b.Fix)
		}
	}
}
