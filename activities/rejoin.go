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

// Rejoin is a member that is expected to rejoin its cluster.
type Rejoin struct {
	Member model.Member `json:"member"`
	// Replaced is true if the member's disk was deleted.
	Replaced bool         `json:"replaced"`
	Peers    []model.Peer `json:"peers,omitempty"`
	// AnyDisk accepts a broker that has lost the disk that it should have kept, so that an abort can finish.
	AnyDisk bool `json:"anyDisk,omitempty"`
}

// RejoinResult describes the member that has rejoined.
type RejoinResult struct {
	ID int32 `json:"id"`
	// ScaledDown is true of a surge broker that was rebuilt while it was being removed, and so does not rejoin.
	ScaledDown bool `json:"scaledAway,omitempty"`
	// DiskLost is the evidence that a disk which should have been kept is lost.
	DiskLost string `json:"diskLost,omitempty"`
}

// AwaitRejoin waits until the member's pod is a live member of the recorded cluster, and checks its identity.
func (a *Activities) AwaitRejoin(ctx context.Context, call Call, in Rejoin) (Outcome[RejoinResult], error) {
	return pollCluster(ctx, a, call, in.Member.Cluster, func(ctx context.Context, s session) (pollResult[RejoinResult], error) {
		member, err := a.withCurrentPod(ctx, in.Member)
		if err != nil {
			return failed[RejoinResult](err)
		}
		in.Member = member
		snapshot, found, err := s.observe(ctx, member.Pod)
		if found != nil && in.Replaced {
			_, deleteErr := a.deleteStuckPod(ctx, snapshot.Objects, member)
			err = cmp.Or(deleteErr, err)
		}
		if err != nil {
			return failed[RejoinResult](err)
		}
		if in.Replaced && member.RebuildsBroker() && a.scalerOf(member.Workload()).HasDropped(snapshot.Objects, member) {
			return done(RejoinResult{ScaledDown: true})
		}
		status := membership.RejoinStatusOf(snapshot, found, member, in.Replaced, in.Peers)
		if in.AnyDisk && len(status.Blockers) > 0 && status.Blockers[0].Reason == upgrade.ReasonDiskLost {
			return done(RejoinResult{DiskLost: status.Blockers[0].String()})
		}
		if reason, waiting := a.awaitingJoin(member.String(), status); waiting {
			if in.Replaced {
				reason.blockers = append(reason.blockers, antiaffinity.NoNodeBlockers(snapshot, member)...)
			}
			if member.VoterOnly { // only the cluster's own answer shows that a voter's pod is a member
				reason.blockers = append(reason.blockers, health.DownNodeBlockers(snapshot, found)...)
			}
			return waitFor[RejoinResult](reason)
		}
		if !member.VoterOnly { // the broker must be able to receive replicas, and its cordon outlasts its disk
			if reason, waiting, err := s.uncordonBrokers(ctx, status.ID); err != nil || waiting {
				return waitOrError[RejoinResult](reason, err)
			}
		}
		if in.Replaced {
			err = a.protectBrokerNodes(ctx, call.Owner, member.Cluster)
		}
		return valueOrError(RejoinResult{ID: status.ID}, err)
	})
}

// uncordonBrokers lets the given brokers receive replicas again after a decommission. With no ids, it covers all
// brokers.
func (s session) uncordonBrokers(ctx context.Context, only ...int32) (reason waitReason, waiting bool, err error) {
	readiness, err := s.Uncordon(ctx, s.lock, only...)
	if err != nil || readiness.Pending == "" {
		return waitReason{}, false, err
	}
	return s.a.expecting(s.ref.String(), "%s", readiness.Pending), true, nil
}

// awaitingJoin is the wait for a pod to join its cluster. waiting is false if the pod has joined.
func (a *Activities) awaitingJoin(subject string, status membership.JoinStatus) (reason waitReason, waiting bool) {
	switch {
	case len(status.Blockers) > 0:
		return waitReason{waitingFor: "the right broker to run in " + subject, blockers: status.Blockers}, true
	case status.Pending != "":
		return a.expecting(subject, "%s", status.Pending), true
	}
	return waitReason{}, false
}

// ReplaceVoter makes a rebuilt voter part of the quorum again, in a quorum that identifies voters by their disks.
func (a *Activities) ReplaceVoter(ctx context.Context, call Call, member model.Member) (Outcome[Nothing], error) {
	return pollCluster(ctx, a, call, member.Cluster, func(ctx context.Context, s session) (pollResult[Nothing], error) {
		readiness, err := s.ReplaceVoter(ctx, *member.Voter)
		return a.readinessResult(member, readiness, err)
	})
}

// AwaitCatchUp waits until a restarted broker is in sync. A Ready pod shows only that the broker has started.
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

// readinessResult is done unless the member's cluster reports something to wait for.
func (a *Activities) readinessResult(member model.Member, readiness system.Readiness, err error) (pollResult[Nothing], error) {
	if err != nil || readiness.Pending == "" {
		return doneOrError(err)
	}
	return waitFor[Nothing](a.expecting(member.String(), "%s", readiness.Pending))
}

// HealthCheck is a wait for clusters to stay healthy.
type HealthCheck struct {
	Clusters []model.ClusterRef `json:"clusters"`
	For      upgrade.Duration   `json:"for"`
	// Node is the node whose members must be back. The members on the wave's other nodes may still be down.
	Node string `json:"node,omitempty"`
}

// AwaitHealthy waits until the clusters have been seen healthy, without a break, for the given time.
func (a *Activities) AwaitHealthy(ctx context.Context, call Call, in HealthCheck) (Outcome[Nothing], error) {
	var healthySince time.Time
	others := slices.DeleteFunc(slices.Clone(call.WaveMembers), func(other model.WaveMember) bool { return other.Node == in.Node })
	return pollClusters(ctx, a, call, func(ctx context.Context, all *sessions) (pollResult[Nothing], error) {
		since := healthySince
		healthySince = time.Time{} // any error or blocker restarts the count
		var blockers []upgrade.Blocker
		for _, ref := range in.Clusters {
			problems, err := withSession(ctx, all, ref, func(s session) ([]upgrade.Blocker, error) {
				snapshot, found, err := s.observe(ctx)
				if err != nil {
					return nil, err
				}
				found.ExpectDown(others)
				return health.ClusterBlockers(snapshot, found), nil
			})
			if err != nil {
				return failed[Nothing](err)
			}
			blockers = append(blockers, problems...)
		}
		if len(blockers) > 0 {
			return waitFor[Nothing](a.awaitingRecovery(blockers))
		}
		healthySince = since
		if healthySince.IsZero() {
			healthySince = a.Clock.Now()
		}
		settled := a.Clock.Since(healthySince) >= time.Duration(in.For)
		return pollResult[Nothing]{done: settled, waitReason: waitReason{waitingFor: fmt.Sprintf("the cluster to stay healthy for %s", in.For)}}, nil
	})
}

// awaitingRecovery is the wait for a cluster that is expected to be unhealthy for a while.
func (a *Activities) awaitingRecovery(blockers []upgrade.Blocker) waitReason {
	reason := a.blockedBy(blockers...)
	reason.gracePeriod = a.StallAfter
	return reason
}
