package clusterapi

import (
	"context"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/decant/decant/internal/provider"
)

// preDrainHook is the annotation that makes Cluster API wait for Decant before it drains a deleted Machine's node.
// Users put it in a MachineDeployment's template.
const preDrainHook = "pre-drain.delete.hook.machine.cluster.x-k8s.io/decant"

func (m machine) hasPreDrainHook() bool {
	_, has := m.Annotations[preDrainHook]
	return has
}

// isAtPreDrainHook reports whether the Machine's deletion is waiting for Decant. A Machine without a Node never waits,
// because Cluster API skips its pre-drain hooks.
func (m machine) isAtPreDrainHook() bool {
	return m.isDeleting() && m.hasPreDrainHook() && m.nodeName() != ""
}

// ActiveHooks lists the Machines that wait at the pre-drain hook. These hooks need no renewal, and never expire.
func (p *Provider) ActiveHooks(ctx context.Context) ([]provider.LifecycleHook, error) {
	if !p.settings.Hook {
		return nil, nil
	}
	all, err := list[machine](ctx, p.management, machineResource, "")
	if err != nil {
		return nil, forbiddenAsRefusal(err)
	}
	var hooks []provider.LifecycleHook
	for _, m := range all {
		if m.isAtPreDrainHook() {
			hooks = append(hooks, provider.LifecycleHook{
				ProviderID: m.Spec.ProviderID, Node: m.nodeName(),
				Description: "the pre-drain hook of Machine " + m.Name, Handle: m.Name + "/" + string(m.UID),
			})
		}
	}
	return hooks, nil
}

// Renew only checks that the Machine is still waiting at the hook, because a pre-drain hook never times out.
func (p *Provider) Renew(ctx context.Context, hook provider.LifecycleHook) error {
	waiting, err := p.machineAtHook(ctx, hook)
	if err == nil && waiting == nil {
		return provider.ErrHookLost
	}
	return forbiddenAsRefusal(err)
}

// Release removes Decant's pre-drain annotation, and keeps any other hooks.
func (p *Provider) Release(ctx context.Context, hook provider.LifecycleHook) error {
	return forbiddenAsRefusal(p.retryTransientErrors(ctx, func() error {
		waiting, err := p.machineAtHook(ctx, hook)
		if waiting != nil {
			_, err = p.management.patch(ctx, objectPatch{machineResource, waiting.ObjectMeta, annotationPatch{preDrainHook: nil}, nil})
		}
		return err
	}))
}

// machineAtHook returns the Machine that waits at the hook, or nil if the hook has ended.
func (p *Provider) machineAtHook(ctx context.Context, hook provider.LifecycleHook) (*machine, error) {
	name, uid, _ := strings.Cut(hook.Handle, "/")
	m, err := get[machine](ctx, p.management, machineResource, name)
	if apierrors.IsNotFound(err) {
		// A missing CRD also causes a 404. If the Cluster can be read, the Machine really is gone.
		_, err = p.management.readCluster(ctx)
		return nil, err
	}
	if err != nil || string(m.UID) != uid || !m.isAtPreDrainHook() {
		return nil, err
	}
	return &m, nil
}
