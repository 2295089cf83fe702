package activities

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/strictyaml"
	"github.com/decant/decant/upgrade"
)

// ReadRequest parses the workflow's arguments. It is an activity so that the history
// records the result, and a later, stricter parser cannot break a replay.
func (a *Activities) ReadRequest(ctx context.Context, call Call, arguments []json.RawMessage) (Outcome[upgrade.Request], error) {
	return until(ctx, a, call, func(context.Context) (finding[upgrade.Request], error) {
		if len(arguments) != 1 {
			return failed[upgrade.Request](upgrade.BadInput(`bad request: %s takes one input, such as {"nodes":["old-0"]}, and was given %d`, upgrade.WorkflowName, len(arguments)))
		}
		request, err := upgrade.ParseRequest(arguments[0])
		return finding[upgrade.Request]{done: true, value: request}, err
	})
}

// Plan decides the whole upgrade. Unless it is a dry run, it waits until nothing blocks.
func (a *Activities) Plan(ctx context.Context, call Call, request upgrade.Request) (Outcome[plan.Decision], error) {
	return until(ctx, a, call, func(ctx context.Context) (finding[plan.Decision], error) {
		decision, err := Decide(ctx, a, call.Owner, request)
		if err != nil || request.DryRun || !decision.Plan.Blocked() {
			return finding[plan.Decision]{done: true, value: decision}, err
		}
		for _, blocker := range decision.Plan.Blockers {
			if blocker.Reason == upgrade.ReasonInProgress {
				return failed[plan.Decision](&kube.HeldError{Subject: blocker.Subject, Holder: blocker.Upgrade})
			}
		}
		return held[plan.Decision](holdUp{waitingFor: "the plan's blockers to clear", blockers: decision.Plan.Blockers})
	})
}

// Decide reads the live state and plans a valid request. It changes nothing and needs no Temporal.
func Decide(ctx context.Context, a *Activities, owner Owner, request upgrade.Request) (plan.Decision, error) {
	if _, known := a.Providers[request.Provider]; !known && request.Provider != upgrade.ProviderExternal {
		names := append(slices.Sorted(maps.Keys(a.Providers)), upgrade.ProviderExternal)
		return plan.Decision{}, upgrade.BadInput("provider %q is not in the configuration; %s", request.Provider, strictyaml.Suggest(request.Provider, names))
	}
	snapshot, err := a.snapshot(ctx, kube.Scope{})
	if err != nil {
		return plan.Decision{}, err
	}
	nodes, err := snapshot.Resolve(request)
	if err != nil {
		return plan.Decision{}, err
	}
	if err := a.complete(ctx, &snapshot, owner, request.Provider, nodes, nil); err != nil {
		return plan.Decision{}, err
	}
	decision := plan.Decide(request, nodes, snapshot)
	if request.PlanFingerprint != "" && request.PlanFingerprint != decision.Plan.Fingerprint {
		return plan.Decision{}, upgrade.BadInput("these are not the nodes that the plan was made for: they have changed, or the worker uses another Kubernetes cluster")
	}
	return decision, nil
}

// Inspection asks for the decision on one node.
type Inspection struct {
	Request upgrade.Request `json:"request"`
	Node    string          `json:"node"`
	// Cluster is the one whose broker the plan found on the node, or nil.
	Cluster *plan.ClusterRef `json:"cluster,omitempty"`
}

// Inspect decides one node from fresh state and pins its identities, once nothing blocks it.
func (a *Activities) Inspect(ctx context.Context, call Call, in Inspection) (Outcome[plan.NodeDecision], error) {
	return until(ctx, a, call, func(ctx context.Context) (finding[plan.NodeDecision], error) {
		snapshot, err := a.snapshot(ctx, kube.Scope{})
		if err == nil {
			err = a.complete(ctx, &snapshot, call.Owner, in.Request.Provider, []string{in.Node}, in.Cluster)
		}
		if err != nil {
			return failed[plan.NodeDecision](err)
		}
		var waiting []string
		for _, node := range snapshot.Nodes {
			if call.Owner.Holds(&node) {
				waiting = append(waiting, node.Name)
			}
		}
		decision := plan.DecideNode(in.Request, in.Node, waiting, snapshot)
		if member := decision.Member; member != nil && (in.Cluster == nil || !member.Cluster.Is(*in.Cluster)) {
			decision.Blockers = append(decision.Blockers, plan.BrokerInTheWay(snapshot.Pod(member.Cluster.Namespace, decision.Plan.Broker.Pod), in.Node))
		}
		if len(decision.Blockers) > 0 {
			return held[plan.NodeDecision](a.blockedBy(decision.Blockers...))
		}
		return done(decision)
	})
}

// complete adds to a snapshot the locks, the surges, and the word of each cluster that the nodes concern.
func (a *Activities) complete(ctx context.Context, snapshot *plan.Snapshot, owner Owner, providerName string, nodes []string, pinned *plan.ClusterRef) error {
	snapshot.MachineAction, snapshot.Locks, snapshot.Surged = plan.MachineExternal, map[string]string{}, map[string]int{}
	if providerName != upgrade.ProviderExternal {
		provider, err := a.provider(providerName)
		if err != nil {
			return err
		}
		snapshot.MachineAction = provider.Action()
	}
	var residents []plan.Resident
	for _, node := range snapshot.Nodes {
		if rival, taken := owner.Rival(&node); taken {
			snapshot.Locks[node.Name] = rival
		}
		if slices.Contains(nodes, node.Name) {
			residents = append(residents, snapshot.BrokersOn(&node)...)
		}
	}
	for _, set := range snapshot.StatefulSets {
		if mark, ours := kube.SurgeOf(owner, &set); ours {
			snapshot.Surged[plan.NameOf(&set)] = int(mark.Set - mark.Before)
		}
	}
	for _, found := range snapshot.Clusters {
		if !snapshot.Concerns(found, nodes) {
			continue
		}
		if pinned != nil && found.Ref.Is(*pinned) {
			found.Ref = *pinned
		}
		if a.consult(ctx, found, snapshot.Objects, residents); found.Err != nil {
			continue
		}
		found.Ref.ID = found.State.ID
		rival, err := a.Kube.ClusterRival(ctx, owner, found.Ref)
		if err != nil {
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
