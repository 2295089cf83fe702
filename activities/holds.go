package activities

import (
	"context"
	"slices"

	"github.com/decant/decant/internal/plan"
)

// Holdings are what an upgrade locks.
type Holdings struct {
	Clusters []plan.ClusterRef `json:"clusters,omitempty"`
	Nodes    []string          `json:"nodes,omitempty"`
}

// Lock takes every cluster and node, or fails with the id of the upgrade that has one.
func (a *Activities) Lock(ctx context.Context, call Call, in Holdings) (Outcome[Nothing], error) {
	return until(ctx, a, call, func(ctx context.Context) (finding[Nothing], error) {
		for _, cluster := range in.Clusters {
			if err := a.Kube.LockCluster(ctx, call.Owner, cluster); err != nil {
				return doneUnless(err)
			}
		}
		// In one order for everybody, so that one of two racing upgrades wins.
		for _, node := range slices.Sorted(slices.Values(in.Nodes)) {
			if err := a.Kube.LockNode(ctx, call.Owner, node); err != nil {
				return doneUnless(err)
			}
		}
		return doneUnless(a.Kube.Steer(ctx, call.Owner, nil))
	})
}

// Unlock releases the clusters, and every node that still bears one of the upgrade's marks.
func (a *Activities) Unlock(ctx context.Context, call Call, clusters []plan.ClusterRef) (Outcome[Nothing], error) {
	return until(ctx, a, call, func(ctx context.Context) (finding[Nothing], error) {
		if err := a.Kube.ReleaseNodes(ctx, call.Owner); err != nil {
			return doneUnless(err)
		}
		for _, cluster := range clusters {
			if err := a.Kube.UnlockCluster(ctx, call.Owner, cluster); err != nil {
				return doneUnless(err)
			}
		}
		return done(Nothing{})
	})
}

// Cordon closes a node to new pods.
func (a *Activities) Cordon(ctx context.Context, call Call, machine plan.Machine) (Outcome[Nothing], error) {
	return until(ctx, a, call, func(ctx context.Context) (finding[Nothing], error) {
		return doneUnless(a.Kube.Cordon(ctx, call.Owner, machine))
	})
}

// Release lifts Decant's cordon and lock from a node, if it still exists.
func (a *Activities) Release(ctx context.Context, call Call, node string) (Outcome[Nothing], error) {
	return until(ctx, a, call, func(ctx context.Context) (finding[Nothing], error) {
		return doneUnless(a.Kube.ReleaseNode(ctx, call.Owner, node))
	})
}

// LeaveCordon makes Decant's cordon on a node a person's to lift.
func (a *Activities) LeaveCordon(ctx context.Context, call Call, node string) (Outcome[Nothing], error) {
	return until(ctx, a, call, func(ctx context.Context) (finding[Nothing], error) {
		return doneUnless(a.Kube.LeaveCordon(ctx, call.Owner, node))
	})
}

// Steer turns new pods away from the given nodes, and from those still to be upgraded.
func (a *Activities) Steer(ctx context.Context, call Call, avoid []string) (Outcome[Nothing], error) {
	return until(ctx, a, call, func(ctx context.Context) (finding[Nothing], error) {
		return doneUnless(a.Kube.Steer(ctx, call.Owner, avoid))
	})
}
