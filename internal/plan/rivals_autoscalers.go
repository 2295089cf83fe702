package plan

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/upgrade"
)

// The annotations by which a node asks to be left alone.
const (
	NoScaleDown  = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
	DoNotDisrupt = "karpenter.sh/do-not-disrupt"
)

const (
	karpenterPool = "karpenter.sh/nodepool"
	// candidateTaint only says that the autoscaler has its eye on a node.
	candidateTaint = "DeletionCandidateOfClusterAutoscaler"
)

// Karpenter is what its NodeClaims say of the nodes.
type Karpenter struct {
	// Terms are by a node's name.
	Terms map[string]NodeTerms
	// Err says why they could not be read.
	Err error
}

// NodeTerms are the limits on a node's life that outrank every annotation. Each is zero if it is not set.
type NodeTerms struct {
	Expires     time.Time
	GracePeriod time.Duration
}

// HasKarpenter reports whether any node is Karpenter's.
func (o Objects) HasKarpenter() bool {
	return slices.ContainsFunc(o.Nodes, func(node corev1.Node) bool { return node.Labels[karpenterPool] != "" })
}

// faceAutoscalers only names and warns. Nodes are shielded whatever it sees, since a cloud's own autoscaler shows no pod.
func (d *Decision) faceAutoscalers(request upgrade.Request, s Snapshot) {
	var pools, karpenters []string
	for i := range s.Nodes {
		node := &s.Nodes[i]
		if !s.Waiting[node.Name] && !slices.Contains(d.Rivals.Shield, node.Name) {
			continue
		}
		if pool := node.Labels[karpenterPool]; pool != "" {
			pools, karpenters = append(pools, pool), append(karpenters, node.Name)
		}
		switch remover := removerOf(node); {
		case remover == "":
		case request.Trigger != "":
			d.Record(nil, []string{fmt.Sprintf("Node %s is already being removed by %s, which Decant cannot call off.", node.Name, remover)})
		default:
			d.Record([]upgrade.Blocker{{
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
	if sign := s.autoscalerSign(); sign != "" {
		heldOff(upgrade.RivalClusterAutoscaler, sign, NoScaleDown)
	}
	if len(karpenters) > 0 {
		heldOff(upgrade.RivalKarpenter, "NodePool "+Enumerate(pools), DoNotDisrupt)
		d.Record(nil, s.Rivals.Karpenter.warnings(karpenters))
		if pod := s.repairsNodes(); pod != "" {
			d.Record(nil, []string{fmt.Sprintf("Karpenter's node repair is on, in pod %s. It ignores %s, and ends by force a node that stays NotReady for some minutes, "+
				"with its disks. A reboot that hangs would lose them.", pod, DoNotDisrupt)})
		}
	}
}

// repairsNodes names a pod of Karpenter's that has the feature gate NodeRepair on, or returns "".
func (o Objects) repairsNodes() string {
	for pod := range o.allPods {
		for i := range pod.Spec.Containers {
			container := &pod.Spec.Containers[i]
			gates := func(variable corev1.EnvVar) bool {
				return variable.Name == "FEATURE_GATES" && strings.Contains(variable.Value, "NodeRepair=true")
			}
			if slices.ContainsFunc(container.Env, gates) || slices.ContainsFunc(container.Args, func(arg string) bool { return strings.Contains(arg, "NodeRepair=true") }) {
				return NameOf(pod)
			}
		}
	}
	return ""
}

func removerOf(node *corev1.Node) string {
	switch departure := ClosureOf(node, false).Departure; {
	case departure == autoscalerTaint:
		return "the cluster autoscaler"
	case strings.HasPrefix(departure, "karpenter.sh/"), node.Labels[karpenterPool] != "" && node.DeletionTimestamp != nil:
		return "Karpenter"
	}
	return ""
}

// autoscalerSign says how the cluster autoscaler shows itself, if it does.
func (o Objects) autoscalerSign() string {
	for i := range o.Pods {
		if pod := &o.Pods[i]; !Finished(pod) && slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool {
			name, _ := imageOf(c)
			return name == "cluster-autoscaler"
		}) {
			return "pod " + NameOf(pod)
		}
	}
	for i := range o.Nodes {
		if slices.ContainsFunc(o.Nodes[i].Spec.Taints, func(t corev1.Taint) bool { return t.Key == autoscalerTaint || t.Key == candidateTaint }) {
			return "its taint on " + o.Nodes[i].Name
		}
	}
	return ""
}

func (k Karpenter) warnings(nodes []string) []string {
	if k.Err != nil {
		return []string{fmt.Sprintf("Decant cannot tell whether expireAfter or terminationGracePeriod lets Karpenter remove nodes in spite of %s: %v.", DoNotDisrupt, k.Err)}
	}
	var notes, expiring, hurried []string
	for _, name := range nodes {
		if !k.Terms[name].Expires.IsZero() {
			expiring = append(expiring, name)
		}
		if k.Terms[name].GracePeriod > 0 {
			hurried = append(hurried, name)
		}
	}
	if len(expiring) > 0 {
		first := slices.MinFunc(expiring, func(a, b string) int { return k.Terms[a].Expires.Compare(k.Terms[b].Expires) })
		notes = append(notes, fmt.Sprintf("No annotation holds off Karpenter's expireAfter, which is set for %s. The first to expire is %s, at %s: the upgrade must be done with it by then.",
			Enumerate(expiring), first, k.Terms[first].Expires.UTC().Format(time.RFC3339)))
	}
	if len(hurried) > 0 {
		notes = append(notes, fmt.Sprintf("Karpenter's terminationGracePeriod is set for %s. Once such a node expires or is deleted, its pods are killed at the end of that period, whatever they hold.", Enumerate(hurried)))
	}
	return notes
}
