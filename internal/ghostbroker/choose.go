package ghostbroker

import (
	"fmt"
	"slices"

	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/upgrade"
)

// Choose picks the ghost brokers to remove: those with the given ids or, if there are no ids, all that are proven. The
// notes explain which brokers stay. An id that is not that of a proven ghost is an upgrade.InputError.
func Choose(cluster *observed.DiscoveredCluster, ghosts []upgrade.Ghost, ids []int32) (chosen []upgrade.Ghost, notes []string, err error) {
	for _, id := range ids {
		i := slices.IndexFunc(ghosts, func(ghost upgrade.Ghost) bool { return ghost.ID == id })
		switch {
		case i < 0:
			return nil, nil, upgrade.BadInput("broker %d is not a ghost: cluster %s lists it as live, or does not list it", id, cluster.Ref)
		case !ghosts[i].Proven():
			return nil, nil, upgrade.BadInput("%s is not proven to be a ghost: %s", Name(ghosts[i]), ghosts[i].Why)
		}
	}
	for _, ghost := range ghosts {
		switch {
		case !ghost.Proven():
			notes = append(notes, fmt.Sprintf("Broker %d stays, because it is not proven to be a ghost: %s.", ghost.ID, ghost.Why))
		case len(ids) == 0 || slices.Contains(ids, ghost.ID):
			chosen = append(chosen, ghost)
		}
	}
	if cluster.State.WhyFencedUnknown != "" {
		notes = append(notes, cluster.State.WhyFencedUnknown+".")
	}
	return chosen, notes, nil
}

// ListUnproven lists the brokers that are down as unproven ghosts, for a cluster that has stopped answering with err.
func ListUnproven(cluster *observed.DiscoveredCluster, err error) []upgrade.Ghost {
	var ghosts []upgrade.Ghost
	why := observed.UnreachableBlocker(cluster.Ref, err).Message
	for _, suspect := range cluster.State.SuspectedGhosts() {
		if replicas, _ := cluster.State.Load(suspect.ID); !suspect.Alive {
			ghosts = append(ghosts, upgrade.Ghost{Cluster: cluster.Ref.String(), ID: suspect.ID, Pod: suspect.Pod, Replicas: replicas, Why: why})
		}
	}
	return ghosts
}

// UnprovenBlocker is the blocker for a removal that has begun, and whose broker is no longer proven to be a ghost.
func UnprovenBlocker(ghost upgrade.Ghost, why string) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonIdentity, Subject: Name(ghost), Message: "this broker is no longer proven to be a ghost: " + why,
		Fix: "Get the pod at the broker's address running and answering, or abort.",
	}
}
