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

// newNodeClaim builds an unnamed NodeClaim from the NodePool's current template, with requirements that make the new
// machine resemble oldMachine. It sets the labels and the owner by which Karpenter counts the NodeClaim as part of the
// NodePool, and the hash by which Karpenter detects drift.
func (s Settings) newNodeClaim(pool nodePool, oldMachine model.Machine) (*unstructured.Unstructured, error) {
	var template templateSpec
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(pool.Spec.Template.Spec, &template); err != nil {
		return nil, err
	}
	narrowed, err := s.narrowRequirements(pool.Name, template.Requirements, oldMachine)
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

	nodeClass := template.NodeClassRef
	labels := map[string]string{nodePoolLabel: pool.Name, nodeClass.Group + "/" + strings.ToLower(nodeClass.Kind): nodeClass.Name}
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

// narrowRequirements returns the NodePool's requirements, narrowed to the old machine's zone, capacity type, instance
// type and user-defined labels, as far as the NodePool still allows those values. Karpenter usually takes such
// requirements from a Pending pod. Without them it would launch the cheapest machine, in any zone.
func (s Settings) narrowRequirements(pool string, requirements []corev1.NodeSelectorRequirement,
	oldMachine model.Machine) ([]corev1.NodeSelectorRequirement, error) {
	failsRequirementOn := func(selectsLabel func(key string) bool) bool {
		return slices.ContainsFunc(requirements, func(r corev1.NodeSelectorRequirement) bool {
			return selectsLabel(r.Key) && !meetsRequirement(oldMachine, r)
		})
	}
	narrowed := slices.Clone(requirements)
	setRequirement := func(key string, values ...string) {
		narrowed = slices.DeleteFunc(narrowed, func(r corev1.NodeSelectorRequirement) bool { return r.Key == key })
		narrowed = append(narrowed, corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values})
	}
	for _, key := range slices.Sorted(maps.Keys(oldMachine.Labels)) {
		poolHasRequirement := slices.ContainsFunc(requirements, func(r corev1.NodeSelectorRequirement) bool { return r.Key == key })
		switch valueNotAllowed := failsRequirementOn(func(other string) bool { return other == key }); {
		case key == corev1.LabelTopologyZone && valueNotAllowed:
			return nil, provider.Refusef("NodePool %s does not allow the zone %s of node %s", pool, oldMachine.Zone, oldMachine.Node)
		case !valueNotAllowed && (key == corev1.LabelTopologyZone || key == capacityTypeLabel || poolHasRequirement && isUserLabel(key)):
			setRequirement(key, oldMachine.Labels[key])
		}
	}
	isInstanceLabel := func(key string) bool { return !isUserLabel(key) && key != capacityTypeLabel }
	switch oldType := oldMachine.Labels[corev1.LabelInstanceTypeStable]; {
	case len(s.InstanceTypes) > 0:
		setRequirement(corev1.LabelInstanceTypeStable, s.InstanceTypes...)
	case oldType != "" && !failsRequirementOn(isInstanceLabel):
		setRequirement(corev1.LabelInstanceTypeStable, oldType)
	case !slices.ContainsFunc(requirements, func(r corev1.NodeSelectorRequirement) bool {
		return r.Key == corev1.LabelInstanceTypeStable && r.Operator == corev1.NodeSelectorOpIn
	}):
		return nil, provider.Refusef("NodePool %s does not allow the instance type %q of node %s, and lists no others; set the provider's instanceTypes",
			pool, oldType, oldMachine.Node)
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
	for _, operator := range operators { // Terms are alternatives, so Gte becomes "Gt or In", and Lte "Lt or In".
		requirement.Operator = operator
		terms = append(terms, corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{requirement}})
	}
	// A malformed requirement matches nothing.
	matches, _ := schedulinghelpers.MatchNodeSelectorTerms(machine.AsNode(), &corev1.NodeSelector{NodeSelectorTerms: terms})
	return matches
}

// isUserLabel reports whether a label is user-defined. The other labels are derived from the machine by the kubelet,
// Karpenter or the cloud.
func isUserLabel(key string) bool {
	domain, _, hasDomain := strings.Cut(key, "/")
	if !hasDomain {
		return true
	}
	reservedDomains := []string{"kubernetes.io", "k8s.io", "k8s.aws", "amazonaws.com", "azure.com"}
	return !strings.HasPrefix(domain, "karpenter.") &&
		!slices.ContainsFunc(reservedDomains, func(suffix string) bool { return strings.HasSuffix(domain, suffix) })
}
