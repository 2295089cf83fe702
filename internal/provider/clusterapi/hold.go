package clusterapi

import (
	"context"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/decant/decant/internal/provider"
)

// preDrainHook is the annotation that users put in a Machine template.
const preDrainHook = "pre-drain.delete.hook.machine.cluster.x-k8s.io/decant"

func (m machine) bearsHook() bool {
	_, bears := m.Annotations[preDrainHook]
	return bears
}

// held is false for a Machine with no Node, whose pre-drain hooks Cluster API skips.
func (m machine) held() bool { return m.deleting() && m.bearsHook() && m.node() != "" }

// ActiveHooks lists the Machines that wait at the pre-drain hook. They need no renewal, and never expire.
func (p *Provider) ActiveHooks(ctx context.Context) ([]provider.LifecycleHook, error) {
	if !p.settings.Hook {
		return nil, nil
	}
	all, err := list[machine](ctx, p.management, machines, "")
	if err != nil {
		return nil, refuseIfDenied(err)
	}
	var holds []provider.LifecycleHook
	for _, m := range all {
		if m.held() {
			holds = append(holds, provider.LifecycleHook{
				ProviderID: m.Spec.ProviderID, Node: m.node(), Description: "the pre-drain hook of Machine " + m.Name, Handle: m.Name + "/" + string(m.UID),
			})
		}
	}
	return holds, nil
}

// Renew only checks that the Machine still waits.
func (p *Provider) Renew(ctx context.Context, hold provider.LifecycleHook) error {
	waiting, err := p.waiting(ctx, hold)
	if err == nil && waiting == nil {
		return provider.ErrHookLost
	}
	return refuseIfDenied(err)
}

// Release removes Decant's pre-drain annotation, and leaves others' hooks.
func (p *Provider) Release(ctx context.Context, hold provider.LifecycleHook) error {
	return refuseIfDenied(p.retrying(ctx, func() error {
		waiting, err := p.waiting(ctx, hold)
		if waiting != nil {
			_, err = p.management.apply(ctx, change{machines, waiting.ObjectMeta, marks{preDrainHook: nil}, nil})
		}
		return err
	}))
}

// waiting returns nil if the hold has ended.
func (p *Provider) waiting(ctx context.Context, hold provider.LifecycleHook) (*machine, error) {
	name, uid, _ := strings.Cut(hold.Handle, "/")
	m, err := get[machine](ctx, p.management, machines, name)
	if apierrors.IsNotFound(err) {
		_, err = p.management.cluster(ctx) // a server without Cluster API says 404 too
		return nil, err
	}
	if err != nil || string(m.UID) != uid || !m.held() {
		return nil, err
	}
	return &m, nil
}
