package activities

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/upgrade"
)

// FindLeftovers lists the locks, annotations and taints that an ended run has left. It first terminates the run's
// remaining child workflows, and waits for any writes that the run had in flight. It also has the providers delete what
// they created for the run, such as Jobs. It fails if the run is still running.
func (a *Activities) FindLeftovers(ctx context.Context, call Call, _ Nothing) (Outcome[kube.Leftovers], error) {
	return poll(ctx, a, call, func(ctx context.Context) (kube.Leftovers, error) {
		endedAt, err := terminateOrphans(ctx, call.Owner)
		if err != nil {
			return kube.Leftovers{}, err
		}
		if a.Clock.Since(endedAt) < a.LateWriteLimit {
			return kube.Leftovers{}, a.awaitingInFlightWrite()
		}
		ofAllRuns, err := a.Kube.Leftovers(ctx)
		if err != nil {
			return kube.Leftovers{}, err
		}
		leftovers, _ := lists.Find(ofAllRuns, func(leftovers *kube.Leftovers) bool { return Owner(leftovers.Run) == call.Owner })
		if leftovers == nil {
			const nothingLeft = "upgrade %q, run %q, has left nothing to clean up; `decant cleanup` lists the upgrades that have left something"
			return kube.Leftovers{}, upgrade.BadInput(nothingLeft, call.Owner.Upgrade, call.Owner.Run)
		}
		objects, err := a.objects(ctx, kube.Scope{})
		for _, machine := range leftovers.InProgress {
			node := cmp.Or(objects.Node(machine.Node), machine.AsNode())
			leftovers.NodeLocalPods = append(leftovers.NodeLocalPods, objects.NodeLocalPodsOn(node)...)
		}
		for name, machineProvider := range a.Providers {
			if tracker, isTracker := machineProvider.(provider.OperationTracker); isTracker {
				err = errors.Join(err, writeToProvider(ctx, name, func() error { return tracker.CleanUpRun(ctx, call.Owner.Run) }))
			}
		}
		return *leftovers, err
	})
}

// terminateOrphans terminates the child workflows that have outlived a run, and fails if the run itself has not ended.
// lastEndedAt is the time at which the run's last workflow ended, or a time long ago if Temporal does not know the run.
func terminateOrphans(ctx context.Context, owner Owner) (lastEndedAt time.Time, _ error) {
	runs := []string{owner.Run}
	latest, err := describeWorkflow(ctx, owner.Upgrade, "")
	if err != nil {
		return lastEndedAt, err
	}
	if info := latest.GetWorkflowExecutionInfo(); info.GetFirstRunId() == owner.Run { // a workflow that was reset keeps its first run's id
		if isRunning(latest) {
			holder := owner.Upgrade + ", which still runs; run `decant abort " + upgrade.ShellWord(owner.Upgrade) + "` instead"
			return lastEndedAt, &kube.LockedError{Subject: "everything that the cleanup would undo", Holder: holder}
		}
		runs = append(runs, info.GetExecution().GetRunId())
	}
	for _, run := range slices.Compact(runs) {
		endedAt, endErr := terminateChildren(ctx, owner.Upgrade, run)
		err = cmp.Or(err, endErr)
		lastEndedAt = laterOf(lastEndedAt, endedAt)
	}
	return lastEndedAt, err
}

// MoveCancellation is a cluster, and the nodes that were in progress when its upgrade ended.
type MoveCancellation struct {
	Cluster model.ClusterRef `json:"cluster"`
	Nodes   []string         `json:"nodes"`
}

// CancelMoves recommissions the brokers on the given nodes, and makes any deletion of their PVCs that is still in
// flight fail. The result lists the members that still have their old disks, but cannot be recommissioned because their
// cluster has already removed them.
func (a *Activities) CancelMoves(ctx context.Context, call Call, in MoveCancellation) (Outcome[[]model.Member], error) {
	return pollCluster(ctx, a, call, in.Cluster, func(ctx context.Context, s session) ([]model.Member, error) {
		snapshot, discovered, err := s.observe(ctx)
		if err != nil {
			return nil, err
		}
		if err := a.recreatePodsThatLackPVCs(ctx, snapshot.Objects, discovered); err != nil {
			return nil, err
		}
		var removedMembers []model.Member
		for _, member := range membership.RecordOnNodes(snapshot, discovered, in.Nodes) {
			removed := member.IDUnknown && discovered.State.Rules().DecommissionRemovesBroker() && !member.VoterOnly
			if _, err = a.Kube.FencePVCDeletion(ctx, member.AsNodeLocalPod()); err == nil && !member.IDUnknown {
				removed, err = s.cancelMove(ctx, member.ID)
			}
			if err != nil {
				return nil, err
			}
			if removed {
				member.IDUnknown = true
				removedMembers = append(removedMembers, member)
			}
		}
		return removedMembers, nil
	})
}

// recreatePodsThatLackPVCs deletes each unscheduled StatefulSet pod of the cluster whose PVC is missing. Such a pod was
// created before the upgrade deleted its PVC, and older versions of Kubernetes create a PVC only with a new pod.
func (a *Activities) recreatePodsThatLackPVCs(ctx context.Context, objects inventory.Objects, cluster *observed.DiscoveredCluster) error {
	for _, name := range cluster.Pods {
		pod := objects.Pod(cluster.Ref.Namespace, name)
		if pod == nil || pod.Spec.NodeName != "" || objects.StatefulSetOf(pod) == nil {
			continue
		}
		if slices.ContainsFunc(objects.WorkloadOf(pod).PVCNames(name), func(pvc string) bool { return objects.PVC(pod.Namespace, pvc) == nil }) {
			if err := a.Kube.DeleteUnstartedPod(ctx, pod); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s session) cancelMove(ctx context.Context, broker int32) (removed bool, err error) {
	if removed, err = s.Recommission(ctx, broker, s.lock); err != nil {
		return false, err
	}
	_, err = s.RestoreLeadership(ctx, broker, s.lock)
	return removed, err
}
