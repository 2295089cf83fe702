package activities

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/decant/decant/internal/drain"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/wording"
)

// DrainTarget is a machine on its way out.
type DrainTarget struct {
	Machine model.Machine    `json:"machine"`
	Allow   model.Allowances `json:"allow,omitzero"`
	// Kept are the members that stop with their disks, once the other pods have gone.
	Kept []model.Member `json:"kept,omitempty"`
	// Clusters are those in which several brokers being down keeps the machine.
	Clusters []model.ClusterRef `json:"clusters,omitempty"`
}

// Drain evicts every pod but DaemonSet and mirror pods, within their disruption budgets. It never evicts a member.
// Its value is false if the node has left the pool instead.
func (a *Activities) Drain(ctx context.Context, call Call, in DrainTarget) (Outcome[bool], error) {
	watching, stop := context.WithCancel(ctx)
	defer stop()
	var original map[types.UID]bool
	return pollWithWakeups(ctx, a, call, a.Kube.WatchDrain(watching, in.Machine.Node), func(ctx context.Context) (pollResult[bool], error) {
		snapshot, err := a.snapshot(ctx, kube.Scope{Node: in.Machine.Node})
		if err != nil {
			return failed[bool](err)
		}
		node := snapshot.Node(in.Machine.Node)
		if node == nil || node.UID != in.Machine.UID {
			return done(false)
		}
		if err := kube.RequireCordon(call.Owner, in.Machine, node); err != nil {
			return failed[bool](err)
		}
		snapshot.Format1Defaults = !call.NamesLosses
		drainPlan := drain.PlanFor(snapshot, node, snapshot.PodsOfMembers(in.Kept), in.Allow)
		if blockers := append(membership.CheckExpectedMembers(snapshot, node, in.Kept), drainPlan.Blockers...); len(blockers) > 0 {
			// The node's own pods do not show a Pending member whose disk is there, which is then the real cause.
			around, err := a.snapshotAround(ctx, kube.Scope{Node: node.Name})
			if unplanned := membership.CheckExpectedMembers(around, node, in.Kept); len(unplanned) > 0 {
				blockers = unplanned
			}
			return pollResult[bool]{waitReason: a.blockedBy(blockers...)}, err
		}
		if original == nil {
			original = map[types.UID]bool{}
			for _, pod := range drainPlan.Evict {
				original[pod.UID] = true
			}
		}
		// A pod that tolerates the cordon is evicted once, and not each time it comes back.
		pods := slices.DeleteFunc(drainPlan.Evict, func(pod *corev1.Pod) bool {
			return !original[pod.UID] && inventory.Tolerates(&pod.Spec, inventory.CordonTaint)
		})
		if len(pods) == 0 && len(drainPlan.VolumeHelpers) > 0 && inventory.NodeReady(node) {
			return waitFor[bool](a.expecting(inventory.NameOf(drainPlan.VolumeHelpers[0]), "pod %s to finish with its volume", inventory.NameOf(drainPlan.VolumeHelpers[0])))
		}
		if len(pods) == 0 {
			return done(true)
		}
		if err := a.requireOpenGate(ctx, call.Gate); err != nil {
			return failed[bool](err)
		}
		if !inventory.NodeReady(node) {
			return a.drainDownNode(ctx, call, node, pods)
		}
		reason, err := a.evict(ctx, pods)
		return pollResult[bool]{waitReason: reason}, err
	})
}

// evict asks once for the eviction of the pods, and says what to wait for.
func (a *Activities) evict(ctx context.Context, pods []*corev1.Pod) (waitReason, error) {
	refusals, err := drain.Evict(ctx, a.Kube, pods)
	if len(refusals.Blockers) > 0 {
		return a.awaitingEvictions(refusals), nil
	}
	var reason waitReason
	var names []string
	for _, pod := range pods {
		names = append(names, inventory.NameOf(pod))
		if len(reason.blockers) == 0 {
			reason = a.awaitingStop(pod)
		}
	}
	if len(pods) > 1 {
		reason.waitingFor = wording.Enumerate(names) + " to stop"
	}
	return reason, err
}

// awaitingEvictions blocks sooner if a refusal will not end by itself.
func (a *Activities) awaitingEvictions(refusals drain.Refusals) waitReason {
	first := refusals.Blockers[0]
	reason := waitReason{waitingFor: fmt.Sprintf("leave to evict %s (%s)", first.Subject, first.Message), blockers: refusals.Blockers, gracePeriod: a.StallAfter}
	if refusals.Permanent {
		reason.gracePeriod = min(a.StallAfter, errorGracePeriod)
	}
	return reason
}
