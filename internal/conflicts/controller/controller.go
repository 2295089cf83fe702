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

// Autoscaler describes a controller that removes nodes, and that an annotation on a node can stop.
type Autoscaler struct {
	Kind upgrade.RivalKind
	// Name is the autoscaler's name in messages.
	Name string
	// Annotation protects a node from scale-down while its value is "true".
	Annotation string
	// IsRemoving reports whether the autoscaler has begun to remove a node. removalTaint is the node's
	// inventory.ExternalCordon.RemovalTaint.
	IsRemoving func(node *corev1.Node, removalTaint string) bool
	// Detect names the object that shows that the autoscaler runs, or returns "". nodes are the nodes that the upgrade
	// protects, and the notes warn of ways in which they could be removed despite Annotation.
	Detect func(s observed.Snapshot, nodes []*corev1.Node) (subject string, notes []string)
	// Read is optional. It adds to the plan's snapshot whatever else Detect needs.
	Read func(context.Context, dynamic.Interface, *observed.Snapshot)
}

// Operator describes how to pause the operator of one kind of resource. An operator that is not paused would undo
// Decant's changes to its StatefulSets.
type Operator struct {
	ReportedAs upgrade.RivalKind
	// Resource is the kind's plural name in the API.
	Group, Kind, Resource string
	Annotations           map[string]string
	// Finalizer is optional. The operator removes this finalizer from the resource once it has seen the pause, and adds
	// the finalizer back before it acts again.
	Finalizer string
	// AdjustReasons is optional. It edits the result of conflicts.ReasonsToStayPaused, which maps each annotation that
	// must stay after the upgrade to the reason why.
	AdjustReasons func(o inventory.Objects, pause model.OperatorPause, reasons map[string]string)
}

// OperatorOf finds the operator that a pause is for. It returns the zero value if the list has none.
func OperatorOf(operators []Operator, pause model.OperatorPause) Operator {
	kind := schema.FromAPIVersionAndKind(pause.APIVersion, cmp.Or(pause.Kind, model.DefaultPauseKind))
	operator, _ := lists.Find(operators, func(o Operator) bool { return o.Group == kind.Group && o.Kind == kind.Kind })
	return operator
}

// Review is the input and the output of the checks on one cluster. The fields up to PendingPods describe what the
// upgrade does to the cluster. The checks fill in Controllers, Pauses, Blockers and Notes.
type Review struct {
	Snapshot observed.Snapshot
	Request  upgrade.Request
	Cluster  *observed.DiscoveredCluster
	// IsScaled is true if the upgrade changes the replica count of one of the cluster's workloads.
	IsScaled bool
	// EmptiedBrokers are the brokers whose replicas are moved away. EmptyBrokerJoins is true if an empty broker joins
	// the cluster in place of any of these brokers.
	EmptiedBrokers   []model.Member
	EmptyBrokerJoins bool
	// PendingPods are the pods that will be Pending, because their PVCs are on a cordoned node.
	PendingPods []*corev1.Pod

	Controllers []upgrade.Rival
	Pauses      []model.OperatorPause
	Blockers    []upgrade.Blocker
	Notes       []string
}

// Report adds a controller to the plan's list of conflicting controllers.
func (r *Review) Report(kind upgrade.RivalKind, subject string, handling upgrade.RivalHandling, detail string) {
	reported := upgrade.Rival{Kind: kind, Subject: subject, Cluster: r.Cluster.Ref.String(), Handling: handling, Detail: detail}
	r.Controllers = lists.AppendNew(r.Controllers, reported)
}

// Block reports a controller that cannot be paused, and blocks the upgrade.
func (r *Review) Block(kind upgrade.RivalKind, subject, why, fix string) {
	r.Report(kind, subject, upgrade.RivalBlocks, why)
	blocker := upgrade.Blocker{Reason: upgrade.ReasonRival, Subject: r.Cluster.Ref.String(), Message: "in " + subject + ", " + why, Fix: fix}
	r.Blockers = lists.AppendNew(r.Blockers, blocker)
}

// PauseOf finds the pause of the named resource, or returns nil.
func (r *Review) PauseOf(name string) *model.OperatorPause {
	if i := slices.IndexFunc(r.Pauses, func(p model.OperatorPause) bool { return p.Name == name }); i >= 0 {
		return &r.Pauses[i]
	}
	return nil
}
