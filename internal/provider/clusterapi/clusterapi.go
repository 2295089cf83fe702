// Package clusterapi is the provider that adds and removes machines through Cluster API's MachineDeployments and
// Machines. docs/reference/providers.md lists the sequence of its writes.
package clusterapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/dynamic"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

// Provider replaces the Machines of one Cluster API Cluster. It keeps all its state in annotations on Cluster API's
// objects.
type Provider struct {
	provider.ReplaceOnly
	settings   Settings
	management *managementClient
	// workload is the client of the workload cluster, which is the Kubernetes cluster whose nodes are upgraded.
	workload dynamic.Interface
	// maxWait is how long one call waits for Cluster API's controllers.
	maxWait time.Duration
}

var (
	_ provider.Provider             = (*Provider)(nil)
	_ provider.PlanReviewer         = (*Provider)(nil)
	_ provider.AccessProber         = (*Provider)(nil)
	_ provider.AutoscalingSuspender = (*Provider)(nil)
	_ provider.LifecycleHookManager = (*Provider)(nil)
)

// New validates the settings and returns the provider. It makes no request.
func New(settings Settings, workload dynamic.Interface) (*Provider, error) {
	if err := settings.validate(); err != nil {
		return nil, err
	}
	p := &Provider{
		ReplaceOnly: provider.ReplaceOnly{Kind: "Cluster API"},
		settings:    settings, management: &managementClient{settings: settings}, workload: workload, maxWait: 10 * time.Second,
	}
	if settings.Kubeconfig == "" {
		p.management.api = workload
	}
	return p, nil
}

// State returns the machine's state. It never returns Off, because a Machine has no power state.
func (p *Provider) State(ctx context.Context, target model.Machine) (provider.State, error) {
	found, err := p.machineOf(ctx, target)
	switch {
	case err != nil:
		return "", forbiddenAsRefusal(err)
	case found == nil:
		return provider.Gone, nil
	case found.nodeName() == "":
		return provider.Pending, nil
	default:
		return provider.Running, nil
	}
}

// machineOf returns a node's Machine, or nil if the machine is gone. It returns a Refusal if the Node exists without a
// Machine. Such a Node is not this Cluster's, because Cluster API deletes a Machine object only after it has destroyed
// the machine and deleted the Node.
func (p *Provider) machineOf(ctx context.Context, target model.Machine) (*machine, error) {
	all, err := list[machine](ctx, p.management, machineResource, "")
	if err != nil {
		return nil, err
	}
	matching := lists.Filter(all, func(m machine) bool { return m.matches(target) })
	if len(matching) > 1 {
		return nil, fmt.Errorf("both Machine %s and Machine %s refer to node %s", matching[0].Name, matching[1].Name, target.Node)
	}
	if len(matching) == 1 {
		return &matching[0], nil
	}
	if _, err := p.management.readCluster(ctx); err != nil {
		return nil, err
	}
	node, err := p.workload.Resource(corev1.SchemeGroupVersion.WithResource("nodes")).Get(ctx, target.Node, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && target.UID != "" && node.GetUID() != target.UID {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return nil, provider.Refusef("%s; if its machine has been destroyed, delete the Node", p.noMachineMessage(target))
}

func (p *Provider) noMachineMessage(target model.Machine) string {
	return fmt.Sprintf("node %s has no Machine in Cluster %s/%s", target.Node, p.settings.Namespace, p.settings.Cluster)
}

// retryTransientErrors repeats an attempt for up to maxWait, as long as the attempt returns a Conflict error or a
// waitError.
func (p *Provider) retryTransientErrors(ctx context.Context, attempt func() error) error {
	const pollInterval = 250 * time.Millisecond
	for deadline := time.Now().Add(p.maxWait); ; {
		err := attempt()
		_, mustWait := errors.AsType[waitError](err)
		if retryable := mustWait || apierrors.IsConflict(err); !retryable || time.Now().After(deadline) {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pollInterval):
		}
	}
}

// waitError says what an attempt is waiting for.
type waitError string

func (e waitError) Error() string { return "waiting for " + string(e) }

// Settings is the provider's section of the worker's configuration.
type Settings struct {
	Namespace string `json:"namespace"`
	Cluster   string `json:"cluster"`
	// AddTo names the MachineDeployments that Decant scales up to get new machines, one for each zone.
	AddTo []string `json:"addTo"`
	// Hook is true if this provider handles the Machines that wait at Decant's pre-drain hook.
	Hook bool `json:"hook"`
	// Kubeconfig is the path of the management cluster's kubeconfig. It is empty if the worker's own cluster is the
	// management cluster.
	Kubeconfig string `json:"kubeconfig"`
	Version    string `json:"version"`
}

const (
	apiGroup = "cluster.x-k8s.io"
	v1beta1  = "v1beta1"
	v1beta2  = "v1beta2"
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
	return schema.GroupVersionResource{Group: apiGroup, Version: cmp.Or(s.Version, v1beta2), Resource: name}
}

// Permissions lists the permissions that the provider needs in the worker's own cluster.
func (s Settings) Permissions() []kube.Permission {
	if s.Kubeconfig != "" {
		return nil
	}
	return slices.Concat(
		[]kube.Permission{{Namespace: s.Namespace, Group: apiGroup, Resource: clusterResource, Name: s.Cluster, Verb: "get"}},
		kube.Permissions(s.Namespace, apiGroup, deploymentResource, "get", "list", "patch"),
		kube.Permissions(s.Namespace, apiGroup, machineSetResource, "list", "patch"),
		kube.Permissions(s.Namespace, apiGroup, machineResource, "get", "list", "patch", "delete"),
	)
}
