// Package aks is the provider for Azure Kubernetes Service. It raises a node pool's count and
// deletes named machines, neither of which drains, so that AKS's clock never starts.
package aks

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

// AKS is a provider.Provider, a provider.Reviewer and a provider.Restrainer.
type AKS struct {
	settings Settings
	api      *api
	now      func() time.Time
}

// New checks the settings. It makes no request.
func New(settings Settings) (*AKS, error) {
	if err := settings.validate(); err != nil {
		return nil, err
	}
	return &AKS{settings: settings, api: newAPI(settings), now: time.Now}, nil
}

// Action is to replace.
func (*AKS) Action() model.MachineAction { return model.MachineReplace }

// Reboot refuses: a node's version comes from its pool.
func (*AKS) Reboot(context.Context, string, model.Machine) error {
	return provider.Refusef("the aks provider replaces machines, and does not reboot them")
}

// Add takes one step with the key's order. The keys of a pool take turns, since AKS runs one operation on it at a time.
func (a *AKS) Add(ctx context.Context, key string, like model.Machine) (string, error) {
	name, err := a.settings.poolFor(like)
	if err != nil {
		return "", err
	}
	pool, err := a.api.pool(ctx, name)
	if err != nil {
		return "", err
	}
	ledger, err := ledgerOf(pool)
	if node := ledger[tagOf(key)].Node; err != nil || node != "" {
		return node, err
	}
	if waits, err := ledger.waits(pool, a.now()); waits {
		return "", err
	}
	vms, err := a.api.inventory(ctx, name)
	if err != nil {
		return "", err
	}
	step := ledger.next(key, pool, vms, a.now())
	if step.ledger == nil {
		return step.node, step.err
	}
	if err := pool.fillable(like.Zone); err != nil {
		return "", err
	}
	if err := a.api.putPool(ctx, pool, step.count, step.ledger.tags(pool)); err != nil && !overtaken(err) {
		return "", err
	}
	return "", step.err
}

func (s Settings) poolFor(like model.Machine) (string, error) {
	if name := s.NewPools[like.Zone]; name != "" {
		return name, nil
	}
	return "", provider.Refusef("newPools names no node pool for the zone %q, where %s is", like.Zone, like.Node)
}

// SuspendAutoscaling has nothing to do. What a run leaves at AKS is the records of its orders.
func (*AKS) SuspendAutoscaling(context.Context, string, []model.Machine) error { return nil }

// ResumeAutoscaling takes the run's records off the new pools.
func (a *AKS) ResumeAutoscaling(ctx context.Context, run string) error {
	for _, name := range a.settings.newPools() {
		if err := a.tidy(ctx, name, run); err != nil {
			return err
		}
	}
	return nil
}

func (a *AKS) tidy(ctx context.Context, name, run string) error {
	pool, err := a.api.pool(ctx, name)
	if missing(err) == "NotFound" {
		return nil
	}
	if err != nil {
		return err
	}
	ledger, err := ledgerOf(pool)
	if err != nil {
		return err
	}
	all := len(ledger)
	maps.DeleteFunc(ledger, func(_ string, r record) bool { return r.Run == digest(run) })
	switch {
	case len(ledger) == all:
		return nil
	case pool.busy():
		return fmt.Errorf("node pool %s is in the state %s, and its tags can be changed only after that", name, pool.ProvisioningState)
	case pool.ProvisioningState != succeeded || pool.upgrading():
		return nil // a PUT would try the failed operation again, and the next order needs the open record
	}
	machines, err := a.api.machines(ctx, name)
	if err != nil {
		return err
	}
	return a.api.putPool(ctx, pool, max(pool.Count, len(machines)), ledger.tags(pool))
}
