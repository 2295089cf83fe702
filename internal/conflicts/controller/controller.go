// Package controller has the types in which the other subpackages of conflicts describe their controllers.
package controller

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/upgrade"
)

// Autoscaler is a controller that removes nodes, and that an annotation keeps from a node.
type Autoscaler struct {
	Kind upgrade.RivalKind
	// Name is how a message calls the autoscaler.
	Name string
	// Annotation protects a node from scale-down while its value is "true".
	Annotation string
	// IsRemoving reports whether the autoscaler has begun to remove a node. removalTaint is that of inventory.ExternalCordon.
	IsRemoving func(node *corev1.Node, removalTaint string) bool
	// Detect says how the autoscaler shows itself, or returns "". Its notes warn of what Annotation does not prevent on
	// the given nodes, which are those that the upgrade protects.
	Detect func(s observed.Snapshot, nodes []*corev1.Node) (subject string, notes []string)
	// Read is optional. It adds to the plan's snapshot whatever else Detect needs.
	Read func(context.Context, dynamic.Interface, *observed.Snapshot)
}

// Operator says how to pause the operator of one kind of resource, which would otherwise undo a change of its StatefulSets.
type Operator struct {
	ReportedAs upgrade.RivalKind
	// Resource is the kind's plural name in the API.
	Group, Kind, Resource string
	Annotations           map[string]string
	// Finalizer, if set, is dropped by the operator once it has seen the pause, and put back before it does anything again.
	Finalizer string
	// AdjustReasons is optional. It changes the reasons, by annotation, for which a pause is left in place at the end.
	AdjustReasons func(o inventory.Objects, pause model.OperatorPause, reasons map[string]string)
}

// OperatorOf finds the operator that a pause is for. It returns the zero value if the list has none.
func OperatorOf(operators []Operator, pause model.OperatorPause) Operator {
	kind := schema.FromAPIVersionAndKind(pause.APIVersion, cmp.Or(pause.Kind, model.DefaultPauseKind))
	if i := slices.IndexFunc(operators, func(o Operator) bool { return o.Group == kind.Group && o.Kind == kind.Kind }); i >= 0 {
		return operators[i]
	}
	return Operator{}
}

// Review is what an upgrade does to one cluster, and what the checks have found that other controllers would do about it.
type Review struct {
	Snapshot observed.Snapshot
	Request  upgrade.Request
	Cluster  *observed.DiscoveredCluster
	// Scaled is true if a StatefulSet's replicas change.
	Scaled bool
	// Emptied are the brokers whose replicas are moved off, and Joined is true if an empty broker joins for any of them.
	Emptied          []model.Member
	EmptyBrokerJoins bool
	// PendingPods are the pods that will be Pending, because their PVCs are on a cordoned node.
	PendingPods []*corev1.Pod

	Controllers []upgrade.Rival
	Pauses      []model.OperatorPause
	Blockers    []upgrade.Blocker
	Notes       []string
}

// Report adds a controller to those that the plan lists.
func (r *Review) Report(kind upgrade.RivalKind, subject string, handling upgrade.RivalHandling, detail string) {
	r.Controllers = lists.AppendNew(r.Controllers, upgrade.Rival{Kind: kind, Subject: subject, Cluster: r.Cluster.Ref.String(), Handling: handling, Detail: detail})
}

// Block lists a controller that cannot be paused, and blocks the upgrade.
func (r *Review) Block(kind upgrade.RivalKind, subject, why, fix string) {
	r.Report(kind, subject, upgrade.RivalBlocks, why)
	r.Blockers = lists.AppendNew(r.Blockers, upgrade.Blocker{Reason: upgrade.ReasonRival, Subject: r.Cluster.Ref.String(), Message: "in " + subject + ", " + why, Fix: fix})
}

// PauseOf finds the pause of the named resource, or returns nil.
func (r *Review) PauseOf(name string) *model.OperatorPause {
	if i := slices.IndexFunc(r.Pauses, func(p model.OperatorPause) bool { return p.Name == name }); i >= 0 {
		return &r.Pauses[i]
	}
	return nil
}
