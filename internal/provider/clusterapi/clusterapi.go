// Package clusterapi is the provider that works through Cluster API's MachineDeployments and Machines.
// docs/cluster-api.md gives the order of its writes.
package clusterapi

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

// Provider is a provider.Provider, Reviewer, Restrainer and Holder. All that it must remember is on the objects.
type Provider struct {
	settings   Settings
	management *management
	// workload is the cluster whose nodes are upgraded.
	workload dynamic.Interface
	// patience is how long one call waits for Cluster API's controllers, looking every lookEvery.
	patience, lookEvery time.Duration
}

// New checks the settings. It makes no request.
func New(settings Settings, own dynamic.Interface) (*Provider, error) {
	if err := settings.validate(); err != nil {
		return nil, err
	}
	p := &Provider{settings: settings, management: &management{settings: settings}, workload: own, patience: 10 * time.Second, lookEvery: 250 * time.Millisecond}
	if settings.Kubeconfig == "" {
		p.management.api = own
	}
	return p, nil
}

// Action is to replace.
func (*Provider) Action() model.MachineAction { return model.MachineReplace }

// Reboot is refused.
func (*Provider) Reboot(context.Context, string, model.Machine) error {
	return provider.Refusef("Cluster API cannot reboot a machine")
}

// State is never Off, which a Machine does not tell.
func (p *Provider) State(ctx context.Context, pinned model.Machine) (provider.State, error) {
	found, err := p.machineOf(ctx, pinned)
	switch {
	case err != nil:
		return "", refuseIfDenied(err)
	case found == nil:
		return provider.Gone, nil
	case found.node() == "":
		return provider.Pending, nil
	default:
		return provider.Running, nil
	}
}

// machineOf returns nil only for a machine that has gone. Cluster API lets a Machine go once it has destroyed the
// machine and deleted its Node, so a Node that has no Machine was never this Cluster's, as far as anyone can tell.
func (p *Provider) machineOf(ctx context.Context, pinned model.Machine) (*machine, error) {
	all, err := list[machine](ctx, p.management, machines, "")
	if err != nil {
		return nil, err
	}
	matching := slices.DeleteFunc(all, func(m machine) bool { return !m.is(pinned) })
	if len(matching) > 1 {
		return nil, fmt.Errorf("both Machine %s and Machine %s claim node %s", matching[0].Name, matching[1].Name, pinned.Node)
	}
	if len(matching) == 1 {
		return &matching[0], nil
	}
	if _, err := p.management.cluster(ctx); err != nil {
		return nil, err
	}
	node, err := p.workload.Resource(corev1.SchemeGroupVersion.WithResource("nodes")).Get(ctx, pinned.Node, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && pinned.UID != "" && node.GetUID() != pinned.UID {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return nil, provider.Refusef("%s; if its machine has been destroyed, delete the Node", p.stranger(pinned))
}

func (p *Provider) stranger(pinned model.Machine) string {
	return fmt.Sprintf("node %s has no Machine in Cluster %s/%s", pinned.Node, p.settings.Namespace, p.settings.Cluster)
}

// retrying repeats an attempt that lost a race with another writer, for as long as the provider's patience lasts.
func (p *Provider) retrying(ctx context.Context, attempt func() error) error {
	for deadline := time.Now().Add(p.patience); ; {
		err := attempt()
		if _, waits := errors.AsType[notYet](err); !waits && !apierrors.IsConflict(err) || time.Now().After(deadline) {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(p.lookEvery):
		}
	}
}

// notYet is what an attempt waits for.
type notYet string

func (n notYet) Error() string { return "waiting for " + string(n) }
