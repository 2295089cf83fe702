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

// sessions are the connections of one activity, which stay open between polls.
type sessions struct {
	a     *Activities
	owner Owner
	open  map[model.ClusterRef]system.Connection
	// used are all the clusters that the activity has used, even if their connections have been closed since.
	used []model.ClusterRef
}

// withSession checks that the upgrade still has the cluster's lock, and then calls use. An error closes the connection,
// so that the next poll connects again with the current pods and credentials.
func withSession[T any](ctx context.Context, all *sessions, ref model.ClusterRef, use func(session) (T, error)) (result T, err error) {
	lock, err := all.a.Kube.RequireLock(ctx, all.owner, ref)
	if err != nil {
		return result, err
	}
	all.used = lists.AppendNew(all.used, ref)
	if _, open := all.open[ref]; !open {
		cluster, err := all.a.Catalog.Connect(ctx, ref)
		if err != nil {
			return result, all.a.attributeToCluster(ref, err)
		}
		all.open[ref] = cluster
	}
	result, err = use(session{Connection: all.open[ref], a: all.a, ref: ref, lock: lock, owner: all.owner})
	if _, isWait := errors.AsType[waitError](err); err == nil || isWait {
		return result, err
	}
	all.open[ref].Close()
	delete(all.open, ref)
	return result, all.a.attributeToCluster(ref, err)
}

// pollClusters is like poll, but for a step that talks to any number of broker clusters.
func pollClusters[T any](ctx context.Context, a *Activities, call Call, once func(context.Context, *sessions) (T, error)) (Outcome[T], error) {
	all := &sessions{a: a, owner: call.Owner, open: map[model.ClusterRef]system.Connection{}}
	defer func() {
		for _, cluster := range all.open {
			cluster.Close()
		}
	}()
	return poll(ctx, a, call, func(ctx context.Context) (T, error) {
		value, err := once(ctx, all)
		wasBlocked := len(call.LastReport.Blockers) > 0
		if err == nil || !wasBlocked {
			return value, err
		}
		reason, fatal := a.waitReasonForError(err)
		if fatal != nil {
			return value, err
		}
		return value, all.addStrandedMembers(ctx, reason)
	})
}

// addStrandedMembers adds a blocker for each member that cannot get back to its disk. It is for a step that is already
// blocked, because such a member may be the real cause, whatever the step is waiting for.
func (s *sessions) addStrandedMembers(ctx context.Context, reason waitError) waitError {
	for _, ref := range s.used {
		snapshot, found, err := s.a.discover(ctx, ref)
		if err != nil {
			reason.pollFailed = true
			continue
		}
		for _, down := range health.StrandedMemberBlockers(snapshot, found) {
			if len(reason.blockers) > 0 && !slices.Contains(reason.blockers, down) {
				reason.blockers, reason.gracePeriod = append(slices.Clip(reason.blockers), down), 0
			}
		}
	}
	return reason
}

// pollCluster is like poll, but for a step that talks to one broker cluster.
func pollCluster[T any](
	ctx context.Context, a *Activities, call Call, ref model.ClusterRef, once func(context.Context, session) (T, error),
) (Outcome[T], error) {
	return pollClusters(ctx, a, call, func(ctx context.Context, all *sessions) (T, error) {
		return withSession(ctx, all, ref, func(s session) (T, error) { return once(ctx, s) })
	})
}

// pollUnderLock is like poll, but for a step that has no value, needs a cluster's lock, and does not talk to the cluster.
func (a *Activities) pollUnderLock(ctx context.Context, call Call, ref model.ClusterRef, once func(context.Context) error) (Outcome[Nothing], error) {
	return poll(ctx, a, call, func(ctx context.Context) (Nothing, error) {
		if _, err := a.Kube.RequireLock(ctx, call.Owner, ref); err != nil {
			return Nothing{}, err
		}
		return Nothing{}, once(ctx)
	})
}

// attributeToCluster describes an error as a blocker on the broker cluster, unless the error already names its source.
func (a *Activities) attributeToCluster(ref model.ClusterRef, err error) error {
	_, interference := errors.AsType[*kube.InterferenceError](err)
	_, fromKubernetes := errors.AsType[*apierrors.StatusError](err)
	_, described := errors.AsType[*blockerError](err)
	switch {
	case interference || fromKubernetes || described || errors.Is(err, errEnded):
		return err
	case errors.Is(err, system.ErrRecommissioned):
		return &blockerError{Blocker: upgrade.Blocker{
			Reason: upgrade.ReasonInterference, Subject: ref.String(), Message: err.Error(), Fix: "Decommission the broker again, or abort.",
		}}
	}
	return &blockerError{Blocker: observed.UnreachableBlocker(ref, a.Catalog.WrapRefusal(ref, err))}
}

// ObserveWithPods is like observe, but with the nodes' locks and stages. With it, a session implements safety.Cluster.
func (s session) ObserveWithPods(ctx context.Context) (observed.Snapshot, *observed.DiscoveredCluster, error) {
	snapshot, found, err := s.observe(ctx)
	addLocksAndStages(&snapshot, s.owner)
	return snapshot, found, err
}
