package ghostbroker

import (
	"fmt"
	"slices"

	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/upgrade"
)

// Choose picks those with the given ids, or with none, all that are proven, and says what it leaves.
// An id that is not a proven ghost's is an InputError.
func Choose(f *observed.DiscoveredCluster, ghosts []upgrade.Ghost, ids []int32) (chosen []upgrade.Ghost, notes []string, err error) {
	for _, id := range ids {
		i := slices.IndexFunc(ghosts, func(ghost upgrade.Ghost) bool { return ghost.ID == id })
		switch {
		case i < 0:
			return nil, nil, upgrade.BadInput("broker %d is no ghost: cluster %s lists it as live, or not at all", id, f.Ref)
		case !ghosts[i].Proven():
			return nil, nil, upgrade.BadInput("%s is not proven to be a ghost: %s", Name(ghosts[i]), ghosts[i].Why)
		}
	}
	for _, ghost := range ghosts {
		switch {
		case !ghost.Proven():
			notes = append(notes, fmt.Sprintf("Broker %d stays, as it is not proven to be a ghost: %s.", ghost.ID, ghost.Why))
		case len(ids) == 0 || slices.Contains(ids, ghost.ID):
			chosen = append(chosen, ghost)
		}
	}
	if f.State.WhyFencedUnknown != "" {
		notes = append(notes, f.State.WhyFencedUnknown+".")
	}
	return chosen, notes, nil
}

// ListUnproven lists the members that are down as unproven, for a cluster that has stopped answering.
func ListUnproven(f *observed.DiscoveredCluster, err error) []upgrade.Ghost {
	var ghosts []upgrade.Ghost
	for _, suspect := range f.State.SuspectedGhosts() {
		if replicas, _ := f.State.Load(suspect.ID); !suspect.Alive {
			ghosts = append(ghosts, upgrade.Ghost{Cluster: f.Ref.String(), ID: suspect.ID, Pod: suspect.Pod, Replicas: replicas, Why: observed.UnreachableBlocker(f.Ref, err).Message})
		}
	}
	return ghosts
}

// UnprovenBlocker words why a removal that has begun cannot go on.
func UnprovenBlocker(ghost upgrade.Ghost, why string) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonIdentity, Subject: Name(ghost), Message: "it is no longer proven to be a ghost: " + why,
		Fix: "Get the pod at its address running and answering, or abort.",
	}
}
