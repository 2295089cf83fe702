package activities

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/decant/decant/internal/drain"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/wording"
)

// DrainTarget is a machine that is being emptied, so that it can be removed or rebooted.
type DrainTarget struct {
	Machine model.Machine    `json:"machine"`
	Allow   model.Allowances `json:"allow,omitzero"`
	// MembersKeepingDisks are the members that keep their disks. They stop after the other pods have been evicted.
	MembersKeepingDisks []model.Member `json:"kept,omitempty"`
	// Clusters are the clusters that have a member whose disk is destroyed when the machine is removed. The machine is
	// not removed while several brokers of one of these clusters are down.
	Clusters []model.ClusterRef `json:"clusters,omitempty"`
}

// Drain evicts the pods of a node within their PodDisruptionBudgets. It never evicts a member, a DaemonSet pod or a
// static pod. The result is false if the node has been deleted or replaced.
func (a *Activities) Drain(ctx context.Context, call Call, in DrainTarget) (Outcome[bool], error) {
	var initialPods sets.Set[types.UID]
	return pollWatching(ctx, a, call, a.Kube.WatchDrain, in.Machine.Node, func(ctx context.Context) (bool, error) {
		snapshot, err := a.snapshot(ctx, kube.Scope{Node: in.Machine.Node})
		if err != nil {
			return false, err
		}
		node := snapshot.Node(in.Machine.Node)
		if node == nil || node.UID != in.Machine.UID {
			return false, nil
		}
		if err := kube.RequireCordon(call.Owner, in.Machine, node); err != nil {
			return false, err
		}
		snapshot.Format1Defaults = !call.TracksDataLoss
		drainPlan := drain.PlanFor(snapshot, node, snapshot.PodsOfMembers(in.MembersKeepingDisks), in.Allow)
		if blockers := append(membership.CheckExpectedMembers(snapshot, node, in.MembersKeepingDisks), drainPlan.Blockers...); len(blockers) > 0 {
			// The real cause of the blockers may be a Pending member whose disk is on the node. The snapshot above
			// lacks such a pod, so read a wider snapshot.
			widerSnapshot, err := a.snapshotWidenedIfNeeded(ctx, kube.Scope{Node: node.Name})
			if unplanned := membership.CheckExpectedMembers(widerSnapshot, node, in.MembersKeepingDisks); len(unplanned) > 0 {
				blockers = unplanned
			}
			return false, waitOrError(a.blockedBy(blockers...), err)
		}
		if initialPods == nil {
			initialPods = sets.New(lists.Map(drainPlan.Evict, (*corev1.Pod).GetUID)...)
		}
		// A pod that tolerates the cordon is evicted once, and not each time it comes back.
		pods := slices.DeleteFunc(drainPlan.Evict, func(pod *corev1.Pod) bool {
			return !initialPods.Has(pod.UID) && inventory.Tolerates(&pod.Spec, inventory.CordonTaint)
		})
		if len(pods) == 0 && len(drainPlan.VolumeHelpers) > 0 && inventory.NodeReady(node) {
			helper := inventory.NameOf(drainPlan.VolumeHelpers[0])
			return false, a.expecting(helper, "pod %s to finish creating or erasing its volume", helper)
		}
		if len(pods) == 0 {
			return true, nil
		}
		if err := a.requireOpenGate(ctx, call.Gate); err != nil {
			return false, err
		}
		if !inventory.NodeReady(node) {
			return a.drainDownNode(ctx, call, node, pods)
		}
		return false, waitOrError(a.evict(ctx, pods))
	})
}

// evict asks once for the eviction of each pod, and returns what to wait for.
func (a *Activities) evict(ctx context.Context, pods []*corev1.Pod) (waitError, error) {
	refusals, err := drain.Evict(ctx, a.Kube, pods)
	if len(refusals.Blockers) > 0 {
		return a.awaitingEvictions(refusals), nil
	}
	var reason waitError
	// Report the first pod that is past its termination grace period, because only that wait can become a blocker.
	for _, pod := range pods {
		if len(reason.blockers) == 0 {
			reason = a.awaitingStop(pod)
		}
	}
	if len(pods) > 1 {
		reason.waitingFor = podNames(pods) + " to stop"
	}
	return reason, err
}

// awaitingEvictions returns the wait for refused evictions. The refusals are reported as blockers after StallAfter, or
// sooner if one of them is permanent.
func (a *Activities) awaitingEvictions(refusals drain.Refusals) waitError {
	first := refusals.Blockers[0]
	waitingFor := fmt.Sprintf("permission to evict %s (%s)", first.Subject, first.Message)
	reason := waitError{waitingFor: waitingFor, blockers: refusals.Blockers, gracePeriod: a.StallAfter}
	if refusals.Permanent {
		reason.gracePeriod = a.shortGracePeriod()
	}
	return reason
}

func podNames(pods []*corev1.Pod) string {
	return wording.Enumerate(lists.Map(pods, func(pod *corev1.Pod) string { return inventory.NameOf(pod) }))
}
