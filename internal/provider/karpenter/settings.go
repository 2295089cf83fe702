package karpenter

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/decant/decant/internal/kube"
)

// Settings is the provider's section of the worker's configuration. All fields are optional.
type Settings struct {
	// NodePool is the NodePool of the new machines. By default a new machine is in the old machine's NodePool.
	NodePool string `json:"nodePool"`
	// InstanceTypes are the types that a new machine may have. By default a new machine has the old machine's type.
	InstanceTypes []string `json:"instanceTypes"`
}

func (s Settings) validate() error {
	if s.NodePool != "" && len(validation.IsDNS1123Subdomain(s.NodePool)) > 0 {
		return fmt.Errorf("nodePool: %q cannot be the name of a NodePool", s.NodePool)
	}
	for _, name := range s.InstanceTypes {
		if name == "" || len(validation.IsValidLabelValue(name)) > 0 {
			return fmt.Errorf("instanceTypes: %q cannot be the name of an instance type", name)
		}
	}
	return nil
}

// Permissions lists the Kubernetes permissions that the provider needs in addition to the worker's permissions on
// nodes.
func Permissions() []kube.Permission {
	return append([]kube.Permission{
		{Group: nodePools.Group, Resource: nodePools.Resource, Verb: "get"},
		{Resource: events.Resource, Verb: "list"},
	}, kube.Permissions("", nodeClaims.Group, nodeClaims.Resource, "get", "list", "create", "patch", "delete")...)
}
