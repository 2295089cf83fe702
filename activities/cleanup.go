package activities

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/upgrade"
)

// FindRemains reads the marks of a run that has ended, and removes its Jobs. It refuses a run that this Temporal knows to go on,
// and first waits out whatever that run was writing as it ended.
func (a *Activities) FindRemains(ctx context.Context, call Call, _ Nothing) (Outcome[kube.Remains], error) {
	return until(ctx, a, call, func(ctx context.Context) (finding[kube.Remains], error) {
		ended, err := endOf(ctx, call.Owner)
		if err != nil {
			return failed[kube.Remains](err)
		}
		if a.Clock.Since(ended) < a.LateWriteLimit {
			return held[kube.Remains](a.outwaiting())
		}
		all, err := a.Kube.Remains(ctx)
		if err != nil {
			return failed[kube.Remains](err)
		}
		i := slices.IndexFunc(all, func(remains *kube.Remains) bool { return Owner(remains.Run) == call.Owner })
		if i < 0 {
			return failed[kube.Remains](upgrade.BadInput("nothing bears the marks of upgrade %q, run %q; `decant cleanup` lists those that left any", call.Owner.Upgrade, call.Owner.Run))
		}
		objects, err := a.objects(ctx, kube.Scope{})
		for _, machine := range all[i].InWork {
			all[i].Anchors = append(all[i].Anchors, objects.AnchorsOn(cmp.Or(objects.Node(machine.Node), machine.AsNode()))...)
		}
		for name, machines := range a.Providers {
			if tracker, tracks := machines.(provider.Tracker); tracks {
				err = errors.Join(err, providerError(name, tracker.TidyRun(ctx, call.Owner.Run)))
			}
		}
		return finding[kube.Remains]{done: true, value: *all[i]}, err
	})
}

// endOf is when the last part of a run ended, or long ago if this Temporal does not know it. It ends any child that has outlived the run.
func endOf(ctx context.Context, owner Owner) (last time.Time, _ error) {
	runs := []string{owner.Run}
	latest, err := describe(ctx, owner.Upgrade, "")
	if err != nil {
		return last, err
	}
	if info := latest.GetWorkflowExecutionInfo(); info.GetFirstRunId() == owner.Run { // a reset goes on under the first run's name
		if isRunning(latest) {
			return last, &kube.HeldError{Subject: "what is to be cleaned up", Holder: owner.Upgrade + ", which still runs; abort it instead"}
		}
		runs = append(runs, info.GetExecution().GetRunId())
	}
	for _, run := range slices.Compact(runs) {
		ended, endErr := endChildren(ctx, owner.Upgrade, run)
		if err = cmp.Or(err, endErr); ended.After(last) {
			last = ended
		}
	}
	return last, err
}

// Interrupted is a cluster, and the nodes that were in work when its upgrade ended.
type Interrupted struct {
	Cluster plan.ClusterRef `json:"cluster"`
	Nodes   []string        `json:"nodes"`
}

// Rescind calls off what a run had begun with the brokers on some nodes, and voids its deletions that are still on their way.
// Its value is the pods that are past that: removed from their cluster, and still on their old disks.
func (a *Activities) Rescind(ctx context.Context, call Call, in Interrupted) (Outcome[[]plan.Member], error) {
	return untilOn(ctx, a, call, in.Cluster, func(ctx context.Context, s session) (finding[[]plan.Member], error) {
		snapshot, found, err := s.survey(ctx)
		if err != nil {
			return failed[[]plan.Member](err)
		}
		var outcasts []plan.Member
		for _, member := range snapshot.LeftOn(found, in.Nodes) {
			removed := member.Unjoined && !found.State.KeepsEmptyMembers && !member.NoBroker
			if _, err = a.Kube.SpareClaims(ctx, member.AsAnchor()); err == nil && !member.Unjoined {
				removed, err = s.rescind(ctx, member.ID)
			}
			if err != nil {
				return failed[[]plan.Member](err)
			}
			if removed {
				member.Unjoined = true
				outcasts = append(outcasts, member)
			}
		}
		return done(outcasts)
	})
}

func (s session) rescind(ctx context.Context, broker int32) (removed bool, err error) {
	if removed, err = s.Recall(ctx, broker, s.lock); err != nil {
		return false, err
	}
	_, err = s.StepUp(ctx, broker, s.lock)
	return removed, err
}
