package activities

import (
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/upgrade"
)

// session is one look's access to a broker cluster that the upgrade holds.
type session struct {
	system.Connection
	a     *Activities
	ref   model.ClusterRef
	lock  *kube.Lock
	owner Owner
}

// sessions are the connections of one activity, which last from look to look.
type sessions struct {
	a     *Activities
	owner Owner
	open  map[model.ClusterRef]system.Connection
	// used are all the clusters that it has had to do with.
	used []model.ClusterRef
}

// with gives access to a cluster, once it has checked the lock. After an error
// the connection is made anew, with the pods and credentials of that time.
func (s *sessions) with(ctx context.Context, ref model.ClusterRef, use func(session) error) error {
	lock, err := s.a.Kube.RequireLock(ctx, s.owner, ref)
	if err != nil {
		return err
	}
	if !slices.Contains(s.used, ref) {
		s.used = append(s.used, ref)
	}
	if _, open := s.open[ref]; !open {
		cluster, err := s.a.Catalog.Connect(ctx, ref)
		if err != nil {
			return s.a.attributeToCluster(ref, err)
		}
		s.open[ref] = cluster
	}
	if err = use(session{Connection: s.open[ref], a: s.a, ref: ref, lock: lock, owner: s.owner}); err == nil {
		return nil
	}
	if _, closed := errors.AsType[*waitError](err); closed {
		return err
	}
	s.open[ref].Close()
	delete(s.open, ref)
	return s.a.attributeToCluster(ref, err)
}

// pollClusters is until for a step that concerns any number of clusters.
func pollClusters[T any](ctx context.Context, a *Activities, call Call, once func(context.Context, *sessions) (pollResult[T], error)) (Outcome[T], error) {
	s := &sessions{a: a, owner: call.Owner, open: map[model.ClusterRef]system.Connection{}}
	defer func() {
		for _, cluster := range s.open {
			cluster.Close()
		}
	}()
	return poll(ctx, a, call, func(ctx context.Context) (pollResult[T], error) {
		found, err := once(ctx, s)
		if len(call.LastReport.Blockers) == 0 || found.done && err == nil {
			return found, err
		}
		if err != nil {
			reason, fatal := a.waitReasonForError(err)
			if found.waitReason = reason; fatal != nil {
				return failed[T](err)
			}
		}
		return waitFor[T](s.addStrandedMembers(ctx, found.waitReason))
	})
}

// addStrandedMembers is for a step that is blocked already. Whatever it waits for, a member that cannot get back to its disk may be the cause.
func (s *sessions) addStrandedMembers(ctx context.Context, reason waitReason) waitReason {
	for _, ref := range s.used {
		snapshot, found, err := session{a: s.a, ref: ref}.discover(ctx)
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

// pollCluster is until for a step on one cluster.
func pollCluster[T any](ctx context.Context, a *Activities, call Call, ref model.ClusterRef, once func(context.Context, session) (pollResult[T], error)) (Outcome[T], error) {
	return pollClusters(ctx, a, call, func(ctx context.Context, all *sessions) (found pollResult[T], err error) {
		err = all.with(ctx, ref, func(s session) (err error) {
			found, err = once(ctx, s)
			return err
		})
		return found, err
	})
}

// pollUnderLock is until for a step that needs a cluster's lock and nothing of the cluster itself.
func pollUnderLock[T any](ctx context.Context, a *Activities, call Call, ref model.ClusterRef, once pollFunc[T]) (Outcome[T], error) {
	return poll(ctx, a, call, func(ctx context.Context) (pollResult[T], error) {
		if _, err := a.Kube.RequireLock(ctx, call.Owner, ref); err != nil {
			return failed[T](err)
		}
		return once(ctx)
	})
}

// attributeToCluster lays an error at the broker cluster's door, unless it is Kubernetes' or a person's doing.
func (a *Activities) attributeToCluster(ref model.ClusterRef, err error) error {
	_, interference := errors.AsType[*kube.InterferenceError](err)
	_, fromKubernetes := errors.AsType[*apierrors.StatusError](err)
	_, described := errors.AsType[*blockerError](err)
	switch {
	case interference || fromKubernetes || described || errors.Is(err, errEnded):
		return err
	case errors.Is(err, system.ErrRecommissioned):
		return &blockerError{Blocker: upgrade.Blocker{Reason: upgrade.ReasonInterference, Subject: ref.String(), Message: err.Error(), Fix: "Decommission it again, or abort."}}
	}
	return &blockerError{Blocker: observed.UnreachableBlocker(ref, a.Catalog.WrapRefusal(ref, err))}
}
