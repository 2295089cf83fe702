package activities

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/upgrade"
)

// Departure is a machine on its way out.
type Departure struct {
	Machine plan.Machine    `json:"machine"`
	Allow   plan.Allowances `json:"allow,omitzero"`
	// Kept are the members that stop with their disks, once the other pods have gone.
	Kept []plan.Member `json:"kept,omitempty"`
	// Clusters are those in which several brokers being down keeps the machine.
	Clusters []plan.ClusterRef `json:"clusters,omitempty"`
}

// Drain evicts every pod but DaemonSet and mirror pods, within their disruption budgets. It never evicts a member.
// Its value is false if the node has left the pool instead.
func (a *Activities) Drain(ctx context.Context, call Call, in Departure) (Outcome[bool], error) {
	watching, stop := context.WithCancel(ctx)
	defer stop()
	var original map[types.UID]bool
	return untilWoken(ctx, a, call, a.Kube.WatchDrain(watching, in.Machine.Node), func(ctx context.Context) (finding[bool], error) {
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
		snapshot.EarlierDefaults = !call.NamesLosses
		drain := snapshot.DrainOf(node, snapshot.PodsOfMembers(in.Kept), in.Allow)
		if blockers := append(snapshot.Unplanned(node, in.Kept), drain.Blockers...); len(blockers) > 0 {
			// The node's own pods do not show a Pending member whose disk is there, which is then the real cause.
			around, err := a.snapshotAround(ctx, kube.Scope{Node: node.Name})
			if unplanned := around.Unplanned(node, in.Kept); len(unplanned) > 0 {
				blockers = unplanned
			}
			return finding[bool]{holdUp: a.blockedBy(blockers...)}, err
		}
		if original == nil {
			original = map[types.UID]bool{}
			for _, pod := range drain.Evict {
				original[pod.UID] = true
			}
		}
		// A pod that tolerates the cordon is evicted once, and not each time it comes back.
		pods := slices.DeleteFunc(drain.Evict, func(pod *corev1.Pod) bool { return !original[pod.UID] && plan.Tolerates(&pod.Spec, plan.CordonTaint) })
		if len(pods) == 0 && len(drain.Helpers) > 0 && plan.NodeReady(node) {
			return held[bool](a.expecting(plan.NameOf(drain.Helpers[0]), "pod %s to finish with its volume", plan.NameOf(drain.Helpers[0])))
		}
		if len(pods) == 0 {
			return done(true)
		}
		if err := a.pass(ctx, call.Gate); err != nil {
			return failed[bool](err)
		}
		if !plan.NodeReady(node) {
			return a.drainDead(ctx, call, node, pods)
		}
		by, err := a.evict(ctx, pods, a.Kube.Evict)
		return finding[bool]{holdUp: by}, err
	})
}

// evict asks once for the eviction of each pod that is not already stopping, and says what to wait for.
func (a *Activities) evict(ctx context.Context, pods []*corev1.Pod, ask func(context.Context, *corev1.Pod) (*kube.Refusal, error)) (holdUp, error) {
	var names []string
	var refusals []upgrade.Blocker
	patience := a.StallAfter
	for _, pod := range pods {
		names = append(names, plan.NameOf(pod))
		if pod.DeletionTimestamp != nil {
			continue
		}
		refusal, err := ask(ctx, pod)
		if err != nil {
			return holdUp{}, err
		}
		if refusal == nil {
			continue
		}
		if !refusal.Temporary {
			patience = min(patience, hiccup)
		}
		refusals = append(refusals, upgrade.Blocker{
			Reason: upgrade.ReasonEviction, Subject: plan.NameOf(pod), Message: "its eviction is refused: " + refusal.Message,
			Fix: "Make its other replicas Ready, or mend its disruption budget. Decant never forces an eviction.",
		})
	}
	if len(refusals) > 0 {
		return holdUp{waitingFor: fmt.Sprintf("leave to evict %s (%s)", refusals[0].Subject, refusals[0].Message), blockers: refusals, patience: patience, refused: true}, nil
	}
	var by holdUp
	for _, pod := range pods {
		if by = a.awaitingStop(pod); len(by.blockers) > 0 {
			break
		}
	}
	if len(pods) > 1 {
		by.waitingFor = plan.Enumerate(names) + " to stop"
	}
	return by, nil
}
