// Package workload is the interface through which activities change whatever creates a member's pod.
//
// Its subpackages statefulset and strimzi implement it. The decisions' side of the same
// objects is plan.Workload, which also covers the owners that Decant only relies on to create
// a pod again. The other subpackages are pure functions that both sides use.
package workload

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// Workload is one StatefulSet or KafkaNodePool. No method waits: each makes one pass and is safe to repeat.
type Workload interface {
	// PrepareMembers creates what a surge's pods need before they exist, and waits until clients could reach them.
	PrepareMembers(ctx context.Context, surge model.Surge) (Wait, error)
	// AddMembers asks for a surge's pods. FenceAddMembers makes sure that such a request has either arrived or never will.
	AddMembers(ctx context.Context, surge model.Surge) (Wait, error)
	FenceAddMembers(ctx context.Context) error
	// AddedPods names a surge's pods, once the workload has agreed to create them.
	AddedPods(ctx context.Context, surge model.Surge) ([]string, Wait, error)

	// CheckRemove says whether the member's removal has been asked for already, and otherwise what blocks that.
	CheckRemove(ctx context.Context, member model.Member) (asked bool, _ Wait, _ error)
	// RemoveMember takes a member that is proven empty out for good, and leaves its PVCs.
	RemoveMember(ctx context.Context, member model.Member) (Wait, error)
	// AwaitRemove waits until the workload has acted on RemoveMember. MayReturn is true unless it is then sure not to start the member again.
	AwaitRemove(objects inventory.Objects, member model.Member) (Wait, error)
	MayReturn(objects inventory.Objects, member model.Member) bool
	// RestoreMember undoes RemoveMember, unless the member has lost a PVC.
	RestoreMember(ctx context.Context, member model.Member) (Wait, error)

	// CheckDiskDeletion blocks the stopping of a member that would get no new PVCs.
	CheckDiskDeletion(objects inventory.Objects, member model.Member) []upgrade.Blocker
	// AfterDiskDeleted has new PVCs created for a member that is to come back.
	AfterDiskDeleted(ctx context.Context) error
	// NeedsNewPod reports whether the member's unscheduled pod gets its new PVCs only once it is created again.
	NeedsNewPod(objects inventory.Objects, member model.Member, pod *corev1.Pod) bool
}

// Wait is why a change is not done yet. The zero value means that it is.
type Wait struct {
	// Pending says what has yet to happen by itself, to follow "waiting for". Fix, if set, is what to do should that take long.
	Pending, Fix string
	// Blockers are what only a person can clear.
	Blockers []upgrade.Blocker
}

// Over reports whether nothing is left to wait for.
func (w Wait) Over() bool { return w.Pending == "" && len(w.Blockers) == 0 }

// Access is what one attempt of an activity gives a Workload.
type Access struct {
	Kube    *kube.Client
	Owner   kube.Owner
	Cluster model.ClusterRef
	DNS     Resolver
}

// Resolver looks up DNS records. A *net.Resolver is one.
type Resolver interface {
	LookupHost(ctx context.Context, host string) ([]string, error)
}
