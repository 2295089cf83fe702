package activities

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/quorum"
	"github.com/decant/decant/upgrade"
)

// Return is a broker that is expected back.
type Return struct {
	Member plan.Member `json:"member"`
	// Replaced is true if its disk was deleted.
	Replaced bool        `json:"replaced"`
	Peers    []plan.Peer `json:"peers,omitempty"`
	// AnyDisk accepts a broker that lost the disk it was to keep, so that an abort can end.
	AnyDisk bool `json:"anyDisk,omitempty"`
}

// Returned is who came back.
type Returned struct {
	ID int32 `json:"id"`
	// ScaledAway is true of a surge broker that was rebuilt while it was being removed, and so does not come back.
	ScaledAway bool `json:"scaledAway,omitempty"`
	// DiskLost says how a disk that was to be kept is known to be lost.
	DiskLost string `json:"diskLost,omitempty"`
}

// AwaitReturn waits until the member's pod is live in the pinned cluster, and checks who came back.
func (a *Activities) AwaitReturn(ctx context.Context, call Call, in Return) (Outcome[Returned], error) {
	return untilOn(ctx, a, call, in.Member.Cluster, func(ctx context.Context, s session) (finding[Returned], error) {
		member, err := a.current(ctx, in.Member)
		if err != nil {
			return failed[Returned](err)
		}
		in.Member = member
		snapshot, found, err := s.survey(ctx, in.Member.Pod)
		if found != nil && in.Replaced {
			err = cmp.Or(a.unstick(ctx, call, snapshot.Objects, in.Member), err)
		}
		if err != nil {
			return failed[Returned](err)
		}
		if in.Replaced && in.Member.Refills() && snapshot.NoLongerWants(in.Member) {
			return done(Returned{ScaledAway: true})
		}
		arrival := snapshot.ReturnOf(found, in.Member, in.Replaced, in.Peers)
		if in.AnyDisk && len(arrival.Wrong) > 0 && arrival.Wrong[0].Reason == upgrade.ReasonDiskLost {
			return done(Returned{DiskLost: arrival.Wrong[0].String()})
		}
		by, waiting := a.awaitArrival(in.Member.String(), arrival)
		if waiting && in.Replaced {
			by.blockers = append(by.blockers, snapshot.LacksNode(in.Member)...)
		}
		if waiting && in.Member.NoBroker { // only the cluster's own answer shows that its pod is a member
			by.blockers = append(by.blockers, snapshot.DownHosts(found)...)
		}
		if !waiting && !in.Member.NoBroker { // it is to receive replicas, and a cordon outlasts the disk
			if by, waiting, err = s.uncordon(ctx, arrival.ID); err != nil {
				return failed[Returned](err)
			}
		}
		if !waiting && in.Replaced {
			err = a.shieldHosts(ctx, call.Owner, in.Member.Cluster)
		}
		return finding[Returned]{done: !waiting, value: Returned{ID: arrival.ID}, holdUp: by}, err
	})
}

// uncordon lifts the cordons that the emptying put on the given brokers, or with none, on all.
func (s session) uncordon(ctx context.Context, only ...int32) (by holdUp, waiting bool, err error) {
	readiness, err := quorum.Uncordon(ctx, s.Cluster, s.lock, only...)
	if err != nil || readiness.Pending == "" {
		return holdUp{}, false, err
	}
	return s.a.expecting(s.ref.String(), "%s", readiness.Pending), true, nil
}

func (a *Activities) awaitArrival(subject string, arrival plan.Arrival) (by holdUp, waiting bool) {
	switch {
	case len(arrival.Wrong) > 0:
		return holdUp{waitingFor: "the right broker to run in " + subject, blockers: arrival.Wrong}, true
	case arrival.Pending != "":
		return a.expecting(subject, "%s", arrival.Pending), true
	}
	return holdUp{}, false
}

// Reseat gives a rebuilt voter its seat again, where the quorum knows voters by their disks.
func (a *Activities) Reseat(ctx context.Context, call Call, member plan.Member) (Outcome[Nothing], error) {
	return untilOn(ctx, a, call, member.Cluster, func(ctx context.Context, s session) (finding[Nothing], error) {
		readiness, err := s.Reseat(ctx, *member.Voter)
		return a.onceReady(member, readiness, err)
	})
}

// AwaitCatchUp waits until a restarted broker is in sync. Ready says only that it has started.
func (a *Activities) AwaitCatchUp(ctx context.Context, call Call, member plan.Member) (Outcome[Nothing], error) {
	return untilOn(ctx, a, call, member.Cluster, func(ctx context.Context, s session) (finding[Nothing], error) {
		readiness, err := s.CatchUp(ctx, member.ID)
		return a.onceReady(member, readiness, err)
	})
}

// StepUp gives a broker its leadership back.
func (a *Activities) StepUp(ctx context.Context, call Call, member plan.Member) (Outcome[Nothing], error) {
	return untilOn(ctx, a, call, member.Cluster, func(ctx context.Context, s session) (finding[Nothing], error) {
		readiness, err := s.StepUp(ctx, member.ID, s.lock)
		return a.onceReady(member, readiness, err)
	})
}

func (a *Activities) onceReady(member plan.Member, readiness quorum.Readiness, err error) (finding[Nothing], error) {
	if err != nil || readiness.Pending == "" {
		return doneUnless(err)
	}
	return held[Nothing](a.expecting(member.String(), "%s", readiness.Pending))
}

// Settling is a wait for clusters to stay healthy.
type Settling struct {
	Clusters []plan.ClusterRef `json:"clusters"`
	For      upgrade.Duration  `json:"for"`
	// Node is the one whose members must be back. The wave's other nodes may still be in work.
	Node string `json:"node,omitempty"`
}

// AwaitHealthy waits until the clusters have been seen healthy, without a break, for the given time.
func (a *Activities) AwaitHealthy(ctx context.Context, call Call, in Settling) (Outcome[Nothing], error) {
	var healthySince time.Time
	others := slices.DeleteFunc(slices.Clone(call.Mates), func(mate plan.Mate) bool { return mate.Node == in.Node })
	return untilOnSeveral(ctx, a, call, func(ctx context.Context, all *sessions) (finding[Nothing], error) {
		since := healthySince
		healthySince = time.Time{}
		var blockers []upgrade.Blocker
		for _, ref := range in.Clusters {
			err := all.with(ctx, ref, func(s session) error {
				snapshot, found, err := s.survey(ctx)
				if err == nil {
					found.Excuse(others)
					blockers = append(blockers, snapshot.Health(found)...)
				}
				return err
			})
			if err != nil {
				return doneUnless(err)
			}
		}
		if len(blockers) > 0 {
			return held[Nothing](a.recovering(blockers))
		}
		if healthySince = since; since.IsZero() {
			healthySince = a.Clock.Now()
		}
		settled := a.Clock.Since(healthySince) >= time.Duration(in.For)
		return finding[Nothing]{done: settled, holdUp: holdUp{waitingFor: fmt.Sprintf("the cluster to stay healthy for %s", in.For)}}, nil
	})
}

// recovering is a wait for a cluster that is expected to be unhealthy for a while.
func (a *Activities) recovering(blockers []upgrade.Blocker) holdUp {
	by := a.blockedBy(blockers...)
	by.patience = a.StallAfter
	return by
}
