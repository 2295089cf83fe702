package activities

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/decant/decant/internal/drain"
	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/workload/statefulset"
	"github.com/decant/decant/upgrade"
)

// What the steps read, for internal/plan to decide on.

// objects reads Kubernetes, with the worker's view of storage classes.
func (a *Activities) objects(ctx context.Context, scope kube.Scope) (inventory.Objects, error) {
	objects, err := a.Kube.Read(ctx, scope)
	objects.ClassKinds = a.ClassKinds
	return objects, err
}

// snapshot reads Kubernetes and finds the broker clusters in it, without asking them anything.
func (a *Activities) snapshot(ctx context.Context, scope kube.Scope) (observed.Snapshot, error) {
	objects, err := a.objects(ctx, scope)
	return observed.Snapshot{Objects: objects, Clusters: a.Catalog.Find(objects.Pods), MinFreePercent: a.MinFreePercent, Estimates: a.Estimates, LooksLikeMember: a.Catalog.IsMember}, err
}

// readAnnotations adds to a snapshot what the marks on its objects say.
func readAnnotations(snapshot *observed.Snapshot, owner Owner) {
	snapshot.Run, snapshot.Locks, snapshot.Unfinished = upgrade.Run(owner), map[string]string{}, sets.New[string]()
	snapshot.Stopped = map[string]bool{}
	for i := range snapshot.Nodes {
		node := &snapshot.Nodes[i]
		snapshot.Stopped[node.Name] = slices.Contains([]kube.Stage{kube.StageStopping, kube.StageRemovalRequested, kube.StageDone}, owner.StageOf(node))
		if holder, lockedByOther := owner.OtherLockHolder(node); lockedByOther {
			snapshot.Locks[node.Name] = holder
		}
		if owner.StageOf(node).Unfinished() {
			snapshot.Unfinished.Insert(node.Name)
		}
	}
}

// snapshotAround reads one node, and the rest only if a broker or a voter may live there, or a pod that must hand over to another.
// That keeps the cost of a plain node from growing with the pool.
func (a *Activities) snapshotAround(ctx context.Context, scope kube.Scope) (observed.Snapshot, error) {
	snapshot, err := a.snapshot(ctx, scope)
	if node := snapshot.Node(scope.Node); err != nil || node != nil && !snapshot.MayHostMembers(node) && !drain.AwaitsOperator(snapshot.Objects, node.Name) {
		return snapshot, err
	}
	scope.Node = ""
	return a.snapshot(ctx, scope)
}

// discover reads the cluster's namespace, and asks the cluster nothing.
func (s session) discover(ctx context.Context) (observed.Snapshot, *observed.DiscoveredCluster, error) {
	snapshot, err := s.a.snapshot(ctx, kube.Scope{Namespace: s.ref.Namespace})
	if err != nil {
		return snapshot, nil, err
	}
	found := &observed.DiscoveredCluster{}
	if i := slices.IndexFunc(snapshot.Clusters, func(f *observed.DiscoveredCluster) bool { return f.Ref.Is(s.ref) }); i >= 0 {
		found = snapshot.Clusters[i]
	}
	found.Ref = s.ref
	return snapshot, found, nil
}

// observe reads the cluster, its namespace, and who the named pods are.
func (s session) observe(ctx context.Context, pods ...string) (observed.Snapshot, *observed.DiscoveredCluster, error) {
	snapshot, found, err := s.discover(ctx)
	if err != nil {
		return snapshot, nil, err
	}
	queryCluster(ctx, s.Connection, found, snapshot.Objects, pods)
	return snapshot, found, found.Err
}

// queryCluster fills in what a cluster and the named pods say of themselves.
func queryCluster(ctx context.Context, cluster system.Connection, found *observed.DiscoveredCluster, objects inventory.Objects, pods []string) {
	if found.State, found.Err = cluster.Observe(ctx); found.Err != nil {
		return
	}
	found.Identities = map[string]observed.IdentityResult{}
	identifyPods(ctx, cluster, found, objects, pods)
}

func identifyPods(ctx context.Context, cluster system.Connection, found *observed.DiscoveredCluster, objects inventory.Objects, pods []string) {
	for _, name := range pods {
		pod := objects.Pod(found.Ref.Namespace, name)
		if pod == nil || !system.IsRunning(pod) || !found.IsBroker(name) {
			continue
		}
		// A pod on a node that is down still looks as if it ran.
		if node := objects.Node(pod.Spec.NodeName); node == nil || inventory.NodeReady(node) {
			identity, err := cluster.Identify(ctx, pod)
			found.Identities[name] = observed.IdentityResult{Identity: identity, Err: err}
		}
	}
}

// completeSnapshot adds to a snapshot the marks, the provider's action, its word on the machines that may be dead, and the word of each cluster that the nodes concern.
func (a *Activities) completeSnapshot(ctx context.Context, snapshot *observed.Snapshot, call Call, providerName string, nodes []string, recorded []model.ClusterRef) error {
	readAnnotations(snapshot, call.Owner)
	snapshot.Rebuilds, snapshot.MachineStates = call.Rebuilds, map[string]observed.MachineState{}
	snapshot.Format1Defaults, snapshot.HasStateReader = !call.NamesLosses, provider.HasStateReader(a.Providers)
	snapshot.MachineAction = model.MachineExternal
	if providerName != upgrade.ProviderExternal {
		machines, err := a.provider(providerName)
		if err != nil {
			return err
		}
		snapshot.MachineAction = machines.Action()
	}
	var localMembers []observed.LocalMember
	for _, name := range nodes {
		node := snapshot.Node(name)
		if node != nil && len(snapshot.Clusters) > 0 {
			localMembers = append(localMembers, snapshot.LocalMembersOn(node)...)
		}
		if node != nil && !inventory.NodeReady(node) && health.RebuildApplies(call.Rebuilds, node) {
			snapshot.MachineStates[name] = a.machineState(ctx, call, node, snapshot.Rebuilding == nil)
		}
	}
	for _, found := range snapshot.Clusters {
		if !snapshot.MayHaveMembersOn(found, nodes) {
			continue
		}
		if i := slices.IndexFunc(recorded, found.Ref.Is); i >= 0 {
			found.Ref = recorded[i]
		}
		if a.observeCluster(ctx, found, snapshot.Objects, localMembers); found.Err != nil {
			found.Err = a.Catalog.WrapRefusal(found.Ref, found.Err)
			found.Err = a.Catalog.Advise(ctx, *snapshot, found)
			continue
		}
		found.Ref.ID = found.State.ID
		if sets := observed.BrokerStatefulSets(snapshot.Objects, found); len(sets) > 0 {
			found.Setup = statefulset.ReadSetup(ctx, a.Kube, found.Ref.Namespace, sets)
		}
		holder, err := a.Kube.OtherClusterLockHolder(ctx, call.Owner, found.Ref)
		if err != nil && !apierrors.IsForbidden(err) { // the plan names the missing permission
			return err
		}
		if holder != "" {
			snapshot.Locks[found.Ref.String()] = holder
		}
	}
	return nil
}

func (a *Activities) observeCluster(ctx context.Context, found *observed.DiscoveredCluster, objects inventory.Objects, localMembers []observed.LocalMember) {
	cluster, err := a.Catalog.Connect(ctx, found.Ref)
	if found.Err = err; err != nil {
		return
	}
	defer cluster.Close()
	if found.Err = cluster.CheckRights(ctx); found.Err != nil {
		return
	}
	var pods []string
	for _, local := range localMembers {
		if local.Cluster == found {
			pods = append(pods, local.Pod.Name)
		}
	}
	queryCluster(ctx, cluster, found, objects, pods)
	identifyPods(ctx, cluster, found, objects, statefulset.PodsToCompare(objects, found))
}

// snapshotOfCluster is a snapshot with only the cluster of the given namespace/name, or with all for "".
func (a *Activities) snapshotOfCluster(ctx context.Context, name string) (observed.Snapshot, error) {
	snapshot, err := a.snapshot(ctx, kube.Scope{})
	if err != nil || name == "" {
		return snapshot, err
	}
	snapshot.Clusters = slices.DeleteFunc(snapshot.Clusters, func(found *observed.DiscoveredCluster) bool { return found.Ref.String() != name })
	if len(snapshot.Clusters) == 0 {
		return snapshot, upgrade.BadInput("no pod is a broker of a cluster %q; `decant ghosts` lists the clusters, as namespace/name", name)
	}
	return snapshot, nil
}

// ObserveWithPods is observe, with the upgrade's annotations. It completes safety.Cluster.
func (s session) ObserveWithPods(ctx context.Context) (observed.Snapshot, *observed.DiscoveredCluster, error) {
	snapshot, found, err := s.observe(ctx)
	readAnnotations(&snapshot, s.owner)
	return snapshot, found, err
}
