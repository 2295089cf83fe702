package activities

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/drain"
	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/safety"
	"github.com/decant/decant/upgrade"
)

// MemberStop is the members of one node that stop together: either all with their disks, or all to lose them.
type MemberStop struct {
	Machine     model.Machine  `json:"machine"`
	Members     []model.Member `json:"members"`
	AllowOutage []string       `json:"allowOutage,omitempty"`
}

// StopMembers makes one decision over the members, and has them all stop. It does not wait for that.
// Once one has been stopped, the gate no longer holds the others, since a half-stopped node helps nobody.
func (a *Activities) StopMembers(ctx context.Context, call Call, in MemberStop) (Outcome[Verdict], error) {
	proofs, rehearsal, grace := PodProofs{}, rehearser{a: a, call: call}, electionGrace{a: a}
	return proofs.attach(pollClusters(ctx, a, call, func(ctx context.Context, all *sessions) (pollResult[Verdict], error) {
		rehearsalBlockers, err := rehearsal.blockers(ctx)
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
			if first, err := a.refreshSeparations(ctx, call, in.Members); err != nil || first != nil {
				return a.objectionResult(in.Members[0].String(), first, err)
			}
		}
		if downNode(objects, in.Machine.Node) != nil && (!begun || len(boundPods(objects, in.Members)) > 0) || node == nil {
			if len(rehearsalBlockers) > 0 && !begun && node != nil && health.RebuildApplies(call.Rebuilds, node) {
				return waitFor[Verdict](a.blockedBy(rehearsalBlockers...))
			}
			return a.forceDeleteMembers(ctx, call, all, objects, in)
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
			if len(rehearsalBlockers) > 0 {
				return waitFor[Verdict](a.blockedBy(rehearsalBlockers...))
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
		pods := drain.MemberPods{Begun: begun}
		for _, member := range running {
			var objection *safety.Objection
			err = all.with(ctx, member.Cluster, func(s session) (err error) {
				if member.DiskAction == upgrade.FateKeep {
					objection, err = s.prepareRestart(ctx, call, member, in.AllowOutage)
				} else {
					objection, err = s.prepareDiskLoss(ctx, call, member, proofs, &pods)
				}
				return err
			})
			if err != nil || objection != nil {
				result, err := a.objectionResult(member.String(), objection, err)
				if i := slices.IndexFunc(away, func(m model.Member) bool { return awaitsWipe(objects, m) }); begun && i >= 0 && !result.done {
					// The other members cannot follow, and the one that has stopped may be what its cluster now lacks.
					grace.member = away[i]
					return grace.refuseOrWait(result.waitingFor, err)
				}
				return result, err
			}
		}
		return a.stopPods(ctx, call, objects, in.Machine, running, pods)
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

// prepareRestart checks that a member may stop and keep its disk, and then moves its leadership away.
func (s session) prepareRestart(ctx context.Context, call Call, member model.Member, allowOutage []string) (_ *safety.Objection, err error) {
	if _, err := s.ClearStaleMaintenance(ctx); err != nil {
		return nil, err
	}
	c := s.memberCase(call, member)
	if c.Snapshot, c.Found, err = s.observe(ctx, member.Pod); err != nil {
		return nil, err
	}
	c.Found.ExpectDown(call.WaveMembers)
	c.AllowOutage = allowOutage
	if objection, err := safety.MayStopAndKeepDisk.Run(ctx, c); err != nil || objection != nil || member.VoterOnly {
		return objection, err
	}
	if err := s.DelayRecovery(ctx, member.ID, s.lock); err != nil {
		return nil, err
	}
	return s.transferLeadership(ctx, member, allowOutage)
}

// prepareDiskLoss checks that a member may stop and lose its disk, and records what the proof showed.
// A broker that is being rebuilt still leads partitions, so its leadership is then moved away.
func (s session) prepareDiskLoss(ctx context.Context, call Call, member model.Member, proofs PodProofs, pods *drain.MemberPods) (*safety.Objection, error) {
	c := s.memberCase(call, member)
	if objection, err := safety.MayStopAndLoseDisk.Run(ctx, c); err != nil || objection != nil {
		return objection, err
	}
	if c.Proof.Out && !member.IsVoter() {
		pods.Fenced = append(pods.Fenced, member.String())
	}
	if member.Storage == model.StorageEmptyDir {
		proofs[member.String()] = s.a.newProof("the emptyDir of "+member.String(), c.Proof.Evidence)
	}
	if !member.RebuildsBroker() {
		return nil, nil
	}
	// The broker's move may have ended in its removal since the rebuild was requested.
	state, err := s.Observe(ctx)
	if _, listed := state.Broker(member.ID); err != nil || !listed || member.Unregistered {
		return nil, err
	}
	return s.transferLeadership(ctx, member, member.AllowOutage)
}

// transferLeadership comes after the checks, because the system's own answer is about the broker as it is then.
func (s session) transferLeadership(ctx context.Context, member model.Member, allowOutage []string) (*safety.Objection, error) {
	readiness, err := s.TransferLeadership(ctx, member.ID, s.lock)
	return safety.SystemObjection(readiness, member, allowOutage), err
}

// stopPods stops the members' pods, provided that each is still on the disk that was inspected.
func (a *Activities) stopPods(ctx context.Context, call Call, objects inventory.Objects, machine model.Machine, members []model.Member, pods drain.MemberPods) (pollResult[Verdict], error) {
	for _, member := range members {
		switch pod := objects.Pod(member.Cluster.Namespace, member.Pod); {
		case !objects.IsOnRecordedDisk(member, pod):
			return failed[Verdict](diskChangedError(member))
		case member.BypassesPDB:
			pods.Delete = append(pods.Delete, pod)
		default:
			pods.Evict = append(pods.Evict, pod)
		}
	}
	refusals, err := pods.Stop(ctx, a.Kube, func() error { return a.beginStop(ctx, call, machine, members) })
	if len(refusals.Blockers) > 0 {
		return waitFor[Verdict](a.awaitingEvictions(refusals))
	}
	return pollResult[Verdict]{done: true}, err
}

func diskChangedError(member model.Member) error {
	return &kube.InterferenceError{Subject: member.String(), Change: "the pod is on another disk than the one that was inspected", Fix: "Find out who replaced it, then abort."}
}

// beginStop is the last write before members stop. It keeps them from being let back, and off any PVC that is to be deleted.
func (a *Activities) beginStop(ctx context.Context, call Call, machine model.Machine, members []model.Member) error {
	if slices.ContainsFunc(members, func(m model.Member) bool { return m.DiskAction != upgrade.FateKeep && len(m.PVCs) > 0 }) {
		return a.Kube.BeginWipe(ctx, call.Owner, machine)
	}
	return a.Kube.SetStage(ctx, call.Owner, machine, kube.StageStopping)
}

// AwaitStopped waits until members that keep their disks have left their node. It waits for none of them to start again.
// Its value is false if the node has gone down first, or one of them runs there again.
func (a *Activities) AwaitStopped(ctx context.Context, call Call, in MemberStop) (Outcome[bool], error) {
	watching, stop := context.WithCancel(ctx)
	defer stop()
	return pollWithWakeups(ctx, a, call, a.Kube.WatchDrain(watching, in.Machine.Node), func(ctx context.Context) (pollResult[bool], error) {
		for _, member := range in.Members {
			member, err := a.withCurrentPod(ctx, member)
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
