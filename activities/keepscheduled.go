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

// KeepScheduled keeps node-local pods running on the nodes whose turn has not come. It runs until it is cancelled.
func (a *Activities) KeepScheduled(ctx context.Context, call Call, localPods []model.NodeLocalPod) (Outcome[Nothing], error) {
	return poll(ctx, a, call, func(ctx context.Context) (Nothing, error) {
		return Nothing{}, waitOrError(waitFor("the end of the upgrade"), a.keepScheduled(ctx, call.Owner, localPods, kube.StageWaiting))
	})
}

// Idle only keeps the pods in Call.KeepScheduled running, as every activity does. It runs until it is cancelled.
func (a *Activities) Idle(ctx context.Context, call Call, waitingFor string) (Outcome[Nothing], error) {
	return poll(ctx, a, call, func(context.Context) (Nothing, error) {
		return Nothing{}, waitFor("%s", waitingFor)
	})
}

// FailedProofs counts how often the proof for a disk has failed just before the disk was to be deleted.
type FailedProofs struct {
	Subject    string `json:"subject"`
	Count      int    `json:"count"`
	LastReason string `json:"last"`
}

// BackOff is Idle between two tries of a proof. It reports a blocker if the proof keeps failing.
func (a *Activities) BackOff(ctx context.Context, call Call, in FailedProofs) (Outcome[Nothing], error) {
	const usualRefusals = 3
	reason := waitFor("the next try of a proof that failed: %s", in.LastReason)
	if in.Count > usualRefusals {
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
		pods, listed := unscheduled[localPod.Namespace]
		if !listed {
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

// tolerateCordon lets one unscheduled pod back onto its node, but only if the pod mounts the recorded PVCs. It reads
// the node's stage after the pod was read, so the pod cannot be the result of Decant's own eviction.
func (a *Activities) tolerateCordon(ctx context.Context, owner Owner, localPod model.NodeLocalPod, pod *corev1.Pod, stages []kube.Stage) error {
	objects, err := a.objects(ctx, kube.Scope{Namespace: localPod.Namespace, Node: localPod.Node})
	if err != nil {
		return err
	}
	node := objects.Node(localPod.Node)
	if !slices.Contains(stages, owner.StageOf(node)) || node.UID != localPod.NodeUID {
		return nil
	}
	isKeptOut := node.Spec.Unschedulable || kube.ExternalCordon(node).Excludes(pod)
	if !isKeptOut || !objects.Mounts(pod, localPod.PVCs) {
		return nil
	}
	if intact, err := a.Kube.FencePVCDeletion(ctx, localPod); err != nil || !intact {
		return err
	}
	return a.Kube.TolerateCordon(ctx, pod, kube.ExternalCordon(node).Taints...)
}
