package activities

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/antiaffinity"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// SetEarlyCordon cordons or uncordons all the nodes whose upgrade has not begun.
func (a *Activities) SetEarlyCordon(ctx context.Context, call Call, cordon bool) (Outcome[Nothing], error) {
	return a.pollUntilWritten(ctx, call, func(ctx context.Context) error { return a.Kube.SetCordonOnWaitingNodes(ctx, call.Owner, cordon) })
}

// Cordon cordons a node and sets its stage to "working". The result is false if the node is gone.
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
	return a.pollUntilWritten(ctx, call, func(ctx context.Context) error { return a.Kube.Postpone(ctx, call.Owner, in.Node, in.KeepCordon) })
}

// Uncordon lifts Decant's cordon from a node, unless the node is gone.
func (a *Activities) Uncordon(ctx context.Context, call Call, node string) (Outcome[Nothing], error) {
	return a.pollUntilWritten(ctx, call, func(ctx context.Context) error { return a.Kube.Uncordon(ctx, call.Owner, node) })
}

// KeepCordonIfRemovalRequested leaves a node cordoned for a person to uncordon, if the provider may have been asked to
// remove or reboot its machine. The result is true if the node stays cordoned.
func (a *Activities) KeepCordonIfRemovalRequested(ctx context.Context, call Call, node string) (Outcome[bool], error) {
	return poll(ctx, a, call, func(ctx context.Context) (bool, error) {
		return a.Kube.KeepCordonIfRemovalRequested(ctx, call.Owner, node)
	})
}

// Steering says which nodes a cluster's new pods should avoid.
type Steering struct {
	Cluster model.ClusterRef `json:"cluster"`
	Avoid   []string         `json:"avoid,omitempty"`
	// RackLabel, if set, selects a rack. Nodes outside that rack are avoided, even if they joined after the plan.
	RackLabel map[string]string `json:"within,omitempty"` // stored histories use this JSON name
	// Preferred, if set, names the nodes that new pods should run on. Every other free node is avoided.
	Preferred []string `json:"only,omitempty"`
}

// SteerNewPods sets PreferNoSchedule taints on the nodes that new pods should avoid, which include the nodes that are
// still to be upgraded. It runs just before and just after a surge, so it also checks that the operator is paused, and
// protects the surge brokers' nodes from scale-down.
func (a *Activities) SteerNewPods(ctx context.Context, call Call, in Steering) (Outcome[Nothing], error) {
	return a.pollUnderLock(ctx, call, in.Cluster, func(ctx context.Context) error {
		if err := a.protectBrokerNodes(ctx, call.Owner, in.Cluster); err != nil {
			return err
		}
		if err := a.requirePaused(ctx, call.Owner, in.Cluster); err != nil {
			return err
		}
		avoid, otherRacks := in.Avoid, []string(nil)
		if len(in.Preferred)+len(in.RackLabel) > 0 {
			snapshot, err := a.snapshot(ctx, kube.Scope{Namespace: in.Cluster.Namespace})
			if err != nil {
				return err
			}
			isAllowed := func(node string) bool { return len(in.Preferred) == 0 || slices.Contains(in.Preferred, node) }
			avoid = slices.Concat(avoid, slices.DeleteFunc(antiaffinity.FreeNodesFor(snapshot, in.Cluster), isAllowed))
			otherRacks = antiaffinity.NodesOutsideRack(snapshot, in.Cluster, in.RackLabel)
		}
		return a.Kube.SetAvoidTaints(ctx, call.Owner, avoid, otherRacks...)
	})
}

// ForceCordon locks and cordons a node whatever its stage, even if the node is not part of the upgrade.
func (a *Activities) ForceCordon(ctx context.Context, call Call, machine model.Machine) (Outcome[Nothing], error) {
	return a.pollUntilWritten(ctx, call, func(ctx context.Context) error { return a.Kube.ForceCordon(ctx, call.Owner, machine) })
}

// KeepScheduled looks after the pods that have local disks on the nodes whose upgrade has not begun. If such a pod is
// recreated, KeepScheduled makes it tolerate the node's cordon. It runs until it is cancelled.
func (a *Activities) KeepScheduled(ctx context.Context, call Call, localPods []model.NodeLocalPod) (Outcome[Nothing], error) {
	return poll(ctx, a, call, func(ctx context.Context) (Nothing, error) {
		return Nothing{}, waitOrError(waitFor("the end of the upgrade"), a.keepScheduled(ctx, call.Owner, localPods, kube.StageWaiting))
	})
}

// Idle waits until it is cancelled. Meanwhile, like every activity, it lets the pods in call.KeepScheduled back onto
// their nodes if they are recreated.
func (a *Activities) Idle(ctx context.Context, call Call, waitingFor string) (Outcome[Nothing], error) {
	return poll(ctx, a, call, func(context.Context) (Nothing, error) {
		return Nothing{}, waitFor("%s", waitingFor)
	})
}

// FailedProofs counts how often the proof for a disk has failed just before the disk was to be deleted.
type FailedProofs struct {
	Subject    string `json:"subject"`
	Count      int    `json:"count"`
	LastReason string `json:"last"` // stored histories use this JSON name
}

// BackOff is like Idle, for the pause between two tries of a proof. It reports a blocker if the proof keeps failing.
func (a *Activities) BackOff(ctx context.Context, call Call, in FailedProofs) (Outcome[Nothing], error) {
	const maxFailuresWithoutBlocker = 3
	reason := waitFor("the next try of a proof that failed: %s", in.LastReason)
	if in.Count > maxFailuresWithoutBlocker {
		reason.blockers = []upgrade.Blocker{{
			Reason: upgrade.ReasonStalled, Subject: in.Subject,
			Message: fmt.Sprintf("the proof that a disk can be deleted has failed %d times, most recently because: %s", in.Count, in.LastReason),
			Fix:     "Fix that cause. Decant keeps retrying at growing intervals, and the member keeps running meanwhile.",
		}}
	}
	return poll(ctx, a, call, func(context.Context) (Nothing, error) { return Nothing{}, reason })
}

// keepScheduled lets recreated pods back onto the cordoned nodes that have their disks. It acts only on nodes that are
// at one of the given stages.
func (a *Activities) keepScheduled(ctx context.Context, owner Owner, localPods []model.NodeLocalPod, stages ...kube.Stage) error {
	unscheduled := map[string][]corev1.Pod{}
	for _, localPod := range localPods {
		pods, isCached := unscheduled[localPod.Namespace]
		if !isCached {
			var err error
			if pods, err = a.Kube.UnscheduledPods(ctx, localPod.Namespace); err != nil {
				return err
			}
			unscheduled[localPod.Namespace] = pods
		}
		needsToleration := func(pod corev1.Pod) bool { return localPod.IsPod(pod.Name) && !kube.ToleratesCordon(&pod) }
		if i := slices.IndexFunc(pods, needsToleration); i >= 0 {
			if err := a.tolerateCordon(ctx, owner, localPod, &pods[i], stages); err != nil {
				return err
			}
		}
	}
	return nil
}

// tolerateCordon lets one unscheduled pod back onto its node, but only if the pod still mounts the PVCs in localPod. A
// pod that Decant has stopped is never let back. Decant changes a node's stage before it stops a pod, and this function
// reads the stage after its caller has read the pod.
func (a *Activities) tolerateCordon(ctx context.Context, owner Owner, localPod model.NodeLocalPod, pod *corev1.Pod, stages []kube.Stage) error {
	objects, err := a.objects(ctx, kube.Scope{Namespace: localPod.Namespace, Node: localPod.Node})
	if err != nil {
		return err
	}
	node := objects.Node(localPod.Node)
	if !slices.Contains(stages, owner.StageOf(node)) || node.UID != localPod.NodeUID {
		return nil
	}
	isKeptOut := node.Spec.Unschedulable || kube.ExternalCordon(node).SuggestsDrainOf(pod)
	if !isKeptOut || !objects.MountsRecordedPVCs(pod, localPod.PVCs) {
		return nil
	}
	if intact, err := a.Kube.FencePVCDeletion(ctx, localPod); err != nil || !intact {
		return err
	}
	return a.Kube.TolerateCordon(ctx, pod, kube.ExternalCordon(node).Taints...)
}
