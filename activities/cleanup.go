package activities

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/upgrade"
)

// FindLeftovers reads the marks of a run that has ended, and removes its Jobs. It refuses a run that this Temporal knows to go on,
// and first waits out whatever that run was writing as it ended.
func (a *Activities) FindLeftovers(ctx context.Context, call Call, _ Nothing) (Outcome[kube.Leftovers], error) {
	return poll(ctx, a, call, func(ctx context.Context) (pollResult[kube.Leftovers], error) {
		ended, err := terminateRun(ctx, call.Owner)
		if err != nil {
			return failed[kube.Leftovers](err)
		}
		if a.Clock.Since(ended) < a.LateWriteLimit {
			return waitFor[kube.Leftovers](a.awaitingInFlightWrite())
		}
		all, err := a.Kube.Leftovers(ctx)
		if err != nil {
			return failed[kube.Leftovers](err)
		}
		i := slices.IndexFunc(all, func(leftovers *kube.Leftovers) bool { return Owner(leftovers.Run) == call.Owner })
		if i < 0 {
			return failed[kube.Leftovers](upgrade.BadInput("nothing bears the marks of upgrade %q, run %q; `decant cleanup` lists those that left any", call.Owner.Upgrade, call.Owner.Run))
		}
		objects, err := a.objects(ctx, kube.Scope{})
		for _, machine := range all[i].InProgress {
			all[i].NodeLocalPods = append(all[i].NodeLocalPods, objects.NodeLocalPodsOn(cmp.Or(objects.Node(machine.Node), machine.AsNode()))...)
		}
		for name, machines := range a.Providers {
			if tracker, tracks := machines.(provider.OperationTracker); tracks {
				err = errors.Join(err, writeToProvider(ctx, name, func() error { return tracker.CleanUpRun(ctx, call.Owner.Run) }))
			}
		}
		return pollResult[kube.Leftovers]{done: true, value: *all[i]}, err
	})
}

// terminateRun is when the last part of a run ended, or long ago if this Temporal does not know it. It ends any child that has outlived the run.
func terminateRun(ctx context.Context, owner Owner) (last time.Time, _ error) {
	runs := []string{owner.Run}
	latest, err := describeWorkflow(ctx, owner.Upgrade, "")
	if err != nil {
		return last, err
	}
	if info := latest.GetWorkflowExecutionInfo(); info.GetFirstRunId() == owner.Run { // a reset goes on under the first run's name
		if isRunning(latest) {
			return last, &kube.LockedError{Subject: "what is to be cleaned up", Holder: owner.Upgrade + ", which still runs; abort it instead"}
		}
		runs = append(runs, info.GetExecution().GetRunId())
	}
	for _, run := range slices.Compact(runs) {
		ended, endErr := terminateChildren(ctx, owner.Upgrade, run)
		if err = cmp.Or(err, endErr); ended.After(last) {
			last = ended
		}
	}
	return last, err
}

// MoveCancellation is a cluster, and the nodes that were in work when its upgrade ended.
type MoveCancellation struct {
	Cluster model.ClusterRef `json:"cluster"`
	Nodes   []string         `json:"nodes"`
}

// CancelMoves calls off what a run had begun with the brokers on some nodes, and voids its deletions that are still on their way.
// Its value is the pods that are past that: removed from their cluster, and still on their old disks.
func (a *Activities) CancelMoves(ctx context.Context, call Call, in MoveCancellation) (Outcome[[]model.Member], error) {
	return pollCluster(ctx, a, call, in.Cluster, func(ctx context.Context, s session) (pollResult[[]model.Member], error) {
		snapshot, found, err := s.observe(ctx)
		if err != nil {
			return failed[[]model.Member](err)
		}
		var removedMembers []model.Member
		for _, member := range membership.RecordOnNodes(snapshot, found, in.Nodes) {
			removed := member.Unregistered && found.State.Rules().DecommissionRemovesBroker() && !member.VoterOnly
			if _, err = a.Kube.FencePVCDeletion(ctx, member.AsNodeLocalPod()); err == nil && !member.Unregistered {
				removed, err = s.cancelMove(ctx, member.ID)
			}
			if err != nil {
				return failed[[]model.Member](err)
			}
			if removed {
				member.Unregistered = true
				removedMembers = append(removedMembers, member)
			}
		}
		return done(removedMembers)
	})
}

func (s session) cancelMove(ctx context.Context, broker int32) (removed bool, err error) {
	if removed, err = s.Recommission(ctx, broker, s.lock); err != nil {
		return false, err
	}
	_, err = s.RestoreLeadership(ctx, broker, s.lock)
	return removed, err
}
