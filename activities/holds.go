package activities

import (
	"context"
	"slices"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/plan"
)

// Holdings are what an upgrade locks.
type Holdings struct {
	Clusters []plan.ClusterRef `json:"clusters,omitempty"`
	Nodes    []string          `json:"nodes,omitempty"`
	// Skipped need no upgrade, but count against the budget if they go down.
	Skipped []string `json:"skipped,omitempty"`
	// Rivals are held off for as long as the locks are.
	Rivals plan.Rivals `json:"rivals,omitzero"`
}

// write is until for one change to Kubernetes.
func (a *Activities) write(ctx context.Context, call Call, change func(context.Context) error) (Outcome[Nothing], error) {
	return until(ctx, a, call, func(ctx context.Context) (finding[Nothing], error) {
		if err := a.pass(ctx, call.Gate); err != nil {
			return doneUnless(err)
		}
		return doneUnless(change(ctx))
	})
}

// Lock takes every cluster and node, or fails with the id of the upgrade that has one. It ends once the rivals are held off.
func (a *Activities) Lock(ctx context.Context, call Call, in Holdings) (Outcome[Nothing], error) {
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
		if err := a.holdOff(ctx, call.Owner, in.Clusters, in.Rivals); err != nil {
			return err
		}
		return a.requirePaused(ctx, call.Owner, in.Clusters...)
	})
}

func (a *Activities) lockNodes(ctx context.Context, owner Owner, in Holdings) error {
	wanted := func() error { return stillWanted(ctx) }
	if len(in.Clusters) == 0 {
		return a.Kube.LockNodes(ctx, owner, in.Nodes, in.Skipped, wanted)
	}
	return a.Kube.LockNodesUnder(ctx, owner, in.Clusters[0], in.Nodes, in.Skipped, wanted)
}

// Unlock releases the clusters, their operators, and every node that still bears one of the upgrade's marks. Its value is notes on what it had to leave.
func (a *Activities) Unlock(ctx context.Context, call Call, clusters []plan.ClusterRef) (Outcome[[]string], error) {
	var notes []string
	return until(ctx, a, call, func(ctx context.Context) (finding[[]string], error) {
		err := a.unlock(ctx, call.Owner, clusters, func(note string) { notes = append(notes, note) })
		return finding[[]string]{done: true, value: slices.Compact(notes)}, err
	})
}

func (a *Activities) unlock(ctx context.Context, owner Owner, clusters []plan.ClusterRef, say func(string)) error {
	for _, cluster := range clusters {
		if err := a.Kube.CloseLock(ctx, owner, cluster); err != nil {
			return err
		}
	}
	if err := a.Kube.ReleaseNodes(ctx, owner); err != nil {
		return err
	}
	for _, cluster := range clusters {
		if err := a.Kube.ForgetSurges(ctx, owner, cluster.Namespace); err != nil {
			return err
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

// CordonWaiting closes all the nodes whose turn has not come, or opens them again.
func (a *Activities) CordonWaiting(ctx context.Context, call Call, closed bool) (Outcome[Nothing], error) {
	return a.write(ctx, call, func(ctx context.Context) error { return a.Kube.CordonWaiting(ctx, call.Owner, closed) })
}

// Cordon closes a node to new pods, and has its members tended. Its value is false if the node is gone.
func (a *Activities) Cordon(ctx context.Context, call Call, machine plan.Machine) (Outcome[bool], error) {
	return until(ctx, a, call, func(ctx context.Context) (finding[bool], error) {
		if err := a.pass(ctx, call.Gate); err != nil {
			return failed[bool](err)
		}
		exists, err := a.Kube.Cordon(ctx, call.Owner, machine)
		return finding[bool]{done: true, value: exists}, err
	})
}

// Postponement is a node whose turn is to come again.
type Postponement struct {
	Node       string `json:"node"`
	KeepCordon bool   `json:"keepCordon,omitempty"`
}

// Postpone puts a node back among those that wait.
func (a *Activities) Postpone(ctx context.Context, call Call, in Postponement) (Outcome[Nothing], error) {
	return a.write(ctx, call, func(ctx context.Context) error { return a.Kube.Postpone(ctx, call.Owner, in.Node, in.KeepCordon) })
}

// Finish lifts Decant's cordon from a node, if it still exists.
func (a *Activities) Finish(ctx context.Context, call Call, node string) (Outcome[Nothing], error) {
	return a.write(ctx, call, func(ctx context.Context) error { return a.Kube.Finish(ctx, call.Owner, node) })
}

// LeaveCordon makes Decant's cordon a person's to lift, if an order for the machine may have been sent. Its value says whether it did.
func (a *Activities) LeaveCordon(ctx context.Context, call Call, node string) (Outcome[bool], error) {
	return until(ctx, a, call, func(ctx context.Context) (finding[bool], error) {
		left, err := a.Kube.LeaveCordon(ctx, call.Owner, node)
		return finding[bool]{done: true, value: left}, err
	})
}

// Steering is the nodes that a cluster's new pods should not land on.
type Steering struct {
	Cluster plan.ClusterRef `json:"cluster"`
	Avoid   []string        `json:"avoid,omitempty"`
	// Within, if set, is the label of the rack. Nodes of other racks that have joined since the decision are avoided too.
	Within map[string]string `json:"within,omitempty"`
	// Only, if set, has every other node that is free for a broker avoided too.
	Only []string `json:"only,omitempty"`
}

// Steer turns new pods away from the given nodes, and from those still to be upgraded.
// It comes just before a surge and just after it, and so also checks the operator's pause and shields the new hosts.
func (a *Activities) Steer(ctx context.Context, call Call, in Steering) (Outcome[Nothing], error) {
	return untilHolding(ctx, a, call, in.Cluster, func(ctx context.Context) (finding[Nothing], error) {
		if err := a.shieldHosts(ctx, call.Owner, in.Cluster); err != nil {
			return doneUnless(err)
		}
		if err := a.requirePaused(ctx, call.Owner, in.Cluster); err != nil {
			return doneUnless(err)
		}
		avoid := in.Avoid
		if len(in.Only)+len(in.Within) > 0 {
			snapshot, err := a.snapshot(ctx, kube.Scope{Namespace: in.Cluster.Namespace})
			if err != nil {
				return doneUnless(err)
			}
			others := slices.DeleteFunc(snapshot.FreeFor(in.Cluster), func(name string) bool { return len(in.Only) == 0 || slices.Contains(in.Only, name) })
			avoid = slices.Concat(avoid, others, snapshot.Outside(in.Cluster, in.Within))
		}
		return doneUnless(a.Kube.SteerUnder(ctx, call.Owner, in.Cluster, avoid))
	})
}
