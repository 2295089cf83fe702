package activities

import (
	"cmp"
	"context"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/workload"
)

func (a *Activities) access(owner Owner) workload.Access {
	return workload.Access{Kube: a.Kube, Owner: owner, DNS: a.DNS, IsBroker: a.Catalog.IsBroker}
}

// scalerOf finds the kind that changes a workload.
func (a *Activities) scalerOf(name model.WorkloadName) workload.Scaler {
	return workload.KindOf[workload.Scaler](a.Kube.Kinds(), name)
}

// awaiting is the hold-up for a wait that is not over.
func (a *Activities) awaiting(subject string, wait workload.Wait) waitReason {
	if len(wait.Blockers) > 0 {
		return a.blockedBy(wait.Blockers...)
	}
	by := a.expecting(subject, "%s", wait.Pending)
	by.blockers[0].Fix = cmp.Or(wait.Fix, by.blockers[0].Fix)
	return by
}

// onceOver is done unless a workload has something left to wait for.
func (a *Activities) onceOver(cluster model.ClusterRef, wait workload.Wait, err error) (pollResult[Nothing], error) {
	if err != nil || wait.Done() {
		return doneUnless(err)
	}
	return waitFor[Nothing](a.awaiting(cluster.String(), wait))
}

// current is the member under the name that its pod has now.
func (a *Activities) current(ctx context.Context, member model.Member) (model.Member, error) {
	if !member.GeneratedName {
		return member, nil
	}
	pods, err := a.Kube.Pods(ctx, member.Cluster.Namespace)
	return inventory.Objects{Pods: pods}.WithCurrentPod(member), err
}
