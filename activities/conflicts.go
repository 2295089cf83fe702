package activities

import (
	"context"
	"fmt"
	"slices"

	"github.com/decant/decant/internal/conflicts"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
)

// pauseConflicts shields the nodes beside the pool, and pauses the operators. They may not have noticed yet.
func (a *Activities) pauseConflicts(ctx context.Context, owner Owner, clusters []model.ClusterRef, conflicting model.Conflicts) error {
	for _, cluster := range clusters {
		pauses := slices.DeleteFunc(slices.Clone(conflicting.Pauses), func(pause model.OperatorPause) bool { return pause.Cluster != cluster })
		if err := conflicts.Pause(ctx, a.Kube, owner, cluster, pauses); err != nil {
			return err
		}
	}
	return a.protectFromScaleDown(ctx, owner, clusters, conflicting.ProtectedNodes)
}

// protectFromScaleDown goes by the first cluster's lock, since an upgrade takes and releases them all together.
func (a *Activities) protectFromScaleDown(ctx context.Context, owner Owner, clusters []model.ClusterRef, nodes []string) error {
	if len(clusters) == 0 {
		return nil
	}
	return a.Kube.ProtectFromScaleDown(ctx, owner, clusters[0], nodes)
}

// protectBrokerNodes shields the nodes that a cluster's brokers run on now.
func (a *Activities) protectBrokerNodes(ctx context.Context, owner Owner, cluster model.ClusterRef) error {
	pods, err := a.Kube.Pods(ctx, cluster.Namespace)
	if err != nil {
		return err
	}
	var hosts []string
	for i := range pods {
		if a.Catalog.IsBroker(cluster, &pods[i]) {
			hosts = append(hosts, pods[i].Spec.NodeName)
		}
	}
	return a.Kube.ProtectFromScaleDown(ctx, owner, cluster, hosts)
}

// requirePaused fails until the operators of the clusters are known to stand still.
func (a *Activities) requirePaused(ctx context.Context, owner Owner, clusters ...model.ClusterRef) error {
	for _, cluster := range clusters {
		pauses, err := conflicts.Pauses(ctx, a.Kube, owner, cluster)
		if err != nil {
			return err
		}
		for _, pause := range pauses {
			if blocker, err := conflicts.CheckPaused(ctx, a.Kube, pause); err != nil {
				return err
			} else if blocker != nil {
				return &blockerError{Blocker: *blocker}
			}
		}
	}
	return nil
}

// resumeOperator leaves paused whatever would act on a cluster that the upgrade has not left as it found it, and says so.
func (a *Activities) resumeOperator(ctx context.Context, owner Owner, cluster model.ClusterRef, addNote func(string)) error {
	pauses, err := conflicts.Pauses(ctx, a.Kube, owner, cluster)
	if err != nil || len(pauses) == 0 {
		return err
	}
	objects, err := a.objects(ctx, kube.Scope{Namespace: cluster.Namespace})
	if err != nil {
		return err
	}
	for _, pause := range pauses {
		left, err := conflicts.Resume(ctx, a.Kube, owner, pause, conflicts.ReasonsToStayPaused(objects, pause))
		if err != nil {
			return err
		}
		if left != "" {
			addNote(fmt.Sprintf("The operator stays paused for %s: %s", pause, left))
		}
	}
	return nil
}
