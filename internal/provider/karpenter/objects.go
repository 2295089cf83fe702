package karpenter

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

var (
	groupVersion = schema.GroupVersion{Group: "karpenter.sh", Version: "v1"}
	nodeClaims   = groupVersion.WithResource("nodeclaims")
	nodePools    = groupVersion.WithResource("nodepools")
	nodes        = corev1.SchemeGroupVersion.WithResource("nodes")
	events       = corev1.SchemeGroupVersion.WithResource("events")
)

const (
	nodePoolLabel          = "karpenter.sh/nodepool"
	capacityTypeLabel      = "karpenter.sh/capacity-type"
	doNotDisruptAnnotation = "karpenter.sh/do-not-disrupt"
	// createdByAnnotation has the id of the run that created a NodeClaim. It is removed when that run ends.
	createdByAnnotation = "decant/ordered-by"
	// doNotDisruptByDecantAnnotation records that Decant, and not the NodePool's template, set doNotDisruptAnnotation.
	doNotDisruptByDecantAnnotation = "decant/set-do-not-disrupt"
)

type nodeClaim struct {
	metav1.ObjectMeta `json:"metadata"`
	Status            struct {
		NodeName   string             `json:"nodeName"`
		ProviderID string             `json:"providerID"`
		Conditions []metav1.Condition `json:"conditions"`
	} `json:"status"`
}

// matches reports whether this is the machine's NodeClaim. It compares provider ids if the machine has one, because
// another machine can later get the same node name.
func (c nodeClaim) matches(machine model.Machine) bool {
	if machine.ProviderID != "" {
		return c.Status.ProviderID == machine.ProviderID
	}
	return c.Status.NodeName == machine.Node
}

type nodePool struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Replicas *int64              `json:"replicas"`
		Limits   corev1.ResourceList `json:"limits"`
		Template struct {
			Metadata metav1.ObjectMeta `json:"metadata"`
			// Spec is copied whole, so that the fields of later Karpenter releases also reach the NodeClaim.
			Spec map[string]any `json:"spec"`
		} `json:"template"`
	} `json:"spec"`
	Status struct {
		Resources  corev1.ResourceList `json:"resources"`
		Conditions []metav1.Condition  `json:"conditions"`
	} `json:"status"`
}

// describeReachedLimit describes a limit that the NodePool has reached, or returns "". Decant has to check the
// limits, because Karpenter checks them only for the NodeClaims that it creates itself.
func (p nodePool) describeReachedLimit() string {
	for _, name := range slices.Sorted(maps.Keys(p.Spec.Limits)) {
		if limit, used := p.Spec.Limits[name], p.Status.Resources[name]; used.Cmp(limit) >= 0 && !used.IsZero() {
			return fmt.Sprintf("%s %s", &limit, name)
		}
	}
	return ""
}

func typedResource[T any](resource schema.GroupVersionResource) kube.CustomResource[T] {
	return kube.CustomResource[T]{Group: resource.Group, Name: resource.Resource, Versions: []string{resource.Version}}
}

func listNodeClaims(ctx context.Context, api dynamic.Interface) ([]nodeClaim, error) {
	claims, err := typedResource[nodeClaim](nodeClaims).List(ctx, api, "")
	if apierrors.IsNotFound(err) {
		return nil, provider.Refusef("this cluster does not serve %s, which Karpenter 1.0 and later have", nodeClaims.GroupResource())
	}
	return claims, err
}

// forbiddenAsRefusal turns a Forbidden or Invalid error into a Refusal. A Refusal promises that the Provider method had no
// effect, so a method must not call forbiddenAsRefusal after one of its writes has succeeded.
func forbiddenAsRefusal(err error) error {
	if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
		return provider.Refusef("%v", err)
	}
	return err
}
