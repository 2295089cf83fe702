package activities

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/decant/decant/internal/antiaffinity"
	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/upgrade"
)

// Rejoin is a broker that is expected back.
type Rejoin struct {
	Member model.Member `json:"member"`
	// Replaced is true if its disk was deleted.
	Replaced bool         `json:"replaced"`
	Peers    []model.Peer `json:"peers,omitempty"`
	// AnyDisk accepts a broker that lost the disk it was to keep, so that an abort can end.
	AnyDisk bool `json:"anyDisk,omitempty"`
}

// RejoinResult is who came back.
type RejoinResult struct {
	ID int32 `json:"id"`
	// ScaledDown is true of a surge broker that was rebuilt while it was being removed, and so does not come back.
	ScaledDown bool `json:"scaledAway,omitempty"`
	// DiskLost says how a disk that was to be kept is known to be lost.
	DiskLost string `json:"diskLost,omitempty"`
}

// AwaitRejoin waits until the member's pod is live in the pinned cluster, and checks who came back.
func (a *Activities) AwaitRejoin(ctx context.Context, call Call, in Rejoin) (Outcome[RejoinResult], error) {
	return pollCluster(ctx, a, call, in.Member.Cluster, func(ctx context.Context, s session) (pollResult[RejoinResult], error) {
		member, err := a.withCurrentPod(ctx, in.Member)
		if err != nil {
			return failed[RejoinResult](err)
		}
		in.Member = member
		snapshot, found, err := s.observe(ctx, in.Member.Pod)
		if found != nil && in.Replaced {
			err = cmp.Or(a.deleteStuckPod(ctx, snapshot.Objects, in.Member), err)
		}
		if err != nil {
			return failed[RejoinResult](err)
		}
		if in.Replaced && in.Member.RebuildsBroker() && a.scalerOf(in.Member.Workload()).HasDropped(snapshot.Objects, in.Member) {
			return done(RejoinResult{ScaledDown: true})
		}
		status := membership.RejoinStatusOf(snapshot, found, in.Member, in.Replaced, in.Peers)
		if in.AnyDisk && len(status.Blockers) > 0 && status.Blockers[0].Reason == upgrade.ReasonDiskLost {
			return done(RejoinResult{DiskLost: status.Blockers[0].String()})
		}
		reason, waiting := a.awaitingJoin(in.Member.String(), status)
		if waiting && in.Replaced {
			reason.blockers = append(reason.blockers, antiaffinity.NoNodeBlockers(snapshot, in.Member)...)
		}
		if waiting && in.Member.VoterOnly { // only the cluster's own answer shows that its pod is a member
			reason.blockers = append(reason.blockers, health.DownNodeBlockers(snapshot, found)...)
		}
		if !waiting && !in.Member.VoterOnly { // it is to receive replicas, and a cordon outlasts the disk
			if reason, waiting, err = s.uncordonBrokers(ctx, status.ID); err != nil {
				return failed[RejoinResult](err)
			}
		}
		if !waiting && in.Replaced {
			err = a.protectBrokerNodes(ctx, call.Owner, in.Member.Cluster)
		}
		return pollResult[RejoinResult]{done: !waiting, value: RejoinResult{ID: status.ID}, waitReason: reason}, err
	})
}

// uncordonBrokers lifts the cordons that the emptying put on the given brokers, or with none, on all.
func (s session) uncordonBrokers(ctx context.Context, only ...int32) (reason waitReason, waiting bool, err error) {
	readiness, err := s.Uncordon(ctx, s.lock, only...)
	if err != nil || readiness.Pending == "" {
		return waitReason{}, false, err
	}
	return s.a.expecting(s.ref.String(), "%s", readiness.Pending), true, nil
}

func (a *Activities) awaitingJoin(subject string, status membership.JoinStatus) (reason waitReason, waiting bool) {
	switch {
	case len(status.Blockers) > 0:
		return waitReason{waitingFor: "the right broker to run in " + subject, blockers: status.Blockers}, true
	case status.Pending != "":
		return a.expecting(subject, "%s", status.Pending), true
	}
	return waitReason{}, false
}

// ReplaceVoter gives a rebuilt voter its seat again, where the quorum knows voters by their disks.
func (a *Activities) ReplaceVoter(ctx context.Context, call Call, member model.Member) (Outcome[Nothing], error) {
	return pollCluster(ctx, a, call, member.Cluster, func(ctx context.Context, s session) (pollResult[Nothing], error) {
		readiness, err := s.ReplaceVoter(ctx, *member.Voter)
		return a.readinessResult(member, readiness, err)
	})
}

// AwaitCatchUp waits until a restarted broker is in sync. Ready says only that it has started.
func (a *Activities) AwaitCatchUp(ctx context.Context, call Call, member model.Member) (Outcome[Nothing], error) {
	return pollCluster(ctx, a, call, member.Cluster, func(ctx context.Context, s session) (pollResult[Nothing], error) {
		readiness, err := s.CatchUp(ctx, member.ID)
		return a.readinessResult(member, readiness, err)
	})
}

// RestoreLeadership gives a broker its leadership back.
func (a *Activities) RestoreLeadership(ctx context.Context, call Call, member model.Member) (Outcome[Nothing], error) {
	return pollCluster(ctx, a, call, member.Cluster, func(ctx context.Context, s session) (pollResult[Nothing], error) {
		readiness, err := s.RestoreLeadership(ctx, member.ID, s.lock)
		return a.readinessResult(member, readiness, err)
	})
}

func (a *Activities) readinessResult(member model.Member, readiness system.Readiness, err error) (pollResult[Nothing], error) {
	if err != nil || readiness.Pending == "" {
		return doneUnless(err)
	}
	return waitFor[Nothing](a.expecting(member.String(), "%s", readiness.Pending))
}

// HealthCheck is a wait for clusters to stay healthy.
type HealthCheck struct {
	Clusters []model.ClusterRef `json:"clusters"`
	For      upgrade.Duration   `json:"for"`
	// Node is the one whose members must be back. The wave's other nodes may still be in work.
	Node string `json:"node,omitempty"`
}

// AwaitHealthy waits until the clusters have been seen healthy, without a break, for the given time.
func (a *Activities) AwaitHealthy(ctx context.Context, call Call, in HealthCheck) (Outcome[Nothing], error) {
	var healthySince time.Time
	others := slices.DeleteFunc(slices.Clone(call.WaveMembers), func(other model.WaveMember) bool { return other.Node == in.Node })
	return pollClusters(ctx, a, call, func(ctx context.Context, all *sessions) (pollResult[Nothing], error) {
		since := healthySince
		healthySince = time.Time{}
		var blockers []upgrade.Blocker
		for _, ref := range in.Clusters {
			err := all.with(ctx, ref, func(s session) error {
				snapshot, found, err := s.observe(ctx)
				if err == nil {
					found.ExpectDown(others)
					blockers = append(blockers, health.ClusterBlockers(snapshot, found)...)
				}
				return err
			})
			if err != nil {
				return doneUnless(err)
			}
		}
		if len(blockers) > 0 {
			return waitFor[Nothing](a.awaitingRecovery(blockers))
		}
		if healthySince = since; since.IsZero() {
			healthySince = a.Clock.Now()
		}
		settled := a.Clock.Since(healthySince) >= time.Duration(in.For)
		return pollResult[Nothing]{done: settled, waitReason: waitReason{waitingFor: fmt.Sprintf("the cluster to stay healthy for %s", in.For)}}, nil
	})
}

// awaitingRecovery is a wait for a cluster that is expected to be unhealthy for a while.
func (a *Activities) awaitingRecovery(blockers []upgrade.Blocker) waitReason {
	reason := a.blockedBy(blockers...)
	reason.gracePeriod = a.StallAfter
	return reason
}
