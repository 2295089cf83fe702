package activities

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/activity"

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

// endOf is when a run ended, or zero if this Temporal does not know it.
func endOf(ctx context.Context, owner Owner) (time.Time, error) {
	// The latest run of its id comes first, since a reset goes on under the first one's name.
	for _, run := range []string{"", owner.Run} {
		described, err := activity.GetClient(ctx).DescribeWorkflow(ctx, owner.Upgrade, run)
		_, unknown := errors.AsType[*serviceerror.NotFound](err)
		if _, malformed := errors.AsType[*serviceerror.InvalidArgument](err); unknown || malformed {
			break
		}
		if err != nil {
			return time.Time{}, fmt.Errorf("asking Temporal about upgrade %s: %w", owner.Upgrade, err)
		}
		switch info := described.RawResponse.GetWorkflowExecutionInfo(); {
		case info.GetFirstRunId() != owner.Run:
		case info.GetStatus() == enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING:
			return time.Time{}, &kube.HeldError{Subject: "what is to be cleaned up", Holder: owner.Upgrade + ", which still runs; abort it instead"}
		default:
			return info.GetCloseTime().AsTime(), nil
		}
	}
	return time.Time{}, nil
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
