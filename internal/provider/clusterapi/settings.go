package clusterapi

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/decant/decant/internal/kube"
)

// Settings is the provider's section of the worker's configuration.
type Settings struct {
	Namespace string `json:"namespace"`
	Cluster   string `json:"cluster"`
	// AddTo names the MachineDeployments that new machines come from, one for each zone.
	AddTo []string `json:"addTo"`
	// Hook is true if this provider handles the Machines that wait at Decant's pre-drain hook.
	Hook bool `json:"hook"`
	// Kubeconfig is the path of the management cluster's kubeconfig. It is empty if the worker's own cluster is the
	// management cluster.
	Kubeconfig string `json:"kubeconfig"`
	Version    string `json:"version"`
}

const (
	group   = "cluster.x-k8s.io"
	v1beta1 = "v1beta1"
	v1beta2 = "v1beta2"
)

func (s Settings) validate() error {
	switch {
	case len(validation.IsDNS1123Label(s.Namespace)) > 0:
		return errors.New("namespace must name the namespace of the Cluster object")
	case len(validation.IsDNS1123Subdomain(s.Cluster)) > 0:
		return errors.New("cluster must name a Cluster object")
	case len(s.AddTo) == 0:
		return errors.New("addTo must name the MachineDeployments that new machines come from")
	case s.Version != "" && s.Version != v1beta1 && s.Version != v1beta2:
		return fmt.Errorf("version must be %s or %s", v1beta2, v1beta1)
	}
	for _, name := range s.AddTo {
		if len(validation.IsDNS1123Subdomain(name)) > 0 {
			return fmt.Errorf("addTo: %q cannot be the name of a MachineDeployment", name)
		}
	}
	return nil
}

func (s Settings) resource(name string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: group, Version: cmp.Or(s.Version, v1beta2), Resource: name}
}

// Permissions lists the permissions that the provider needs in the worker's own cluster.
func (s Settings) Permissions() []kube.Permission {
	if s.Kubeconfig != "" {
		return nil
	}
	return slices.Concat(
		[]kube.Permission{{Namespace: s.Namespace, Group: group, Resource: clusters, Name: s.Cluster, Verb: "get"}},
		kube.Permissions(s.Namespace, group, machineDeployments, "get", "list", "patch"),
		kube.Permissions(s.Namespace, group, machineSets, "list", "patch"),
		kube.Permissions(s.Namespace, group, machines, "get", "list", "patch", "delete"),
	)
}
