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
	"github.com/decant/decant/upgrade"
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
		drain := drain.PlanFor(snapshot, node, snapshot.PodsOfMembers(in.Kept), in.Allow)
		if blockers := append(membership.UnexpectedMembers(snapshot, node, in.Kept), drain.Blockers...); len(blockers) > 0 {
			// The node's own pods do not show a Pending member whose disk is there, which is then the real cause.
			around, err := a.snapshotAround(ctx, kube.Scope{Node: node.Name})
			if unplanned := membership.UnexpectedMembers(around, node, in.Kept); len(unplanned) > 0 {
				blockers = unplanned
			}
			return pollResult[bool]{waitReason: a.blockedBy(blockers...)}, err
		}
		if original == nil {
			original = map[types.UID]bool{}
			for _, pod := range drain.Evict {
				original[pod.UID] = true
			}
		}
		// A pod that tolerates the cordon is evicted once, and not each time it comes back.
		pods := slices.DeleteFunc(drain.Evict, func(pod *corev1.Pod) bool {
			return !original[pod.UID] && inventory.Tolerates(&pod.Spec, inventory.CordonTaint)
		})
		if len(pods) == 0 && len(drain.Helpers) > 0 && inventory.NodeReady(node) {
			return waitFor[bool](a.expecting(inventory.NameOf(drain.Helpers[0]), "pod %s to finish with its volume", inventory.NameOf(drain.Helpers[0])))
		}
		if len(pods) == 0 {
			return done(true)
		}
		if err := a.requireOpenGate(ctx, call.Gate); err != nil {
			return failed[bool](err)
		}
		if !inventory.NodeReady(node) {
			return a.drainDead(ctx, call, node, pods)
		}
		by, err := a.evict(ctx, pods, a.Kube.Evict)
		return pollResult[bool]{waitReason: by}, err
	})
}

// evict asks once for the eviction of each pod that is not already stopping, and says what to wait for.
func (a *Activities) evict(ctx context.Context, pods []*corev1.Pod, ask func(context.Context, *corev1.Pod) (*kube.Refusal, error)) (waitReason, error) {
	var names []string
	var refusals []upgrade.Blocker
	grace := a.StallAfter
	for _, pod := range pods {
		names = append(names, inventory.NameOf(pod))
		if pod.DeletionTimestamp != nil {
			continue
		}
		refusal, err := ask(ctx, pod)
		if err != nil {
			return waitReason{}, err
		}
		if refusal == nil {
			continue
		}
		if !refusal.Temporary {
			grace = min(grace, errorGracePeriod)
		}
		refusals = append(refusals, upgrade.Blocker{
			Reason: upgrade.ReasonEviction, Subject: inventory.NameOf(pod), Message: "its eviction is refused: " + refusal.Message,
			Fix: "Make its other replicas Ready, or mend its disruption budget. Decant never forces an eviction.",
		})
	}
	if len(refusals) > 0 {
		return waitReason{waitingFor: fmt.Sprintf("leave to evict %s (%s)", refusals[0].Subject, refusals[0].Message), blockers: refusals, gracePeriod: grace, refused: true}, nil
	}
	var by waitReason
	for _, pod := range pods {
		if by = a.awaitingStop(pod); len(by.blockers) > 0 {
			break
		}
	}
	if len(pods) > 1 {
		by.waitingFor = wording.Enumerate(names) + " to stop"
	}
	return by, nil
}
