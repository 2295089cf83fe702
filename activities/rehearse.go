package activities

import (
	"context"
	"time"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/preflight"
	"github.com/decant/decant/upgrade"
)

// rehearse runs the rehearsal, which is the checks of package preflight. The snapshot must contain all the nodes.
func (a *Activities) rehearse(ctx context.Context, call Call, snapshot observed.Snapshot, work preflight.Work) (preflight.Findings, error) {
	return preflight.Run(ctx, work, a.rehearsalEnvironment(call, snapshot))
}

func (a *Activities) rehearsalEnvironment(call Call, snapshot observed.Snapshot) preflight.Environment {
	return preflight.Environment{API: a.Kube, Snapshot: snapshot, Now: a.Clock.Now(), AsWorker: call.Owner.Run != "", Finalizers: a.Finalizers}
}

// rehearser repeats the rehearsal for a step that may poll for hours. After a rehearsal without blockers, it skips the
// rehearsal for a minute.
type rehearser struct {
	a        *Activities
	call     Call
	passedAt time.Time
}

// blockers runs the rehearsal if it is due, and returns its blockers. Call it first in a poll, so that the safety proof
// is read after it and is still fresh when the poll acts.
func (r *rehearser) blockers(ctx context.Context) ([]upgrade.Blocker, error) {
	if r.call.Rehearsal == nil || r.a.Clock.Since(r.passedAt) < time.Minute {
		return nil, nil
	}
	snapshot, err := r.a.snapshot(ctx, kube.Scope{ForPlanning: true})
	if err != nil {
		return nil, err
	}
	addLocksAndStages(&snapshot, r.call.Owner)
	snapshot.Format1Defaults = !r.call.TracksDataLoss
	findings, err := r.a.rehearse(ctx, r.call, snapshot, *r.call.Rehearsal)
	if err == nil && len(findings.Blockers) == 0 {
		r.passedAt = r.a.Clock.Now()
	}
	return findings.Blockers, err
}

// decideAndRehearse runs plan.Decide, and adds the rehearsal's findings. If the rehearsal blocks a plan that has a
// chain, decideAndRehearse plans again without any chain.
func (a *Activities) decideAndRehearse(
	ctx context.Context, call Call, request upgrade.Request, nodes []string, snapshot observed.Snapshot,
) (model.Decision, error) {
	snapshot.MayChain = true
	return a.decideWithFallbacks(ctx, call, request, nodes, snapshot)
}

// decideWithFallbacks does the work of decideAndRehearse. If the rehearsal blocks a plan that has an optional surge, it
// plans again without the surge. It returns that plan if it has no blockers, and otherwise the plan with the surge.
func (a *Activities) decideWithFallbacks(
	ctx context.Context, call Call, request upgrade.Request, nodes []string, snapshot observed.Snapshot,
) (model.Decision, error) {
	decision := plan.Decide(request, nodes, snapshot)
	findings, err := a.rehearse(ctx, call, snapshot, preflight.Work{Request: request, Nodes: decision.Nodes, Surges: decision.Surges})
	if err == nil && len(findings.Blockers) > 0 && decision.HasChain {
		snapshot.MayChain = false
		if decision, err = a.decideWithFallbacks(ctx, call, request, nodes, snapshot); !decision.Plan.Blocked() && len(decision.Surges) > 0 {
			decision.AddFindings(nil, []string{"Each rack gets its own surge broker, because a broker cannot change racks: " + findings.Blockers[0].String() + "."})
		}
		return decision, err
	}
	if err == nil && len(findings.Blockers) > 0 && len(decision.Surges) > 0 && request.Surge == upgrade.Auto {
		request.Surge = upgrade.Never
		if withoutSurge, err := a.decideWithFallbacks(ctx, call, request, nodes, snapshot); err != nil || !withoutSurge.Plan.Blocked() {
			note := "Some replicas move twice, because no surge broker can be added: " + findings.Blockers[0].String() + "."
			withoutSurge.AddFindings(nil, []string{note})
			return withoutSurge, err
		}
	}
	decision.AddFindings(findings.Blockers, findings.Notes)
	plan.TruncateBlockers(&decision)
	return decision, err
}

// decideAndRehearseWave is like decideAndRehearse, but for plan.NextWave.
func (a *Activities) decideAndRehearseWave(
	ctx context.Context, call Call, request upgrade.Request, remaining model.RemainingNodes, snapshot observed.Snapshot,
) (model.Wave, error) {
	wave := plan.NextWave(request, remaining, snapshot)
	if len(wave.Blockers) > 0 {
		return wave, nil
	}
	findings, err := a.rehearse(ctx, call, snapshot, preflight.Work{Request: request, Nodes: wave.Nodes, Surges: wave.Surges})
	if err == nil && len(findings.Blockers) > 0 && wave.EntersNextRack() {
		remaining.MayChain = false
		return a.decideAndRehearseWave(ctx, call, request, remaining, snapshot)
	}
	if err == nil && len(findings.Blockers) > 0 && len(wave.Surges) > 0 && request.Surge == upgrade.Auto {
		request.Surge = upgrade.Never
		if withoutSurge, err := a.decideAndRehearseWave(ctx, call, request, remaining, snapshot); err != nil || len(withoutSurge.Blockers) == 0 {
			return withoutSurge, err
		}
	}
	wave.Blockers = findings.Blockers
	return wave, err
}
