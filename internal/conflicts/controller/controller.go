// Package controller has the types that describe a conflicting controller, such as an autoscaler or an operator. Each
// of the other subpackages of conflicts uses these types to describe the controllers that it knows.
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
	// IsRemoving reports whether the autoscaler has begun to remove a node. removalTaint is the key of the node's taint
	// that shows that somebody is removing it, or "" if it has no such taint.
	IsRemoving func(node *corev1.Node, removalTaint string) bool
	// Detect looks for evidence that the autoscaler is running. It names that evidence, such as a pod, or returns "".
	// nodes are the nodes that the upgrade protects from scale-down. The notes warn of ways in which those nodes could
	// be removed despite Annotation.
	Detect func(s observed.Snapshot, nodes []*corev1.Node) (subject string, notes []string)
	// Read is optional. It reads the autoscaler's custom resources, and adds what Detect needs from them to the
	// snapshot.
	Read func(context.Context, dynamic.Interface, *observed.Snapshot)
}

// Operator describes how to pause the operator of one kind of resource. An operator that is not paused would undo
// Decant's changes to its StatefulSets.
type Operator struct {
	ReportedAs upgrade.RivalKind
	// Group and Kind identify the custom resource, and Resource is its plural name in the API. Setting Annotations on
	// such a resource pauses the operator.
	Group, Kind, Resource string
	Annotations           map[string]string
	// Finalizer is optional. The operator removes this finalizer from the resource once it has seen the pause, and adds
	// the finalizer back before it acts again.
	Finalizer string
	// AdjustReasonsToStayPaused is optional, and is called when the pause is about to end. It may edit reasons, which
	// maps each annotation that must stay after the upgrade to the reason why.
	AdjustReasonsToStayPaused func(o inventory.Objects, pause model.OperatorPause, reasons map[string]string)
}

// OperatorOf finds the operator that a pause is for. It returns the zero value if the list has none.
func OperatorOf(operators []Operator, pause model.OperatorPause) Operator {
	kind := schema.FromAPIVersionAndKind(pause.APIVersion, cmp.Or(pause.Kind, model.DefaultPauseKind))
	operator, _ := lists.Find(operators, func(o Operator) bool { return o.Group == kind.Group && o.Kind == kind.Kind })
	return operator
}

// Review is the input and the output of the checks for conflicts on one cluster. The first group of fields describes
// what the upgrade will do to the cluster. The checks fill in Controllers, Pauses, Blockers and Notes.
type Review struct {
	Snapshot observed.Snapshot
	Request  upgrade.Request
	Cluster  *observed.DiscoveredCluster
	// WillBeScaled is true if the upgrade will change the replica count of one of the cluster's workloads.
	WillBeScaled bool
	// BrokersToEmpty are the brokers whose replicas will be moved away. EmptyBrokerWillJoin is true if an empty broker
	// will join the cluster in place of any of these brokers.
	BrokersToEmpty      []model.Member
	EmptyBrokerWillJoin bool
	// PodsThatWillBePending are the members' pods that will be Pending during the upgrade, because their PVCs will be
	// on a cordoned node.
	PodsThatWillBePending []*corev1.Pod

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
