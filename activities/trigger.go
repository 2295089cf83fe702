package activities

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/upgrade"
)

// Taken is a node that somebody else has begun to take out of service.
type Taken struct {
	Machine plan.Machine `json:"machine"`
	// Fingerprint is that of a plan for this very node.
	Fingerprint string `json:"fingerprint"`
	// Taints are the keys of those by which it was closed to its stateful pods.
	Taints []string `json:"taints,omitempty"`
	// DrainDeadline is nil where no limit on a drain is known.
	DrainDeadline *upgrade.Deadline `json:"drainDeadline,omitempty"`
}

// Trigger is a node, and when somebody else began with it.
type Trigger struct {
	Node  string    `json:"node"`
	Began time.Time `json:"began"`
}

// PinTaken pins the node of a triggered upgrade ahead of the plan, which may have to wait.
func (a *Activities) PinTaken(ctx context.Context, call Call, in Trigger) (Outcome[Taken], error) {
	return until(ctx, a, call, func(ctx context.Context) (finding[Taken], error) {
		objects, err := a.snapshot(ctx, kube.Scope{Node: in.Node})
		if err == nil {
			_, err = objects.Resolve(upgrade.Request{Nodes: []string{in.Node}})
		}
		if err != nil {
			return failed[Taken](err)
		}
		node := objects.Node(in.Node)
		stateful := slices.DeleteFunc(objects.PodsOn(in.Node), func(pod *corev1.Pod) bool { return !objects.Durable(pod) })
		return done(Taken{
			Machine: plan.MachineOf(node), Fingerprint: objects.Fingerprint([]string{in.Node}),
			Taints: kube.Closure(node).Barring(stateful...), DrainDeadline: plan.DrainDeadline(node, in.Began, a.DrainLimit),
		})
	})
}

// AwaitReopening waits until a drain's cordon and taints have been lifted. Its value is false if the node has gone instead.
func (a *Activities) AwaitReopening(ctx context.Context, call Call, in Taken) (Outcome[bool], error) {
	watching, stop := context.WithCancel(ctx)
	defer stop()
	return untilWoken(ctx, a, call, a.Kube.WatchNode(watching, in.Machine.Node), func(ctx context.Context) (finding[bool], error) {
		node, err := a.Kube.Node(ctx, in.Machine.Node)
		switch {
		case err != nil:
			return failed[bool](err)
		case node == nil || node.UID != in.Machine.UID:
			return done(false)
		case !kube.Closure(node).Lasts(in.Taints):
			return done(true)
		}
		return finding[bool]{holdUp: holdUp{waitingFor: "an uncordon of " + node.Name}}, a.tendQueued(ctx, node)
	})
}

// tendQueued brings back the pods that the drain strands while no upgrade holds the node yet.
// They would keep the cluster unhealthy, and so this upgrade and the one ahead of it from going on.
func (a *Activities) tendQueued(ctx context.Context, node *corev1.Node) error {
	if holder, _ := kube.Holder(node); holder != "" {
		return nil
	}
	objects, err := a.Kube.ReadAround(ctx, node, plan.Stateful)
	if err != nil {
		return err
	}
	objects.ClassKinds = a.ClassKinds
	// Read after the pods, so that none of them can be one that came of an upgrade's own eviction.
	if node, err = a.Kube.Node(ctx, node.Name); err != nil || node == nil {
		return err
	}
	if holder, _ := kube.Holder(node); holder != "" {
		return nil
	}
	for _, anchor := range objects.AnchorsOn(node) {
		if pod := objects.Pod(anchor.Namespace, anchor.Pod); pod.Spec.NodeName == "" && !kube.Revived(pod) {
			err = cmp.Or(err, a.Kube.Revive(ctx, pod, kube.Closure(node).Taints...))
		}
	}
	return err
}

// Aftermath is what became of a node that was taken without Decant's leave.
type Aftermath struct {
	Gone bool `json:"gone,omitempty"`
	// Endangered are the stateful pods that run on it, or have their disks there.
	Endangered []string `json:"endangered,omitempty"`
}

// ReadAftermath reads what is lost with a machine.
func (a *Activities) ReadAftermath(ctx context.Context, call Call, machine plan.Machine) (Outcome[Aftermath], error) {
	return until(ctx, a, call, func(ctx context.Context) (finding[Aftermath], error) {
		objects, err := a.snapshot(ctx, kube.Scope{})
		node := objects.Node(machine.Node)
		gone := node == nil || succeeded(machine, node)
		return finding[Aftermath]{done: true, value: Aftermath{Gone: gone, Endangered: objects.StatefulOn(machine.AsNode())}}, err
	})
}
