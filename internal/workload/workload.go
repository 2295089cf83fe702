// Package workload has the interfaces of whatever creates the members' pods, and what their implementations share.
//
// Each kind of workload is a subpackage, and package kinds lists them. A kind implements Kind, which is enough for
// disk: keep. These interfaces are optional, and are found by type assertion:
//
//   - Scaler allows disk: move and disk: rebuild.
//   - SuccessorScaler lets a new broker take an old one's place permanently.
//   - kube.CustomKind makes the Kubernetes client read the kind's custom resources.
//   - kube.EvictionInterceptor handles an operator's webhook that denies evictions.
//
// A method without a context is pure. A method with a context makes one pass, never waits, and is safe to repeat.
// The subpackages address, brokeronly and configurator are pure helpers for the kinds.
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
	// Check blocks a disk action that the member's workload cannot carry out safely.
	Check(s observed.Snapshot, request upgrade.Request, member model.Member, pod *corev1.Pod) []upgrade.Blocker
}

// Scaler is a Kind that can add surge brokers, remove a member, and give a member new PVCs.
type Scaler interface {
	Kind
	// Name is the Kind in a model.WorkloadName. A new kind sets Member.PoolKind to it, and Member.Pool to the workload.
	Name() string

	// SurgeTemplate returns the workload that the surge brokers' pods are modelled on, and one of its pods.
	SurgeTemplate(move Move) (inventory.Workload, *corev1.Pod)
	// PlanSurge fills in the surge's workload and pods. It returns that workload, which may not exist yet.
	PlanSurge(move Move, surge *model.Surge) (inventory.Workload, []upgrade.Blocker)
	// CountSurge counts the surge brokers that the snapshot's run has added to a cluster, and has yet to remove.
	CountSurge(s observed.Snapshot, cluster *observed.DiscoveredCluster) int
	// SurgeNeeds returns the permissions that PrepareMembers and RemoveSurgeObject need.
	SurgeNeeds(surge model.Surge) []kube.Permission
	// PrepareMembers creates what a surge's pods need before they exist, and is pending until clients could reach them.
	PrepareMembers(ctx context.Context, a Access, surge model.Surge) (Wait, error)
	// AddMembers requests a surge's pods. FenceAddMembers makes any such request that is still in flight fail.
	AddMembers(ctx context.Context, a Access, surge model.Surge) (Wait, error)
	FenceAddMembers(ctx context.Context, a Access, surge model.Surge) error
	// AddedPods names a surge's pods, once the workload has agreed to create them.
	AddedPods(ctx context.Context, a Access, surge model.Surge) ([]string, Wait, error)
	// FindSurplus finds a workload of the cluster to which the owner has added brokers, or returns nil.
	FindSurplus(o inventory.Objects, a Access, cluster model.ClusterRef) *Surplus
	// Release removes the owner's annotations from the workload that FindSurplus found. Any added broker that remains
	// then counts as an ordinary broker.
	Release(ctx context.Context, a Access, cluster model.ClusterRef, pool string) (Wait, error)
	// RemoveSurgeObject undoes one AddSurgeObject, unless a broker that stays still needs the object.
	RemoveSurgeObject(ctx context.Context, a Access, namespace string, object SurgeObject) (stays bool, _ error)

	// CheckRemove reports whether the member's removal has been requested already. If not, it returns any blockers.
	CheckRemove(ctx context.Context, a Access, member model.Member) (asked bool, _ Wait, _ error)
	// RemoveMember permanently removes a member that is proven empty. It does not delete the member's PVCs.
	RemoveMember(ctx context.Context, a Access, member model.Member) (Wait, error)
	// AwaitRemove is pending until the workload has acted on RemoveMember.
	AwaitRemove(o inventory.Objects, owner kube.Owner, member model.Member) (Wait, error)
	// MayReturn reports whether the workload might still start the member again after RemoveMember.
	MayReturn(o inventory.Objects, member model.Member) bool
	// HasDropped reports whether the workload no longer wants the member, whether Decant or somebody else removed it.
	HasDropped(o inventory.Objects, member model.Member) bool
	// RestoreMember undoes RemoveMember, unless the member has lost a PVC.
	RestoreMember(ctx context.Context, a Access, member model.Member) (Wait, error)

	// CheckDiskDeletion returns blockers if the member would not get new PVCs. It is called before the member stops.
	CheckDiskDeletion(o inventory.Objects, member model.Member) []upgrade.Blocker
	// AfterDiskDeleted makes the workload create new PVCs for a member that will start again.
	AfterDiskDeleted(ctx context.Context, a Access, member model.Member) error
	// NeedsNewPod reports whether the member's unscheduled pod must be recreated in order to get its new PVCs.
	NeedsNewPod(o inventory.Objects, member model.Member, pod *corev1.Pod) bool
}

// SuccessorScaler is a Scaler that can remove any broker, not only the last. Each broker that is not a voter then moves
// its replicas to a permanent successor, so that no data is copied twice.
type SuccessorScaler interface {
	Scaler
	// PlanSuccessor picks the id of a member's successor, and names its pod. cluster includes the earlier successors.
	PlanSuccessor(s observed.Snapshot, cluster observed.Cluster, member model.Member) (id int32, pod string)
	// CheckSuccessors returns the successors' pods in the order of the old brokers' ids, a plan note, and any blockers.
	CheckSuccessors(s observed.Snapshot, in model.Successors) (pods []string, note string, _ []upgrade.Blocker)
	// AddSuccessors requests the successors' pods. AddedPods then names those pods, given their ids.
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

// Surplus is the brokers that an upgrade has added to one workload, and has to remove again.
type Surplus struct {
	Workload inventory.Workload
	// Subject is the namespace/name of the object that was changed. Pool and PoolKind are as in model.Member.
	Subject, Pool, PoolKind string
	// Pods are in the order in which they can be removed. OneAtATime is true if they cannot be removed together.
	Pods       []string
	OneAtATime bool
	// Removed are the pods that the upgrade has removed already. Their PVCs may remain after an interruption.
	Removed []string
	// KeepReason, if set, says why none of the pods may be removed.
	KeepReason string
}

// Access is the clients and the identity with which a kind makes requests during one attempt of an activity.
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

// LeavesItsMachine reports whether a member changes machine only because of the upgrade. It is false if the machine is
// dead, or will be terminated whatever Decant does, because the member then loses the machine's address in any case.
func LeavesItsMachine(s observed.Snapshot, request upgrade.Request, member model.Member) bool {
	return member.MayChangeMachine() && request.Trigger != upgrade.TriggerHold && inventory.NodeReady(cmp.Or(s.Node(member.Node), &corev1.Node{}))
}

// NameTakenBlocker is the blocker for a surge whose temporary workload would have the name of somebody else's object.
func NameTakenBlocker(other fmt.Stringer) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonSurge, Subject: other.String(),
		Message: "Decant needs this name for its temporary brokers, but did not create this object", Fix: "Delete or rename the object.",
	}
}
