package activities

import (
	"context"
	"slices"

	"github.com/decant/decant/internal/antiaffinity"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
)

// CordonWaiting cordons or uncordons all the nodes whose turn has not come.
func (a *Activities) CordonWaiting(ctx context.Context, call Call, cordon bool) (Outcome[Nothing], error) {
	return a.pollWrite(ctx, call, func(ctx context.Context) error { return a.Kube.CordonWaiting(ctx, call.Owner, cordon) })
}

// Cordon cordons a node and sets its stage to "working". Its value is false if the node is gone.
func (a *Activities) Cordon(ctx context.Context, call Call, machine model.Machine) (Outcome[bool], error) {
	return poll(ctx, a, call, func(ctx context.Context) (bool, error) {
		if err := a.requireOpenGate(ctx, call.Gate); err != nil {
			return false, err
		}
		return a.Kube.Cordon(ctx, call.Owner, machine)
	})
}

// Postponement is a node that is to be upgraded later instead of now.
type Postponement struct {
	Node       string `json:"node"`
	KeepCordon bool   `json:"keepCordon,omitempty"`
}

// Postpone sets a node's stage back to "waiting".
func (a *Activities) Postpone(ctx context.Context, call Call, in Postponement) (Outcome[Nothing], error) {
	return a.pollWrite(ctx, call, func(ctx context.Context) error { return a.Kube.Postpone(ctx, call.Owner, in.Node, in.KeepCordon) })
}

// Uncordon lifts Decant's cordon from a node, if it still exists.
func (a *Activities) Uncordon(ctx context.Context, call Call, node string) (Outcome[Nothing], error) {
	return a.pollWrite(ctx, call, func(ctx context.Context) error { return a.Kube.Uncordon(ctx, call.Owner, node) })
}

// LeaveCordon leaves a node cordoned for a person to uncordon, if the provider may have been asked to remove or reboot
// its machine. Its value is true if the cordon was left.
func (a *Activities) LeaveCordon(ctx context.Context, call Call, node string) (Outcome[bool], error) {
	return poll(ctx, a, call, func(ctx context.Context) (bool, error) {
		return a.Kube.KeepCordonIfRemovalRequested(ctx, call.Owner, node)
	})
}

// Steering says which nodes a cluster's new pods should avoid.
type Steering struct {
	Cluster model.ClusterRef `json:"cluster"`
	Avoid   []string         `json:"avoid,omitempty"`
	// RackLabel, if set, selects a rack. All nodes outside that rack are avoided, even those that joined after the
	// plan.
	RackLabel map[string]string `json:"within,omitempty"`
	// Only, if set, names the preferred nodes. Every other node that is free for a broker is avoided.
	Only []string `json:"only,omitempty"`
}

// SteerNewPods taints the given nodes, and the nodes that are still to be upgraded, so that new pods avoid them. It
// runs just before and just after a surge, so it also checks that the operator is paused, and protects the surge
// brokers' nodes from scale-down.
func (a *Activities) SteerNewPods(ctx context.Context, call Call, in Steering) (Outcome[Nothing], error) {
	return a.pollUnderLock(ctx, call, in.Cluster, func(ctx context.Context) error {
		if err := a.protectBrokerNodes(ctx, call.Owner, in.Cluster); err != nil {
			return err
		}
		if err := a.requirePaused(ctx, call.Owner, in.Cluster); err != nil {
			return err
		}
		avoid, otherRacks := in.Avoid, []string(nil)
		if len(in.Only)+len(in.RackLabel) > 0 {
			snapshot, err := a.snapshot(ctx, kube.Scope{Namespace: in.Cluster.Namespace})
			if err != nil {
				return err
			}
			isAllowed := func(node string) bool { return len(in.Only) == 0 || slices.Contains(in.Only, node) }
			avoid = slices.Concat(avoid, slices.DeleteFunc(antiaffinity.FreeNodesFor(snapshot, in.Cluster), isAllowed))
			otherRacks = antiaffinity.NodesOutsideRack(snapshot, in.Cluster, in.RackLabel)
		}
		return a.Kube.SetAvoidTaints(ctx, call.Owner, avoid, otherRacks...)
	})
}

// ForceCordon locks and cordons a node whatever its stage, even if the node is not part of the upgrade.
func (a *Activities) ForceCordon(ctx context.Context, call Call, machine model.Machine) (Outcome[Nothing], error) {
	return a.pollWrite(ctx, call, func(ctx context.Context) error { return a.Kube.ForceCordon(ctx, call.Owner, machine) })
}
