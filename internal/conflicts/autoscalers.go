package conflicts

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// The annotations by which a node asks to be left alone.
const (
	NoScaleDown  = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
	DoNotDisrupt = "karpenter.sh/do-not-disrupt"
)

const (
	KarpenterPool = "karpenter.sh/nodepool"
	// candidateTaint only says that the autoscaler has its eye on a node.
	candidateTaint = "DeletionCandidateOfClusterAutoscaler"
)

// HasKarpenter reports whether any node is Karpenter's.
func HasKarpenter(o inventory.Objects) bool {
	return slices.ContainsFunc(o.Nodes, func(node corev1.Node) bool { return node.Labels[KarpenterPool] != "" })
}

// checkAutoscalers only names and warns. Nodes are shielded whatever it sees, since a cloud's own autoscaler shows no pod.
func checkAutoscalers(d *model.Decision, request upgrade.Request, s observed.Snapshot) {
	var pools, karpenters []string
	for i := range s.Nodes {
		node := &s.Nodes[i]
		if !s.Unfinished.Has(node.Name) && !slices.Contains(d.Conflicts.ProtectedNodes, node.Name) {
			continue
		}
		if pool := node.Labels[KarpenterPool]; pool != "" {
			pools, karpenters = append(pools, pool), append(karpenters, node.Name)
		}
		switch remover := removerOf(node); {
		case remover == "":
		case request.Trigger != "":
			d.AddFindings(nil, []string{fmt.Sprintf("Node %s is already being removed by %s, which Decant cannot call off.", node.Name, remover)})
		default:
			d.AddFindings([]upgrade.Blocker{{
				Reason: upgrade.ReasonRival, Subject: node.Name, Message: remover + " is already removing this node, and no annotation calls that off",
				Fix: "Wait until the node has gone, or the removal has been given up. To empty a broker on it first, upgrade that node alone with trigger: drain.",
			}}, nil)
		}
	}
	heldOff := func(kind upgrade.RivalKind, subject, annotation string) {
		d.Plan.Rivals = append(d.Plan.Rivals, upgrade.Rival{
			Kind: kind, Subject: subject, Handling: upgrade.RivalHeldOff,
			Detail: "the nodes to upgrade, new machines, spare nodes and the brokers' hosts are annotated " + annotation,
		})
	}
	if sign := autoscalerSign(s.Objects); sign != "" {
		heldOff(upgrade.RivalClusterAutoscaler, sign, NoScaleDown)
	}
	if len(karpenters) > 0 {
		heldOff(upgrade.RivalKarpenter, "NodePool "+wording.Enumerate(pools), DoNotDisrupt)
		d.AddFindings(nil, warnings(s.Karpenter, karpenters))
		if pod := repairsNodes(s.Objects); pod != "" {
			d.AddFindings(nil, []string{fmt.Sprintf("Karpenter's node repair is on, in pod %s. It ignores %s, and ends by force a node that stays NotReady for some minutes, "+
				"with its disks. A reboot that hangs would lose them.", pod, DoNotDisrupt)})
		}
	}
}

// repairsNodes names a pod of Karpenter's that has the feature gate NodeRepair on, or returns "".
func repairsNodes(o inventory.Objects) string {
	for pod := range o.AllPods {
		for i := range pod.Spec.Containers {
			container := &pod.Spec.Containers[i]
			gates := func(variable corev1.EnvVar) bool {
				return variable.Name == "FEATURE_GATES" && strings.Contains(variable.Value, "NodeRepair=true")
			}
			if slices.ContainsFunc(container.Env, gates) || slices.ContainsFunc(container.Args, func(arg string) bool { return strings.Contains(arg, "NodeRepair=true") }) {
				return inventory.NameOf(pod)
			}
		}
	}
	return ""
}

func removerOf(node *corev1.Node) string {
	switch departure := inventory.ExternalCordonOf(node, false).RemovalTaint; {
	case departure == inventory.AutoscalerTaint:
		return "the cluster autoscaler"
	case strings.HasPrefix(departure, "karpenter.sh/"), node.Labels[KarpenterPool] != "" && node.DeletionTimestamp != nil:
		return "Karpenter"
	}
	return ""
}

// autoscalerSign says how the cluster autoscaler shows itself, if it does.
func autoscalerSign(o inventory.Objects) string {
	for i := range o.Pods {
		if pod := &o.Pods[i]; !inventory.PodFinished(pod) && slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool {
			name, _ := inventory.ImageOf(c)
			return name == "cluster-autoscaler"
		}) {
			return "pod " + inventory.NameOf(pod)
		}
	}
	for i := range o.Nodes {
		if slices.ContainsFunc(o.Nodes[i].Spec.Taints, func(t corev1.Taint) bool { return t.Key == inventory.AutoscalerTaint || t.Key == candidateTaint }) {
			return "its taint on " + o.Nodes[i].Name
		}
	}
	return ""
}

func warnings(k observed.Karpenter, nodes []string) []string {
	if k.Err != nil {
		return []string{fmt.Sprintf("Decant cannot tell whether expireAfter or terminationGracePeriod lets Karpenter remove nodes in spite of %s: %v.", DoNotDisrupt, k.Err)}
	}
	var notes, expiring, hurried []string
	for _, name := range nodes {
		if !k.Limits[name].Expires.IsZero() {
			expiring = append(expiring, name)
		}
		if k.Limits[name].GracePeriod > 0 {
			hurried = append(hurried, name)
		}
	}
	if len(expiring) > 0 {
		first := slices.MinFunc(expiring, func(a, b string) int { return k.Limits[a].Expires.Compare(k.Limits[b].Expires) })
		notes = append(notes, fmt.Sprintf("No annotation holds off Karpenter's expireAfter, which is set for %s. The first to expire is %s, at %s: the upgrade must be done with it by then.",
			wording.Enumerate(expiring), first, k.Limits[first].Expires.UTC().Format(time.RFC3339)))
	}
	if len(hurried) > 0 {
		notes = append(notes, fmt.Sprintf("Karpenter's terminationGracePeriod is set for %s. Once such a node expires or is deleted, its pods are killed at the end of that period, whatever they hold.", wording.Enumerate(hurried)))
	}
	return notes
}
