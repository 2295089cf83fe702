package activities

import (
	"context"
	"maps"
	"slices"

	"go.temporal.io/sdk/activity"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/strictyaml"
	"github.com/decant/decant/upgrade"
)

// Plan decides the whole upgrade. Unless it is a dry run, it waits until nothing blocks.
// Only an upgrade that somebody else has triggered waits for another upgrade too.
func (a *Activities) Plan(ctx context.Context, call Call, request upgrade.Request) (Outcome[plan.Decision], error) {
	return until(ctx, a, call, func(ctx context.Context) (finding[plan.Decision], error) {
		decision, err := a.decide(ctx, call, request)
		if err != nil || request.DryRun || !decision.Plan.Blocked() {
			return finding[plan.Decision]{done: true, value: decision}, err
		}
		for _, blocker := range decision.Plan.Blockers {
			// The removal of ghosts is what this plan's own blocker asks for.
			if blocker.Reason == upgrade.ReasonInProgress && request.Trigger == "" && blocker.Upgrade != upgrade.GhostsID(blocker.Subject) {
				return failed[plan.Decision](&kube.HeldError{Subject: blocker.Subject, Holder: blocker.Upgrade})
			}
		}
		return held[plan.Decision](holdUp{waitingFor: "the plan's blockers to clear", blockers: decision.Plan.Blockers})
	})
}

// Temporal takes at most 10,000 signals for a workflow, and these nodes report often to the top one.
const (
	mostMemberNodes   = 250
	mostExternalNodes = 2000
)

// Decide reads the live state and plans a valid request. It changes nothing and needs no Temporal.
func Decide(ctx context.Context, a *Activities, owner Owner, request upgrade.Request) (plan.Decision, error) {
	return a.decide(ctx, Call{Owner: owner, Rebuilds: plan.RebuildsOf(request, a.Clock.Now())}, request)
}

func (a *Activities) decide(ctx context.Context, call Call, request upgrade.Request) (plan.Decision, error) {
	if err := a.checkNames(request); err != nil {
		return plan.Decision{}, err
	}
	needs := kube.Needs{Others: a.ProviderNeeds[request.Provider], MovesData: request.Disk != upgrade.DiskKeep}
	snapshot, err := a.snapshot(ctx, kube.Scope{Budgets: true})
	if apierrors.IsForbidden(err) {
		if denied, _ := a.Kube.Denied(ctx, needs); len(denied) > 0 { // otherwise the first error says more
			return plan.Decision{Plan: upgrade.Plan{Nodes: []upgrade.NodePlan{}, Blockers: plan.Denied(denied)}}, nil
		}
	}
	if err != nil {
		return plan.Decision{}, err
	}
	snapshot.Rebuilds = call.Rebuilds
	snapshot.AddLost(plan.Named(request.Nodes...)...)
	nodes, err := snapshot.Resolve(request)
	if err != nil {
		return plan.Decision{}, err
	}
	if err := a.complete(ctx, &snapshot, call, request.Provider, nodes, nil); err != nil {
		return plan.Decision{}, err
	}
	if snapshot.HasKarpenter() {
		snapshot.Rivals.Karpenter = a.Kube.Karpenter(ctx)
	}
	decision := plan.Decide(request, nodes, snapshot)
	needs.Others = slices.Concat(needs.Others, kube.PauseNeeds(decision.Rivals.Pauses))
	for _, anchor := range decision.Anchors {
		needs.Tended = append(needs.Tended, anchor.Namespace)
	}
	needs.Strimzi = snapshot.StrimziNamespaces()
	needs.RemovesNodes = snapshot.MachineAction == plan.MachineReplace
	for _, found := range snapshot.Clusters {
		if snapshot.Concerns(found, nodes) {
			needs.Namespaces = append(needs.Namespaces, found.Ref.Namespace)
		}
	}
	denied, err := a.Kube.Denied(ctx, needs)
	if err != nil {
		return plan.Decision{}, err
	}
	decision.Plan.Blockers = append(plan.Denied(denied), decision.Plan.Blockers...)
	decision.Plan.Notes = append(decision.Plan.Notes, a.gateNotes(ctx, request)...)
	decision.Plan.Ghosts = a.ghostsInPlan(ctx, snapshot)
	a.review(ctx, request, snapshot, &decision)
	return decision, checkDecision(request, decision)
}

func (a *Activities) checkNames(request upgrade.Request) error {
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

func checkDecision(request upgrade.Request, decision plan.Decision) error {
	all := len(decision.Plan.Nodes)
	switch {
	case request.PlanFingerprint != "" && request.PlanFingerprint != decision.Plan.Fingerprint:
		return upgrade.BadInput("these are not the nodes that the plan was made for: they have changed, or the worker uses another Kubernetes cluster")
	case all-len(decision.Plain) > mostMemberNodes:
		return upgrade.BadInput("the request covers %d nodes with brokers or voters, and one upgrade takes at most %d", all-len(decision.Plain), mostMemberNodes)
	case all > mostExternalNodes && request.Provider == upgrade.ProviderExternal:
		return upgrade.BadInput("the request covers %d nodes, and one upgrade with the provider external takes at most %d", all, mostExternalNodes)
	}
	return nil
}

// Inspection asks for the decision on one plain node.
type Inspection struct {
	Request upgrade.Request `json:"request"`
	Node    string          `json:"node"`
}

// Inspect decides a node from fresh state and pins it, once nothing blocks it. If it turns out to host members, it returns at once.
func (a *Activities) Inspect(ctx context.Context, call Call, in Inspection) (Outcome[plan.NodeDecision], error) {
	return until(ctx, a, call, func(ctx context.Context) (finding[plan.NodeDecision], error) {
		snapshot, err := a.around(ctx, kube.Scope{Node: in.Node, Budgets: true})
		if err == nil {
			err = a.complete(ctx, &snapshot, call, in.Request.Provider, []string{in.Node}, nil)
		}
		if err != nil {
			return failed[plan.NodeDecision](err)
		}
		decision := plan.DecideNode(in.Request, in.Node, snapshot)
		if len(decision.Blockers) > 0 && len(decision.Plan.Members()) == 0 {
			return held[plan.NodeDecision](a.blockedBy(decision.Blockers...))
		}
		return done(decision)
	})
}

// WaveInspection asks which nodes go next.
type WaveInspection struct {
	Request upgrade.Request `json:"request"`
	Agenda  plan.Agenda     `json:"agenda"`
	// Clusters are all those that the upgrade has locked.
	Clusters []plan.ClusterRef `json:"clusters,omitempty"`
	Retiring []string          `json:"retiring,omitempty"`
}

// InspectWave decides the next wave from fresh state and pins its identities, once nothing blocks it.
func (a *Activities) InspectWave(ctx context.Context, call Call, in WaveInspection) (Outcome[plan.Wave], error) {
	return untilOnSeveral(ctx, a, call, func(ctx context.Context, all *sessions) (finding[plan.Wave], error) {
		snapshot, err := a.snapshot(ctx, kube.Scope{Budgets: true})
		if err == nil {
			snapshot.Rebuilds = call.Rebuilds
			snapshot.AddLost(plan.Named(in.Agenda.Nodes...)...)
			err = a.complete(ctx, &snapshot, call, in.Request.Provider, in.Agenda.Nodes, in.Clusters)
		}
		if err == nil {
			err = a.shield(ctx, call.Owner, in.Clusters, snapshot.ReliedOn(in.Request, in.Clusters))
		}
		if err == nil {
			err = a.requirePaused(ctx, call.Owner, in.Clusters...)
		}
		if err != nil {
			return failed[plan.Wave](err)
		}
		snapshot.Retiring = in.Retiring
		wave := plan.NextWave(in.Request, in.Agenda, snapshot)
		wave.Blockers = append(wave.Blockers, snapshot.RivalsOf(wave)...)
		for _, node := range wave.Nodes {
			for _, member := range node.Members {
				if !slices.Contains(in.Clusters, member.Cluster) {
					wave.Blockers = append(wave.Blockers, plan.BrokerInTheWay(snapshot.Pod(member.Cluster.Namespace, member.Pod), member.Node))
				}
			}
		}
		if len(wave.Blockers) == 0 {
			return done(wave)
		}
		return finding[plan.Wave]{holdUp: a.blockedBy(wave.Blockers...)}, clearStale(ctx, all, in.Clusters, wave.Blockers)
	})
}

// clearStale frees a maintenance slot that blocks, if its holder is proven to have been replaced.
func clearStale(ctx context.Context, all *sessions, clusters []plan.ClusterRef, blockers []upgrade.Blocker) error {
	for _, ref := range clusters {
		if !slices.ContainsFunc(blockers, func(b upgrade.Blocker) bool {
			return b.Reason == upgrade.ReasonMaintenance && b.Subject == ref.String()
		}) {
			continue
		}
		err := all.with(ctx, ref, func(s session) error {
			// A look-up that fails proves nothing, and the blocker stands.
			if cleared, _ := s.ClearStale(ctx); cleared != "" {
				activity.GetLogger(ctx).Info("Cleared a stale maintenance flag.", "cluster", ref.String(), "proof", cleared)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// complete adds to a snapshot the marks, the provider's action, its word on the machines that may be dead, and the word of each cluster that the nodes concern.
func (a *Activities) complete(ctx context.Context, snapshot *plan.Snapshot, call Call, providerName string, nodes []string, pinned []plan.ClusterRef) error {
	readHolds(snapshot, call.Owner)
	snapshot.Rebuilds, snapshot.Testimony = call.Rebuilds, map[string]plan.Testimony{}
	snapshot.MachineAction = plan.MachineExternal
	if providerName != upgrade.ProviderExternal {
		provider, err := a.provider(providerName)
		if err != nil {
			return err
		}
		snapshot.MachineAction = provider.Action()
	}
	var residents []plan.Resident
	for _, name := range nodes {
		node := snapshot.Node(name)
		if node != nil && len(snapshot.Clusters) > 0 {
			residents = append(residents, snapshot.ResidentsOn(node)...)
		}
		if node != nil && !plan.NodeReady(node) && call.Rebuilds.Cover(node) {
			snapshot.Testimony[name] = a.testimony(ctx, call, node, snapshot.Interrupted == nil)
		}
	}
	for _, found := range snapshot.Clusters {
		if !snapshot.Concerns(found, nodes) {
			continue
		}
		if i := slices.IndexFunc(pinned, found.Ref.Is); i >= 0 {
			found.Ref = pinned[i]
		}
		if a.consult(ctx, found, snapshot.Objects, residents); found.Err != nil {
			continue
		}
		found.Ref.ID = found.State.ID
		rival, err := a.Kube.ClusterRival(ctx, call.Owner, found.Ref)
		if err != nil && !apierrors.IsForbidden(err) { // the plan names the missing permission
			return err
		}
		if rival != "" {
			snapshot.Locks[found.Ref.String()] = rival
		}
	}
	return nil
}

func (a *Activities) consult(ctx context.Context, found *plan.Found, objects plan.Objects, residents []plan.Resident) {
	cluster, err := a.Catalog.Connect(ctx, found.Ref)
	if found.Err = err; err != nil {
		return
	}
	defer cluster.Close()
	var pods []string
	for _, resident := range residents {
		if resident.Cluster == found {
			pods = append(pods, resident.Pod.Name)
		}
	}
	ask(ctx, cluster, found, objects, pods)
}
