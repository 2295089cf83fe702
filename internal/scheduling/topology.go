package scheduling

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
)

// The scheduler's rules between pods: affinity, anti-affinity and topology spread.

func affinityOf(pod *corev1.Pod) (attracting, repelling []corev1.PodAffinityTerm) {
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.PodAffinity != nil {
		attracting = affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.PodAntiAffinity != nil {
		repelling = affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	return attracting, repelling
}

// termSelects takes a namespace selector to match every namespace, since Decant reads no namespace's labels.
func termSelects(term corev1.PodAffinityTerm, owner, other *corev1.Pod) bool {
	inScope := term.NamespaceSelector != nil || slices.Contains(term.Namespaces, other.Namespace) || len(term.Namespaces) == 0 && other.Namespace == owner.Namespace
	return inScope && inventory.LabelsMatch(term.LabelSelector, other)
}

// sharesDomain reports whether a pod runs in a node's topology domain. The node need not exist yet.
func sharesDomain(o inventory.Objects, node *corev1.Node, key string, pod *corev1.Pod) bool {
	domain, inDomain := node.Labels[key]
	if !inDomain || pod.Spec.NodeName == node.Name {
		return inDomain
	}
	host := o.Node(pod.Spec.NodeName)
	return host != nil && host.Labels[key] == domain
}

// AntiAffinityConflict finds a pod that required anti-affinity, its own or the given pod's, lets share no domain with the given pod. It returns nil for none.
func AntiAffinityConflict(o inventory.Objects, node *corev1.Node, pod *corev1.Pod, changes Changes) *corev1.Pod {
	_, own := affinityOf(pod)
	for other := range changes.running(o.AllPods) {
		_, theirs := affinityOf(other)
		for _, term := range own {
			if sharesDomain(o, node, term.TopologyKey, other) && termSelects(term, pod, other) {
				return other
			}
		}
		for _, term := range theirs {
			if sharesDomain(o, node, term.TopologyKey, other) && termSelects(term, other, pod) {
				return other
			}
		}
	}
	return nil
}

func whyAntiAffinity(o inventory.Objects, node *corev1.Node, next NextPod, changes Changes) string {
	if other := AntiAffinityConflict(o, node, next.Pod, changes); other != nil {
		return "required anti-affinity keeps the pod away from pod " + inventory.NameOf(other)
	}
	return ""
}

// whyAffinity passes the first pod of a group whose affinity is to itself, as the scheduler does.
func whyAffinity(o inventory.Objects, node *corev1.Node, next NextPod, changes Changes) string {
	terms, _ := affinityOf(next.Pod)
	for _, term := range terms {
		near, anywhere := false, false
		for other := range changes.running(o.AllPods) {
			if termSelects(term, next.Pod, other) {
				anywhere, near = true, near || sharesDomain(o, node, term.TopologyKey, other)
			}
		}
		if !near && (anywhere || !termSelects(term, next.Pod, next.Pod)) {
			return fmt.Sprintf("the pod's required affinity finds no pod with %s in its %s", metav1.FormatLabelSelector(term.LabelSelector), term.TopologyKey)
		}
	}
	return ""
}

// TopologySpreadRoom counts how many more pods like this one the DoNotSchedule spread constraints let into a node's domains, and names the tightest constraint.
func TopologySpreadRoom(o inventory.Objects, node *corev1.Node, pod *corev1.Pod, changes Changes) (room int, constraint string) {
	room = math.MaxInt
	for _, spread := range pod.Spec.TopologySpreadConstraints {
		if spread.WhenUnsatisfiable != corev1.DoNotSchedule {
			continue
		}
		if own := roomUnder(o, spread, node, pod, changes); own < room {
			room, constraint = max(0, own), fmt.Sprintf("the pod's topology spread constraint over %s, with maxSkew %d", spread.TopologyKey, spread.MaxSkew)
		}
	}
	return room, constraint
}

func roomUnder(o inventory.Objects, spread corev1.TopologySpreadConstraint, node *corev1.Node, pod *corev1.Pod, changes Changes) int {
	domain, inDomain := node.Labels[spread.TopologyKey]
	if !inDomain {
		return 0
	}
	counts, domainOf := map[string]int{domain: 0}, map[string]string{node.Name: domain}
	for i := range o.Nodes {
		if other, labelled := o.Nodes[i].Labels[spread.TopologyKey]; labelled && countsTowardsSpread(o, spread, &o.Nodes[i], pod) {
			counts[other], domainOf[o.Nodes[i].Name] = 0, other
		}
	}
	for other := range changes.running(o.AllPods) {
		differs := func(key string) bool { return pod.Labels[key] != "" && other.Labels[key] != pod.Labels[key] }
		if at, counted := domainOf[other.Spec.NodeName]; counted && other.Namespace == pod.Namespace && other.DeletionTimestamp == nil &&
			inventory.LabelsMatch(spread.LabelSelector, other) && !slices.ContainsFunc(spread.MatchLabelKeys, differs) {
			counts[at]++
		}
	}
	here, domains := counts[domain], len(counts)
	delete(counts, domain)
	least := 0
	if spread.MinDomains == nil || domains >= int(*spread.MinDomains) {
		if len(counts) == 0 {
			return math.MaxInt
		}
		least = slices.Min(slices.Collect(maps.Values(counts)))
	}
	room := least + int(spread.MaxSkew) - here
	if room >= 0 && !inventory.LabelsMatch(spread.LabelSelector, pod) {
		return math.MaxInt // the pod adds nothing to the count
	}
	return room
}

func countsTowardsSpread(o inventory.Objects, spread corev1.TopologySpreadConstraint, node *corev1.Node, pod *corev1.Pod) bool {
	honours := func(policy *corev1.NodeInclusionPolicy, byDefault corev1.NodeInclusionPolicy) bool {
		return *cmp.Or(policy, &byDefault) == corev1.NodeInclusionPolicyHonor
	}
	next := NextPod{Pod: pod}
	return (!honours(spread.NodeAffinityPolicy, corev1.NodeInclusionPolicyHonor) || WhyNotSelected(o, node, next, Changes{}) == "") &&
		(!honours(spread.NodeTaintsPolicy, corev1.NodeInclusionPolicyIgnore) || WhyNotAccepting(o, node, next, Changes{}) == "")
}

// NewMachineLike is a machine that a provider would add for a node, and what has changed once it runs: it has the node's daemons and its kind of storage.
func NewMachineLike(o inventory.Objects, node *corev1.Node) (*corev1.Node, Changes) {
	machine, changes := inventory.AsSchedulable(node), Changes{StorageLike: node}
	machine.Name = "a new machine like " + node.Name
	metav1.SetMetaDataLabel(&machine.ObjectMeta, corev1.LabelHostname, "new-"+node.Name)
	for _, pod := range o.PodsOn(node.Name) {
		if inventory.IsDaemon(pod) {
			daemon := *pod
			daemon.Spec.NodeName = machine.Name
			changes.Arriving = append(changes.Arriving, &daemon)
		}
	}
	return machine, changes
}
