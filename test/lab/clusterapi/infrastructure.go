package clusterapi

import (
	"context"
	"path"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/test/lab/cloud"
	"github.com/decant/decant/test/lab/crd"
	"github.com/decant/decant/test/lab/kubelet"
)

// The kinds that Cluster API's contract requires of an infrastructure provider and of a managed control plane.
var (
	labClusters         = crd.Kind{Group: "infrastructure." + apiGroup, Version: "v1", Name: "LabCluster", Plural: "labclusters"}
	labMachines         = crd.Kind{Group: "infrastructure." + apiGroup, Version: "v1", Name: "LabMachine", Plural: "labmachines"}
	labMachineTemplates = crd.Kind{Group: "infrastructure." + apiGroup, Version: "v1", Name: "LabMachineTemplate", Plural: "labmachinetemplates"}
	labControlPlanes    = crd.Kind{Group: "controlplane." + apiGroup, Version: "v1", Name: "LabControlPlane", Plural: "labcontrolplanes"}
)

// Vendor gives the lab's machines the same provider ids that Cluster API's Machine objects will have.
type Vendor struct{}

// CustomizeMachine implements cloud.Vendor.
func (Vendor) CustomizeMachine(machine *kubelet.Machine) {
	machine.ProviderID = ProviderID(machine.Name)
}

// ProviderID returns the provider id of a node's machine.
func ProviderID(node string) string { return "labcloud:///" + node }

// namespaceState is the infrastructure provider's state for one namespace.
type namespaceState struct {
	// initialNodes are the node names that were passed to Deploy and have no Machine yet. Once they are used up, each
	// further Machine gets a node named host-MACHINE, because on most clouds a node's name differs from its Machine's.
	initialNodes      []string
	nodes             map[string]string // node names, by the name of the LabMachine
	provisioningError string
	Changes
}

// Changes lists the nodes that have been started and destroyed in a namespace. Started omits the nodes that were passed
// to Deploy.
type Changes struct{ Started, Destroyed []string }

// Changes returns the nodes that were started and destroyed in a namespace.
func (c *Controllers) Changes(namespace string) Changes {
	c.mu.Lock()
	defer c.mu.Unlock()
	return Changes{slices.Clone(c.namespaces[namespace].Started), slices.Clone(c.namespaces[namespace].Destroyed)}
}

// SetProvisioningError makes new machines in a namespace fail to start with the message. An empty message clears the
// fault.
func (c *Controllers) SetProvisioningError(namespace, message string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.namespaces[namespace].provisioningError = message
}

func installInfrastructureCRDs(ctx context.Context, api dynamic.Interface) error {
	kinds := []crd.Kind{labClusters, labMachines, labMachineTemplates, labControlPlanes}
	for i := range kinds {
		kinds[i].VersionLabel = apiGroup + "/v1beta2" // says which version of Cluster API's contract the kind implements
	}
	return crd.Install(ctx, api, kinds...)
}

func createInfrastructure(ctx context.Context, api dynamic.Interface, namespace string) error {
	endpoint := crd.Fields{"controlPlaneEndpoint": crd.Fields{"host": "127.0.0.1", "port": 6443}} // never used: the controllers dial the address in the kubeconfig
	for _, object := range []struct {
		kind         crd.Kind
		spec, status crd.Fields
	}{
		{labClusters, endpoint, crd.Fields{"initialization": crd.Fields{"provisioned": true}}},
		{labControlPlanes, endpoint, crd.Fields{"initialization": crd.Fields{"controlPlaneInitialized": true}, "externalManagedControlPlane": true}},
		{labMachineTemplates, crd.Fields{"template": crd.Fields{"spec": crd.Fields{"image": "lab"}}}, crd.Fields{}},
	} {
		client := object.kind.Client(api, namespace)
		if _, err := client.Create(ctx, object.kind.New(Name, object.spec), metav1.CreateOptions{}); err != nil {
			return err
		}
		if err := crd.Patch(ctx, client, Name, crd.Fields{"status": object.status}, "status"); err != nil {
			return err
		}
	}
	return nil
}

// runProvider is the lab's infrastructure provider, and runs until ctx ends. It starts a machine for each new
// LabMachine, and destroys the machine when the LabMachine is deleted. It retries whatever fails in its next pass.
func (c *Controllers) runProvider(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if list, err := labMachines.Client(c.lab.Dynamic, "").List(ctx, metav1.ListOptions{}); err == nil {
			for i := range list.Items {
				_ = c.reconcile(ctx, &list.Items[i])
			}
		}
	}, 200*time.Millisecond)
}

func (c *Controllers) reconcile(ctx context.Context, machine *unstructured.Unstructured) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	state, client := c.namespaces[machine.GetNamespace()], labMachines.Client(c.lab.Dynamic, machine.GetNamespace())
	patch := func(change crd.Fields, subresources ...string) error {
		return crd.Patch(ctx, client, machine.GetName(), change, subresources...)
	}
	ready := func(status, reason, message string) []crd.Fields {
		return []crd.Fields{{
			"type": "Ready", "status": status, "reason": reason, "message": message,
			"lastTransitionTime": machine.GetCreationTimestamp(),
		}}
	}
	provisioned, _, _ := unstructured.NestedBool(machine.Object, "status", "initialization", "provisioned")
	node := state.nodes[machine.GetName()]
	switch {
	case machine.GetDeletionTimestamp() != nil:
		if c.lab.Cloud.State(node, "") != cloud.Gone {
			if err := c.lab.Cloud.Remove(ctx, node); err != nil {
				return err
			}
			state.Destroyed = append(state.Destroyed, node)
		}
		return patch(crd.Fields{"metadata": crd.Fields{"finalizers": nil}})
	case provisioned || metav1.GetControllerOf(machine) == nil:
		return nil
	case len(machine.GetFinalizers()) == 0:
		return patch(crd.Fields{"metadata": crd.Fields{"finalizers": []string{path.Join(labMachines.Group, "machine")}}})
	case node == "" && state.provisioningError != "":
		return patch(crd.Fields{"status": crd.Fields{"conditions": ready("False", "InstanceProvisionFailed", state.provisioningError)}}, "status")
	case node == "":
		node = state.assignNode(machine.GetName())
	}
	if c.lab.Cloud.State(node, "") == cloud.Gone {
		if err := c.lab.Cloud.AddNamed(ctx, node, lab.Zone(0), cloud.BrokerRole); err != nil {
			return err
		}
	}
	if err := patch(crd.Fields{"spec": crd.Fields{"providerID": ProviderID(node)}}); err != nil {
		return err
	}
	return patch(crd.Fields{"status": crd.Fields{"initialization": crd.Fields{"provisioned": true}, "conditions": ready("True", "Ready", "")}}, "status")
}

func (s *namespaceState) assignNode(machine string) string {
	node := "host-" + machine
	if len(s.initialNodes) > 0 {
		node, s.initialNodes = s.initialNodes[0], s.initialNodes[1:]
	} else {
		s.Started = append(s.Started, node)
	}
	s.nodes[machine] = node
	return node
}
