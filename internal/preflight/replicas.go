package preflight

import (
	"context"

	"github.com/decant/decant/internal/conflicts"
	"github.com/decant/decant/internal/inventory"
)

// checkReplicas finds the controllers that would undo the scale-down that removes a member. The planner makes the same
// check for a surge, because it can plan without the surge instead of blocking.
func (r *rehearsal) checkReplicas(context.Context) error {
	for _, permission := range r.Snapshot.MissingPermissions {
		if len(r.newPods) > 0 {
			r.note("The rehearsal is incomplete, because Decant may not %s.", permission)
		}
	}
	for _, node := range r.Nodes {
		for _, member := range node.Members {
			set := r.Snapshot.StatefulSet(member.Cluster.Namespace, member.StatefulSet)
			if set == nil {
				continue
			}
			if member.IsScaledDown() {
				r.Blockers = append(r.Blockers, conflicts.CheckReplicasOwner(r.Snapshot.Objects, r.Request, set, "StatefulSet")...)
			} else if hpa := conflicts.HPAOf(r.Snapshot.Objects, set, "StatefulSet"); hpa != nil {
				r.note("HorizontalPodAutoscaler %s may scale StatefulSet %s during the upgrade, which adds or removes a broker.",
					hpa.Name, inventory.NameOf(set))
			}
		}
	}
	return nil
}
