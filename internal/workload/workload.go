// Package workload has the interfaces through which Decant changes a workload, and the code that their implementations
// share. A workload is the object that creates the members' pods, such as a StatefulSet or a KafkaNodePool.
//
// Each kind of workload is a subpackage, and package kinds lists them. A kind implements Kind, which is enough for
// `disk: keep`. These interfaces are optional, and are found by type assertion:
//
//   - Scaler allows `disk: move` and `disk: rebuild`.
//   - SuccessorScaler lets a new broker take an old one's place permanently.
//   - kube.CustomKind makes the Kubernetes client read the kind's custom resources.
//   - kube.EvictionInterceptor handles an operator's webhook that denies evictions.
//
// A method without a context is pure. A method with a context never sleeps, and is safe to repeat. A method "is
// pending" when it returns a Wait that is not done, and the caller then calls it again later. The subpackages address,
// brokeronly and configurator are pure helpers for the kinds.
package workload

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/upgrade"
)

// Kind is one kind of workload.
type Kind interface {
	inventory.WorkloadKind
	// Check returns blockers if the member's workload cannot safely carry out member.DiskAction.
	Check(s observed.Snapshot, request upgrade.Request, member model.Member, pod *corev1.Pod) []upgrade.Blocker
}

// Scaler is a Kind that can add surge brokers, remove a member, and give a member new PVCs.
type Scaler interface {
	Kind
	// Name returns the value of model.WorkloadName.Kind for this kind, such as "StatefulSet". When you add a kind, set
	// Member.PoolKind to this name, and Member.Pool to the name of the member's workload.
	Name() string

	// SurgeTemplate returns the workload that the surge brokers' pods are modelled on, and one of its pods.
	SurgeTemplate(move Move) (inventory.Workload, *corev1.Pod)
	// PlanSurge fills in the surge's workload and pods. It returns that workload, which may not exist yet.
	PlanSurge(move Move, surge *model.Surge) (inventory.Workload, []upgrade.Blocker)
	// CountSurge counts the surge brokers that this upgrade has added to a cluster, and has yet to remove.
	CountSurge(s observed.Snapshot, cluster *observed.DiscoveredCluster) int
	// SurgePermissions returns the permissions that PrepareSurge and RemoveSurgeObject need.
	SurgePermissions(surge model.Surge) []kube.Permission
	// PrepareSurge creates the objects, such as Services, that must exist before a surge's pods. It is pending until
	// clients could reach those pods.
	PrepareSurge(ctx context.Context, a Access, surge model.Surge) (Wait, error)
	// AddSurgeBrokers asks the workload for a surge's pods. FenceAddSurgeBrokers makes any such request that is still
	// in flight fail.
	AddSurgeBrokers(ctx context.Context, a Access, surge model.Surge) (Wait, error)
	FenceAddSurgeBrokers(ctx context.Context, a Access, surge model.Surge) error
	// AddedPods names a surge's pods. It is pending until the workload has agreed to create them.
	AddedPods(ctx context.Context, a Access, surge model.Surge) ([]string, Wait, error)
	// FindSurplus returns a Surplus for each of the cluster's workloads to which this upgrade has added brokers.
	FindSurplus(o inventory.Objects, a Access, cluster model.ClusterRef) []Surplus
	// Release removes this upgrade's annotations from the workload that FindSurplus found. pool is Surplus.Pool. Any
	// added broker that remains then counts as an ordinary broker.
	Release(ctx context.Context, a Access, cluster model.ClusterRef, pool string) (Wait, error)
	// RemoveSurgeObject undoes one RecordAndWriteSurgeObject. If a remaining broker still needs the object, it keeps
	// the object and returns true.
	RemoveSurgeObject(ctx context.Context, a Access, namespace string, object SurgeObject) (stays bool, _ error)

	// CheckBeforeRemoval reports whether RemoveMember has already been called for the member. If not, it returns any
	// blockers that forbid the removal.
	CheckBeforeRemoval(ctx context.Context, a Access, member model.Member) (asked bool, _ Wait, _ error)
	// RemoveMember permanently removes a member that is proven empty. It does not delete the member's PVCs.
	RemoveMember(ctx context.Context, a Access, member model.Member) (Wait, error)
	// RemovalProgress is pending until the workload has acted on RemoveMember.
	RemovalProgress(o inventory.Objects, owner kube.Owner, member model.Member) (Wait, error)
	// MayRestart reports whether the workload might still start the member again after RemoveMember.
	MayRestart(o inventory.Objects, member model.Member) bool
	// HasDropped reports whether the workload no longer wants the member, whether Decant or somebody else removed it.
	HasDropped(o inventory.Objects, member model.Member) bool
	// RestoreMember undoes RemoveMember. A kind may leave the member removed if one of its PVCs is gone.
	RestoreMember(ctx context.Context, a Access, member model.Member) (Wait, error)

	// CheckDiskDeletion returns blockers if the member would not get new PVCs once its old PVCs are deleted. It is
	// called before the member stops.
	CheckDiskDeletion(o inventory.Objects, member model.Member) []upgrade.Blocker
	// AfterDiskDeleted makes the workload create new PVCs for a member that will start again.
	AfterDiskDeleted(ctx context.Context, a Access, member model.Member) error
	// NeedsNewPod reports whether the member's unscheduled pod must be recreated in order to get its new PVCs.
	NeedsNewPod(o inventory.Objects, member model.Member, pod *corev1.Pod) bool
}

// SuccessorScaler is a Scaler that can remove any broker, not only the broker with the highest ordinal. Each broker
// that is not a voter then moves its replicas to a permanent successor. That copies the data once, whereas replicas
// that move to a surge broker must move again.
type SuccessorScaler interface {
	Scaler
	// PlanSuccessor picks the id of a member's successor, and names its pod. cluster must include the successors that
	// were planned earlier, so that their ids are not picked again.
	PlanSuccessor(s observed.Snapshot, cluster observed.Cluster, member model.Member) (id int32, pod string)
	// CheckSuccessors returns any blockers against adding the successors. It also returns their pods' names, in the
	// order of the old brokers' ids, and a note for the plan.
	CheckSuccessors(s observed.Snapshot, in model.Successors) (pods []string, note string, _ []upgrade.Blocker)
	// AddSuccessors asks the workload for the successors' pods. To get the pods' names, call AddedPods with a
	// model.Surge that has the successors' ids.
	AddSuccessors(ctx context.Context, a Access, in model.Successors) (Wait, error)
	// RestoreRemoved brings back the brokers that an interrupted upgrade had removed, if they still have all their PVCs.
	RestoreRemoved(ctx context.Context, a Access, o inventory.Objects, cluster model.ClusterRef) (Wait, error)
}

// KindOf finds the kind of a named workload. It returns nil if that kind does not implement T.
func KindOf[T Scaler](kinds inventory.WorkloadKinds, name model.WorkloadName) (none T) {
	for _, kind := range inventory.OfType[T](kinds.All()) {
		if kind.Name() == name.Kind {
			return kind
		}
	}
	return none
}

// Move describes a broker that will be emptied. It is the input for planning a surge.
type Move struct {
	observed.Snapshot
	Request upgrade.Request
	Member  model.Member
	Cluster *observed.DiscoveredCluster
	// Projected is the cluster's expected state when the broker's wave begins.
	Projected observed.Cluster
}

// Surplus is the brokers that an upgrade has added to one workload, and has to remove again: surge brokers, and
// successors whose old brokers are still there.
type Surplus struct {
	Workload inventory.Workload
	// Subject is the namespace/name of the object that the upgrade changed. Pool and PoolKind are the name and the kind
	// of an operator's object, as in model.Member, and are empty for a StatefulSet.
	Subject, Pool, PoolKind string
	// Pods are in the order in which they can be removed. OneAtATime is true if they cannot be removed together.
	Pods       []string
	OneAtATime bool
	// Removed are the pods that the upgrade has removed already. Their PVCs and their brokers' registrations may
	// remain after an interruption.
	Removed []string
	// KeepReason, if set, says why none of the pods may be removed.
	KeepReason string
}

// IsScaledBack reports whether the workload is a StatefulSet that has none of its surge brokers' pods left.
func (s Surplus) IsScaledBack() bool { return s.Pool == "" && len(s.Pods) == 0 }

// Access is what a kind needs in order to make requests during one attempt of an activity. Owner is the upgrade on
// whose behalf the requests are made.
type Access struct {
	Kube  *kube.Client
	Owner kube.Owner
	DNS   Resolver
	// IsBroker reports whether a pod is one of a cluster's brokers.
	IsBroker func(model.ClusterRef, *corev1.Pod) bool
}

// Wait says why a change is not done yet. The zero value means that the change is done.
type Wait struct {
	// Pending says what has yet to happen, as a phrase that follows "waiting for". Fix, if set, says what to do if that
	// takes long.
	Pending, Fix string
	// Blockers are the problems that only a person can fix.
	Blockers []upgrade.Blocker
}

// Done reports whether nothing is left to wait for.
func (w Wait) Done() bool { return w.Pending == "" && len(w.Blockers) == 0 }

// Resolver looks up DNS records. *net.Resolver implements it.
type Resolver interface {
	LookupHost(ctx context.Context, host string) ([]string, error)
}

// UpgradeCausesMachineChange reports whether a member may run on another machine only because of the upgrade. It is
// false if the member's node is not Ready, or if its machine is waiting at a lifecycle hook to be terminated. Such a
// member loses the machine's address whatever Decant does.
func UpgradeCausesMachineChange(s observed.Snapshot, request upgrade.Request, member model.Member) bool {
	return member.MayChangeMachine() && request.Trigger != upgrade.TriggerHold && inventory.NodeReady(cmp.Or(s.Node(member.Node), &corev1.Node{}))
}

// NameTakenBlocker is the blocker for a surge whose temporary workload would have the name of somebody else's object.
func NameTakenBlocker(other fmt.Stringer) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonSurge, Subject: other.String(),
		Message: "Decant needs this name for its temporary brokers, but did not create this object", Fix: "Delete or rename the object.",
	}
}
