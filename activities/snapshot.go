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
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/workload/statefulset"
	"github.com/decant/decant/upgrade"
)

// This file reads the state on which the pure packages decide.

// objects reads the objects in a scope from Kubernetes, and adds the configured kinds of the storage classes.
func (a *Activities) objects(ctx context.Context, scope kube.Scope) (inventory.Objects, error) {
	objects, err := a.Kube.Read(ctx, scope)
	objects.ClassKinds = a.ClassKinds
	return objects, err
}

// snapshot reads Kubernetes and finds the broker clusters in it, without asking them anything.
func (a *Activities) snapshot(ctx context.Context, scope kube.Scope) (observed.Snapshot, error) {
	objects, err := a.objects(ctx, scope)
	return observed.Snapshot{
		Objects: objects, Clusters: a.Catalog.Find(objects.Pods),
		MinFreePercent: a.MinFreePercent, Estimates: a.Estimates, LooksLikeMember: a.Catalog.IsMember,
	}, err
}

// addLocksAndStages adds to a snapshot the locks and stages that are recorded in its nodes' annotations.
func addLocksAndStages(snapshot *observed.Snapshot, owner Owner) {
	snapshot.Run, snapshot.Locks, snapshot.Unfinished = upgrade.Run(owner), map[string]string{}, sets.New[string]()
	snapshot.Stopped = map[string]bool{}
	for i := range snapshot.Nodes {
		node := &snapshot.Nodes[i]
		stage := owner.StageOf(node)
		snapshot.Stopped[node.Name] = stage == kube.StageStopping || stage == kube.StageRemovalRequested || stage == kube.StageDone
		if holder, lockedByOther := owner.OtherLockHolder(node); lockedByOther {
			snapshot.Locks[node.Name] = holder
		}
		if stage.Unfinished() {
			snapshot.Unfinished.Insert(node.Name)
		}
	}
}

// snapshotAround reads one node. It reads all the other nodes too only if a member may live on that node, or a pod that
// must fail over to another. The cost of a node without brokers therefore does not grow with the size of the pool.
func (a *Activities) snapshotAround(ctx context.Context, scope kube.Scope) (observed.Snapshot, error) {
	snapshot, err := a.snapshot(ctx, scope)
	if err != nil {
		return snapshot, err
	}
	if node := snapshot.Node(scope.Node); node != nil && !snapshot.MayHostMembers(node) && !drain.AwaitsOperator(snapshot.Objects, node.Name) {
		return snapshot, nil
	}
	scope.Node = ""
	return a.snapshot(ctx, scope)
}

// discover reads a cluster's namespace and finds the cluster's pods in it, without asking the cluster anything.
func (a *Activities) discover(ctx context.Context, ref model.ClusterRef) (observed.Snapshot, *observed.DiscoveredCluster, error) {
	snapshot, err := a.snapshot(ctx, kube.Scope{Namespace: ref.Namespace})
	if err != nil {
		return snapshot, nil, err
	}
	found, hasPods := lists.Find(snapshot.Clusters, func(cluster *observed.DiscoveredCluster) bool { return cluster.Ref.Is(ref) })
	if !hasPods {
		found = &observed.DiscoveredCluster{}
	}
	found.Ref = ref
	return snapshot, found, nil
}

// observe reads the cluster's namespace, the cluster's state, and the identities of the named pods.
func (s session) observe(ctx context.Context, pods ...string) (observed.Snapshot, *observed.DiscoveredCluster, error) {
	snapshot, found, err := s.a.discover(ctx, s.ref)
	if err != nil {
		return snapshot, nil, err
	}
	queryCluster(ctx, s.Connection, found, snapshot.Objects, pods)
	return snapshot, found, found.Err
}

// queryCluster stores the cluster's state and the identities of the named pods in found. An error goes into found.Err.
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
		// A pod on a node that is down is still shown as running.
		if node := objects.Node(pod.Spec.NodeName); node == nil || inventory.NodeReady(node) {
			identity, err := cluster.Identify(ctx, pod)
			found.Identities[name] = observed.IdentityResult{Identity: identity, Err: err}
		}
	}
}

// completeSnapshot adds what is needed to decide about the given nodes: the locks and stages, the provider's action,
// the state of the machines that may be dead, and the state of each cluster that may have members there. recorded are
// the clusters whose ids are already known.
func (a *Activities) completeSnapshot(
	ctx context.Context, snapshot *observed.Snapshot, call Call, providerName string, nodes []string, recorded []model.ClusterRef,
) error {
	addLocksAndStages(snapshot, call.Owner)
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
	return a.addClusterStates(ctx, snapshot, call.Owner, nodes, recorded, localMembers)
}

// addClusterStates asks each cluster that may have members on the nodes for its state, and reads who has its lock.
func (a *Activities) addClusterStates(
	ctx context.Context, snapshot *observed.Snapshot, owner Owner, nodes []string, recorded []model.ClusterRef, localMembers []observed.LocalMember,
) error {
	for _, found := range snapshot.Clusters {
		if !snapshot.MayHaveMembersOn(found, nodes) {
			continue
		}
		if i := slices.IndexFunc(recorded, found.Ref.Is); i >= 0 {
			found.Ref = recorded[i]
		}
		a.observeCluster(ctx, found, snapshot.Objects, localMembers)
		if found.Err != nil {
			found.Err = a.Catalog.WrapRefusal(found.Ref, found.Err)
			found.Err = a.Catalog.Advise(ctx, *snapshot, found)
			continue
		}
		found.Ref.ID = found.State.ID
		if sets := observed.BrokerStatefulSets(snapshot.Objects, found); len(sets) > 0 {
			found.PodSetup = statefulset.ReadSetup(ctx, a.Kube, found.Ref.Namespace, sets)
		}
		holder, err := a.Kube.OtherClusterLockHolder(ctx, owner, found.Ref)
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
	if err != nil {
		found.Err = err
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

// snapshotOfCluster is a snapshot with only the cluster of the given namespace/name, or with all if the name is empty.
func (a *Activities) snapshotOfCluster(ctx context.Context, name string) (observed.Snapshot, error) {
	snapshot, err := a.snapshot(ctx, kube.Scope{})
	if err != nil || name == "" {
		return snapshot, err
	}
	snapshot.Clusters = slices.DeleteFunc(snapshot.Clusters, func(found *observed.DiscoveredCluster) bool { return found.Ref.String() != name })
	if len(snapshot.Clusters) == 0 {
		return snapshot, upgrade.BadInput("no pod is a broker of a cluster named %q; `decant ghosts` lists the clusters, as namespace/name", name)
	}
	return snapshot, nil
}
