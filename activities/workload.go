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

// scalerOf finds the kind that changes a workload.
func (a *Activities) scalerOf(name model.WorkloadName) workload.Scaler {
	return workload.KindOf[workload.Scaler](a.Kube.Kinds(), name)
}

// awaitingWorkload is the hold-up for a wait that is not over.
func (a *Activities) awaitingWorkload(subject string, wait workload.Wait) waitReason {
	if len(wait.Blockers) > 0 {
		return a.blockedBy(wait.Blockers...)
	}
	reason := a.expecting(subject, "%s", wait.Pending)
	reason.blockers[0].Fix = cmp.Or(wait.Fix, reason.blockers[0].Fix)
	return reason
}

// workloadResult is done unless a workload has something left to wait for.
func (a *Activities) workloadResult(cluster model.ClusterRef, wait workload.Wait, err error) (pollResult[Nothing], error) {
	if err != nil || wait.Done() {
		return doneUnless(err)
	}
	return waitFor[Nothing](a.awaitingWorkload(cluster.String(), wait))
}

// withCurrentPod is the member under the name that its pod has now.
func (a *Activities) withCurrentPod(ctx context.Context, member model.Member) (model.Member, error) {
	if !member.GeneratedName {
		return member, nil
	}
	pods, err := a.Kube.Pods(ctx, member.Cluster.Namespace)
	return inventory.Objects{Pods: pods}.WithCurrentPod(member), err
}
