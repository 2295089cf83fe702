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
	// checks run in order on each cluster. The first decides the pauses, which the later ones read.
	checks = []func(*controller.Review){checkReconcilers, redpandaoperator.CheckSidecars, balancer.Check, noteCordoned, redpandaoperator.CheckOperatorPods}
)

// ScaleDownProtection returns the annotations that keep every known autoscaler from a node.
func ScaleDownProtection() map[string]string {
	annotations := map[string]string{}
	for _, known := range autoscalers {
		annotations[known.Annotation] = "true"
	}
	return annotations
}

// Read adds to a plan's snapshot what only the autoscalers' own resources can tell.
func Read(ctx context.Context, client *kube.Client, s *observed.Snapshot) {
	for _, known := range autoscalers {
		if known.Read != nil {
			known.Read(ctx, client.Custom(), s)
		}
	}
}

// AddToDecision adds the controllers to a plan. It comes after the forecast, which says whose StatefulSets are scaled.
func AddToDecision(d *model.Decision, request upgrade.Request, nodes []model.NodeDecision, s observed.Snapshot) {
	if len(nodes) == 0 {
		return
	}
	d.Conflicts.ProtectedNodes = NodesToProtect(s, request, d.Clusters)
	checkAutoscalers(d, request, s)
	for _, r := range reviewClusters(s, request, nodes, func(cluster model.ClusterRef) bool { return addsSurgeBrokers(d, cluster) }) {
		d.Plan.Rivals, d.Conflicts.Pauses = append(d.Plan.Rivals, r.Controllers...), append(d.Conflicts.Pauses, r.Pauses...)
		d.AddFindings(r.Blockers, r.Notes)
	}
}

// BlockersFor blocks a wave that a controller would fight which has come since the plan, or would have let the planned waves be.
func BlockersFor(s observed.Snapshot, request upgrade.Request, wave model.Wave) []upgrade.Blocker {
	var blockers []upgrade.Blocker
	for _, r := range reviewClusters(s, request, wave.Nodes, func(cluster model.ClusterRef) bool { return model.SurgeOf(wave.Surges, cluster).Brokers > 0 }) {
		blockers = append(blockers, r.Blockers...)
	}
	return blockers
}

func addsSurgeBrokers(d *model.Decision, cluster model.ClusterRef) bool {
	return slices.ContainsFunc(d.Plan.Nodes, func(node upgrade.NodePlan) bool {
		return slices.ContainsFunc(node.Members(), func(m upgrade.BrokerPlan) bool { return m.Cluster == cluster.String() && m.SurgeBrokers > 0 })
	})
}

// reviewClusters runs the checks on each cluster that has a member on the nodes.
func reviewClusters(s observed.Snapshot, request upgrade.Request, nodes []model.NodeDecision, surges func(model.ClusterRef) bool) (reviews []*controller.Review) {
	for _, found := range s.Clusters {
		if !slices.ContainsFunc(nodes, func(node model.NodeDecision) bool { return slices.Contains(node.Clusters, found.Ref) }) {
			continue
		}
		r := &controller.Review{Snapshot: s, Request: request, Cluster: found, Scaled: surges(found.Ref)}
		for _, node := range nodes {
			for _, member := range node.Members {
				if !member.Cluster.Is(found.Ref) {
					continue
				}
				r.Scaled = r.Scaled || member.DiskAction == upgrade.FateRetire
				if member.MovesReplicas() {
					r.Emptied, r.EmptyBrokerJoins = append(r.Emptied, member), r.EmptyBrokerJoins || member.DiskAction != upgrade.FateRetire
				}
				if member.Storage == model.StorageLocalPVC {
					r.PendingPods = append(r.PendingPods, s.Pod(found.Ref.Namespace, member.Pod))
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

// noteCordoned is for a broker that somebody has cordoned. Its replacement has its id, and so its cordon.
func noteCordoned(r *controller.Review) {
	for _, member := range r.Emptied {
		if broker, _ := r.Cluster.State.Broker(member.ID); broker.Cordoned && member.DiskAction == upgrade.FateMove {
			r.Notes = append(r.Notes, fmt.Sprintf("The log directories of broker %d (%s) are cordoned, and its replacement's will be. Its replicas therefore stay where they are moved to, on a surge broker if need be. To have them back, lift the cordon with `%s`.", broker.ID, member.Pod, broker.UncordonCommand))
		}
	}
}

// checkAutoscalers lists the autoscalers that show themselves, and blocks on a node that one is removing already.
// Nodes are protected whatever it finds, since a cloud's own autoscaler shows no pod.
func checkAutoscalers(d *model.Decision, request upgrade.Request, s observed.Snapshot) {
	var nodes []*corev1.Node
	for i := range s.Nodes {
		node := &s.Nodes[i]
		if !s.Unfinished.Has(node.Name) && !slices.Contains(d.Conflicts.ProtectedNodes, node.Name) {
			continue
		}
		nodes = append(nodes, node)
		taint := inventory.ExternalCordonOf(node, false).RemovalTaint
		switch remover := slices.IndexFunc(autoscalers, func(known controller.Autoscaler) bool { return known.IsRemoving(node, taint) }); {
		case remover < 0:
		case request.Trigger != "":
			d.AddFindings(nil, []string{fmt.Sprintf("Node %s is already being removed by %s, which Decant cannot call off.", node.Name, autoscalers[remover].Name)})
		default:
			d.AddFindings([]upgrade.Blocker{{
				Reason: upgrade.ReasonRival, Subject: node.Name, Message: autoscalers[remover].Name + " is already removing this node, and no annotation calls that off",
				Fix: "Wait until the node has gone, or the removal has been given up. To empty a broker on it first, upgrade that node alone with trigger: drain.",
			}}, nil)
		}
	}
	for _, known := range autoscalers {
		if subject, notes := known.Detect(s, nodes); subject != "" {
			d.Plan.Rivals = append(d.Plan.Rivals, upgrade.Rival{
				Kind: known.Kind, Subject: subject, Handling: upgrade.RivalHeldOff,
				Detail: "the nodes to upgrade, new machines, spare nodes and the brokers' hosts are annotated " + known.Annotation,
			})
			d.AddFindings(nil, notes)
		}
	}
}

// NodesToProtect lists the nodes outside the pool that host a member of the clusters, or are free to.
func NodesToProtect(s observed.Snapshot, request upgrade.Request, clusters []model.ClusterRef) []string {
	var names []string
	for _, found := range s.Clusters {
		if !slices.ContainsFunc(clusters, found.Ref.Is) {
			continue
		}
		var leaving []*corev1.Pod
		for _, pod := range observed.PodsOf(s.Objects, found) {
			if host := pod.Spec.NodeName; s.Unfinished.Has(host) {
				leaving = append(leaving, pod)
			} else if host != "" {
				names = lists.AppendNew(names, host)
			}
		}
		if asked := found.State.ID != ""; asked && request.Disk != upgrade.DiskKeep {
			names = lists.AppendNew(names, freeNodesFor(s, leaving, observed.RackLabel(found, s))...)
		}
	}
	return names
}

// freeNodesFor picks, for each pod, free nodes of its rack for a successor and a surge broker.
// Taking every node that fits could keep a whole Kubernetes cluster from shrinking for days.
func freeNodesFor(s observed.Snapshot, leaving []*corev1.Pod, rackKey string) []string {
	const each = 2
	var spares []string
	for _, pod := range leaving {
		rack, wanted := s.Node(pod.Spec.NodeName).Labels[rackKey], len(spares)+each
		for i := 0; i < len(s.Nodes) && len(spares) < wanted; i++ {
			node := &s.Nodes[i]
			_, held := s.Locks[node.Name]
			if !held && !s.Unfinished.Has(node.Name) && node.Labels[rackKey] == rack && !slices.Contains(spares, node.Name) && scheduling.Fits(s.Objects, node, pod) {
				spares = append(spares, node.Name)
			}
		}
	}
	return spares
}
