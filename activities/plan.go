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
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/preflight"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/strictyaml"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// Plan makes the plan for the whole upgrade. Except in a dry run, it waits until the plan has no blockers. If another
// upgrade has a lock that the plan needs, Plan fails. It waits for that lock instead if a drain or a lifecycle hook
// triggered this upgrade, or if a removal of ghost brokers has the lock.
func (a *Activities) Plan(ctx context.Context, call Call, request upgrade.Request) (Outcome[model.Decision], error) {
	return poll(ctx, a, call, func(ctx context.Context) (model.Decision, error) {
		decision, err := a.decideUpgrade(ctx, call, request)
		if err != nil || request.DryRun || !decision.Plan.Blocked() {
			return decision, err
		}
		for _, blocker := range decision.Plan.Blockers {
			isGhostRemoval := blocker.Upgrade == upgrade.GhostsID(blocker.Subject) // another of this plan's blockers may have advised the removal
			if blocker.Reason == upgrade.ReasonInProgress && request.Trigger == "" && !isGhostRemoval {
				return model.Decision{}, &kube.LockedError{Subject: blocker.Subject, Holder: blocker.Upgrade}
			}
		}
		return model.Decision{}, waitError{waitingFor: "the plan's blockers to clear", blockers: decision.Plan.Blockers}
	})
}

// Decide reads the live state and plans a valid request. It changes nothing and does not need Temporal.
func Decide(ctx context.Context, a *Activities, owner Owner, request upgrade.Request) (model.Decision, error) {
	return a.decideUpgrade(ctx, Call{Owner: owner, TracksDataLoss: true, Rebuilds: model.RebuildsOf(request, a.Clock.Now())}, request)
}

func (a *Activities) decideUpgrade(ctx context.Context, call Call, request upgrade.Request) (model.Decision, error) {
	if err := a.requireProviderAndGatesConfigured(request); err != nil {
		return model.Decision{}, err
	}
	snapshot, err := a.snapshot(ctx, kube.Scope{ForPlanning: true})
	needs := kube.Needs{
		Extra: a.ProviderNeeds[request.Provider], LocalCSI: snapshot.HasLocalCSIVolumes(),
		DeletesBrokerDisks: request.Disk != upgrade.DiskKeep, ForceDeletesPods: request.Disk == upgrade.DiskRebuild,
	}
	if apierrors.IsForbidden(err) { // name all the missing permissions, if possible, and not only the first
		if denied, _ := a.Kube.MissingPermissions(ctx, needs); len(denied) > 0 {
			return model.Decision{Plan: upgrade.Plan{Nodes: []upgrade.NodePlan{}, Blockers: preflight.PermissionBlockers(denied)}}, nil
		}
	}
	if err != nil {
		return model.Decision{}, err
	}
	nodes, err := a.readRequestedNodes(ctx, call, request, &snapshot)
	if err != nil {
		return model.Decision{}, err
	}
	decision, err := a.decideAndRehearse(ctx, call, request, nodes, snapshot)
	if err != nil {
		return model.Decision{}, err
	}
	blockers, err := a.kubernetesBlockers(ctx, a.addPermissionsForDecision(needs, decision, snapshot, nodes))
	if err != nil {
		return model.Decision{}, err
	}
	decision.Plan.Blockers = slices.Concat(blockers, decision.Plan.Blockers)
	decision.Plan.Notes = append(decision.Plan.Notes, a.gateNotes(ctx, request)...)
	decision.Plan.Notes = append(decision.Plan.Notes, a.throttleNotes(ctx, request, decision)...)
	decision.Plan.Notes = append(decision.Plan.Notes, a.balancerNotes(ctx, snapshot, call, decision)...)
	decision.Plan.Ghosts = a.ghostsForPlan(ctx, snapshot)
	a.addProviderReview(ctx, request, snapshot, &decision)
	if request.DryRun || call.Owner.Run == "" { // no upgrade is running, so drop the advice that needs an upgrade's id
		decision.Plan.Blockers = wording.WithID(decision.Plan.Blockers, "")
	}
	return decision, plan.CheckDecision(request, decision)
}

// readRequestedNodes finds the nodes that a request selects, and adds to the snapshot what is needed to plan them.
func (a *Activities) readRequestedNodes(ctx context.Context, call Call, request upgrade.Request, snapshot *observed.Snapshot) ([]string, error) {
	snapshot.Rebuilds = call.Rebuilds
	snapshot.AddDeletedNodes(model.MachinesNamed(request.Nodes...)...)
	nodes, err := plan.ResolveNodes(snapshot.Objects, request)
	if err != nil {
		return nil, err
	}
	if err := a.completeSnapshot(ctx, snapshot, call, request.Provider, nodes, nil); err != nil {
		return nil, err
	}
	conflicts.ReadAutoscalerState(ctx, a.Kube, snapshot)
	return nodes, nil
}

// addPermissionsForDecision adds to needs the permissions that depend on what the plan has decided.
func (a *Activities) addPermissionsForDecision(needs kube.Needs, decision model.Decision, snapshot observed.Snapshot, nodes []string) kube.Needs {
	needs.Objects, needs.DeletesNodes = snapshot.Objects, snapshot.MachineAction == model.MachineReplace
	needs.Extra = slices.Concat(needs.Extra, conflicts.PermissionsToPause(decision.Conflicts.Pauses))
	for _, surge := range decision.Surges {
		needs.Extra = append(needs.Extra, a.scalerOf(surge.Workload()).SurgePermissions(surge)...)
	}
	needs.Extra = append(needs.Extra, kube.PVCDeletionPermissions(drain.NamespacesWithDeletedPVCs(decision.Plan.Losses))...)
	for _, localPod := range decision.NodeLocalPods {
		needs.NodeLocalPodNamespaces = append(needs.NodeLocalPodNamespaces, localPod.Namespace)
	}
	for _, discovered := range snapshot.Clusters {
		if snapshot.MayHaveMembersOn(discovered, nodes) {
			needs.BrokerNamespaces = append(needs.BrokerNamespaces, discovered.Ref.Namespace)
		}
	}
	return needs
}

// kubernetesBlockers checks the worker's permissions and the version of Kubernetes.
func (a *Activities) kubernetesBlockers(ctx context.Context, needs kube.Needs) ([]upgrade.Blocker, error) {
	denied, err := a.Kube.MissingPermissions(ctx, needs)
	if err != nil {
		return nil, err
	}
	version, err := a.Kube.Version(ctx)
	if err != nil {
		return nil, err
	}
	return slices.Concat(preflight.CheckKubernetes(version), preflight.PermissionBlockers(denied)), nil
}

func (a *Activities) requireProviderAndGatesConfigured(request upgrade.Request) error {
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

// addProviderReview adds the provider's own notes and blockers to a plan. It also sets decision.SuspendsAutoscaling.
func (a *Activities) addProviderReview(ctx context.Context, request upgrade.Request, snapshot observed.Snapshot, decision *model.Decision) {
	if len(decision.Plan.Nodes) == 0 {
		return
	}
	_, decision.SuspendsAutoscaling = a.Providers[request.Provider].(provider.AutoscalingSuspender)
	reviewer, isReviewer := a.Providers[request.Provider].(provider.PlanReviewer)
	if !isReviewer {
		return
	}
	machines := lists.Map(decision.Plan.Nodes, func(node upgrade.NodePlan) model.Machine { return model.MachineOf(snapshot.Node(node.Name)) })
	notes, err := reviewer.Review(ctx, machines)
	decision.Plan.Notes = append(decision.Plan.Notes, notes...)
	failure, hasFailed := errors.AsType[*blockerError](providerError(request.Provider, err))
	switch {
	case hasFailed && request.Trigger == upgrade.TriggerHold:
		// Do not block. The machine is already being removed, and moving its brokers may not need the provider.
		decision.Plan.Notes = append(decision.Plan.Notes, failure.String()+".")
	case hasFailed:
		decision.Plan.Blockers = append(decision.Plan.Blockers, failure.Blocker)
	}
}

// notesFromAdapters connects to each cluster, and collects a plan's notes from those whose adapters implement T.
func notesFromAdapters[T any](
	ctx context.Context, a *Activities, clusters []model.ClusterRef, describe func(context.Context, model.ClusterRef, T) []string,
) (notes []string) {
	for _, ref := range clusters {
		conn, err := a.Catalog.Connect(ctx, ref)
		if err != nil {
			continue // the plan already has a blocker for a cluster that does not answer
		}
		if adapter, implements := conn.Cluster.(T); implements {
			notes = append(notes, describe(ctx, ref, adapter)...)
		}
		conn.Close()
	}
	return notes
}

// ParsedRequest is the result of ReadRequest.
type ParsedRequest struct {
	Request upgrade.Request `json:"request"`
	// Receivers name the configured receivers of notifications.
	Receivers []string `json:"receivers,omitempty"`
}

// ReadRequest parses the workflow's arguments. It is an activity so that the history records the result, and a later,
// stricter parser cannot break a replay.
func (a *Activities) ReadRequest(ctx context.Context, call Call, arguments []json.RawMessage) (Outcome[ParsedRequest], error) {
	return poll(ctx, a, call, func(context.Context) (ParsedRequest, error) {
		if len(arguments) != 1 {
			const usage = `bad request: %s takes one input, such as {"nodes":["old-0"]}, and was given %d`
			return ParsedRequest{}, upgrade.BadInput(usage, upgrade.WorkflowName, len(arguments))
		}
		request, err := upgrade.ParseRequest(arguments[0])
		return ParsedRequest{Request: request.WithDefaultThrottle(), Receivers: slices.Sorted(maps.Keys(a.Receivers))}, err
	})
}
