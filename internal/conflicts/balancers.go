package conflicts

import (
	"fmt"

	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/upgrade"
)

// checkBalancers blocks on those that would move the same replicas as the upgrade. The proofs would hold, but the move might never end.
func (c *clusterConflicts) checkBalancers(request upgrade.Request, s observed.Snapshot) {
	kafka := s.Kafka(c.found.Ref.Namespace, c.found.Ref.Name)
	for _, b := range c.found.State.Balancers {
		harmless := func(detail string) { c.name(b.Kind, b.Subject, upgrade.RivalHarmless, detail) }
		why := fmt.Sprintf("%s %s, so it could fight Decant's moves", b.Name, b.Reacts)
		switch {
		case len(c.emptied) == 0:
			harmless("this upgrade moves no replica")
		case kafka != nil && len(kafka.Spec.CruiseControl.AutoRebalance) > 0: // the check of the pool has the blocker
			c.name(b.Kind, b.Subject, upgrade.RivalBlocks, "it rebalances whenever a pool is scaled")
		case b.Reacts == "":
			harmless("it starts no rebalance by itself; ask for none during the upgrade")
		case b.OnlyFillsNew && !c.joined:
			harmless("no empty broker joins")
		case b.Unseen && request.BalancerPaused:
			harmless("the request says that it is paused")
		// With a trigger the machine goes in any case. The request of a run that an earlier version began cannot say that it is paused.
		case request.Trigger != "" || s.Format1Defaults:
			c.name(b.Kind, b.Subject, upgrade.RivalBlocks, why)
			c.notes = append(c.notes, fmt.Sprintf("In %s, %s. %s", b.Subject, why, b.Fix))
		case b.Unseen:
			c.block(b.Kind, b.Subject, why, b.Fix+" If Decant cannot see that it is off, set balancerPaused.")
		default:
			c.block(b.Kind, b.Subject, why, b.Fix)
		}
	}
}

// noteCordoned is for a broker that somebody has cordoned. Its replacement has its id, and so its cordon.
func (c *clusterConflicts) noteCordoned() {
	for _, member := range c.emptied {
		if broker, _ := c.found.State.Broker(member.ID); broker.Cordoned && member.DiskAction == upgrade.FateMove {
			c.notes = append(c.notes, fmt.Sprintf("The log directories of broker %d (%s) are cordoned, and its replacement's will be. Its replicas therefore stay where they are moved to, on a surge broker if need be. To have them back, lift the cordon with `%s`.", broker.ID, member.Pod, broker.Uncordon))
		}
	}
}
