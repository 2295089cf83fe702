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
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/safety"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// What is done on a node that is down. No kubelet there confirms that a pod has stopped, so only proof of the machine's death can.

// machineState asks whether the machine of a node that is down is dead. No answer is no proof.
// A request vouches that its own nodes are its provider's. Of another node, a provider must know that itself.
func (a *Activities) machineState(ctx context.Context, call Call, node *corev1.Node, requested bool) (state observed.MachineState) {
	var requestProvider string
	if requested || call.Owner.HasLocked(node) {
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

// proveDead returns the proof on which pods may be forced off a node, or else the blocker.
func (a *Activities) proveDead(ctx context.Context, call Call, node *corev1.Node) (evidence string, blockers []upgrade.Blocker) {
	if !health.RebuildApplies(call.Rebuilds, node) {
		return "", []upgrade.Blocker{health.NodeDownBlocker(node.Name)}
	}
	state := a.machineState(ctx, call, node, false)
	if evidence, proven := health.ProvenDead(node, state); proven {
		return evidence, nil
	}
	return "", []upgrade.Blocker{health.NotProvenDeadBlocker(node.Name, state)}
}

// downNode returns a node that is not Ready, or a stand-in for one that is gone, and nil for one that is up.
func downNode(objects inventory.Objects, name string) *corev1.Node {
	if node := cmp.Or(objects.Node(name), model.Machine{Node: name}.AsNode()); !inventory.NodeReady(node) {
		return node
	}
	return nil
}

// forceDeleteMembers is StopMembers for a node that is down. It acts only on proof that the machine is dead and that no member is needed.
func (a *Activities) forceDeleteMembers(ctx context.Context, call Call, all *sessions, objects inventory.Objects, in MemberStop) (pollResult[Verdict], error) {
	node, toForce := downNode(objects, in.Machine.Node), boundPods(objects, in.Members)
	if node.UID == "" && len(toForce) == 0 && !slices.ContainsFunc(in.Members, model.Member.RebuildsBroker) {
		return done(Verdict{}) // the pods have gone with their Node, and the steps that follow have proofs of their own
	}
	evidence, blockers := a.proveDead(ctx, call, node)
	if len(blockers) > 0 && (len(toForce) > 0 || !health.RebuildApplies(call.Rebuilds, node)) {
		return waitFor[Verdict](a.blockedBy(blockers...))
	}
	for _, member := range in.Members {
		if member.DiskAction == upgrade.FateKeep && len(boundPods(objects, []model.Member{member})) == 0 {
			continue // its disk is on the network, and it may run elsewhere by now
		}
		var objection *safety.Objection
		err := all.with(ctx, member.Cluster, func(s session) (err error) {
			objection, err = safety.MayForceDelete.Run(ctx, s.memberCase(call, member))
			return err
		})
		if err != nil || objection != nil {
			return a.objectionResult(member.String(), objection, err)
		}
		if pod := objects.Pod(member.Cluster.Namespace, member.Pod); slices.Contains(toForce, pod) && !objects.IsOnRecordedDisk(member, pod) {
			return failed[Verdict](diskChangedError(member))
		}
	}
	if err := a.requireOpenGate(ctx, call.Gate); err != nil {
		return failed[Verdict](err)
	}
	if node.UID != "" {
		if err := a.beginStop(ctx, call, in.Machine, in.Members); err != nil {
			return failed[Verdict](err)
		}
	}
	proof, err := a.forceDeletePods(ctx, toForce, evidence)
	return pollResult[Verdict]{done: true, value: Verdict{Proof: proof}}, err
}

// forceDeleteScaledDownPod frees the name of an empty broker's pod that its set no longer wants, and whose node went down before it had stopped.
func (s session) forceDeleteScaledDownPod(ctx context.Context, call Call, member model.Member, node *corev1.Node, pod *corev1.Pod) (pollResult[Verdict], error) {
	evidence, blockers := s.a.proveDead(ctx, call, node)
	if len(blockers) > 0 {
		return waitFor[Verdict](s.a.blockedBy(blockers...))
	}
	if objection, err := safety.MayForceDelete.Run(ctx, s.memberCase(call, member)); err != nil || objection != nil {
		return s.a.objectionResult(member.String(), objection, err)
	}
	_, err := s.a.forceDeletePods(ctx, []*corev1.Pod{pod}, evidence)
	return pollResult[Verdict]{waitReason: s.a.awaitingStop(pod)}, err
}

// boundPods are those of the members' pods that are still assigned to their node.
func boundPods(objects inventory.Objects, members []model.Member) []*corev1.Pod {
	var pods []*corev1.Pod
	for _, member := range members {
		if pod := objects.Pod(member.Cluster.Namespace, member.Pod); pod != nil && pod.Spec.NodeName == member.Node {
			pods = append(pods, pod)
		}
	}
	return pods
}

// forceDeletePods returns no proof if there was nothing to force. It reads the node once more, since the other proofs took time.
func (a *Activities) forceDeletePods(ctx context.Context, pods []*corev1.Pod, evidence string) (*upgrade.Proof, error) {
	if len(pods) == 0 {
		return nil, nil
	}
	if node, err := a.Kube.Node(ctx, pods[0].Spec.NodeName); err != nil || node != nil && inventory.NodeReady(node) {
		return nil, cmp.Or(err, errors.New("node "+pods[0].Spec.NodeName+" has just come back"))
	}
	var names []string
	for _, pod := range pods {
		if err := a.Kube.ForceDeletePod(ctx, pod); err != nil {
			return nil, err
		}
		names = append(names, inventory.NameOf(pod))
	}
	return a.newProof("pod "+wording.Enumerate(names)+", deleted by force", evidence), nil
}

// drainDownNode evicts as ever, within the disruption budgets, and forces the pods that then stay Terminating.
func (a *Activities) drainDownNode(ctx context.Context, call Call, node *corev1.Node, pods []*corev1.Pod) (pollResult[bool], error) {
	evidence, blockers := a.proveDead(ctx, call, node)
	if len(blockers) > 0 {
		return waitFor[bool](a.blockedBy(blockers...))
	}
	toForce := slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil })
	_, forceErr := a.forceDeletePods(ctx, toForce, evidence)
	if forceErr != nil && !apierrors.IsForbidden(forceErr) { // without that right, the others can still be evicted
		return failed[bool](forceErr)
	}
	reason, err := a.evict(ctx, pods)
	return pollResult[bool]{waitReason: reason}, cmp.Or(err, forceErr)
}

// addDownNodeBlockers blocks a move whose broker's node is down. The move may well go on from the other copies, but a person must know.
func (s session) addDownNodeBlockers(ctx context.Context, reason waitReason, member model.Member) (waitReason, error) {
	if node, err := s.a.Kube.Node(ctx, member.Node); err != nil || node != nil && inventory.NodeReady(node) {
		return reason, err
	}
	snapshot, found, err := s.discover(ctx)
	if err == nil {
		reason.blockers = append(health.DownNodeBlockers(snapshot, found), reason.blockers...)
	}
	return reason, err
}
