package activities

import (
	"cmp"
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/safety"
	"github.com/decant/decant/upgrade"
)

// This file stops pods on a node that is down. That node's kubelet cannot confirm that a pod has stopped, so pods are
// force-deleted, and only on proof that the machine is dead.

// readMachineState asks the providers whether the machine of a down node is dead. If the request names the node, or the
// upgrade has locked it, the machine is assumed to belong to the request's provider. Otherwise only a provider that can
// verify that it owns the machine is asked.
func (a *Activities) readMachineState(ctx context.Context, call Call, node *corev1.Node, isInRequest bool) (state observed.MachineState) {
	var requestProvider string
	if isInRequest || call.Owner.HasLocked(node) {
		requestProvider = call.Rebuilds.Provider
	}
	if node.UID != "" {
		var uncertainty string
		state, uncertainty = health.CombineAnswers(provider.QueryProviders(ctx, a.Providers, requestProvider, model.MachineOf(node)))
		state.Uncertainty = uncertainty
	}
	state.DeclaredAt = call.Rebuilds.DeclaredDeadAt(node.Name)
	return state
}

// proveDead returns the evidence that a node's machine is dead. It returns blockers instead if there is no such
// evidence, or if nobody has requested the node's rebuild.
func (a *Activities) proveDead(ctx context.Context, call Call, node *corev1.Node) (evidence string, blockers []upgrade.Blocker) {
	if !health.RebuildApplies(call.Rebuilds, node) {
		return "", []upgrade.Blocker{health.NodeDownBlocker(node.Name)}
	}
	state := a.readMachineState(ctx, call, node, false)
	if evidence, proven := health.ProvenDead(node, state); proven {
		return evidence, nil
	}
	return "", []upgrade.Blocker{health.NotProvenDeadBlocker(node.Name, state)}
}

// nodeIfDown returns the named node if it is not Ready, and nil if it is Ready. For a node that has been deleted, it
// returns a placeholder without a UID.
func nodeIfDown(objects inventory.Objects, name string) *corev1.Node {
	if node := cmp.Or(objects.Node(name), model.Machine{Node: name}.AsNode()); !inventory.NodeReady(node) {
		return node
	}
	return nil
}

// forceDeleteMembers is the part of StopMembers for a node that is down. It force-deletes the members' pods only on
// proof that the machine is dead, and that the clusters can do without the members.
func (m *memberStopper) forceDeleteMembers(ctx context.Context, conns *connections, objects inventory.Objects) (Verdict, error) {
	a, call := m.a, m.call
	node := nodeIfDown(objects, m.Machine.Node)
	isNodeDeleted := node.UID == ""
	toForceDelete := lists.Map(lists.Filter(m.Members, objects.IsOnRecordedNode), objects.PodOf)
	if isNodeDeleted && len(toForceDelete) == 0 && !slices.ContainsFunc(m.Members, model.Member.RebuildsBroker) {
		return Verdict{}, nil // the pods have gone with their Node, and the steps that follow have their own proofs
	}
	evidence, blockers := a.proveDead(ctx, call, node)
	needsNoProof := len(toForceDelete) == 0 && health.RebuildApplies(call.Rebuilds, node)
	if len(blockers) > 0 && !needsNoProof {
		return Verdict{}, a.blockedBy(blockers...)
	}
	for _, member := range m.Members {
		isOnNode := objects.IsOnRecordedNode(member)
		if member.DiskAction == upgrade.FateKeep && !isOnNode {
			continue // the member has a network disk, and may already run on another node
		}
		objection, err := withSession(ctx, conns, member.Cluster, func(s session) (*safety.Objection, error) {
			return safety.MayForceDelete.Run(ctx, s.newCheckInput(call, member, objects))
		})
		if err != nil || objection != nil {
			return a.objectionAsVerdict(member.String(), objection, err)
		}
		if isOnNode && !objects.IsOnRecordedDisk(member, objects.PodOf(member)) {
			return Verdict{}, diskChangedError(member)
		}
	}
	if err := a.requireOpenGate(ctx, call.Gate); err != nil {
		return Verdict{}, err
	}
	if !isNodeDeleted {
		if err := a.beginStop(ctx, call, m.Machine, m.Members); err != nil {
			return Verdict{}, err
		}
	}
	proof, err := a.forceDeletePods(ctx, toForceDelete, evidence)
	return Verdict{Proof: proof}, err
}

// forceDeleteScaledDownPod force-deletes the pod of an emptied broker that was scaled down, and whose node went down
// before the pod had stopped.
func (s session) forceDeleteScaledDownPod(
	ctx context.Context, call Call, member model.Member, objects inventory.Objects, node *corev1.Node, pod *corev1.Pod,
) (Verdict, error) {
	evidence, blockers := s.a.proveDead(ctx, call, node)
	if len(blockers) > 0 {
		return Verdict{}, s.a.blockedBy(blockers...)
	}
	if objection, err := safety.MayForceDelete.Run(ctx, s.newCheckInput(call, member, objects)); err != nil || objection != nil {
		return s.a.objectionAsVerdict(member.String(), objection, err)
	}
	_, err := s.a.forceDeletePods(ctx, []*corev1.Pod{pod}, evidence)
	return Verdict{}, waitOrError(s.a.awaitingStop(pod), err)
}

// forceDeletePods force-deletes pods of one node, and returns the proof, which is nil if there are no pods. It first
// reads the node once more, because the node may have come back while the safety checks ran.
func (a *Activities) forceDeletePods(ctx context.Context, pods []*corev1.Pod, evidence string) (*upgrade.Proof, error) {
	if len(pods) == 0 {
		return nil, nil
	}
	if node, err := a.Kube.Node(ctx, pods[0].Spec.NodeName); err != nil || inventory.NodeReady(node) {
		return nil, cmp.Or(err, errors.New("node "+pods[0].Spec.NodeName+" has just come back"))
	}
	for _, pod := range pods {
		if err := a.Kube.ForceDeletePod(ctx, pod); err != nil {
			return nil, err
		}
	}
	return a.newProof("pod "+podNames(pods)+", deleted by force", evidence), nil
}

// drainDownNode drains a node that is down, once its machine is proven dead. It evicts pods as usual, and force-deletes
// the pods that are already Terminating. It always returns false and an error, so that Drain polls again.
func (a *Activities) drainDownNode(ctx context.Context, call Call, node *corev1.Node, pods []*corev1.Pod) (bool, error) {
	evidence, blockers := a.proveDead(ctx, call, node)
	if len(blockers) > 0 {
		return false, a.blockedBy(blockers...)
	}
	toForceDelete := lists.Filter(pods, func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
	_, forceErr := a.forceDeletePods(ctx, toForceDelete, evidence)
	if forceErr != nil && !apierrors.IsForbidden(forceErr) { // if Decant may not force-delete, it can still evict the other pods
		return false, forceErr
	}
	reason, err := a.evict(ctx, pods)
	return false, waitOrError(reason, cmp.Or(err, forceErr))
}

// addDownNodeBlockers adds blockers to the wait for a broker's move if the broker's node is down. The move may still
// finish, by copying from the other replicas, but a person must know about the node.
func (s session) addDownNodeBlockers(ctx context.Context, reason waitError, member model.Member) (waitError, error) {
	if node, err := s.a.Kube.Node(ctx, member.Node); err != nil || inventory.NodeReady(node) {
		return reason, err
	}
	snapshot, discovered, err := s.a.discover(ctx, s.ref)
	if err == nil {
		reason.blockers = append(health.DownNodeBlockers(snapshot, discovered), reason.blockers...)
	}
	return reason, err
}
