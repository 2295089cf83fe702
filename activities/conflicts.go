package activities

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/decant/decant/internal/conflicts"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

// pauseConflicts pauses the conflicting operators, and protects from scale-down the brokers' nodes that are not being
// upgraded. It does not wait for the operators to notice the pause.
func (a *Activities) pauseConflicts(ctx context.Context, owner Owner, clusters []model.ClusterRef, conflicting model.Conflicts) error {
	for _, cluster := range clusters {
		pauses := lists.Filter(conflicting.Pauses, func(pause model.OperatorPause) bool { return pause.Cluster == cluster })
		if err := conflicts.Pause(ctx, a.Kube, owner, cluster, pauses); err != nil {
			return err
		}
	}
	return a.protectFromScaleDown(ctx, owner, clusters, conflicting.ProtectedNodes)
}

// protectFromScaleDown keeps autoscalers from removing the nodes. It requires only the first cluster's lock, because an
// upgrade takes all its locks together.
func (a *Activities) protectFromScaleDown(ctx context.Context, owner Owner, clusters []model.ClusterRef, nodes []string) error {
	if len(clusters) == 0 {
		return nil
	}
	return a.Kube.ProtectFromScaleDown(ctx, owner, clusters[0], nodes)
}

// protectBrokerNodes protects from scale-down the nodes that a cluster's brokers currently run on.
func (a *Activities) protectBrokerNodes(ctx context.Context, owner Owner, cluster model.ClusterRef) error {
	pods, err := a.Kube.Pods(ctx, cluster.Namespace)
	if err != nil {
		return err
	}
	var nodes []string
	for i := range pods {
		if a.Catalog.IsBroker(cluster, &pods[i]) {
			nodes = append(nodes, pods[i].Spec.NodeName)
		}
	}
	return a.Kube.ProtectFromScaleDown(ctx, owner, cluster, nodes)
}

// requirePaused returns an error until every operator that Decant has paused shows that it has stopped reconciling.
func (a *Activities) requirePaused(ctx context.Context, owner Owner, clusters ...model.ClusterRef) error {
	for _, cluster := range clusters {
		pauses, err := conflicts.RecordedPauses(ctx, a.Kube, owner, cluster)
		if err != nil {
			return err
		}
		for _, pause := range pauses {
			switch blocker, err := conflicts.CheckPaused(ctx, a.Kube, pause); {
			case err != nil:
				return err
			case blocker != nil:
				return &blockerError{Blocker: *blocker}
			}
		}
	}
	return nil
}

// resumeOperator resumes a cluster's operators. If an operator would act on a change that the upgrade has left behind,
// it stays paused, and a note says why.
func (a *Activities) resumeOperator(ctx context.Context, owner Owner, cluster model.ClusterRef, addNote func(string)) error {
	pauses, err := conflicts.RecordedPauses(ctx, a.Kube, owner, cluster)
	if err != nil || len(pauses) == 0 {
		return err
	}
	objects, err := a.objects(ctx, kube.Scope{Namespace: cluster.Namespace})
	if err != nil {
		return err
	}
	for _, pause := range pauses {
		whyStillPaused, err := conflicts.Resume(ctx, a.Kube, owner, pause, conflicts.ReasonsToStayPaused(objects, pause))
		if err != nil {
			return err
		}
		if whyStillPaused != "" {
			addNote(fmt.Sprintf("The operator stays paused for %s: %s", pause, whyStillPaused))
		}
	}
	return nil
}

// AutoscalingSuspension is the input of SuspendAutoscaling.
type AutoscalingSuspension struct {
	Provider string   `json:"provider"`
	Nodes    []string `json:"nodes"`
}

// SuspendAutoscaling stops a provider from removing the nodes' machines by itself.
func (a *Activities) SuspendAutoscaling(ctx context.Context, call Call, in AutoscalingSuspension) (Outcome[Nothing], error) {
	return a.pollUntilWritten(ctx, call, func(ctx context.Context) error {
		machineProvider, err := a.provider(in.Provider)
		suspender, canSuspend := machineProvider.(provider.AutoscalingSuspender)
		if !canSuspend {
			return err
		}
		nodes, err := a.Kube.Nodes(ctx)
		if err != nil {
			return err
		}
		objects := inventory.Objects{Nodes: nodes}
		var machines []model.Machine
		for _, name := range in.Nodes {
			// Skip the nodes that the upgrade has not locked, so that an attempt which outlives the upgrade changes
			// nothing.
			if node := objects.Node(name); call.Owner.StageOf(node) != "" {
				machines = append(machines, model.MachineOf(node))
			}
		}
		return writeToProvider(ctx, in.Provider, func() error { return suspender.SuspendAutoscaling(ctx, call.Owner.Run, machines) })
	})
}

// EndRun undoes SuspendAutoscaling at the named provider, or at all providers if the name is empty.
func (a *Activities) ResumeAutoscaling(ctx context.Context, call Call, onlyProvider string) (Outcome[Nothing], error) {
	return a.pollUntilWritten(ctx, call, func(ctx context.Context) error {
		if _, err := a.provider(onlyProvider); onlyProvider != "" && err != nil {
			return err
		}
		for _, name := range slices.Sorted(maps.Keys(a.Providers)) {
			if suspender, canSuspend := a.Providers[name].(provider.AutoscalingSuspender); canSuspend && (onlyProvider == "" || onlyProvider == name) {
				if err := writeToProvider(ctx, name, func() error { return suspender.EndRun(ctx, call.Owner.Run) }); err != nil {
					return err
				}
			}
		}
		return nil
	})
}
