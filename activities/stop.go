package activities

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/safety"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/upgrade"
)

// Stop is the members of one node that stop together: either all with their disks, or all to lose them.
type Stop struct {
	Machine     model.Machine  `json:"machine"`
	Members     []model.Member `json:"members"`
	AllowOutage []string       `json:"allowOutage,omitempty"`
}

// StopMembers makes one decision over the members, and has them all stop. It does not wait for that.
// Once one has been stopped, the gate no longer holds the others, since a half-stopped node helps nobody.
func (a *Activities) StopMembers(ctx context.Context, call Call, in Stop) (Outcome[Verdict], error) {
	proofs, rehearsal, grace := PodProofs{}, rehearser{a: a, call: call}, electionGrace{a: a}
	return proofs.attach(pollClusters(ctx, a, call, func(ctx context.Context, all *sessions) (pollResult[Verdict], error) {
		foreseen, err := rehearsal.blockers(ctx)
		if err != nil {
			return failed[Verdict](err)
		}
		objects, err := a.objects(ctx, kube.Scope{Node: in.Machine.Node})
		if err != nil {
			return failed[Verdict](err)
		}
		node := objects.Node(in.Machine.Node)
		in.Members = objects.WithCurrentPods(in.Members)
		running, away := presence(objects, in.Members)
		begun := call.Owner.StageOf(node) != kube.StageWorking && len(away) > 0
		if !call.Owner.StageOf(node).InProgress() && len(boundPods(objects, in.Members)) == 0 &&
			!slices.ContainsFunc(in.Members, func(m model.Member) bool { return len(m.PVCs) == 0 || len(objects.UndeletedPVCs(m)) > 0 }) {
			return done(Verdict{}) // a rebuild beside this step has seen to their disks, and finished with the node
		}
		if !begun {
			if against, err := a.refreshSeparations(ctx, call, in.Members); err != nil || against != nil {
				return objected(against, err)
			}
		}
		if downNode(objects, in.Machine.Node) != nil && (!begun || len(boundPods(objects, in.Members)) > 0) || node == nil {
			if len(foreseen) > 0 && !begun && node != nil && health.RebuildApplies(call.Rebuilds, node) {
				return waitFor[Verdict](a.blockedBy(foreseen...))
			}
			return a.forceMembers(ctx, call, all, objects, in)
		}
		if err := kube.RequireCordon(call.Owner, in.Machine, node); err != nil {
			return failed[Verdict](err)
		}
		if begun && len(running) == 0 {
			return done(Verdict{})
		}
		if !begun {
			if err := a.holdBack(ctx, call, node); err != nil {
				return failed[Verdict](err)
			}
			if len(foreseen) > 0 {
				return waitFor[Verdict](a.blockedBy(foreseen...))
			}
			for _, member := range running {
				if member.DiskAction != upgrade.FateKeep {
					if blockers := a.scalerOf(member.Workload()).CheckDiskDeletion(objects, member); len(blockers) > 0 {
						return waitFor[Verdict](a.blockedBy(blockers...))
					}
				}
			}
			// A member that is away by accident and comes back is stopped in good order. One that cannot come back is not waited for.
			if i := slices.IndexFunc(away, func(m model.Member) bool { return len(objects.UndeletedPVCs(m)) > 0 }); i >= 0 {
				return waitFor[Verdict](a.expecting(away[i].String(), "pod %s to run again", away[i].Pod))
			}
		}
		removed, found, err := a.judge(ctx, call, all, in, running, proofs)
		if err == nil && found == nil {
			return a.stopAll(ctx, call, objects, in.Machine, running, removed, begun)
		}
		against, err := objected(found, err)
		if i := slices.IndexFunc(away, func(m model.Member) bool { return awaitsWipe(objects, m) }); begun && i >= 0 && !against.done {
			// The rest cannot follow, and the one that has stopped may be what its cluster now lacks.
			grace.member = away[i]
			return grace.refuse(against.waitingFor, err)
		}
		return against, err
	}))
}

// awaitsWipe reports whether a member is to lose a disk that it still has, and that still has replicas or a vote on it.
func awaitsWipe(objects inventory.Objects, member model.Member) bool {
	return member.DiskAction != upgrade.FateKeep && (member.RebuildsBroker() || member.IsVoter()) && len(objects.UndeletedPVCs(member)) > 0
}

// presence tells the members that run on their node from those that are stopping or gone.
func presence(objects inventory.Objects, members []model.Member) (running, away []model.Member) {
	for _, member := range members {
		if pod := objects.Pod(member.Cluster.Namespace, member.Pod); pod != nil && pod.Spec.NodeName == member.Node && pod.DeletionTimestamp == nil {
			running = append(running, member)
		} else {
			away = append(away, member)
		}
	}
	return running, away
}

// holdBack waits at the gate. While nothing has stopped, the node's stage must let its members be tended.
func (a *Activities) holdBack(ctx context.Context, call Call, node *corev1.Node) error {
	if call.Owner.StageOf(node) == kube.StageStopping {
		if err := a.Kube.CancelStop(ctx, node); err != nil {
			return err
		}
	}
	return a.requireOpenGate(ctx, call.Gate)
}

// judge has no objection if every cluster can do without its members. removed names the pods of those that are proven out of their clusters already.
func (a *Activities) judge(ctx context.Context, call Call, all *sessions, in Stop, running []model.Member, proofs PodProofs) (removed []string, against objection, err error) {
	for _, member := range running {
		err = all.with(ctx, member.Cluster, func(s session) (err error) {
			if member.DiskAction == upgrade.FateKeep {
				against, err = s.judgeKept(ctx, call, member, in.AllowOutage)
				return err
			}
			var emptiness system.EmptyCheck
			if emptiness, against, err = s.judgeWiped(ctx, member); err == nil && against == nil {
				if emptiness.Out && !member.VoterOnly && !member.IsVoter() {
					removed = append(removed, member.String())
				}
				if member.Storage == model.StorageEmptyDir {
					proofs[member.String()] = a.proof("the emptyDir of "+member.String(), emptiness.Evidence)
				}
				against, err = s.judgeOthers(ctx, call, member)
			}
			if err == nil && against == nil && member.RebuildsBroker() {
				against, err = s.transferLeadershipIfMember(ctx, member)
			}
			return err
		})
		if err != nil || against != nil {
			break
		}
	}
	return removed, against, err
}

func (s session) judgeKept(ctx context.Context, call Call, member model.Member, allowOutage []string) (objection, error) {
	if _, err := s.ClearStaleMaintenance(ctx); err != nil {
		return nil, err
	}
	snapshot, found, err := s.observe(ctx, member.Pod)
	if err != nil {
		return nil, err
	}
	found.ExpectDown(call.WaveMembers)
	if blockers := safety.MayStop(snapshot, found, member, allowOutage); len(blockers) > 0 {
		return notYet(s.a.blockedBy(blockers...)), nil
	}
	if member.VoterOnly {
		return nil, nil
	}
	if against, err := s.judgeCaughtUp(ctx, found.State, member); err != nil || against != nil {
		return against, err
	}
	if err := s.DelayRecovery(ctx, member.ID, s.lock); err != nil {
		return nil, err
	}
	return s.transferLeadership(ctx, member, allowOutage)
}

// judgeCaughtUp asks every other broker whether it is in sync, where the cluster does not list the replicas that lag.
// The report that shows such a cluster healthy may be cached from before one of them restarted, and that one's own cannot be.
func (s session) judgeCaughtUp(ctx context.Context, state observed.Cluster, member model.Member) (objection, error) {
	for _, id := range state.Rules().BrokersOfUnknownLag(state.LiveBrokerIDs()) {
		if id == member.ID {
			continue
		}
		if readiness, err := s.CatchUp(ctx, id); err != nil {
			return nil, err
		} else if readiness.Pending != "" {
			return notYet(s.a.expecting(member.String(), "%s", readiness.Pending)), nil
		}
	}
	return nil, nil
}

// transferLeadershipIfMember passes over a broker whose move has ended in its removal since its rebuild was asked for.
func (s session) transferLeadershipIfMember(ctx context.Context, member model.Member) (objection, error) {
	state, err := s.Observe(ctx)
	if _, listed := state.Broker(member.ID); err != nil || !listed || member.Unregistered {
		return nil, err
	}
	return s.transferLeadership(ctx, member, member.AllowOutage)
}

// transferLeadership moves leadership off and is the last check, since a system's own probe speaks of the broker as it then is.
func (s session) transferLeadership(ctx context.Context, member model.Member, allowOutage []string) (objection, error) {
	readiness, err := s.TransferLeadership(ctx, member.ID, s.lock)
	if err == nil && readiness.Pending != "" {
		return notYet(s.a.expecting(member.String(), "%s", readiness.Pending)), nil
	}
	if blockers := safety.AtRisk(readiness.AtRisk, member.String(), allowOutage); len(blockers) > 0 {
		return notYet(s.a.blockedBy(blockers...)), err
	}
	return nil, err
}

// judgeWiped refuses a broker that can be emptied again, and blocks on one whose peers must catch up.
func (s session) judgeWiped(ctx context.Context, member model.Member) (system.EmptyCheck, objection, error) {
	emptiness, blockers, err := s.checkBrokerEmpty(ctx, member)
	if len(blockers) > 0 {
		return emptiness, notYet(s.a.blockedBy(blockers...)), nil
	}
	if err == nil && !emptiness.Empty {
		return emptiness, refused(emptiness.Evidence), nil
	}
	if err == nil && member.IsVoter() {
		emptiness, err = s.checkEmpty(ctx, member)
	}
	if err != nil || emptiness.Empty {
		return emptiness, nil, err
	}
	return emptiness, notYet(s.a.blockedBy(safety.VoterNeeded(member, emptiness.Evidence))), nil
}

func onAnotherDisk(member model.Member) error {
	return &kube.InterferenceError{Subject: member.String(), Change: "the pod is on another disk than the one that was inspected", Fix: "Find out who replaced it, then abort."}
}

// stopAll stops only the pinned members, and only while the cordon keeps them from coming back.
func (a *Activities) stopAll(ctx context.Context, call Call, objects inventory.Objects, machine model.Machine, members []model.Member, removed []string, begun bool) (pollResult[Verdict], error) {
	var evicted, deleted []*corev1.Pod
	for _, member := range members {
		pod := objects.Pod(member.Cluster.Namespace, member.Pod)
		switch {
		case !objects.IsOnRecordedDisk(member, pod):
			return failed[Verdict](onAnotherDisk(member))
		case member.BypassesPDB:
			deleted = append(deleted, pod)
		default:
			evicted = append(evicted, pod)
		}
	}
	if tried := a.toTry(evicted, deleted, begun); len(tried) > 0 {
		by, unevictable, err := a.tryEvictions(ctx, tried, removed)
		if err != nil || by.refused {
			return pollResult[Verdict]{waitReason: by}, err
		}
		for _, pod := range unevictable {
			if i := slices.Index(evicted, pod); i >= 0 {
				// It goes first: a retry would be refused once the others have spent the budget that it needs.
				evicted, deleted = slices.Delete(evicted, i, i+1), slices.Insert(deleted, 0, pod)
			}
		}
	}
	if err := a.beginStop(ctx, call, machine, members); err != nil {
		return failed[Verdict](err)
	}
	if len(evicted) > 0 {
		by, err := a.evict(ctx, evicted, func(ctx context.Context, pod *corev1.Pod) (*kube.Refusal, error) {
			refusal, err := a.Kube.Evict(ctx, pod)
			if protectsNothing(refusal, pod, removed) {
				return nil, a.Kube.DeletePod(ctx, pod)
			}
			return refusal, err
		})
		if err != nil || by.refused {
			return pollResult[Verdict]{waitReason: by}, err
		}
	}
	for _, pod := range deleted {
		if err := a.Kube.DeletePod(ctx, pod); err != nil {
			return failed[Verdict](err)
		}
	}
	return done(Verdict{})
}

// beginStop is the last write before members stop. It keeps them from being let back, and off any PVC that is to be deleted.
func (a *Activities) beginStop(ctx context.Context, call Call, machine model.Machine, members []model.Member) error {
	if slices.ContainsFunc(members, func(m model.Member) bool { return m.DiskAction != upgrade.FateKeep && len(m.PVCs) > 0 }) {
		return a.Kube.BeginWipe(ctx, call.Owner, machine)
	}
	return a.Kube.SetStage(ctx, call.Owner, machine, kube.StageStopping)
}

// protectsNothing reports whether a PodDisruptionBudget refuses to let go of a broker that its cluster has removed or fenced.
// Such a pod serves nobody and may turn NotReady for good, so two of them would keep each other from being evicted.
func protectsNothing(refusal *kube.Refusal, pod *corev1.Pod, removed []string) bool {
	return refusal != nil && refusal.Budget && slices.Contains(removed, inventory.NameOf(pod))
}

// toTry picks the pods for a trial, so that none is stopped while a budget or a webhook would keep another running.
// A pod whose eviction may be intercepted is never evicted untried, because its operator would restart it at a time of its own choosing.
func (a *Activities) toTry(evicted, deleted []*corev1.Pod, begun bool) []*corev1.Pod {
	intercepted := func(pods []*corev1.Pod) []*corev1.Pod {
		return slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return !a.Kube.EvictionMayBeIntercepted(pod) })
	}
	if begun {
		return intercepted(evicted)
	}
	return slices.Concat(evicted, intercepted(deleted))
}

// tryEvictions also lists the pods that only an operator's interceptor refuses. It does so to have their quorums checked first, as they just were.
func (a *Activities) tryEvictions(ctx context.Context, pods []*corev1.Pod, removed []string) (by waitReason, unevictable []*corev1.Pod, err error) {
	by, err = a.evict(ctx, pods, func(ctx context.Context, pod *corev1.Pod) (*kube.Refusal, error) {
		refusal, err := a.Kube.TryEvict(ctx, pod)
		if protectsNothing(refusal, pod, removed) {
			refusal = nil
		} else if refusal != nil && refusal.Interceptor != "" {
			refusal, unevictable = nil, append(unevictable, pod)
		}
		return refusal, err
	})
	return by, unevictable, err
}

// AwaitStopped waits until members that keep their disks have left their node. It waits for none of them to start again.
// Its value is false if the node has gone down first, or one of them runs there again.
func (a *Activities) AwaitStopped(ctx context.Context, call Call, in Stop) (Outcome[bool], error) {
	watching, stop := context.WithCancel(ctx)
	defer stop()
	return pollWithWakeups(ctx, a, call, a.Kube.WatchDrain(watching, in.Machine.Node), func(ctx context.Context) (pollResult[bool], error) {
		for _, member := range in.Members {
			member, err := a.current(ctx, member)
			if err != nil {
				return failed[bool](err)
			}
			pod, err := a.Kube.Pod(ctx, member.Cluster.Namespace, member.Pod)
			switch {
			case err != nil:
				return failed[bool](err)
			case pod != nil && pod.Spec.NodeName == "" && kube.ToleratesCordon(pod):
				return pollResult[bool]{waitReason: a.awaitingStop(pod)}, a.Kube.DeleteUnscheduled(ctx, pod)
			case pod != nil && pod.Spec.NodeName == member.Node:
				node, err := a.Kube.Node(ctx, member.Node)
				return pollResult[bool]{done: node == nil || !inventory.NodeReady(node) || pod.DeletionTimestamp == nil, waitReason: a.awaitingStop(pod)}, err
			}
		}
		return done(true)
	})
}
