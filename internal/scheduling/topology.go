package scheduling

import (
	"fmt"
	"maps"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/decant/decant/internal/inventory"
)

// This file has the scheduler's rules between pods: affinity, anti-affinity and topology spread.

func requiredAffinityTerms(pod *corev1.Pod) (affinityTerms, antiAffinityTerms []corev1.PodAffinityTerm) {
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.PodAffinity != nil {
		affinityTerms = affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.PodAntiAffinity != nil {
		antiAffinityTerms = affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	return affinityTerms, antiAffinityTerms
}

// termSelects reports whether an affinity term selects the pod other. owner is the pod that has the term. Decant does
// not read the labels of namespaces, so it assumes that a namespace selector matches every namespace.
func termSelects(term corev1.PodAffinityTerm, owner, other *corev1.Pod) bool {
	inScope := term.NamespaceSelector != nil || slices.Contains(term.Namespaces, other.Namespace) ||
		len(term.Namespaces) == 0 && other.Namespace == owner.Namespace
	return inScope && inventory.LabelsMatch(term.LabelSelector, other)
}

// sharesDomain reports whether a pod runs in a node's topology domain. The node need not exist yet.
func sharesDomain(objects inventory.Objects, node *corev1.Node, key string, pod *corev1.Pod) bool {
	domain, hasLabel := node.Labels[key]
	if !hasLabel || pod.Spec.NodeName == node.Name {
		return hasLabel
	}
	host := objects.Node(pod.Spec.NodeName)
	return host != nil && host.Labels[key] == domain
}

// AntiAffinityConflict returns a pod that keeps the given pod off the node, by the required anti-affinity of either
// pod. It returns nil if there is none.
func AntiAffinityConflict(objects inventory.Objects, node *corev1.Node, pod *corev1.Pod, changes Changes) *corev1.Pod {
	for other := range changes.podsAfterwards(objects.AllPods) {
		repels := func(owner, target *corev1.Pod) bool {
			_, terms := requiredAffinityTerms(owner)
			return slices.ContainsFunc(terms, func(term corev1.PodAffinityTerm) bool {
				return sharesDomain(objects, node, term.TopologyKey, other) && termSelects(term, owner, target)
			})
		}
		if repels(pod, other) || repels(other, pod) {
			return other
		}
	}
	return nil
}

// whyAffinityIsUnmet says which required pod affinity the node does not meet, or returns "". Like the scheduler, it
// counts a term as met if the term selects the pod itself and no existing pod, so that the first of several such pods
// can start.
func whyAffinityIsUnmet(objects inventory.Objects, node *corev1.Node, pod *corev1.Pod, changes Changes) string {
	terms, _ := requiredAffinityTerms(pod)
	for _, term := range terms {
		inDomain, anywhere := false, false
		for other := range changes.podsAfterwards(objects.AllPods) {
			if termSelects(term, pod, other) {
				anywhere, inDomain = true, inDomain || sharesDomain(objects, node, term.TopologyKey, other)
			}
		}
		if !inDomain && (anywhere || !termSelects(term, pod, pod)) {
			return fmt.Sprintf("the pod's required affinity finds no pod with %s in its %s", metav1.FormatLabelSelector(term.LabelSelector), term.TopologyKey)
		}
	}
	return ""
}

// PodsAllowedBySpread counts how many more pods like the given one may be scheduled in the node's topology domains,
// under the pod's DoNotSchedule topology spread constraints. It also describes the tightest constraint.
func PodsAllowedBySpread(objects inventory.Objects, node *corev1.Node, pod *corev1.Pod, changes Changes) (room int, tightestConstraint string) {
	room = math.MaxInt
	for _, spread := range pod.Spec.TopologySpreadConstraints {
		if spread.WhenUnsatisfiable != corev1.DoNotSchedule {
			continue
		}
		if constraintRoom := podsAllowedByConstraint(objects, spread, node, pod, changes); constraintRoom < room {
			room = max(0, constraintRoom)
			tightestConstraint = fmt.Sprintf("the pod's topology spread constraint over %s, with maxSkew %d", spread.TopologyKey, spread.MaxSkew)
		}
	}
	return room, tightestConstraint
}

// podsAllowedByConstraint counts how many more pods one constraint allows in the node's domain. The result is negative if
// the domain already has too many.
func podsAllowedByConstraint(objects inventory.Objects, spread corev1.TopologySpreadConstraint, node *corev1.Node, pod *corev1.Pod, changes Changes) int {
	domain, hasLabel := node.Labels[spread.TopologyKey]
	if !hasLabel {
		return 0
	}
	counts, domainOf := map[string]int{domain: 0}, map[string]string{node.Name: domain}
	for i := range objects.Nodes {
		if other, labelled := objects.Nodes[i].Labels[spread.TopologyKey]; labelled && countsTowardsSpread(objects, spread, &objects.Nodes[i], pod) {
			counts[other], domainOf[objects.Nodes[i].Name] = 0, other
		}
	}
	for other := range changes.podsAfterwards(objects.AllPods) {
		differs := func(key string) bool { return pod.Labels[key] != "" && other.Labels[key] != pod.Labels[key] }
		if podDomain, counted := domainOf[other.Spec.NodeName]; counted && other.Namespace == pod.Namespace && other.DeletionTimestamp == nil &&
			inventory.LabelsMatch(spread.LabelSelector, other) && !slices.ContainsFunc(spread.MatchLabelKeys, differs) {
			counts[podDomain]++
		}
	}
	podsInDomain, domains := counts[domain], len(counts)
	delete(counts, domain)
	fewestElsewhere := 0
	if spread.MinDomains == nil || domains >= int(*spread.MinDomains) {
		if len(counts) == 0 {
			return math.MaxInt
		}
		fewestElsewhere = slices.Min(slices.Collect(maps.Values(counts)))
	}
	room := fewestElsewhere + int(spread.MaxSkew) - podsInDomain
	if room >= 0 && !inventory.LabelsMatch(spread.LabelSelector, pod) {
		return math.MaxInt // the pod adds nothing to the count
	}
	return room
}

// countsTowardsSpread reports whether a constraint's node inclusion policies include the node.
func countsTowardsSpread(objects inventory.Objects, spread corev1.TopologySpreadConstraint, node *corev1.Node, pod *corev1.Pod) bool {
	const honor, ignore = corev1.NodeInclusionPolicyHonor, corev1.NodeInclusionPolicyIgnore
	return (ptr.Deref(spread.NodeAffinityPolicy, honor) != honor || WhyNotSelected(objects, node, pod) == "") &&
		(ptr.Deref(spread.NodeTaintsPolicy, ignore) != honor || WhyNotAccepting(node, pod) == "")
}

// NewMachineLike predicts the node that a provider would add to replace the given node. The returned Changes give the
// new node the same DaemonSet pods and the same storage as the given node.
func NewMachineLike(objects inventory.Objects, node *corev1.Node) (*corev1.Node, Changes) {
	newNode, changes := inventory.AsSchedulable(node), Changes{SameStorageAs: node}
	newNode.Name = "a new machine like " + node.Name
	metav1.SetMetaDataLabel(&newNode.ObjectMeta, corev1.LabelHostname, "new-"+node.Name)
	for _, pod := range objects.PodsOn(node.Name) {
		if inventory.IsDaemon(pod) {
			daemon := *pod
			daemon.Spec.NodeName = newNode.Name
			changes.Arriving = append(changes.Arriving, &daemon)
		}
	}
	return newNode, changes
}
