package activities

import (
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/quorum"
	"github.com/decant/decant/upgrade"
)

// session is one look's access to a broker cluster that the upgrade holds.
type session struct {
	quorum.Cluster
	a    *Activities
	ref  plan.ClusterRef
	lock *kube.Lock
}

// untilOn is until for a step on a broker cluster. Each look first checks the lock.
// After an error the connection is made anew, with the pods and credentials of that time.
func untilOn[T any](ctx context.Context, a *Activities, call Call, ref plan.ClusterRef, once func(context.Context, session) (finding[T], error)) (Outcome[T], error) {
	var cluster quorum.Cluster
	disconnect := func() {
		if cluster != nil {
			cluster.Close()
			cluster = nil
		}
	}
	defer disconnect()
	return until(ctx, a, call, func(ctx context.Context) (found finding[T], err error) {
		lock, err := a.Kube.HeldLock(ctx, call.Owner, ref)
		if err != nil {
			return failed[T](err)
		}
		if cluster == nil {
			cluster, err = a.Catalog.Connect(ctx, ref)
		}
		if err == nil {
			found, err = once(ctx, session{Cluster: cluster, a: a, ref: ref, lock: lock})
		}
		if err != nil {
			disconnect()
			err = blame(ref, err)
		}
		return found, err
	})
}

// blame lays an error at the broker cluster's door, unless it is Kubernetes' or a person's doing.
func blame(ref plan.ClusterRef, err error) error {
	_, meddling := errors.AsType[*kube.InterferenceError](err)
	_, fromKubernetes := errors.AsType[*apierrors.StatusError](err)
	switch {
	case meddling || fromKubernetes:
		return err
	case errors.Is(err, quorum.ErrRecalled):
		return &blockerError{Blocker: upgrade.Blocker{Reason: upgrade.ReasonInterference, Subject: ref.String(), Message: err.Error(), Fix: "Decommission it again, or abort."}}
	}
	return &blockerError{Blocker: plan.Unreachable(ref, err)}
}

// objects reads Kubernetes, with the worker's view of storage classes.
func (a *Activities) objects(ctx context.Context, scope kube.Scope) (plan.Objects, error) {
	objects, err := a.Kube.Read(ctx, scope)
	objects.ClassKinds = a.ClassKinds
	return objects, err
}

// snapshot reads Kubernetes and finds the broker clusters in it, without asking them anything.
func (a *Activities) snapshot(ctx context.Context, scope kube.Scope) (plan.Snapshot, error) {
	objects, err := a.objects(ctx, scope)
	return plan.Snapshot{Objects: objects, Clusters: a.Catalog.Find(objects.Pods), MinFreePercent: a.MinFreePercent}, err
}

// survey reads the cluster, its namespace, and who the named pods are.
func (s session) survey(ctx context.Context, pods ...string) (plan.Snapshot, *plan.Found, error) {
	snapshot, err := s.a.snapshot(ctx, kube.Scope{Namespace: s.ref.Namespace})
	if err != nil {
		return snapshot, nil, err
	}
	found := &plan.Found{}
	if i := slices.IndexFunc(snapshot.Clusters, func(f *plan.Found) bool { return f.Ref.Is(s.ref) }); i >= 0 {
		found = snapshot.Clusters[i]
	}
	found.Ref = s.ref
	ask(ctx, s.Cluster, found, snapshot.Objects, pods)
	return snapshot, found, found.Err
}

// ask fills in what a cluster and the named pods say of themselves.
func ask(ctx context.Context, cluster quorum.Cluster, found *plan.Found, objects plan.Objects, pods []string) {
	if found.State, found.Err = cluster.Observe(ctx); found.Err != nil {
		return
	}
	found.Answers = map[string]plan.Answer{}
	for _, name := range pods {
		if pod := objects.Pod(found.Ref.Namespace, name); pod != nil && quorum.Running(pod) {
			identity, err := cluster.Identify(ctx, pod)
			found.Answers[name] = plan.Answer{Identity: identity, Err: err}
		}
	}
}
