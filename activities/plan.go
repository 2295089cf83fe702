package activities

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/decant/decant/internal/conflicts"
	"github.com/decant/decant/internal/drain"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/preflight"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/strictyaml"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// Plan decides the whole upgrade. Unless it is a dry run, it waits until nothing blocks.
// Only an upgrade that somebody else has triggered waits for another upgrade too.
func (a *Activities) Plan(ctx context.Context, call Call, request upgrade.Request) (Outcome[model.Decision], error) {
	return poll(ctx, a, call, func(ctx context.Context) (pollResult[model.Decision], error) {
		decision, err := a.decide(ctx, call, request)
		if err != nil || request.DryRun || !decision.Plan.Blocked() {
			return pollResult[model.Decision]{done: true, value: decision}, err
		}
		for _, blocker := range decision.Plan.Blockers {
			// The removal of ghosts is what this plan's own blocker asks for.
			if blocker.Reason == upgrade.ReasonInProgress && request.Trigger == "" && blocker.Upgrade != upgrade.GhostsID(blocker.Subject) {
				return failed[model.Decision](&kube.LockedError{Subject: blocker.Subject, Holder: blocker.Upgrade})
			}
		}
		return waitFor[model.Decision](waitReason{waitingFor: "the plan's blockers to clear", blockers: decision.Plan.Blockers})
	})
}

// Temporal takes at most 10,000 signals for a workflow, and these nodes report often to the top one.
const (
	maxMemberNodes   = 250
	maxExternalNodes = 2000
)

// maxPlanBytes leaves room, in Temporal's 2 MiB for a payload, for the status around a dry run's plan.
const maxPlanBytes = 1900 << 10

// Decide reads the live state and plans a valid request. It changes nothing and needs no Temporal.
func Decide(ctx context.Context, a *Activities, owner Owner, request upgrade.Request) (model.Decision, error) {
	return a.decide(ctx, Call{Owner: owner, NamesLosses: true, Rebuilds: model.RebuildsOf(request, a.Clock.Now())}, request)
}

func (a *Activities) decide(ctx context.Context, call Call, request upgrade.Request) (model.Decision, error) {
	if err := a.checkConfiguredNames(request); err != nil {
		return model.Decision{}, err
	}
	needs := kube.Needs{Extra: a.ProviderNeeds[request.Provider], MovesData: request.Disk != upgrade.DiskKeep, ForceDeletesPods: request.Disk == upgrade.DiskRebuild}
	snapshot, err := a.snapshot(ctx, kube.Scope{ForPlanning: true})
	needs.LocalCSI = snapshot.HasLocalCSIVolumes()
	if apierrors.IsForbidden(err) {
		if denied, _ := a.Kube.MissingPermissions(ctx, needs); len(denied) > 0 { // otherwise the first error says more
			return model.Decision{Plan: upgrade.Plan{Nodes: []upgrade.NodePlan{}, Blockers: preflight.PermissionBlockers(denied)}}, nil
		}
	}
	if err != nil {
		return model.Decision{}, err
	}
	snapshot.Rebuilds = call.Rebuilds
	snapshot.AddDeletedNodes(model.MachinesNamed(request.Nodes...)...)
	nodes, err := plan.ResolveNodes(snapshot.Objects, request)
	if err != nil {
		return model.Decision{}, err
	}
	if err := a.completeSnapshot(ctx, &snapshot, call, request.Provider, nodes, nil); err != nil {
		return model.Decision{}, err
	}
	conflicts.Read(ctx, a.Kube, &snapshot)
	decision, err := a.decideAndRehearse(ctx, call, request, nodes, snapshot)
	if err != nil {
		return model.Decision{}, err
	}
	var surgeNeeds []kube.Permission
	for _, surge := range decision.Surges {
		surgeNeeds = append(surgeNeeds, a.scalerOf(surge.Workload()).SurgeNeeds(surge)...)
	}
	needs.Extra = slices.Concat(needs.Extra, conflicts.PauseNeeds(decision.Conflicts.Pauses), surgeNeeds, kube.PVCDeletionNeeds(drain.NamespacesWithDeletedPVCs(decision.Plan.Losses)))
	for _, localPod := range decision.NodeLocalPods {
		needs.KeptScheduled = append(needs.KeptScheduled, localPod.Namespace)
	}
	needs.Objects = snapshot.Objects
	needs.RemovesNodes = snapshot.MachineAction == model.MachineReplace
	for _, found := range snapshot.Clusters {
		if snapshot.MayHaveMembersOn(found, nodes) {
			needs.Namespaces = append(needs.Namespaces, found.Ref.Namespace)
		}
	}
	denied, err := a.Kube.MissingPermissions(ctx, needs)
	if err != nil {
		return model.Decision{}, err
	}
	version, err := a.Kube.Version(ctx)
	if err != nil {
		return model.Decision{}, err
	}
	decision.Plan.Blockers = slices.Concat(preflight.CheckKubernetes(version), preflight.PermissionBlockers(denied), decision.Plan.Blockers)
	decision.Plan.Notes = append(decision.Plan.Notes, a.gateNotes(ctx, request)...)
	decision.Plan.Ghosts = a.ghostsForPlan(ctx, snapshot)
	a.addProviderReview(ctx, request, snapshot, &decision)
	if request.DryRun || call.Owner.Run == "" {
		decision.Plan.Blockers = wording.WithID(decision.Plan.Blockers, "")
	}
	return decision, checkDecision(request, decision)
}

func (a *Activities) checkConfiguredNames(request upgrade.Request) error {
	if _, known := a.Providers[request.Provider]; !known && request.Provider != upgrade.ProviderExternal {
		names := append(slices.Sorted(maps.Keys(a.Providers)), upgrade.ProviderExternal)
		return upgrade.BadInput("provider %q is not in the configuration; %s", request.Provider, strictyaml.Suggest(request.Provider, names))
	}
	for _, name := range request.Gates {
		if _, known := a.Gates[name]; !known && len(a.Gates) == 0 {
			return upgrade.BadInput("gate %q is not in the configuration, which has no gates", name)
		} else if !known {
			return upgrade.BadInput("gate %q is not in the configuration; %s", name, strictyaml.Suggest(name, slices.Sorted(maps.Keys(a.Gates))))
		}
	}
	return nil
}

func checkDecision(request upgrade.Request, decision model.Decision) error {
	all := len(decision.Plan.Nodes)
	approved, _ := plan.SplitFingerprint(request.PlanFingerprint)
	switch planned, _ := plan.SplitFingerprint(decision.Plan.Fingerprint); {
	case request.PlanFingerprint != "" && approved != planned:
		return upgrade.BadInput("these are not the nodes that the plan was made for: they have changed, or the worker uses another Kubernetes cluster")
	case all-len(decision.WithoutBrokers) > maxMemberNodes:
		return upgrade.BadInput("the request covers %d nodes with brokers or voters, and one upgrade takes at most %d", all-len(decision.WithoutBrokers), maxMemberNodes)
	case all > maxExternalNodes && request.Provider == upgrade.ProviderExternal:
		return upgrade.BadInput("the request covers %d nodes, and one upgrade with the provider external takes at most %d", all, maxExternalNodes)
	}
	// No list of losses is cut short to fit, since what a plan does not name must not be destroyed.
	encoded, err := json.Marshal(decision)
	if len(encoded) > maxPlanBytes {
		return upgrade.BadInput("the plan for these %d nodes takes %s with all the volumes that it must name, and Temporal stores at most %s; upgrade fewer nodes at a time",
			all, upgrade.Bytes(len(encoded)), upgrade.Bytes(maxPlanBytes))
	}
	return err
}

// addProviderReview adds the provider's own word to a plan.
func (a *Activities) addProviderReview(ctx context.Context, request upgrade.Request, snapshot observed.Snapshot, decision *model.Decision) {
	if len(decision.Plan.Nodes) == 0 {
		return
	}
	_, decision.SuspendsAutoscaling = a.Providers[request.Provider].(provider.AutoscalingSuspender)
	reviewer, reviews := a.Providers[request.Provider].(provider.Reviewer)
	if !reviews {
		return
	}
	var machines []model.Machine
	for _, node := range decision.Plan.Nodes {
		machines = append(machines, model.MachineOf(snapshot.Node(node.Name)))
	}
	notes, err := reviewer.Review(ctx, machines)
	decision.Plan.Notes = append(decision.Plan.Notes, notes...)
	failure, failed := errors.AsType[*blockerError](providerError(request.Provider, err))
	switch {
	case failed && request.Trigger == upgrade.TriggerHold: // the machine is going, and its brokers must not wait for what may not be needed
		decision.Plan.Notes = append(decision.Plan.Notes, failure.String()+".")
	case failed:
		decision.Plan.Blockers = append(decision.Plan.Blockers, failure.Blocker)
	}
}
