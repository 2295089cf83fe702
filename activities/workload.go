package activities

import (
	"cmp"
	"context"
	"fmt"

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
	return a.pollUnderLock(ctx, call, cluster, func(ctx context.Context) error {
		if err := a.requireOpenGate(ctx, call.Gate); err != nil {
			return err
		}
		wait, err := grow(ctx)
		return a.requireWorkloadDone(cluster, wait, err)
	})
}

// requireWorkloadDone returns err if it is set, and otherwise a wait for the workload to finish its change, or nil.
func (a *Activities) requireWorkloadDone(subject fmt.Stringer, wait workload.Wait, err error) error {
	if err := a.requireNoBlockers(wait.Blockers, err); err != nil || wait.Done() {
		return err
	}
	reason := a.expecting(subject.String(), "%s", wait.Pending)
	reason.blockers[0].Fix = cmp.Or(wait.Fix, reason.blockers[0].Fix)
	return reason
}

// withCurrentPod returns the member with the name that its pod has now, which can differ if pod names are generated.
func (a *Activities) withCurrentPod(ctx context.Context, member model.Member) (model.Member, error) {
	if !member.GeneratedName {
		return member, nil
	}
	pods, err := a.Kube.Pods(ctx, member.Cluster.Namespace)
	return inventory.Objects{Pods: pods}.WithCurrentPod(member), err
}
