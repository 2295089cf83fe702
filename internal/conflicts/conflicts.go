// Package conflicts finds the other controllers that act on the same nodes and brokers as an upgrade, and pauses those
// that can be paused. Each controller is described in a subpackage, and listed at the top of this file.
// Only the functions that take a context make requests.
package conflicts

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/conflicts/autoscaler"
	"github.com/decant/decant/internal/conflicts/balancer"
	"github.com/decant/decant/internal/conflicts/confluentoperator"
	"github.com/decant/decant/internal/conflicts/controller"
	"github.com/decant/decant/internal/conflicts/karpenter"
	"github.com/decant/decant/internal/conflicts/redpandaoperator"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/scheduling"
	"github.com/decant/decant/upgrade"
)

// The controllers that Decant knows.
var (
	autoscalers = []controller.Autoscaler{autoscaler.Autoscaler, karpenter.Autoscaler}
	operators   = slices.Concat(redpandaoperator.Operators, confluentoperator.Operators)
	// checks run in order on each cluster. planPauses comes first, because later checks read the pauses.
	checks = []func(*controller.Review){planPauses, redpandaoperator.CheckSidecars, balancer.Check, noteCordonedBrokers, redpandaoperator.CheckOperatorPods}
)

// ScaleDownProtection returns the annotations that stop every known autoscaler from removing a node.
func ScaleDownProtection() map[string]string {
	annotations := map[string]string{}
	for _, known := range autoscalers {
		annotations[known.Annotation] = "true"
	}
	return annotations
}

// Read adds to a plan's snapshot what the autoscalers' custom resources say about the nodes.
func Read(ctx context.Context, client *kube.Client, s *observed.Snapshot) {
	for _, known := range autoscalers {
		if known.Read != nil {
			known.Read(ctx, client.Custom(), s)
		}
	}
}

// AddToDecision adds the conflicting controllers, and their blockers and notes, to a plan. Call it after the plan's
// waves have been added, because their surges determine which clusters are scaled.
func AddToDecision(d *model.Decision, request upgrade.Request, nodes []model.NodeDecision, s observed.Snapshot) {
	if len(nodes) == 0 {
		return
	}
	d.Conflicts.ProtectedNodes = NodesToProtect(s, request, d.Clusters)
	checkAutoscalers(d, request, s)
	hasSurge := func(cluster model.ClusterRef) bool {
		return slices.ContainsFunc(d.Plan.Nodes, func(node upgrade.NodePlan) bool {
			return slices.ContainsFunc(node.Members(), func(m upgrade.BrokerPlan) bool { return m.Cluster == cluster.String() && m.SurgeBrokers > 0 })
		})
	}
	for _, r := range reviewClusters(s, request, nodes, hasSurge) {
		d.Plan.Rivals, d.Conflicts.Pauses = append(d.Plan.Rivals, r.Controllers...), append(d.Conflicts.Pauses, r.Pauses...)
		d.AddFindings(r.Blockers, r.Notes)
	}
}

// BlockersFor checks one wave for conflicts just before it runs. A controller may have been started since the plan was
// made, or the wave may differ from the planned one.
func BlockersFor(s observed.Snapshot, request upgrade.Request, wave model.Wave) (blockers []upgrade.Blocker) {
	hasSurge := func(cluster model.ClusterRef) bool { return model.SurgeOf(wave.Surges, cluster).Brokers > 0 }
	for _, r := range reviewClusters(s, request, wave.Nodes, hasSurge) {
		blockers = append(blockers, r.Blockers...)
	}
	return blockers
}

// reviewClusters runs the checks on each cluster that has a member on the nodes.
func reviewClusters(s observed.Snapshot, request upgrade.Request, nodes []model.NodeDecision,
	hasSurge func(model.ClusterRef) bool,
) (reviews []*controller.Review) {
	for _, cluster := range s.Clusters {
		if !slices.ContainsFunc(nodes, func(node model.NodeDecision) bool { return slices.Contains(node.Clusters, cluster.Ref) }) {
			continue
		}
		r := &controller.Review{Snapshot: s, Request: request, Cluster: cluster, IsScaled: hasSurge(cluster.Ref)}
		for _, node := range nodes {
			for _, member := range node.Members {
				if !member.Cluster.Is(cluster.Ref) {
					continue
				}
				r.IsScaled = r.IsScaled || member.DiskAction == upgrade.FateRetire
				if member.MovesReplicas() {
					r.EmptiedBrokers = append(r.EmptiedBrokers, member)
					r.EmptyBrokerJoins = r.EmptyBrokerJoins || member.DiskAction != upgrade.FateRetire
				}
				if member.Storage == model.StorageLocalPVC {
					r.PendingPods = append(r.PendingPods, s.Pod(cluster.Ref.Namespace, member.Pod))
				}
			}
		}
		for _, check := range checks {
			check(r)
		}
		reviews = append(reviews, r)
	}
	return reviews
}

// noteCordonedBrokers adds a note for each broker whose log directories somebody has cordoned. The broker's replacement
// has the same id, and so inherits the cordon.
func noteCordonedBrokers(r *controller.Review) {
	for _, member := range r.EmptiedBrokers {
		if broker, _ := r.Cluster.State.Broker(member.ID); broker.Cordoned && member.DiskAction == upgrade.FateMove {
			r.Notes = append(r.Notes, fmt.Sprintf("The log directories of broker %d (%s) are cordoned, and its replacement inherits the cordon. "+
				"Its replicas will therefore not be moved back, and may stay on a surge broker. To have them moved back, remove the cordon with `%s`.",
				broker.ID, member.Pod, broker.UncordonCommand))
		}
	}
}

// checkAutoscalers adds the autoscalers that it detects to the plan, and blocks if an autoscaler is already removing a
// node. The upgrade protects its nodes from scale-down even if no autoscaler is detected, because a cloud's managed
// autoscaler has no visible pod.
func checkAutoscalers(d *model.Decision, request upgrade.Request, s observed.Snapshot) {
	nodes := s.NodesWhere(func(node *corev1.Node) bool {
		return s.Unfinished.Has(node.Name) || slices.Contains(d.Conflicts.ProtectedNodes, node.Name)
	})
	for _, node := range nodes {
		taint := inventory.ExternalCordonOf(node, false).RemovalTaint
		switch remover, found := lists.Find(autoscalers, func(known controller.Autoscaler) bool { return known.IsRemoving(node, taint) }); {
		case !found:
		case request.Trigger != "":
			note := fmt.Sprintf("Node %s is already being removed by %s, and Decant cannot cancel that.", node.Name, remover.Name)
			d.AddFindings(nil, []string{note})
		default:
			d.AddFindings([]upgrade.Blocker{{
				Reason: upgrade.ReasonRival, Subject: node.Name,
				Message: remover.Name + " is already removing this node, and Decant cannot cancel that",
				Fix: "Wait until the node is gone, or the autoscaler has stopped removing it. " +
					"To empty a broker on the node first, upgrade that node alone with trigger: drain.",
			}}, nil)
		}
	}
	for _, known := range autoscalers {
		if subject, notes := known.Detect(s, nodes); subject != "" {
			d.Plan.Rivals = append(d.Plan.Rivals, upgrade.Rival{
				Kind: known.Kind, Subject: subject, Handling: upgrade.RivalHeldOff,
				Detail: "the nodes to upgrade, new nodes, the brokers' nodes and some free nodes get the annotation " + known.Annotation,
			})
			d.AddFindings(nil, notes)
		}
	}
}

// NodesToProtect lists the nodes outside the upgrade that must not be scaled down: the nodes that host a member of the
// clusters, and some free nodes that could host a member.
func NodesToProtect(s observed.Snapshot, request upgrade.Request, clusters []model.ClusterRef) []string {
	var names []string
	for _, cluster := range s.Clusters {
		if !slices.ContainsFunc(clusters, cluster.Ref.Is) {
			continue
		}
		var leaving []*corev1.Pod
		for _, pod := range observed.PodsOf(s.Objects, cluster) {
			if host := pod.Spec.NodeName; s.Unfinished.Has(host) {
				leaving = append(leaving, pod)
			} else if host != "" {
				names = lists.AppendNew(names, host)
			}
		}
		if wasRead := cluster.State.ID != ""; wasRead && request.Disk != upgrade.DiskKeep {
			names = lists.AppendNew(names, freeNodesFor(s, leaving, observed.RackLabel(cluster, s))...)
		}
	}
	return names
}

// freeNodesFor picks two free nodes in the rack of each leaving pod: one for its replacement, and one for a surge
// broker. Protecting every node that fits could keep a whole Kubernetes cluster from shrinking for days.
func freeNodesFor(s observed.Snapshot, leaving []*corev1.Pod, rackKey string) []string {
	const nodesPerPod = 2
	var free []string
	for _, pod := range leaving {
		rack, wanted := s.Node(pod.Spec.NodeName).Labels[rackKey], len(free)+nodesPerPod
		for i := 0; i < len(s.Nodes) && len(free) < wanted; i++ {
			node := &s.Nodes[i]
			_, locked := s.Locks[node.Name]
			if !locked && !s.Unfinished.Has(node.Name) && node.Labels[rackKey] == rack && !slices.Contains(free, node.Name) && scheduling.Fits(s.Objects, node, pod) {
				free = append(free, node.Name)
			}
		}
	}
	return free
}
