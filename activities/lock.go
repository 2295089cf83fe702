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
	// Skipped need no upgrade, but count against the budget if they go down.
	Skipped []string `json:"skipped,omitempty"`
	// Conflicts are held off for as long as the locks are.
	Conflicts model.Conflicts `json:"rivals,omitzero"`
}

// AcquireLocks takes every cluster and node, or fails with the id of the upgrade that has one. It ends once the rivals are held off.
func (a *Activities) AcquireLocks(ctx context.Context, call Call, in LockTargets) (Outcome[Nothing], error) {
	return a.pollWrite(ctx, call, func(ctx context.Context) error {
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

// ReleaseLocks releases the clusters, their operators, and every node that still bears one of the upgrade's marks. Its value is notes on what it had to leave.
func (a *Activities) ReleaseLocks(ctx context.Context, call Call, clusters []model.ClusterRef) (Outcome[[]string], error) {
	var notes []string
	return poll(ctx, a, call, func(ctx context.Context) (pollResult[[]string], error) {
		err := a.releaseLocks(ctx, call.Owner, clusters, func(note string) { notes = append(notes, note) })
		return pollResult[[]string]{done: true, value: slices.Compact(notes)}, err
	})
}

func (a *Activities) releaseLocks(ctx context.Context, owner Owner, clusters []model.ClusterRef, addNote func(string)) error {
	if err := a.Kube.ReleaseNodes(ctx, owner); err != nil {
		return err
	}
	if err := a.Kube.RemoveFenceAnnotations(ctx); err != nil {
		return err
	}
	for _, cluster := range clusters {
		if err := a.Kube.RemoveSurgeRecords(ctx, owner, cluster.Namespace); err != nil {
			return err
		}
		kept, err := workload.RemoveSurgeObjects(ctx, a.workloadAccess(owner), cluster)
		if err != nil {
			return err
		}
		if len(kept) > 0 {
			addNote(fmt.Sprintf("A surge broker of %s stays, and so does what Decant added for it, in %s. Declare those wherever the cluster is declared, or remove them with the broker.", cluster, wording.Enumerate(kept)))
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
