package activities

import (
	"context"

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

// This file reads the state that packages such as plan and safety need for their decisions.

// objects reads the objects in a scope from Kubernetes. It adds the configuration's list of which storage classes are
// local and which are network storage.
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
	snapshot.StopBegunOn = map[string]bool{}
	for i := range snapshot.Nodes {
		node := &snapshot.Nodes[i]
		stage := owner.StageOf(node)
		snapshot.StopBegunOn[node.Name] = stage == kube.StageStopping || stage == kube.StageRemovalRequested || stage == kube.StageDone
		if holder, lockedByOther := owner.OtherLockHolder(node); lockedByOther {
			snapshot.Locks[node.Name] = holder
		}
		if stage.Unfinished() {
			snapshot.Unfinished.Insert(node.Name)
		}
	}
}

// snapshotWidenedIfNeeded reads the objects on scope.Node. It reads the other nodes too only if that node is missing, may host
// a member, or has a pod that its operator must first fail over to another node. The cost of reading a node without
// brokers therefore does not grow with the number of nodes.
func (a *Activities) snapshotWidenedIfNeeded(ctx context.Context, scope kube.Scope) (observed.Snapshot, error) {
	snapshot, err := a.snapshot(ctx, scope)
	if err != nil {
		return snapshot, err
	}
	if node := snapshot.Node(scope.Node); node != nil && !snapshot.MayHostMembers(node) && !drain.NeedsOperatorFailover(snapshot.Objects, node.Name) {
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
	discovered, hasPods := lists.Find(snapshot.Clusters, func(cluster *observed.DiscoveredCluster) bool { return cluster.Ref.Is(ref) })
	if !hasPods {
		discovered = &observed.DiscoveredCluster{}
	}
	discovered.Ref = ref
	return snapshot, discovered, nil
}

// observe reads the cluster's namespace, the cluster's state, and the identities of the named pods.
func (s session) observe(ctx context.Context, pods ...string) (observed.Snapshot, *observed.DiscoveredCluster, error) {
	snapshot, discovered, err := s.a.discover(ctx, s.ref)
	if err != nil {
		return snapshot, nil, err
	}
	queryCluster(ctx, s.Connection, discovered, snapshot.Objects, pods)
	return snapshot, discovered, discovered.Err
}

// queryCluster stores the cluster's state and the identities of the named pods in discovered, or else sets its Err.
func queryCluster(ctx context.Context, conn system.Connection, discovered *observed.DiscoveredCluster, objects inventory.Objects, pods []string) {
	if discovered.State, discovered.Err = conn.Observe(ctx); discovered.Err != nil {
		return
	}
	discovered.CannotReplaceBrokers, discovered.CannotReplaceVoters = !conn.CanReplaceBrokers(), !conn.CanReplaceVoters()
	discovered.Identities = map[string]observed.IdentityResult{}
	identifyPods(ctx, conn, discovered, objects, pods)
}

func identifyPods(ctx context.Context, conn system.Connection, discovered *observed.DiscoveredCluster, objects inventory.Objects, pods []string) {
	for _, name := range pods {
		pod := objects.Pod(discovered.Ref.Namespace, name)
		if pod == nil || !system.IsRunning(pod) || !discovered.IsBroker(name) {
			continue
		}
		// Skip a pod on a node that is down. Kubernetes still shows it as running, but it would not answer.
		if node := objects.Node(pod.Spec.NodeName); node == nil || inventory.NodeReady(node) {
			identity, err := conn.Identify(ctx, pod)
			discovered.Identities[name] = observed.IdentityResult{Identity: identity, Err: err}
		}
	}
}

// completeSnapshot adds what is needed to decide about the given nodes: the locks and stages, whether the provider
// replaces or reboots machines, the state of the machines that may be dead, and the state of each cluster that may have
// members on those nodes. recorded lists the clusters whose ids the upgrade has already recorded.
func (a *Activities) completeSnapshot(
	ctx context.Context, snapshot *observed.Snapshot, call Call, providerName string, nodes []string, recorded []model.ClusterRef,
) error {
	addLocksAndStages(snapshot, call.Owner)
	snapshot.Rebuilds, snapshot.MachineStates = call.Rebuilds, map[string]observed.MachineState{}
	snapshot.Format1Defaults, snapshot.CanConfirmMachineGone = !call.TracksDataLoss, provider.HasOwnershipChecker(a.Providers)
	snapshot.MachineAction = model.MachineExternal
	if providerName != upgrade.ProviderExternal {
		machineProvider, err := a.provider(providerName)
		if err != nil {
			return err
		}
		snapshot.MachineAction = machineProvider.Action()
	}
	var localMembers []observed.LocalMember
	for _, name := range nodes {
		node := snapshot.Node(name)
		if node != nil && len(snapshot.Clusters) > 0 {
			localMembers = append(localMembers, snapshot.LocalMembersOn(node)...)
		}
		if node != nil && !inventory.NodeReady(node) && health.RebuildApplies(call.Rebuilds, node) {
			snapshot.MachineStates[name] = a.readMachineState(ctx, call, node, snapshot.RequestedRebuild == nil)
		}
	}
	return a.addClusterStates(ctx, snapshot, call.Owner, nodes, recorded, localMembers)
}

// addClusterStates adds to the snapshot the state of each cluster that may have members on the nodes, and which other
// upgrade has that cluster's lock.
func (a *Activities) addClusterStates(
	ctx context.Context, snapshot *observed.Snapshot, owner Owner, nodes []string, recorded []model.ClusterRef, localMembers []observed.LocalMember,
) error {
	for _, discovered := range snapshot.Clusters {
		if !snapshot.MayHaveMembersOn(discovered, nodes) {
			continue
		}
		if ref, isRecorded := lists.Find(recorded, discovered.Ref.Is); isRecorded {
			discovered.Ref = ref
		}
		a.connectAndQueryCluster(ctx, discovered, snapshot.Objects, localMembers)
		if discovered.Err != nil {
			discovered.Err = a.Catalog.WrapRefusal(discovered.Ref, discovered.Err)
			discovered.Err = a.Catalog.Advise(ctx, *snapshot, discovered)
			continue
		}
		discovered.Ref.ID = discovered.State.ID
		if statefulSets := observed.BrokerStatefulSets(snapshot.Objects, discovered); len(statefulSets) > 0 {
			discovered.PodSetup = statefulset.ReadPodSetup(ctx, a.Kube, discovered.Ref.Namespace, statefulSets)
		}
		holder, err := a.Kube.OtherClusterLockHolder(ctx, owner, discovered.Ref)
		if err != nil && !apierrors.IsForbidden(err) { // a missing permission becomes a blocker later, in the plan
			return err
		}
		if holder != "" {
			snapshot.Locks[discovered.Ref.String()] = holder
		}
	}
	return nil
}

func (a *Activities) connectAndQueryCluster(
	ctx context.Context, discovered *observed.DiscoveredCluster, objects inventory.Objects, localMembers []observed.LocalMember,
) {
	conn, err := a.Catalog.Connect(ctx, discovered.Ref)
	if err != nil {
		discovered.Err = err
		return
	}
	defer conn.Close()
	if discovered.Err = conn.CheckRights(ctx); discovered.Err != nil {
		return
	}
	var pods []string
	for _, local := range localMembers {
		if local.Cluster == discovered {
			pods = append(pods, local.Pod.Name)
		}
	}
	queryCluster(ctx, conn, discovered, objects, pods)
	identifyPods(ctx, conn, discovered, objects, statefulset.PodsToAskForListeners(objects, discovered))
}

// snapshotOfCluster reads a snapshot whose only cluster is the named one, given as namespace/name. If name is empty,
// the snapshot has all the clusters.
func (a *Activities) snapshotOfCluster(ctx context.Context, name string) (observed.Snapshot, error) {
	snapshot, err := a.snapshot(ctx, kube.Scope{})
	if err != nil || name == "" {
		return snapshot, err
	}
	snapshot.Clusters = lists.Filter(snapshot.Clusters, func(cluster *observed.DiscoveredCluster) bool { return cluster.Ref.String() == name })
	if len(snapshot.Clusters) == 0 {
		return snapshot, upgrade.BadInput("no pod is a broker of a cluster named %q; `decant ghosts` lists the clusters, as namespace/name", name)
	}
	return snapshot, nil
}
