package activities

import (
	"cmp"
	"context"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/workload"
	"github.com/decant/decant/internal/workload/statefulset"
	"github.com/decant/decant/internal/workload/strimzi"
)

func (a *Activities) access(ctx context.Context, call Call, cluster model.ClusterRef) workload.Access {
	return workload.Access{Kube: a.Kube, Owner: call.Owner, Cluster: cluster, DNS: a.DNS}
}

// workloadNamed is the one place that chooses a Workload. A member of any other owner only ever keeps its disk, which takes none.
func (a *Activities) workloadNamed(ctx context.Context, call Call, cluster model.ClusterRef, statefulSet, pool string) workload.Workload {
	if pool != "" {
		return strimzi.New(a.access(ctx, call, cluster), pool)
	}
	return statefulset.New(a.access(ctx, call, cluster), statefulSet)
}

func (a *Activities) workloadOf(ctx context.Context, call Call, member model.Member) workload.Workload {
	return a.workloadNamed(ctx, call, member.Cluster, member.StatefulSet, member.Pool)
}

func (a *Activities) workloadFor(ctx context.Context, call Call, surge model.Surge) workload.Workload {
	return a.workloadNamed(ctx, call, surge.Cluster, surge.StatefulSet, surge.Pool)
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
	if err != nil || wait.Over() {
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
