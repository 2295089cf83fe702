// Package workload has the interfaces of whatever creates the members' pods, and what their implementations share.
//
// Each kind of workload is a subpackage, and package kinds lists them. A kind implements Kind, which is enough for
// disk: keep. These interfaces are optional, and are found by type assertion:
//
//   - Scaler allows disk: move and disk: rebuild.
//   - Replacer lets a new broker take an old one's place permanently.
//   - kube.CustomKind has the kind's custom resources read.
//   - kube.EvictionInterceptor copes with an operator's webhook that denies evictions.
//
// A method without a context is pure. One with a context makes one pass, never waits, and is safe to repeat.
// The subpackages address, brokeronly and configurator are pure functions that kind statefulset builds on.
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
	// Name is the kind in model.WorkloadName. A new kind records it as PoolKind, beside the name of its object as Pool.
	Name() string

	// SurgeModel returns the workload that the surge brokers' pods will be like, and one such pod.
	SurgeModel(move Move) (inventory.Workload, *corev1.Pod)
	// PlanSurge fills in the workload and the pods of surge.Brokers brokers. It returns that workload, which may not exist yet.
	PlanSurge(move Move, surge *model.Surge) (inventory.Workload, []upgrade.Blocker)
	// CountSurge counts the surge brokers that s.Run has in a cluster.
	CountSurge(s observed.Snapshot, cluster *observed.DiscoveredCluster) int
	// SurgeNeeds are the permissions that PrepareMembers and RemoveSurgeObject take.
	SurgeNeeds(surge model.Surge) []kube.Permission
	// PrepareMembers creates what a surge's pods need before they exist, and is pending until clients could reach them.
	PrepareMembers(ctx context.Context, a Access, surge model.Surge) (Wait, error)
	// AddMembers asks for a surge's pods. FenceAddMembers makes sure that such a request has either arrived or never will.
	AddMembers(ctx context.Context, a Access, surge model.Surge) (Wait, error)
	FenceAddMembers(ctx context.Context, a Access, surge model.Surge) error
	// AddedPods names a surge's pods, once the workload has agreed to create them.
	AddedPods(ctx context.Context, a Access, surge model.Surge) ([]string, Wait, error)
	// FindSurplus finds a workload of the cluster to which the owner has added brokers, or returns nil.
	FindSurplus(o inventory.Objects, a Access, cluster model.ClusterRef) *Surplus
	// Release removes the owner's annotations from that workload. Any broker that stays then counts as the cluster's own.
	Release(ctx context.Context, a Access, cluster model.ClusterRef, pool string) (Wait, error)
	// RemoveSurgeObject undoes one AddSurgeObject, unless a broker that stays still needs the object.
	RemoveSurgeObject(ctx context.Context, a Access, namespace string, object SurgeObject) (stays bool, _ error)

	// CheckRemove says whether the member's removal has been asked for already, and otherwise what blocks it.
	CheckRemove(ctx context.Context, a Access, member model.Member) (asked bool, _ Wait, _ error)
	// RemoveMember permanently takes out a member that is proven empty, and leaves its PVCs.
	RemoveMember(ctx context.Context, a Access, member model.Member) (Wait, error)
	// AwaitRemove is pending until the workload has acted on RemoveMember.
	AwaitRemove(o inventory.Objects, owner kube.Owner, member model.Member) (Wait, error)
	// MayReturn is true unless the workload is sure not to start the member again after RemoveMember.
	MayReturn(o inventory.Objects, member model.Member) bool
	// HasDropped reports whether the workload no longer wants the member, whoever asked for that.
	HasDropped(o inventory.Objects, member model.Member) bool
	// RestoreMember undoes RemoveMember, unless the member has lost a PVC.
	RestoreMember(ctx context.Context, a Access, member model.Member) (Wait, error)

	// CheckDiskDeletion blocks the stopping of a member that would get no new PVCs.
	CheckDiskDeletion(o inventory.Objects, member model.Member) []upgrade.Blocker
	// AfterDiskDeleted has new PVCs created for a member that is to come back.
	AfterDiskDeleted(ctx context.Context, a Access, member model.Member) error
	// NeedsNewPod reports whether the member's unscheduled pod gets its new PVCs only once it is created again.
	NeedsNewPod(o inventory.Objects, member model.Member, pod *corev1.Pod) bool
}

// Replacer is a Scaler that can remove any of its brokers. Each broker that is no voter then hands its replicas to a
// successor, which stays, so that nothing is copied twice.
type Replacer interface {
	Scaler
	// PlanSuccessor picks the id of a member's successor, and names its pod. The cluster has the successors picked so far.
	PlanSuccessor(s observed.Snapshot, cluster observed.Cluster, member model.Member) (id int32, pod string)
	// CheckSuccessors names the successors' pods in the order of the leaving ids, and has a note for the plan.
	CheckSuccessors(s observed.Snapshot, in model.Successors) (pods []string, note string, _ []upgrade.Blocker)
	// AddSuccessors asks for the successors. AddedPods then names their pods, given their ids.
	AddSuccessors(ctx context.Context, a Access, in model.Successors) (Wait, error)
	// RestoreRemoved brings back the brokers that an interrupted upgrade had removed, if they still have all their PVCs.
	RestoreRemoved(ctx context.Context, a Access, o inventory.Objects, cluster model.ClusterRef) (Wait, error)
}

// KindOf finds the kind of a named workload. It returns nil if that kind is not a T.
func KindOf[T Scaler](kinds inventory.WorkloadKinds, name model.WorkloadName) (none T) {
	for _, kind := range inventory.OfType[T](kinds.All()) {
		if kind.Name() == name.Kind {
			return kind
		}
	}
	return none
}

// Move is the emptying of a broker, for which a surge is being planned.
type Move struct {
	observed.Snapshot
	Request upgrade.Request
	Member  model.Member
	Cluster *observed.DiscoveredCluster
	// Projected is the cluster's state as the wave will find it.
	Projected observed.Cluster
}

// Surplus is the brokers that an upgrade has added to one workload, and that are to go again.
type Surplus struct {
	Workload inventory.Workload
	// Subject is the namespace/name of the object that was changed. Pool and PoolKind are as in model.Member.
	Subject, Pool, PoolKind string
	// Pods are in the order in which they can go. OneAtATime is true if the workload takes one change at a time.
	Pods       []string
	OneAtATime bool
	// Removed are the pods that the upgrade has taken out already. An interruption may have left their PVCs.
	Removed []string
	// Keep, if set, says why they must all stay.
	KeepReason string
}

// Access is what one attempt of an activity gives a kind.
type Access struct {
	Kube  *kube.Client
	Owner kube.Owner
	DNS   Resolver
	// IsBroker reports whether a pod is one of a cluster's brokers.
	IsBroker func(model.ClusterRef, *corev1.Pod) bool
}

// Wait is why a change is not done yet. The zero value means that it is.
type Wait struct {
	// Pending says what has yet to happen by itself, to follow "waiting for". Fix, if set, is what to do should that take long.
	Pending, Fix string
	// Blockers are what only a person can clear.
	Blockers []upgrade.Blocker
}

// Done reports whether nothing is left to wait for.
func (w Wait) Done() bool { return w.Pending == "" && len(w.Blockers) == 0 }

// Resolver looks up DNS records. A *net.Resolver is one.
type Resolver interface {
	LookupHost(ctx context.Context, host string) ([]string, error)
}

// LeavesItsMachine reports whether the upgrade takes a member away from its machine's address. It is false of a machine that
// is dead, or is going whatever Decant does, since that takes its address with it in any case.
func LeavesItsMachine(s observed.Snapshot, request upgrade.Request, member model.Member) bool {
	return member.ChangesMachine() && request.Trigger != upgrade.TriggerHold && inventory.NodeReady(cmp.Or(s.Node(member.Node), &corev1.Node{}))
}

// NameTakenBlocker blocks a surge whose temporary workload needs the name of somebody else's object.
func NameTakenBlocker(other fmt.Stringer) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonSurge, Subject: other.String(),
		Message: "Decant needs this name for its temporary brokers, and did not create this object", Fix: "Delete it, or give it another name.",
	}
}
