package activities

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/upgrade"
)

// TriggerNode is a node that somebody else has begun to take out of service.
type TriggerNode struct {
	Machine model.Machine `json:"machine"`
	// Fingerprint is the fingerprint of a plan for exactly this node.
	Fingerprint string `json:"fingerprint"`
	// Taints are the keys of the other party's taints that keep the node's stateful pods off the node.
	Taints []string `json:"taints,omitempty"`
	// DrainDeadline is nil if no time limit on the drain is known.
	DrainDeadline *upgrade.Deadline `json:"drainDeadline,omitempty"`
}

// Trigger is a node, and the time at which somebody else began to drain or remove it.
type Trigger struct {
	Node  string    `json:"node"`
	Began time.Time `json:"began"`
}

// RecordTriggerNode records the identity of a triggered upgrade's node. It comes before the plan, which may have to
// wait.
func (a *Activities) RecordTriggerNode(ctx context.Context, call Call, in Trigger) (Outcome[TriggerNode], error) {
	return poll(ctx, a, call, func(ctx context.Context) (TriggerNode, error) {
		snapshot, err := a.snapshot(ctx, kube.Scope{Node: in.Node})
		if err == nil {
			_, err = plan.ResolveNodes(snapshot.Objects, upgrade.Request{Nodes: []string{in.Node}})
		}
		if err != nil {
			return TriggerNode{}, err
		}
		node := snapshot.Node(in.Node)
		stateful := lists.Filter(snapshot.PodsOn(in.Node), snapshot.IsStatefulOrMember)
		return TriggerNode{
			Machine: model.MachineOf(node), Fingerprint: plan.Fingerprint(snapshot.Objects, []string{in.Node}),
			Taints: kube.ExternalCordon(node).TaintsAgainst(stateful...), DrainDeadline: provider.DrainDeadline(node, in.Began, a.DrainLimit),
		}, nil
	})
}

// AwaitUncordon waits until a drain's cordon and taints have been lifted. Its value is false if the node has gone instead.
func (a *Activities) AwaitUncordon(ctx context.Context, call Call, in TriggerNode) (Outcome[bool], error) {
	return pollWatching(ctx, a, call, a.Kube.WatchNode, in.Machine.Node, func(ctx context.Context) (bool, error) {
		node, err := a.Kube.Node(ctx, in.Machine.Node)
		switch {
		case err != nil:
			return false, err
		case node == nil || node.UID != in.Machine.UID:
			return false, nil
		case !kube.ExternalCordon(node).StillApplies(in.Taints):
			return true, nil
		}
		return false, waitOrError(waitFor("an uncordon of %s", node.Name), a.keepScheduledWhileQueued(ctx, node))
	})
}

// keepScheduledWhileQueued lets evicted node-local pods back onto a drained node that no upgrade has locked yet. Left
// Pending, those pods would keep the cluster unhealthy, which would block both this upgrade and the one ahead of it.
func (a *Activities) keepScheduledWhileQueued(ctx context.Context, node *corev1.Node) error {
	if holder, _ := kube.LockHolder(node); holder != "" {
		return nil
	}
	objects, err := a.Kube.ReadAround(ctx, node, a.Kube.Kinds().IsStateful)
	if err != nil {
		return err
	}
	objects.ClassKinds = a.ClassKinds
	// Check the lock again after reading the pods, so that none of them can be the result of an upgrade's own eviction.
	if node, err = a.Kube.Node(ctx, node.Name); err != nil || node == nil {
		return err
	}
	if holder, _ := kube.LockHolder(node); holder != "" {
		return nil
	}
	for _, localPod := range objects.NodeLocalPodsOn(node) {
		if pod := objects.Pod(localPod.Namespace, localPod.Pod); pod.Spec.NodeName == "" && !kube.ToleratesCordon(pod) {
			err = cmp.Or(err, a.Kube.TolerateCordon(ctx, pod, kube.ExternalCordon(node).Taints...))
		}
	}
	return err
}

// DataAtRisk describes a node that somebody else is removing without waiting for Decant.
type DataAtRisk struct {
	Gone bool `json:"gone,omitempty"`
	// Pods are the stateful pods that run on the node, or have their disks there.
	Pods []string `json:"endangered,omitempty"`
}

// ReadDataAtRisk reads whether a machine is gone, and whose data is lost with it.
func (a *Activities) ReadDataAtRisk(ctx context.Context, call Call, machine model.Machine) (Outcome[DataAtRisk], error) {
	return poll(ctx, a, call, func(ctx context.Context) (DataAtRisk, error) {
		snapshot, err := a.snapshot(ctx, kube.Scope{})
		node := snapshot.Node(machine.Node)
		gone := node == nil || machine.IsReplacedBy(node)
		return DataAtRisk{Gone: gone, Pods: snapshot.StatefulPodsOn(machine.AsNode())}, err
	})
}
