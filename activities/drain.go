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

// RestartBroker evicts a broker whose network disk goes with it, at a moment when the cluster can do without it.
func (a *Activities) RestartBroker(ctx context.Context, call Call, member plan.Member) (Outcome[Nothing], error) {
	return untilOn(ctx, a, call, member.Cluster, func(ctx context.Context, s session) (finding[Nothing], error) {
		pod, err := a.Kube.Pod(ctx, member.Cluster.Namespace, member.Pod)
		if err != nil || pod == nil || pod.Spec.NodeName != member.Node {
			return doneUnless(err)
		}
		if pod.DeletionTimestamp != nil {
			return held[Nothing](a.stopping(member))
		}
		snapshot, found, err := s.survey(ctx, member.Pod)
		if err != nil {
			return doneUnless(err)
		}
		if blockers := append(snapshot.StillIs(found, member), plan.SafeToStop(found.State, member)...); len(blockers) > 0 {
			return held[Nothing](a.blockedBy(blockers...))
		}
		by, err := a.evictBroker(ctx, call.Owner, snapshot.Objects, member, pod)
		return finding[Nothing]{holdUp: by}, err
	})
}

// Departure is a machine on its way out.
type Departure struct {
	Machine plan.Machine    `json:"machine"`
	Allow   plan.Allowances `json:"allow,omitzero"`
}

// Drained is a node with nothing of value left on it.
type Drained struct {
	BootID string         `json:"bootID"`
	Proof  *upgrade.Proof `json:"proof"`
}

// Drain evicts every pod but DaemonSet and mirror pods, within their disruption budgets. It never evicts a broker.
func (a *Activities) Drain(ctx context.Context, call Call, in Departure) (Outcome[Drained], error) {
	watching, stop := context.WithCancel(ctx)
	defer stop()
	var original map[types.UID]bool
	return untilWoken(ctx, a, call, a.Kube.WatchDrain(watching, in.Machine.Node), func(ctx context.Context) (finding[Drained], error) {
		snapshot, err := a.snapshot(ctx, kube.Scope{Node: in.Machine.Node})
		if err != nil {
			return failed[Drained](err)
		}
		node := snapshot.Node(in.Machine.Node)
		if err := kube.RequireCordon(call.Owner, in.Machine, node); err != nil {
			return failed[Drained](err)
		}
		if brokers := snapshot.BrokersOn(node); len(brokers) > 0 {
			return held[Drained](a.blockedBy(plan.BrokerInTheWay(brokers[0].Pod, node.Name)))
		}
		drain := snapshot.DrainOf(node, nil, in.Allow)
		if len(drain.Blockers) > 0 {
			return held[Drained](a.blockedBy(drain.Blockers...))
		}
		if original == nil {
			original = map[types.UID]bool{}
			for _, pod := range drain.Evict {
				original[pod.UID] = true
			}
		}
		// A pod that tolerates the cordon is evicted once, and not each time it comes back.
		pods := slices.DeleteFunc(drain.Evict, func(pod *corev1.Pod) bool { return !original[pod.UID] && plan.Tolerates(&pod.Spec, plan.CordonTaint) })
		if len(pods) > 0 {
			by, err := a.evict(ctx, pods)
			return finding[Drained]{holdUp: by}, err
		}
		proof, err := a.proveVacated(ctx, call.Owner, in)
		return finding[Drained]{done: true, value: Drained{BootID: node.Status.NodeInfo.BootID, Proof: proof}}, err
	})
}

// evict asks once for the eviction of each pod that is not already stopping, and says what to wait for.
func (a *Activities) evict(ctx context.Context, pods []*corev1.Pod) (holdUp, error) {
	var names []string
	var refusals []upgrade.Blocker
	patience := a.StallAfter
	for _, pod := range pods {
		names = append(names, plan.NameOf(pod))
		if pod.DeletionTimestamp != nil {
			continue
		}
		refusal, err := a.Kube.Evict(ctx, pod)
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
		return holdUp{waitingFor: fmt.Sprintf("leave to evict %s (%s)", refusals[0].Subject, refusals[0].Message), blockers: refusals, patience: patience}, nil
	}
	return a.expecting(pods[0].Spec.NodeName, "%s to stop", plan.Enumerate(names)), nil
}

// proveVacated reads that the machine can be given up. It reads every pod, since a broker that is down is on no node.
func (a *Activities) proveVacated(ctx context.Context, owner Owner, in Departure) (*upgrade.Proof, error) {
	snapshot, err := a.snapshot(ctx, kube.Scope{})
	if err != nil {
		return nil, err
	}
	node, state := snapshot.Node(in.Machine.Node), "is cordoned"
	if node == nil {
		node, state = in.Machine.AsNode(), "is not in Kubernetes"
	} else if in.Machine.UID == "" {
		state = "has only just joined"
	} else if err := kube.RequireCordon(owner, in.Machine, node); err != nil {
		return nil, err
	}
	if blockers := snapshot.Vacated(node, in.Allow); len(blockers) > 0 {
		return nil, &blockerError{Blocker: blockers[0], certain: true}
	}
	return a.proof("machine "+node.Name, fmt.Sprintf("the node %s and has no broker, no broker's claim and no pod left to evict", state)), nil
}
