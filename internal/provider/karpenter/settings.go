package karpenter

import (
	"fmt"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Settings are the provider's part of the worker's configuration. Both are optional.
type Settings struct {
	// NodePool is where new machines come from. By default that is the NodePool of the node that they are for.
	NodePool string `json:"nodePool"`
	// InstanceTypes are those that a new machine may have. By default it has that of the node that it is for.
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

// Permissions lists what the provider needs beyond the worker's rights on nodes.
func Permissions() []authorizationv1.ResourceAttributes {
	list := []authorizationv1.ResourceAttributes{{Group: nodePools.Group, Resource: nodePools.Resource, Verb: "get"}, {Resource: events.Resource, Verb: "list"}}
	for _, verb := range []string{"get", "list", "create", "patch", "delete"} {
		list = append(list, authorizationv1.ResourceAttributes{Group: nodeClaims.Group, Resource: nodeClaims.Resource, Verb: verb})
	}
	return list
}
