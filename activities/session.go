package activities

import (
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/upgrade"
)

// session is one poll's access to a broker cluster that the upgrade has locked.
type session struct {
	system.Connection
	a     *Activities
	ref   model.ClusterRef
	lock  *kube.Lock
	owner Owner
}

// connections are one activity's connections to broker clusters, which stay open between polls.
type connections struct {
	a     *Activities
	owner Owner
	open  map[model.ClusterRef]system.Connection
	// used are all the clusters that the activity has used, even if their connections have been closed since.
	used []model.ClusterRef
}

// withSession checks that the upgrade still has the cluster's lock, and then calls use. An error closes the connection,
// so that the next poll connects again with the current pods and credentials.
func withSession[T any](ctx context.Context, conns *connections, ref model.ClusterRef, use func(session) (T, error)) (result T, err error) {
	lock, err := conns.a.Kube.RequireLock(ctx, conns.owner, ref)
	if err != nil {
		return result, err
	}
	conns.used = lists.AppendNew(conns.used, ref)
	if _, isOpen := conns.open[ref]; !isOpen {
		conn, err := conns.a.Catalog.Connect(ctx, ref)
		if err != nil {
			return result, conns.a.attributeToCluster(ref, err)
		}
		conns.open[ref] = conn
	}
	result, err = use(session{Connection: conns.open[ref], a: conns.a, ref: ref, lock: lock, owner: conns.owner})
	if _, isWait := errors.AsType[waitError](err); err == nil || isWait {
		return result, err
	}
	conns.open[ref].Close()
	delete(conns.open, ref)
	return result, conns.a.attributeToCluster(ref, err)
}

// pollClusters is like poll, but for a step that talks to any number of broker clusters.
func pollClusters[T any](ctx context.Context, a *Activities, call Call, onePoll func(context.Context, *connections) (T, error)) (Outcome[T], error) {
	conns := &connections{a: a, owner: call.Owner, open: map[model.ClusterRef]system.Connection{}}
	defer func() {
		for _, conn := range conns.open {
			conn.Close()
		}
	}()
	return poll(ctx, a, call, func(ctx context.Context) (T, error) {
		value, err := onePoll(ctx, conns)
		wasBlocked := len(call.LastReport.Blockers) > 0
		if err == nil || !wasBlocked {
			return value, err
		}
		reason, fatal := a.errorAsWait(err)
		if fatal != nil {
			return value, err
		}
		return value, conns.addStrandedMembers(ctx, reason)
	})
}

// addStrandedMembers adds a blocker for each member that cannot get back to its disk, for example because its node is
// down. It is called for a step that is already blocked, because such a member may be the real cause, whatever the step
// is waiting for.
func (conns *connections) addStrandedMembers(ctx context.Context, reason waitError) waitError {
	for _, ref := range conns.used {
		snapshot, discovered, err := conns.a.discover(ctx, ref)
		if err != nil {
			reason.pollFailed = true
			continue
		}
		for _, stranded := range health.StrandedMemberBlockers(snapshot, discovered) {
			if len(reason.blockers) > 0 && !slices.Contains(reason.blockers, stranded) {
				reason.blockers, reason.gracePeriod = append(slices.Clip(reason.blockers), stranded), 0
			}
		}
	}
	return reason
}

// pollCluster is like poll, but for a step that talks to one broker cluster.
func pollCluster[T any](
	ctx context.Context, a *Activities, call Call, ref model.ClusterRef, onePoll func(context.Context, session) (T, error),
) (Outcome[T], error) {
	return pollClusters(ctx, a, call, func(ctx context.Context, conns *connections) (T, error) {
		return withSession(ctx, conns, ref, func(s session) (T, error) { return onePoll(ctx, s) })
	})
}

// pollUnderLock is like poll, but each poll first checks that the upgrade still has the cluster's lock. It is for a
// step that has no result, and does not connect to the brokers.
func (a *Activities) pollUnderLock(ctx context.Context, call Call, ref model.ClusterRef, do func(context.Context) error) (Outcome[Nothing], error) {
	return poll(ctx, a, call, func(ctx context.Context) (Nothing, error) {
		if _, err := a.Kube.RequireLock(ctx, call.Owner, ref); err != nil {
			return Nothing{}, err
		}
		return Nothing{}, do(ctx)
	})
}

// attributeToCluster turns an error into a blocker whose subject is the broker cluster. It leaves the error unchanged
// if the error's type shows another source, such as Kubernetes.
func (a *Activities) attributeToCluster(ref model.ClusterRef, err error) error {
	_, isInterference := errors.AsType[*kube.InterferenceError](err)
	_, isFromKubernetes := errors.AsType[*apierrors.StatusError](err)
	_, isBlocker := errors.AsType[*blockerError](err)
	switch {
	case isInterference || isFromKubernetes || isBlocker || errors.Is(err, errEnded):
		return err
	case errors.Is(err, system.ErrRecommissioned):
		return &blockerError{Blocker: upgrade.Blocker{
			Reason: upgrade.ReasonInterference, Subject: ref.String(), Message: err.Error(), Fix: "Decommission the broker again, or abort.",
		}}
	}
	return &blockerError{Blocker: observed.UnreachableBlocker(ref, a.Catalog.WrapRefusal(ref, err))}
}

// ObserveWithPods is like observe, but also adds the nodes' locks and stages to the snapshot. It exists so that a
// session implements safety.Cluster.
func (s session) ObserveWithPods(ctx context.Context) (observed.Snapshot, *observed.DiscoveredCluster, error) {
	snapshot, discovered, err := s.observe(ctx)
	addLocksAndStages(&snapshot, s.owner)
	return snapshot, discovered, err
}
