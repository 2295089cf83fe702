package activities

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/decant/decant/internal/antiaffinity"
	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/upgrade"
)

// Rejoin is a member that is expected to rejoin its cluster.
type Rejoin struct {
	Member model.Member `json:"member"`
	// DiskDeleted is true if Decant deleted the member's disk, so that the member returns on an empty disk.
	DiskDeleted bool `json:"replaced"`
	// Peers are the other brokers. The member must not return with the id or the disk of any of them.
	Peers []model.Peer `json:"peers,omitempty"`
	// AcceptsLostDisk is true during an abort. If the member has lost a disk that it should have kept, the loss is then
	// reported in the result, and does not block.
	AcceptsLostDisk bool `json:"anyDisk,omitempty"`
}

// RejoinResult describes the member that has rejoined.
type RejoinResult struct {
	ID int32 `json:"id"`
	// ScaledDown is true if the member will not rejoin, because it is a surge broker that was already being scaled down
	// when it was rebuilt.
	ScaledDown bool `json:"scaledAway,omitempty"` // stored histories use this JSON name
	// DiskLost is the evidence that a disk which should have been kept is lost.
	DiskLost string `json:"diskLost,omitempty"`
	// NodeInOtherRack names the member's new node, if that node is outside the rack in which the member should run.
	NodeInOtherRack string `json:"nodeInOtherRack,omitempty"`
}

// AwaitRejoin waits until the member's pod is a live member of the same cluster as before, and checks the member's
// identity. It then lifts the broker's Kafka cordon.
func (a *Activities) AwaitRejoin(ctx context.Context, call Call, in Rejoin) (Outcome[RejoinResult], error) {
	return pollCluster(ctx, a, call, in.Member.Cluster, func(ctx context.Context, s session) (RejoinResult, error) {
		member, err := a.withCurrentPod(ctx, in.Member)
		if err != nil {
			return RejoinResult{}, err
		}
		in.Member = member
		snapshot, discovered, err := s.observe(ctx, member.Pod)
		if discovered != nil && in.DiskDeleted {
			_, deleteErr := a.deleteStuckPod(ctx, snapshot.Objects, member)
			err = cmp.Or(deleteErr, err)
		}
		if err != nil {
			return RejoinResult{}, err
		}
		if in.DiskDeleted && member.RebuildsBroker() && a.scalerOf(member.Workload()).HasDropped(snapshot.Objects, member) {
			return RejoinResult{ScaledDown: true}, nil
		}
		status := membership.RejoinStatusOf(snapshot, discovered, member, in.DiskDeleted, in.Peers)
		if in.AcceptsLostDisk && len(status.Blockers) > 0 && status.Blockers[0].Reason == upgrade.ReasonDiskLost {
			return RejoinResult{DiskLost: status.Blockers[0].String()}, nil
		}
		if reason, waiting := a.awaitingJoin(member.String(), status); waiting {
			if in.DiskDeleted {
				reason.blockers = append(reason.blockers, antiaffinity.NoNodeBlockers(snapshot, member)...)
			}
			if member.VoterOnly { // addStrandedMembers misses a voter's node, because it does not ask the cluster for its voters
				reason.blockers = append(reason.blockers, health.DownNodeBlockers(snapshot, discovered)...)
			}
			return RejoinResult{}, reason
		}
		if !member.VoterOnly { // a Kafka cordon outlasts the broker's disk, and would keep replicas from returning
			readiness, err := s.Uncordon(ctx, s.lock, status.ID)
			if err := a.requireReady(s.ref, readiness, err); err != nil {
				return RejoinResult{}, err
			}
		}
		result := RejoinResult{ID: status.ID}
		if !in.DiskDeleted {
			return result, nil
		}
		if pod := snapshot.PodOf(member); pod != nil {
			if node := snapshot.Node(pod.Spec.NodeName); node != nil && !member.InRack(node) {
				result.NodeInOtherRack = node.Name
			}
		}
		return result, a.protectBrokerNodes(ctx, call.Owner, member.Cluster)
	})
}

// awaitingJoin returns the wait for a pod to join its cluster. waiting is false if the pod has joined.
func (a *Activities) awaitingJoin(subject string, status membership.JoinStatus) (reason waitError, waiting bool) {
	switch {
	case len(status.Blockers) > 0:
		return waitError{waitingFor: "the right broker to run in " + subject, blockers: status.Blockers}, true
	case status.Pending != "":
		return a.expecting(subject, "%s", status.Pending), true
	}
	return waitError{}, false
}

// ReplaceVoter makes the quorum accept a voter's new, empty disk in place of its deleted disk. That is needed in a
// quorum that identifies voters by their disks.
func (a *Activities) ReplaceVoter(ctx context.Context, call Call, member model.Member) (Outcome[Nothing], error) {
	return pollCluster(ctx, a, call, member.Cluster, func(ctx context.Context, s session) (Nothing, error) {
		readiness, err := s.ReplaceVoter(ctx, *member.Voter)
		return Nothing{}, a.requireReady(member, readiness, err)
	})
}

// AwaitCatchUp waits until a restarted broker is in sync. A Ready pod shows only that the broker has started.
func (a *Activities) AwaitCatchUp(ctx context.Context, call Call, member model.Member) (Outcome[Nothing], error) {
	return pollCluster(ctx, a, call, member.Cluster, func(ctx context.Context, s session) (Nothing, error) {
		readiness, err := s.CatchUp(ctx, member.ID)
		return Nothing{}, a.requireReady(member, readiness, err)
	})
}

// RestoreLeadership lets a broker lead partitions again, after its leadership was moved away for a stop.
func (a *Activities) RestoreLeadership(ctx context.Context, call Call, member model.Member) (Outcome[Nothing], error) {
	return pollCluster(ctx, a, call, member.Cluster, func(ctx context.Context, s session) (Nothing, error) {
		readiness, err := s.RestoreLeadership(ctx, member.ID, s.lock)
		return Nothing{}, a.requireReady(member, readiness, err)
	})
}

// requireReady returns err if it is set. Otherwise it returns a wait if readiness has something pending, and nil if
// not.
func (a *Activities) requireReady(subject fmt.Stringer, readiness system.Readiness, err error) error {
	if err != nil || readiness.Pending == "" {
		return err
	}
	return a.expecting(subject.String(), "%s", readiness.Pending)
}

// HealthCheck is the input of AwaitHealthy: the clusters, and for how long they must stay healthy.
type HealthCheck struct {
	Clusters   []model.ClusterRef `json:"clusters"`
	HealthyFor upgrade.Duration   `json:"for"`
	// Node is the node whose members must be back. The members on the wave's other nodes may still be down.
	Node string `json:"node,omitempty"`
}

// AwaitHealthy waits until the clusters have been seen healthy, without a break, for the given time.
func (a *Activities) AwaitHealthy(ctx context.Context, call Call, in HealthCheck) (Outcome[Nothing], error) {
	var healthySince time.Time
	others := lists.Filter(call.WaveMembers, func(other model.WaveMember) bool { return other.Node != in.Node })
	return pollClusters(ctx, a, call, func(ctx context.Context, conns *connections) (Nothing, error) {
		since := healthySince
		healthySince = time.Time{} // stays zero if this poll finds an error or a blocker, so that the healthy period starts again
		var blockers []upgrade.Blocker
		for _, ref := range in.Clusters {
			problems, err := withSession(ctx, conns, ref, func(s session) ([]upgrade.Blocker, error) {
				snapshot, discovered, err := s.observe(ctx)
				if err != nil {
					return nil, err
				}
				discovered.ExpectDown(others)
				return health.ClusterBlockers(snapshot, discovered), nil
			})
			if err != nil {
				return Nothing{}, err
			}
			blockers = append(blockers, problems...)
		}
		if len(blockers) > 0 {
			return Nothing{}, a.awaitingRecovery(blockers)
		}
		healthySince = cmp.Or(since, a.Clock.Now())
		if a.Clock.Since(healthySince) < time.Duration(in.HealthyFor) {
			return Nothing{}, waitFor("the cluster to stay healthy for %s", in.HealthyFor)
		}
		return Nothing{}, nil
	})
}

// awaitingRecovery returns the wait for a cluster that is expected to be unhealthy for a while. Its blockers are
// reported only after StallAfter.
func (a *Activities) awaitingRecovery(blockers []upgrade.Blocker) waitError {
	reason := a.blockedBy(blockers...)
	reason.gracePeriod = a.StallAfter
	return reason
}
