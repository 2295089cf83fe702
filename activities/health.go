package activities

import (
	"context"
	"fmt"
	"time"

	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/upgrade"
)

// Return is a broker that is expected back.
type Return struct {
	Member plan.Member `json:"member"`
	// Replaced is true if its disk was deleted.
	Replaced bool        `json:"replaced"`
	Peers    []plan.Peer `json:"peers,omitempty"`
}

// AwaitReturn waits until the broker's pod is a live member of the pinned cluster, and checks who came back. Its value is that broker's id.
func (a *Activities) AwaitReturn(ctx context.Context, call Call, in Return) (Outcome[int32], error) {
	return untilOn(ctx, a, call, in.Member.Cluster, func(ctx context.Context, s session) (finding[int32], error) {
		snapshot, found, err := s.survey(ctx, in.Member.Pod)
		if err == nil && in.Replaced {
			err = a.unstick(ctx, snapshot.Objects, in.Member)
		}
		if err != nil {
			return failed[int32](err)
		}
		arrival := snapshot.ReturnOf(found, in.Member, in.Replaced, in.Peers)
		by, waiting := a.awaitArrival(in.Member.String(), arrival)
		return finding[int32]{done: !waiting, value: arrival.ID, holdUp: by}, nil
	})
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

// Settling is a wait for a cluster to stay healthy.
type Settling struct {
	Cluster plan.ClusterRef  `json:"cluster"`
	For     upgrade.Duration `json:"for"`
}

// AwaitHealthy waits until the cluster has been seen healthy, without a break, for the given time.
func (a *Activities) AwaitHealthy(ctx context.Context, call Call, in Settling) (Outcome[Nothing], error) {
	var healthySince time.Time
	return untilOn(ctx, a, call, in.Cluster, func(ctx context.Context, s session) (finding[Nothing], error) {
		since := healthySince
		healthySince = time.Time{}
		snapshot, found, err := s.survey(ctx)
		if err != nil {
			return doneUnless(err)
		}
		if blockers := snapshot.Health(found); len(blockers) > 0 {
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
