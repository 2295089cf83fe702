package activities

import (
	"context"
	"fmt"
	"slices"

	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/activity"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/wording"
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
	return a.write(ctx, call, func(ctx context.Context) error {
		if err := stillWanted(ctx); err != nil {
			return err
		}
		for _, cluster := range in.Clusters {
			if err := a.Kube.LockCluster(ctx, call.Owner, cluster); err != nil {
				return err
			}
		}
		if err := a.lockNodes(ctx, call.Owner, in); err != nil {
			return err
		}
		if err := a.pauseConflicts(ctx, call.Owner, in.Clusters, in.Conflicts); err != nil {
			return err
		}
		return a.requirePaused(ctx, call.Owner, in.Clusters...)
	})
}

func (a *Activities) lockNodes(ctx context.Context, owner Owner, in LockTargets) error {
	wanted := whileWanted(ctx)
	if len(in.Clusters) == 0 {
		return a.Kube.LockNodes(ctx, owner, in.Nodes, in.Skipped, wanted)
	}
	return a.Kube.LockNodesUnder(ctx, owner, in.Clusters[0], in.Nodes, in.Skipped, wanted)
}

// ReleaseLocks releases the clusters, their operators, and every node that still bears one of the upgrade's marks. Its value is notes on what it had to leave.
func (a *Activities) ReleaseLocks(ctx context.Context, call Call, clusters []model.ClusterRef) (Outcome[[]string], error) {
	var notes []string
	return poll(ctx, a, call, func(ctx context.Context) (pollResult[[]string], error) {
		err := a.Kube.FenceNodeWrites(ctx, call.UnfinishedMachines, whileWanted(ctx))
		if err == nil {
			err = a.unlock(ctx, call.Owner, clusters, func(note string) { notes = append(notes, note) })
		}
		return pollResult[[]string]{done: true, value: slices.Compact(notes)}, err
	})
}

func (a *Activities) unlock(ctx context.Context, owner Owner, clusters []model.ClusterRef, say func(string)) error {
	for _, cluster := range clusters {
		if err := a.Kube.CloseLock(ctx, owner, cluster); err != nil {
			return err
		}
	}
	if err := a.Kube.ReleaseNodes(ctx, owner); err != nil {
		return err
	}
	if err := a.Kube.RemoveFenceAnnotations(ctx); err != nil {
		return err
	}
	for _, cluster := range clusters {
		if err := a.Kube.ForgetSurges(ctx, owner, cluster.Namespace); err != nil {
			return err
		}
		kept, err := a.Kube.RemoveSurgeObjects(ctx, owner, cluster)
		if err != nil {
			return err
		}
		if len(kept) > 0 {
			say(fmt.Sprintf("A surge broker of %s stays, and so does what Decant added for it, in %s. Declare those wherever the cluster is declared, or remove them with the broker.", cluster, wording.Enumerate(kept)))
		}
		if err := a.resumeOperator(ctx, owner, cluster, say); err != nil {
			return err
		}
		if err := a.Kube.UnlockCluster(ctx, owner, cluster); err != nil {
			return err
		}
	}
	return nil
}

// stillWanted asks Temporal whether this attempt is the current one. It guards a first mark, for which
// no object can show that it is late. The SDK's own heartbeat will not do, since it may only be queued.
func stillWanted(ctx context.Context) error {
	info := activity.GetInfo(ctx)
	_, err := activity.GetClient(ctx).WorkflowService().RecordActivityTaskHeartbeat(ctx,
		&workflowservice.RecordActivityTaskHeartbeatRequest{Namespace: info.Namespace, TaskToken: info.TaskToken})
	if err == nil {
		return nil
	}
	return temporalError(fmt.Sprintf("it does not confirm that this step is still wanted: %v", err))
}

// whileWanted is stillWanted, for a write that asks between its own read and its change.
func whileWanted(ctx context.Context) func() error {
	return func() error { return stillWanted(ctx) }
}
