package karpenter

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

// templateSpec has the fields of a NodePool's template that Decant reads.
type templateSpec struct {
	Requirements []corev1.NodeSelectorRequirement `json:"requirements"`
	NodeClassRef struct {
		Group string `json:"group"`
		Kind  string `json:"kind"`
		Name  string `json:"name"`
	} `json:"nodeClassRef"`
}

// newNodeClaim builds an unnamed NodeClaim from the NodePool's current template, restricted to the machine's zone and
// instance type. The NodeClaim has the labels, the owner and the hash that Karpenter needs to count it as part of the
// NodePool, and later to detect drift.
func (s Settings) newNodeClaim(pool nodePool, like model.Machine) (*unstructured.Unstructured, error) {
	var template templateSpec
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(pool.Spec.Template.Spec, &template); err != nil {
		return nil, err
	}
	narrowed, err := s.narrowRequirements(pool.Name, template.Requirements, like)
	if err != nil {
		return nil, err
	}
	spec := runtime.DeepCopyJSON(pool.Spec.Template.Spec)
	var requirements []any
	for _, requirement := range narrowed { // This drops the template's minValues, which a narrowed list would not meet.
		encoded, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&requirement)
		if err != nil {
			return nil, err
		}
		requirements = append(requirements, encoded)
	}
	spec["requirements"] = requirements

	class := template.NodeClassRef
	labels := map[string]string{nodePoolLabel: pool.Name, class.Group + "/" + strings.ToLower(class.Kind): class.Name}
	for _, requirement := range narrowed {
		if isUserLabel(requirement.Key) && requirement.Operator == corev1.NodeSelectorOpIn {
			labels[requirement.Key] = requirement.Values[0]
		}
	}
	maps.Copy(labels, pool.Spec.Template.Metadata.Labels)
	annotations := map[string]string{}
	maps.Copy(annotations, pool.Spec.Template.Metadata.Annotations)
	for _, key := range []string{"karpenter.sh/nodepool-hash", "karpenter.sh/nodepool-hash-version"} {
		if value, set := pool.Annotations[key]; set {
			annotations[key] = value
		}
	}

	claim := &unstructured.Unstructured{Object: map[string]any{"spec": spec}}
	claim.SetGroupVersionKind(groupVersion.WithKind("NodeClaim"))
	claim.SetLabels(labels)
	claim.SetAnnotations(annotations)
	claim.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: groupVersion.String(), Kind: "NodePool", Name: pool.Name, UID: pool.UID}})
	return claim, nil
}

// narrowRequirements requires the old machine's zone, capacity type, instance type and user-defined labels, as far as
// the NodePool still allows them. Otherwise Karpenter would launch the cheapest machine in any zone, because it has no
// pod from which to derive the requirements.
func (s Settings) narrowRequirements(pool string, requirements []corev1.NodeSelectorRequirement, like model.Machine) ([]corev1.NodeSelectorRequirement, error) {
	anyUnmet := func(applies func(key string) bool) bool {
		return slices.ContainsFunc(requirements, func(r corev1.NodeSelectorRequirement) bool { return applies(r.Key) && !meetsRequirement(like, r) })
	}
	narrowed := slices.Clone(requirements)
	require := func(key string, values ...string) {
		narrowed = slices.DeleteFunc(narrowed, func(r corev1.NodeSelectorRequirement) bool { return r.Key == key })
		narrowed = append(narrowed, corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values})
	}
	for _, key := range slices.Sorted(maps.Keys(like.Labels)) {
		poolHasRequirement := slices.ContainsFunc(requirements, func(r corev1.NodeSelectorRequirement) bool { return r.Key == key })
		switch excluded := anyUnmet(func(other string) bool { return other == key }); {
		case key == corev1.LabelTopologyZone && excluded:
			return nil, provider.Refusef("NodePool %s does not allow the zone %s of node %s", pool, like.Zone, like.Node)
		case !excluded && (key == corev1.LabelTopologyZone || key == capacityTypeLabel || poolHasRequirement && isUserLabel(key)):
			require(key, like.Labels[key])
		}
	}
	describesInstance := func(key string) bool { return !isUserLabel(key) && key != capacityTypeLabel }
	switch oldType := like.Labels[corev1.LabelInstanceTypeStable]; {
	case len(s.InstanceTypes) > 0:
		require(corev1.LabelInstanceTypeStable, s.InstanceTypes...)
	case oldType != "" && !anyUnmet(describesInstance):
		require(corev1.LabelInstanceTypeStable, oldType)
	case !slices.ContainsFunc(requirements, func(r corev1.NodeSelectorRequirement) bool {
		return r.Key == corev1.LabelInstanceTypeStable && r.Operator == corev1.NodeSelectorOpIn
	}):
		return nil, provider.Refusef("NodePool %s does not allow the instance type %q of node %s, and lists no others; set the provider's instanceTypes",
			pool, oldType, like.Node)
	}
	return narrowed, nil
}

// meetsRequirement reports whether a machine's labels meet a requirement. It supports Karpenter's operators Gte and Lte
// as well as those of Kubernetes.
func meetsRequirement(machine model.Machine, requirement corev1.NodeSelectorRequirement) bool {
	var terms []corev1.NodeSelectorTerm
	operators := map[corev1.NodeSelectorOperator][]corev1.NodeSelectorOperator{
		"Gte": {corev1.NodeSelectorOpGt, corev1.NodeSelectorOpIn}, "Lte": {corev1.NodeSelectorOpLt, corev1.NodeSelectorOpIn},
	}[requirement.Operator]
	if operators == nil {
		operators = append(operators, requirement.Operator)
	}
	for _, operator := range operators { // The machine has to match only one of the terms.
		requirement.Operator = operator
		terms = append(terms, corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{requirement}})
	}
	// A malformed requirement matches nothing.
	matches, _ := schedulinghelpers.MatchNodeSelectorTerms(machine.AsNode(), &corev1.NodeSelector{NodeSelectorTerms: terms})
	return matches
}

// isUserLabel reports whether a label is user-defined, as opposed to one that the kubelet, Karpenter or the cloud
// derives from the machine.
func isUserLabel(key string) bool {
	domain, _, qualified := strings.Cut(key, "/")
	if !qualified {
		return true
	}
	reserved := []string{"kubernetes.io", "k8s.io", "k8s.aws", "amazonaws.com", "azure.com"}
	return !strings.HasPrefix(domain, "karpenter.") &&
		!slices.ContainsFunc(reserved, func(suffix string) bool { return strings.HasSuffix(domain, suffix) })
}
