package activities

import (
	"context"
	"fmt"
	"slices"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/internal/workload"
)

// LockTargets are what an upgrade locks.
type LockTargets struct {
	Clusters []model.ClusterRef `json:"clusters,omitempty"`
	Nodes    []string           `json:"nodes,omitempty"`
	// Skipped are nodes that need no upgrade, but count against maxUnavailable if they go down.
	Skipped []string `json:"skipped,omitempty"`
	// Conflicts are the operators to pause, and the nodes to protect from scale-down, until the locks are released.
	Conflicts model.Conflicts `json:"rivals,omitzero"` // stored histories use this JSON name
}

// AcquireLocks locks every cluster and node, and waits until the conflicting controllers are paused. If another upgrade
// has one of the locks, it fails with that upgrade's id.
func (a *Activities) AcquireLocks(ctx context.Context, call Call, in LockTargets) (Outcome[Nothing], error) {
	return a.pollUntilWritten(ctx, call, func(ctx context.Context) error {
		for _, cluster := range in.Clusters {
			if err := a.Kube.LockCluster(ctx, call.Owner, cluster); err != nil {
				return err
			}
			if _, err := a.Kube.RequireLock(ctx, call.Owner, cluster); err != nil {
				return err
			}
		}
		if err := a.Kube.LockNodes(ctx, call.Owner, in.Nodes, in.Skipped); err != nil {
			return err
		}
		if err := a.pauseConflicts(ctx, call.Owner, in.Clusters, in.Conflicts); err != nil {
			return err
		}
		return a.requirePaused(ctx, call.Owner, in.Clusters...)
	})
}

// ReleaseLocks unlocks the clusters and nodes, removes the upgrade's annotations and taints, and resumes the operators.
// It returns a note for anything that it had to leave in place.
func (a *Activities) ReleaseLocks(ctx context.Context, call Call, clusters []model.ClusterRef) (Outcome[[]string], error) {
	var notes []string
	return poll(ctx, a, call, func(ctx context.Context) ([]string, error) {
		err := a.releaseLocks(ctx, call.Owner, clusters, func(note string) { notes = append(notes, note) })
		return slices.Compact(notes), err
	})
}

func (a *Activities) releaseLocks(ctx context.Context, owner Owner, clusters []model.ClusterRef, addNote func(string)) error {
	if err := a.Kube.ReleaseNodes(ctx, owner); err != nil {
		return err
	}
	if err := a.Kube.RemoveVersionBumpAnnotations(ctx); err != nil {
		return err
	}
	for _, cluster := range clusters {
		if err := a.Kube.RemoveSurgeRecords(ctx, owner, cluster.Namespace); err != nil {
			return err
		}
		keptObjects, err := workload.RemoveSurgeObjects(ctx, a.workloadAccess(owner), cluster)
		if err != nil {
			return err
		}
		if len(keptObjects) > 0 {
			addNote(fmt.Sprintf("A surge broker of %s stays, and so does what Decant added for it in %s. "+
				"Add those changes to the cluster's manifests, or remove them together with the broker.", cluster, wording.Enumerate(keptObjects)))
		}
		if err := a.resumeOperator(ctx, owner, cluster, addNote); err != nil {
			return err
		}
		if err := a.Kube.UnlockCluster(ctx, owner, cluster); err != nil {
			return err
		}
	}
	return nil
}
