package activities

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// KeepScheduled keeps pods running on the nodes whose turn has not come. It ends only when it is cancelled.
func (a *Activities) KeepScheduled(ctx context.Context, call Call, localPods []model.NodeLocalPod) (Outcome[Nothing], error) {
	return poll(ctx, a, call, func(ctx context.Context) (pollResult[Nothing], error) {
		return pollResult[Nothing]{waitReason: waitReason{waitingFor: "the end of the upgrade"}}, a.keepScheduled(ctx, call.Owner, localPods, kube.StageWaiting)
	})
}

// Idle does nothing but the tending that every activity does. It ends only when it is cancelled.
func (a *Activities) Idle(ctx context.Context, call Call, waitingFor string) (Outcome[Nothing], error) {
	return poll(ctx, a, call, func(context.Context) (pollResult[Nothing], error) {
		return waitFor[Nothing](waitReason{waitingFor: waitingFor})
	})
}

// FailedProofs are the proofs of one step that have failed at the last moment.
type FailedProofs struct {
	Subject string `json:"subject"`
	Count   int    `json:"count"`
	// LastReason is why the last one did.
	LastReason string `json:"last"`
}

// BackOff is Idle between two tries of a proof. One that keeps failing blocks.
func (a *Activities) BackOff(ctx context.Context, call Call, in FailedProofs) (Outcome[Nothing], error) {
	const usualRefusals = 3
	reason := waitReason{waitingFor: "the next try of a proof that failed: " + in.LastReason}
	if in.Count > usualRefusals {
		reason.blockers = []upgrade.Blocker{{
			Reason: upgrade.ReasonStalled, Subject: in.Subject, Message: fmt.Sprintf("the proof for a disk has failed %d times, the last time because: %s", in.Count, in.LastReason),
			Fix: "Mend that. Decant keeps trying, at growing intervals, and the member runs meanwhile.",
		}}
	}
	return poll(ctx, a, call, func(context.Context) (pollResult[Nothing], error) { return waitFor[Nothing](reason) })
}

// keepScheduled brings back the pods that were recreated and cannot be scheduled, because their disks are on cordoned nodes at one of the given stages.
func (a *Activities) keepScheduled(ctx context.Context, owner Owner, localPods []model.NodeLocalPod, stages ...kube.Stage) error {
	unscheduled := map[string][]corev1.Pod{}
	for _, localPod := range localPods {
		pods, listed := unscheduled[localPod.Namespace]
		if !listed {
			var err error
			if pods, err = a.Kube.UnscheduledPods(ctx, localPod.Namespace); err != nil {
				return err
			}
			unscheduled[localPod.Namespace] = pods
		}
		if i := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return localPod.IsPod(pod.Name) && !kube.ToleratesCordon(&pod) }); i >= 0 {
			if err := a.tolerateCordon(ctx, owner, localPod, &pods[i], stages); err != nil {
				return err
			}
		}
	}
	return nil
}

// tolerateCordon reads the node's stage after the pod was read, so the pod cannot be one that came of Decant's own eviction.
// Only a pod on the pinned claims is let back, and never a replacement.
func (a *Activities) tolerateCordon(ctx context.Context, owner Owner, localPod model.NodeLocalPod, pod *corev1.Pod, stages []kube.Stage) error {
	objects, err := a.objects(ctx, kube.Scope{Namespace: localPod.Namespace, Node: localPod.Node})
	if err != nil {
		return err
	}
	node := objects.Node(localPod.Node)
	if !slices.Contains(stages, owner.StageOf(node)) || node.UID != localPod.NodeUID || !isCordonedAgainst(pod, node) || !objects.Mounts(pod, localPod.PVCs) {
		return nil
	}
	if intact, err := a.Kube.FencePVCDeletion(ctx, localPod); err != nil || !intact {
		return err
	}
	return a.Kube.TolerateCordon(ctx, pod, kube.ExternalCordon(node).Taints...)
}

func isCordonedAgainst(pod *corev1.Pod, node *corev1.Node) bool {
	return node.Spec.Unschedulable || kube.ExternalCordon(node).Excludes(pod)
}
