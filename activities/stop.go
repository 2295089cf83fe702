package activities

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/drain"
	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/safety"
	"github.com/decant/decant/upgrade"
)

// MemberStop is the members of one node that stop together. Either all of them keep their disks, or none does.
type MemberStop struct {
	Machine     model.Machine  `json:"machine"`
	Members     []model.Member `json:"members"`
	AllowOutage []string       `json:"allowOutage,omitempty"`
}

// StopMembers checks that all the members may stop, and then stops them. It does not wait for their pods to end. Once
// one member has stopped, it stops the others even if call.Gate closes, because waiting would only keep that member
// down for longer.
func (a *Activities) StopMembers(ctx context.Context, call Call, in MemberStop) (Outcome[Verdict], error) {
	m := &memberStopper{MemberStop: in, a: a, call: call, proofs: PodProofs{}, rehearsal: rehearser{a: a, call: call}, grace: electionGrace{a: a}}
	return m.proofs.addToOutcome(pollClusters(ctx, a, call, m.poll))
}

// memberStopper is the state that StopMembers keeps between polls.
type memberStopper struct {
	MemberStop
	a         *Activities
	call      Call
	proofs    PodProofs
	rehearsal rehearser
	grace     electionGrace
}

func (m *memberStopper) poll(ctx context.Context, conns *connections) (Verdict, error) {
	a, call := m.a, m.call
	rehearsalBlockers, err := m.rehearsal.blockers(ctx)
	if err != nil {
		return Verdict{}, err
	}
	objects, err := a.objects(ctx, kube.Scope{Node: m.Machine.Node})
	if err != nil {
		return Verdict{}, err
	}
	m.Members = objects.WithCurrentPodNames(m.Members)
	node := objects.Node(m.Machine.Node)
	stage := call.Owner.StageOf(node)
	running, absent := objects.SplitByRunning(m.Members)
	someHaveStopped := stage != kube.StageWorking && len(absent) > 0
	someAreOnNode := slices.ContainsFunc(m.Members, objects.IsOnRecordedNode)

	if !stage.InProgress() && !someAreOnNode && objects.DisksAreDeleted(m.Members...) {
		return Verdict{}, nil // a concurrent rebuild has deleted the disks, and has finished with the node
	}
	if !someHaveStopped {
		if objection, err := a.refreshSeparations(ctx, call, m.Members); err != nil || objection != nil {
			return a.objectionAsVerdict(m.Members[0].String(), objection, err)
		}
	}
	allHaveLeft := someHaveStopped && !someAreOnNode
	if node == nil || !inventory.NodeReady(node) && !allHaveLeft {
		startsRebuild := !someHaveStopped && node != nil && health.RebuildApplies(call.Rebuilds, node)
		if startsRebuild && len(rehearsalBlockers) > 0 {
			return Verdict{}, a.blockedBy(rehearsalBlockers...)
		}
		return m.forceDeleteMembers(ctx, conns, objects)
	}
	if err := kube.RequireCordon(call.Owner, m.Machine, node); err != nil {
		return Verdict{}, err
	}
	if !someHaveStopped {
		if err := m.prepareFirstStop(ctx, objects, node, rehearsalBlockers); err != nil {
			return Verdict{}, err
		}
	} else if len(running) == 0 {
		return Verdict{}, nil
	}
	return m.checkAndStop(ctx, conns, objects, someHaveStopped)
}

// prepareFirstStop makes the checks that apply only while no member has stopped, and returns nil if the first member
// may stop.
func (m *memberStopper) prepareFirstStop(
	ctx context.Context, objects inventory.Objects, node *corev1.Node, rehearsalBlockers []upgrade.Blocker,
) error {
	a := m.a
	// An earlier poll may have set the stage "stopping" and then stopped nothing. Go back to "working", because the
	// checks may take long, and a member's recreated pod is not let back onto its node at the stage "stopping".
	if m.call.Owner.StageOf(node) == kube.StageStopping {
		if err := a.Kube.CancelStop(ctx, node); err != nil {
			return err
		}
	}
	if err := a.requireOpenGate(ctx, m.call.Gate); err != nil {
		return err
	}
	if len(rehearsalBlockers) > 0 {
		return a.blockedBy(rehearsalBlockers...)
	}
	running, absent := objects.SplitByRunning(m.Members)
	for _, member := range running {
		if member.DiskAction != upgrade.FateKeep {
			if blockers := a.scalerOf(member.Workload()).CheckDiskDeletion(objects, member); len(blockers) > 0 {
				return a.blockedBy(blockers...)
			}
		}
	}
	// Wait for a member whose pod is gone or terminating although Decant has not stopped it, so that it is checked like
	// the others. Do not wait for a member without a PVC, because it cannot return.
	if member, found := lists.Find(absent, objects.HasUndeletedPVC); found {
		return a.expecting(member.String(), "pod %s to run again", member.Pod)
	}
	return nil
}

// checkAndStop runs the safety checks of each running member, and stops the members if all of them pass.
func (m *memberStopper) checkAndStop(ctx context.Context, conns *connections, objects inventory.Objects, someHaveStopped bool) (Verdict, error) {
	running, absent := objects.SplitByRunning(m.Members)
	pods := drain.MemberPods{SomeHaveStopped: someHaveStopped}
	for _, member := range running {
		objection, err := withSession(ctx, conns, member.Cluster, func(s session) (*safety.Objection, error) {
			if member.DiskAction == upgrade.FateKeep {
				return s.prepareRestart(ctx, m.call, member, m.AllowOutage)
			}
			return s.prepareDiskLoss(ctx, m.call, member, objects, m.proofs, &pods)
		})
		if err == nil && objection == nil {
			continue
		}
		verdict, err := m.a.objectionAsVerdict(member.String(), objection, err)
		if stopped, found := lists.Find(absent, objects.WillLoseNonEmptyDisk); someHaveStopped && found && err != nil {
			// The check may be failing only because the cluster needs the member that has stopped, so limit this wait.
			m.grace.member = stopped
			if wait, isWait := errors.AsType[waitError](err); isWait {
				return m.grace.refuseOrWait(wait.waitingFor, nil)
			}
			return m.grace.refuseOrWait("", err)
		}
		return verdict, err
	}
	return m.a.stopPods(ctx, m.call, objects, m.Machine, running, pods)
}

// prepareRestart checks that a member may stop and keep its disk, and then moves its leadership away.
func (s session) prepareRestart(ctx context.Context, call Call, member model.Member, allowOutage []string) (*safety.Objection, error) {
	if _, err := s.ClearStaleMaintenance(ctx); err != nil {
		return nil, err
	}
	snapshot, discovered, err := s.observe(ctx, member.Pod)
	if err != nil {
		return nil, err
	}
	discovered.ExpectDown(call.WaveMembers)
	input := s.newCheckInput(call, member, snapshot.Objects)
	input.Snapshot, input.Discovered, input.AllowOutage = snapshot, discovered, allowOutage
	if objection, err := safety.MayStopAndKeepDisk.Run(ctx, input); err != nil || objection != nil || member.VoterOnly {
		return objection, err
	}
	if err := s.DelayRecovery(ctx, member.ID, s.lock); err != nil {
		return nil, err
	}
	return s.transferLeadership(ctx, member, allowOutage)
}

// prepareDiskLoss checks that a member may stop and lose its disk. It adds a broker that is already fenced to
// pods.Fenced, and adds the proof for an emptyDir to proofs. A broker that is being rebuilt still leads partitions, so
// its leadership is then moved away.
func (s session) prepareDiskLoss(
	ctx context.Context, call Call, member model.Member, objects inventory.Objects, proofs PodProofs, pods *drain.MemberPods,
) (*safety.Objection, error) {
	input := s.newCheckInput(call, member, objects)
	if objection, err := safety.MayStopAndLoseDisk.Run(ctx, input); err != nil || objection != nil {
		return objection, err
	}
	if input.Proof.OutOfService && !member.IsVoter() {
		pods.Fenced = append(pods.Fenced, member.String())
	}
	if member.Storage == model.StorageEmptyDir {
		proofs[member.String()] = s.a.newProof("the emptyDir of "+member.String(), input.Proof.Evidence)
	}
	if !member.RebuildsBroker() {
		return nil, nil
	}
	// Skip the transfer if the broker is no longer listed. A decommission that was in progress when the rebuild was
	// requested may have removed the broker.
	state, err := s.Observe(ctx)
	if _, isListed := state.Broker(member.ID); err != nil || !isListed || member.IDUnknown {
		return nil, err
	}
	return s.transferLeadership(ctx, member, member.AllowOutage)
}

// transferLeadership moves leadership off a broker, and returns the cluster's own objection to stopping the broker. It
// comes after the safety checks, so that the cluster's answer is as fresh as possible.
func (s session) transferLeadership(ctx context.Context, member model.Member, allowOutage []string) (*safety.Objection, error) {
	readiness, err := s.TransferLeadership(ctx, member.ID, s.lock)
	return safety.ClusterObjectionToStop(readiness, member, allowOutage), err
}

// stopPods stops the members' pods, provided that each is still on the disk that was inspected.
func (a *Activities) stopPods(
	ctx context.Context, call Call, objects inventory.Objects, machine model.Machine, members []model.Member, pods drain.MemberPods,
) (Verdict, error) {
	for _, member := range members {
		switch pod := objects.PodOf(member); {
		case !objects.IsOnRecordedDisk(member, pod):
			return Verdict{}, diskChangedError(member)
		case member.BypassesPDB:
			pods.Delete = append(pods.Delete, pod)
		default:
			pods.Evict = append(pods.Evict, pod)
		}
	}
	refusals, err := pods.Stop(ctx, a.Kube, func() error { return a.beginStop(ctx, call, machine, members) })
	if len(refusals.Blockers) > 0 {
		return Verdict{}, a.awaitingEvictions(refusals)
	}
	return Verdict{}, err
}

func diskChangedError(member model.Member) error {
	return &kube.InterferenceError{
		Subject: member.String(), Change: "this pod is on a different disk from the one that Decant inspected",
		Fix: "Find out who replaced the disk, then abort.",
	}
}

// beginStop sets the node's stage to "stopping", which is the last write before members stop. From then on, their
// recreated pods are not let back onto the node. If a PVC is to be deleted, it also taints the node, so that no pod
// restarts on that PVC.
func (a *Activities) beginStop(ctx context.Context, call Call, machine model.Machine, members []model.Member) error {
	if slices.ContainsFunc(members, func(m model.Member) bool { return m.DiskAction != upgrade.FateKeep && len(m.PVCs) > 0 }) {
		return a.Kube.BeginWipe(ctx, call.Owner, machine)
	}
	return a.Kube.SetStage(ctx, call.Owner, machine, kube.StageStopping)
}

// AwaitStopped waits until members that keep their disks have left their node. It does not wait for them to start
// again. The result is false if the node goes down first, or if one of the members is running there again.
func (a *Activities) AwaitStopped(ctx context.Context, call Call, in MemberStop) (Outcome[bool], error) {
	return pollWatching(ctx, a, call, a.Kube.WatchDrain, in.Machine.Node, func(ctx context.Context) (bool, error) {
		for _, member := range in.Members {
			member, err := a.withCurrentPod(ctx, member)
			if err != nil {
				return false, err
			}
			pod, err := a.Kube.Pod(ctx, member.Cluster.Namespace, member.Pod)
			switch {
			case err != nil:
				return false, err
			case isAboutToRestart(pod):
				return false, waitOrError(a.awaitingStop(pod), a.Kube.DeleteUnstartedPod(ctx, pod))
			case pod != nil && pod.Spec.NodeName == member.Node:
				node, err := a.Kube.Node(ctx, member.Node)
				if err != nil || !inventory.NodeReady(node) || pod.DeletionTimestamp == nil {
					return false, err
				}
				return false, a.awaitingStop(pod)
			}
		}
		return true, nil
	})
}

// isAboutToRestart reports whether a pod is unscheduled and tolerates the cordon, and so will return to its old disk.
func isAboutToRestart(pod *corev1.Pod) bool {
	return pod != nil && pod.Spec.NodeName == "" && kube.ToleratesCordon(pod)
}

// withCurrentPod returns the member with the name that its pod has now, which can differ if pod names are generated.
func (a *Activities) withCurrentPod(ctx context.Context, member model.Member) (model.Member, error) {
	if !member.HasGeneratedName {
		return member, nil
	}
	pods, err := a.Kube.Pods(ctx, member.Cluster.Namespace)
	return inventory.Objects{Pods: pods}.WithCurrentPodName(member), err
}
