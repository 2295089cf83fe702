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

// templateSpec is what Decant reads of a NodePool's template.
type templateSpec struct {
	Requirements []corev1.NodeSelectorRequirement `json:"requirements"`
	NodeClassRef struct {
		Group string `json:"group"`
		Kind  string `json:"kind"`
		Name  string `json:"name"`
	} `json:"nodeClassRef"`
}

// claimLike is an unnamed NodeClaim from the NodePool's template as it is now, narrowed to the machine's zone and size.
// It has the labels, the owner and the hash by which Karpenter counts it among the NodePool's own, and finds it drifted later.
func (s Settings) claimLike(pool nodePool, like model.Machine) (*unstructured.Unstructured, error) {
	var template templateSpec
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(pool.Spec.Template.Spec, &template); err != nil {
		return nil, err
	}
	narrowed, err := s.narrow(pool.Name, template.Requirements, like)
	if err != nil {
		return nil, err
	}
	spec := runtime.DeepCopyJSON(pool.Spec.Template.Spec)
	var requirements []any
	for _, requirement := range narrowed { // without the template's minValues, which a narrowed list would not meet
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
		if isUsersLabel(requirement.Key) && requirement.Operator == corev1.NodeSelectorOpIn {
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
	claim.SetGroupVersionKind(version.WithKind("NodeClaim"))
	claim.SetLabels(labels)
	claim.SetAnnotations(annotations)
	claim.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: version.String(), Kind: "NodePool", Name: pool.Name, UID: pool.UID}})
	return claim, nil
}

// narrow fixes the zone, the capacity type, the instance type and the user's own labels to the old machine's, where the NodePool still allows them.
// Left alone, Karpenter would launch the cheapest machine in any zone, since no pod tells it what is needed.
func (s Settings) narrow(pool string, requirements []corev1.NodeSelectorRequirement, like model.Machine) ([]corev1.NodeSelectorRequirement, error) {
	unmet := func(concerns func(key string) bool) bool {
		return slices.ContainsFunc(requirements, func(r corev1.NodeSelectorRequirement) bool { return concerns(r.Key) && !meets(like, r) })
	}
	narrowed := slices.Clone(requirements)
	fix := func(key string, values ...string) {
		narrowed = slices.DeleteFunc(narrowed, func(r corev1.NodeSelectorRequirement) bool { return r.Key == key })
		narrowed = append(narrowed, corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values})
	}
	for _, key := range slices.Sorted(maps.Keys(like.Labels)) {
		required := slices.ContainsFunc(requirements, func(r corev1.NodeSelectorRequirement) bool { return r.Key == key })
		switch excluded := unmet(func(other string) bool { return other == key }); {
		case key == corev1.LabelTopologyZone && excluded:
			return nil, provider.Refusef("NodePool %s does not allow the zone %s of node %s", pool, like.Zone, like.Node)
		case !excluded && (key == corev1.LabelTopologyZone || key == capacityTypeLabel || required && isUsersLabel(key)):
			fix(key, like.Labels[key])
		}
	}
	describesInstance := func(key string) bool { return !isUsersLabel(key) && key != capacityTypeLabel }
	switch own := like.Labels[corev1.LabelInstanceTypeStable]; {
	case len(s.InstanceTypes) > 0:
		fix(corev1.LabelInstanceTypeStable, s.InstanceTypes...)
	case own != "" && !unmet(describesInstance):
		fix(corev1.LabelInstanceTypeStable, own)
	case !slices.ContainsFunc(requirements, func(r corev1.NodeSelectorRequirement) bool {
		return r.Key == corev1.LabelInstanceTypeStable && r.Operator == corev1.NodeSelectorOpIn
	}):
		return nil, provider.Refusef("NodePool %s does not allow the instance type %q of node %s, and lists no others; set the provider's instanceTypes", pool, own, like.Node)
	}
	return narrowed, nil
}

// meets knows Karpenter's operators Gte and Lte as well as Kubernetes' own.
func meets(machine model.Machine, requirement corev1.NodeSelectorRequirement) bool {
	var terms []corev1.NodeSelectorTerm
	operators := map[corev1.NodeSelectorOperator][]corev1.NodeSelectorOperator{
		"Gte": {corev1.NodeSelectorOpGt, corev1.NodeSelectorOpIn}, "Lte": {corev1.NodeSelectorOpLt, corev1.NodeSelectorOpIn},
	}[requirement.Operator]
	if operators == nil {
		operators = append(operators, requirement.Operator)
	}
	for _, requirement.Operator = range operators {
		terms = append(terms, corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{requirement}})
	}
	matches, _ := schedulinghelpers.MatchNodeSelectorTerms(machine.AsNode(), &corev1.NodeSelector{NodeSelectorTerms: terms}) // a malformed requirement matches nothing
	return matches
}

// isUsersLabel is false for the labels that the kubelet, Karpenter or the cloud derive from the machine.
func isUsersLabel(key string) bool {
	domain, _, qualified := strings.Cut(key, "/")
	return !qualified || !strings.HasPrefix(domain, "karpenter.") && !slices.ContainsFunc([]string{"kubernetes.io", "k8s.io", "k8s.aws", "amazonaws.com", "azure.com"},
		func(reserved string) bool { return strings.HasSuffix(domain, reserved) })
}
