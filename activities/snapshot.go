package activities

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/quorum"
	"github.com/decant/decant/upgrade"
)

// What the steps read, for internal/plan to decide on.

// objects reads Kubernetes, with the worker's view of storage classes.
func (a *Activities) objects(ctx context.Context, scope kube.Scope) (plan.Objects, error) {
	objects, err := a.Kube.Read(ctx, scope)
	objects.ClassKinds = a.ClassKinds
	return objects, err
}

// snapshot reads Kubernetes and finds the broker clusters in it, without asking them anything.
func (a *Activities) snapshot(ctx context.Context, scope kube.Scope) (plan.Snapshot, error) {
	objects, err := a.objects(ctx, scope)
	return plan.Snapshot{Objects: objects, Clusters: a.Catalog.Find(objects.Pods), MinFreePercent: a.MinFreePercent, Pace: a.Pace, Recognizes: a.Catalog.IsMember}, err
}

// readMarks adds to a snapshot what the marks on its objects say.
func readMarks(snapshot *plan.Snapshot, owner Owner) {
	snapshot.Locks, snapshot.Surged, snapshot.Waiting = map[string]string{}, map[string]int{}, map[string]bool{}
	snapshot.Stopped = map[string]bool{}
	for i := range snapshot.Nodes {
		node := &snapshot.Nodes[i]
		snapshot.Stopped[node.Name] = slices.Contains([]kube.Stage{kube.StageStopping, kube.StageGivenUp, kube.StageDone}, owner.StageOf(node))
		if rival, taken := owner.Rival(node); taken {
			snapshot.Locks[node.Name] = rival
		}
		snapshot.Waiting[node.Name] = owner.StageOf(node).Unfinished()
	}
	snapshot.PoolMarks = map[string]plan.PoolMark{}
	for _, pool := range snapshot.NodePools {
		if mark, ours := kube.PoolMarkOf(owner, &pool); ours {
			snapshot.PoolMarks[plan.NameOf(&pool)] = mark
		}
	}
	for _, set := range snapshot.StatefulSets {
		if mark, ours := kube.SurgeOf(owner, &set); ours {
			snapshot.Surged[plan.NameOf(&set)] = max(0, int(mark.Set-mark.Before))
		}
	}
}

// snapshotAround reads one node, and the rest only if a broker or a voter may live there, or a pod that must hand over to another.
// That keeps the cost of a plain node from growing with the pool.
func (a *Activities) snapshotAround(ctx context.Context, scope kube.Scope) (plan.Snapshot, error) {
	snapshot, err := a.snapshot(ctx, scope)
	if node := snapshot.Node(scope.Node); err != nil || node != nil && !snapshot.MayHostMembers(node) && !snapshot.AwaitsOperator(node.Name) {
		return snapshot, err
	}
	scope.Node = ""
	return a.snapshot(ctx, scope)
}

// locate reads the cluster's namespace, and asks the cluster nothing.
func (s session) locate(ctx context.Context) (plan.Snapshot, *plan.Found, error) {
	snapshot, err := s.a.snapshot(ctx, kube.Scope{Namespace: s.ref.Namespace})
	if err != nil {
		return snapshot, nil, err
	}
	found := &plan.Found{}
	if i := slices.IndexFunc(snapshot.Clusters, func(f *plan.Found) bool { return f.Ref.Is(s.ref) }); i >= 0 {
		found = snapshot.Clusters[i]
	}
	found.Ref = s.ref
	return snapshot, found, nil
}

// survey reads the cluster, its namespace, and who the named pods are.
func (s session) survey(ctx context.Context, pods ...string) (plan.Snapshot, *plan.Found, error) {
	snapshot, found, err := s.locate(ctx)
	if err != nil {
		return snapshot, nil, err
	}
	ask(ctx, s.Cluster, found, snapshot.Objects, pods)
	return snapshot, found, found.Err
}

// ask fills in what a cluster and the named pods say of themselves.
func ask(ctx context.Context, cluster quorum.Cluster, found *plan.Found, objects plan.Objects, pods []string) {
	if found.State, found.Err = cluster.Observe(ctx); found.Err != nil {
		return
	}
	found.Answers = map[string]plan.Answer{}
	identify(ctx, cluster, found, objects, pods)
}

func identify(ctx context.Context, cluster quorum.Cluster, found *plan.Found, objects plan.Objects, pods []string) {
	for _, name := range pods {
		pod := objects.Pod(found.Ref.Namespace, name)
		if pod == nil || !quorum.Running(pod) || !found.IsBroker(name) {
			continue
		}
		// A pod on a node that is down still looks as if it ran.
		if node := objects.Node(pod.Spec.NodeName); node == nil || plan.NodeReady(node) {
			identity, err := cluster.Identify(ctx, pod)
			found.Answers[name] = plan.Answer{Identity: identity, Err: err}
		}
	}
}

// complete adds to a snapshot the marks, the provider's action, its word on the machines that may be dead, and the word of each cluster that the nodes concern.
func (a *Activities) complete(ctx context.Context, snapshot *plan.Snapshot, call Call, providerName string, nodes []string, pinned []plan.ClusterRef) error {
	readMarks(snapshot, call.Owner)
	snapshot.Rebuilds, snapshot.Testimony = call.Rebuilds, map[string]plan.Testimony{}
	snapshot.EarlierDefaults, snapshot.HasWitness = !call.NamesLosses, provider.AnyWitness(a.Providers)
	snapshot.MachineAction = plan.MachineExternal
	if providerName != upgrade.ProviderExternal {
		machines, err := a.provider(providerName)
		if err != nil {
			return err
		}
		snapshot.MachineAction = machines.Action()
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
			found.Err = a.Catalog.MarkRefusal(found.Ref, found.Err)
			found.Err = a.Catalog.Advise(ctx, *snapshot, found)
			continue
		}
		found.Ref.ID = found.State.ID
		if sets := snapshot.BrokerSets(found); len(sets) > 0 {
			found.Setup = a.Kube.ReadSetup(ctx, found.Ref.Namespace, sets)
		}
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
	if found.Err = quorum.CheckRights(ctx, cluster, found.Ref); found.Err != nil {
		return
	}
	var pods []string
	for _, resident := range residents {
		if resident.Cluster == found {
			pods = append(pods, resident.Pod.Name)
		}
	}
	ask(ctx, cluster, found, objects, pods)
	identify(ctx, cluster, found, objects, objects.PodsToCompare(found))
}

// snapshotOf is a snapshot with only the cluster of the given namespace/name, or with all for "".
func (a *Activities) snapshotOf(ctx context.Context, name string) (plan.Snapshot, error) {
	snapshot, err := a.snapshot(ctx, kube.Scope{})
	if err != nil || name == "" {
		return snapshot, err
	}
	snapshot.Clusters = slices.DeleteFunc(snapshot.Clusters, func(found *plan.Found) bool { return found.Ref.String() != name })
	if len(snapshot.Clusters) == 0 {
		return snapshot, upgrade.BadInput("no pod is a broker of a cluster %q; `decant ghosts` lists the clusters, as namespace/name", name)
	}
	return snapshot, nil
}
