package activities

import (
	"context"
	"slices"

	"github.com/decant/decant/internal/antiaffinity"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
)

// The steps that close nodes to new pods, and open them again.

// CordonWaiting closes all the nodes whose turn has not come, or opens them again.
func (a *Activities) CordonWaiting(ctx context.Context, call Call, cordon bool) (Outcome[Nothing], error) {
	return a.pollWrite(ctx, call, func(ctx context.Context) error { return a.Kube.CordonWaiting(ctx, call.Owner, cordon) })
}

// Cordon closes a node to new pods, and has its members tended. Its value is false if the node is gone.
func (a *Activities) Cordon(ctx context.Context, call Call, machine model.Machine) (Outcome[bool], error) {
	return poll(ctx, a, call, func(ctx context.Context) (pollResult[bool], error) {
		if err := a.requireOpenGate(ctx, call.Gate); err != nil {
			return failed[bool](err)
		}
		exists, err := a.Kube.Cordon(ctx, call.Owner, machine)
		return pollResult[bool]{done: true, value: exists}, err
	})
}

// Postponement is a node whose turn is to come again.
type Postponement struct {
	Node       string `json:"node"`
	KeepCordon bool   `json:"keepCordon,omitempty"`
}

// Postpone puts a node back among those that wait.
func (a *Activities) Postpone(ctx context.Context, call Call, in Postponement) (Outcome[Nothing], error) {
	return a.pollWrite(ctx, call, func(ctx context.Context) error { return a.Kube.Postpone(ctx, call.Owner, in.Node, in.KeepCordon) })
}

// Uncordon lifts Decant's cordon from a node, if it still exists.
func (a *Activities) Uncordon(ctx context.Context, call Call, node string) (Outcome[Nothing], error) {
	return a.pollWrite(ctx, call, func(ctx context.Context) error { return a.Kube.Uncordon(ctx, call.Owner, node) })
}

// LeaveCordon makes Decant's cordon a person's to lift, if an order for the machine may have been sent. Its value says whether it did.
func (a *Activities) LeaveCordon(ctx context.Context, call Call, node string) (Outcome[bool], error) {
	return poll(ctx, a, call, func(ctx context.Context) (pollResult[bool], error) {
		left, err := a.Kube.KeepCordonIfRemovalRequested(ctx, call.Owner, node)
		return pollResult[bool]{done: true, value: left}, err
	})
}

// Steering is the nodes that a cluster's new pods should not land on.
type Steering struct {
	Cluster model.ClusterRef `json:"cluster"`
	Avoid   []string         `json:"avoid,omitempty"`
	// Within, if set, is the label of the rack. Nodes of other racks that have joined since the decision are avoided too.
	RackLabel map[string]string `json:"within,omitempty"`
	// Only, if set, has every other node that is free for a broker avoided too.
	Only []string `json:"only,omitempty"`
}

// SteerNewPods turns new pods away from the given nodes, and from those still to be upgraded.
// It comes just before a surge and just after it, and so also checks the operator's pause and shields the new hosts.
func (a *Activities) SteerNewPods(ctx context.Context, call Call, in Steering) (Outcome[Nothing], error) {
	return pollUnderLock(ctx, a, call, in.Cluster, func(ctx context.Context) (pollResult[Nothing], error) {
		if err := a.protectBrokerNodes(ctx, call.Owner, in.Cluster); err != nil {
			return doneUnless(err)
		}
		if err := a.requirePaused(ctx, call.Owner, in.Cluster); err != nil {
			return doneUnless(err)
		}
		avoid, otherRacks := in.Avoid, []string(nil)
		if len(in.Only)+len(in.RackLabel) > 0 {
			snapshot, err := a.snapshot(ctx, kube.Scope{Namespace: in.Cluster.Namespace})
			if err != nil {
				return doneUnless(err)
			}
			others := slices.DeleteFunc(antiaffinity.FreeNodesFor(snapshot, in.Cluster), func(name string) bool { return len(in.Only) == 0 || slices.Contains(in.Only, name) })
			avoid, otherRacks = slices.Concat(avoid, others), antiaffinity.NodesOutsideRack(snapshot, in.Cluster, in.RackLabel)
		}
		return doneUnless(a.Kube.SetAvoidTaints(ctx, call.Owner, avoid, otherRacks...))
	})
}
