// Package conflicts finds the other controllers that act on the same nodes and brokers as an upgrade, and pauses those
// that can be paused. Each controller is described in a subpackage, and listed at the top of this file. Only the
// functions that take a context call the Kubernetes API.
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
	// reviewSteps run in order on each cluster, and add what they find to its Review. planPauses comes first, because
	// later steps read the pauses.
	reviewSteps = []func(*controller.Review){planPauses, redpandaoperator.ReviewSidecars, balancer.Review,
		noteCordonedBrokers, redpandaoperator.ReviewOperatorPods}
)

// ScaleDownProtection returns the annotations that stop every known autoscaler from removing a node.
func ScaleDownProtection() map[string]string {
	annotations := map[string]string{}
	for _, known := range autoscalers {
		annotations[known.Annotation] = "true"
	}
	return annotations
}

// ReadAutoscalerState adds to a plan's snapshot what the autoscalers' custom resources say about the nodes.
func ReadAutoscalerState(ctx context.Context, client *kube.Client, s *observed.Snapshot) {
	for _, known := range autoscalers {
		if known.Read != nil {
			known.Read(ctx, client.Custom(), s)
		}
	}
}

// AddToDecision adds the conflicting controllers, and their blockers and notes, to a plan. Call it after the plan's
// waves have been added, because the waves' surges determine which clusters are scaled.
func AddToDecision(d *model.Decision, request upgrade.Request, nodes []model.NodeDecision, s observed.Snapshot) {
	if len(nodes) == 0 {
		return
	}
	d.Conflicts.ProtectedNodes = NodesToProtect(s, request, d.Clusters)
	addAutoscalerFindings(d, request, s)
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

// BlockersFor checks one wave for conflicts just before the wave runs. The plan's check is not enough, because a
// controller may have been started since the plan was made, or the wave may differ from the planned wave.
func BlockersFor(s observed.Snapshot, request upgrade.Request, wave model.Wave) (blockers []upgrade.Blocker) {
	hasSurge := func(cluster model.ClusterRef) bool { return model.SurgeOf(wave.Surges, cluster).Brokers > 0 }
	for _, r := range reviewClusters(s, request, wave.Nodes, hasSurge) {
		blockers = append(blockers, r.Blockers...)
	}
	return blockers
}

// reviewClusters runs reviewSteps on each cluster that has a member on the nodes.
func reviewClusters(s observed.Snapshot, request upgrade.Request, nodes []model.NodeDecision,
	hasSurge func(model.ClusterRef) bool,
) (reviews []*controller.Review) {
	for _, cluster := range s.Clusters {
		if !slices.ContainsFunc(nodes, func(node model.NodeDecision) bool { return slices.Contains(node.Clusters, cluster.Ref) }) {
			continue
		}
		r := &controller.Review{Snapshot: s, Request: request, Cluster: cluster, WillBeScaled: hasSurge(cluster.Ref)}
		for _, node := range nodes {
			for _, member := range node.Members {
				if !member.Cluster.Is(cluster.Ref) {
					continue
				}
				r.WillBeScaled = r.WillBeScaled || member.DiskAction == upgrade.FateRetire
				if member.MovesReplicas() {
					r.BrokersToEmpty = append(r.BrokersToEmpty, member)
					r.EmptyBrokerWillJoin = r.EmptyBrokerWillJoin || member.DiskAction != upgrade.FateRetire
				}
				if member.Storage == model.StorageLocalPVC {
					r.PodsThatWillBePending = append(r.PodsThatWillBePending, s.Pod(cluster.Ref.Namespace, member.Pod))
				}
			}
		}
		for _, step := range reviewSteps {
			step(r)
		}
		reviews = append(reviews, r)
	}
	return reviews
}

// noteCordonedBrokers adds a note for each broker whose log directories somebody has cordoned. The broker's replacement
// has the same id, and so inherits the cordon.
func noteCordonedBrokers(r *controller.Review) {
	for _, member := range r.BrokersToEmpty {
		if broker, _ := r.Cluster.State.Broker(member.ID); broker.Cordoned && member.DiskAction == upgrade.FateMove {
			r.Notes = append(r.Notes, fmt.Sprintf("The log directories of broker %d (%s) are cordoned, and its replacement inherits the cordon. "+
				"Its replicas will therefore not be moved back, and may stay on a surge broker. To have them moved back, remove the cordon with `%s`.",
				broker.ID, member.Pod, broker.UncordonCommand))
		}
	}
}

// addAutoscalerFindings adds the detected autoscalers to the plan, and adds a blocker if an autoscaler is already
// removing a node. Detection does not decide whether the nodes are protected from scale-down. They always are, because
// a cloud's managed autoscaler has no visible pod.
func addAutoscalerFindings(d *model.Decision, request upgrade.Request, s observed.Snapshot) {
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

// freeNodesFor picks two free nodes in the rack of each leaving pod: one for the pod's replacement, and one for a surge
// broker. It picks no more, because protecting every free node could keep a whole Kubernetes cluster from shrinking for
// days.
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
