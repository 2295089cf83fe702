package activities

import (
	"cmp"
	"context"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/workload"
)

func (a *Activities) workloadAccess(owner Owner) workload.Access {
	return workload.Access{Kube: a.Kube, Owner: owner, DNS: a.DNS, IsBroker: a.Catalog.IsBroker}
}

// scalerOf returns the adapter that scales the named workload.
func (a *Activities) scalerOf(name model.WorkloadName) workload.Scaler {
	return workload.KindOf[workload.Scaler](a.Kube.Kinds(), name)
}

// growWorkload is like poll, but for a step that adds brokers or what they need. It needs the cluster's lock and an
// open gate.
func (a *Activities) growWorkload(
	ctx context.Context, call Call, cluster model.ClusterRef, grow func(context.Context) (workload.Wait, error),
) (Outcome[Nothing], error) {
	return pollUnderLock(ctx, a, call, cluster, func(ctx context.Context) (pollResult[Nothing], error) {
		if err := a.requireOpenGate(ctx, call.Gate); err != nil {
			return failed[Nothing](err)
		}
		wait, err := grow(ctx)
		return a.workloadResult(cluster, wait, err)
	})
}

// awaitingWorkload is the wait for a change that a workload has not finished.
func (a *Activities) awaitingWorkload(subject string, wait workload.Wait) waitReason {
	if len(wait.Blockers) > 0 {
		return a.blockedBy(wait.Blockers...)
	}
	reason := a.expecting(subject, "%s", wait.Pending)
	reason.blockers[0].Fix = cmp.Or(wait.Fix, reason.blockers[0].Fix)
	return reason
}

// workloadResult is done unless the workload reports something to wait for.
func (a *Activities) workloadResult(cluster model.ClusterRef, wait workload.Wait, err error) (pollResult[Nothing], error) {
	if err != nil || wait.Done() {
		return doneOrError(err)
	}
	return waitFor[Nothing](a.awaitingWorkload(cluster.String(), wait))
}

// withCurrentPod returns the member with the name that its pod has now, which can differ if pod names are generated.
func (a *Activities) withCurrentPod(ctx context.Context, member model.Member) (model.Member, error) {
	if !member.GeneratedName {
		return member, nil
	}
	pods, err := a.Kube.Pods(ctx, member.Cluster.Namespace)
	return inventory.Objects{Pods: pods}.WithCurrentPod(member), err
}
