package aks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

const (
	// An accepted deletion is followed for about a minute.
	deletionLooks = 30
	deletionPause = 2 * time.Second
)

// Remove returns once the VM is being deleted, since an operation that AKS has accepted can still fail.
func (a *AKS) Remove(ctx context.Context, _ string, machine model.Machine) error {
	id, err := a.identify(ctx, machine)
	if err != nil {
		return err
	}
	if leaving, err := a.leaving(ctx, id, machine); err != nil || leaving {
		return err
	}
	pools := a.settings.newPools()
	if label := machine.Labels[poolLabel]; label != "" {
		pools = []string{label}
	}
	for _, pool := range pools {
		names, err := a.api.machines(ctx, pool)
		if err != nil {
			return err
		}
		if names[id] == "" {
			continue
		}
		ended, err := a.api.deleteMachine(ctx, pool, names[id])
		if err != nil {
			return err
		}
		if err := a.follow(ctx, ended, id, machine); err != nil {
			return errors.New(err.Error()) // not wrapped: the operation has begun, so this must not pass for a Refusal
		}
		return nil
	}
	return a.settings.stranger(machine)
}

func (s Settings) stranger(machine model.Machine) error {
	return provider.Refusef("node %s is in no node pool of cluster %s", machine.Node, s.Cluster)
}

func (a *AKS) follow(ctx context.Context, ended func() (bool, error), id vmID, machine model.Machine) error {
	for range deletionLooks {
		if done, err := ended(); err != nil || done {
			return err
		}
		if leaving, err := a.leaving(ctx, id, machine); err != nil || leaving {
			return err
		}
		select {
		case <-time.After(deletionPause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return fmt.Errorf("AKS has accepted the deletion of machine %s, and has not begun it yet", machine.Node)
}

func (a *AKS) leaving(ctx context.Context, id vmID, machine model.Machine) (bool, error) {
	found, gone, err := a.find(ctx, id, machine)
	return gone || found.provisioningState == deleting, err
}

// State asks Compute, since AKS's machines have no power state.
func (a *AKS) State(ctx context.Context, machine model.Machine) (provider.State, error) {
	id, err := a.identify(ctx, machine)
	if err != nil {
		return "", err
	}
	found, gone, err := a.find(ctx, id, machine)
	switch {
	case err != nil:
		return "", err
	case gone:
		return provider.Gone, nil
	case found.power == "stopped", found.power == "deallocated":
		return provider.Off, nil
	case found.power == "starting", found.power == "" && found.provisioningState == creating:
		return provider.Pending, nil
	case slices.Contains([]string{"running", "stopping", "deallocating"}, found.power), found.provisioningState == deleting:
		return provider.Running, nil
	}
	return "", fmt.Errorf("VM %s is in the provisioning state %q, with the unknown power state %q", id, found.provisioningState, found.power)
}

// find takes a VM for gone on two answers, since Azure's 404 does not say what is missing.
func (a *AKS) find(ctx context.Context, id vmID, machine model.Machine) (_ vm, gone bool, _ error) {
	found, err := a.api.vm(ctx, id)
	switch missing(err) {
	case "NotFound":
		vms, err := a.api.scaleSetOf(ctx, id)
		listed, exists := vms[id.instance]
		return listed, err == nil && !exists, err
	case "ResourceNotFound", "ParentResourceNotFound": // the scale set, which goes with its pool
		label := machine.Labels[poolLabel]
		cluster, clusterErr := a.api.cluster(ctx)
		if _, exists := cluster.pool(label); clusterErr == nil && label != "" && !exists && strings.EqualFold(cluster.NodeResourceGroup, id.group) {
			return vm{}, true, nil
		}
	}
	return found, false, err
}

func (a *AKS) identify(ctx context.Context, machine model.Machine) (vmID, error) {
	if machine.ProviderID != "" {
		return a.settings.vmIDOf(machine)
	}
	cluster, err := a.api.cluster(ctx)
	if err != nil {
		return vmID{}, err
	}
	if id, ok := vmIDOfName(a.settings.Subscription, cluster.NodeResourceGroup, machine.Node); ok {
		return id, nil
	}
	return vmID{}, a.settings.stranger(machine)
}

func (s Settings) vmIDOf(machine model.Machine) (vmID, error) {
	id, ok := parseVMID(strings.TrimPrefix(machine.ProviderID, "azure://"))
	switch {
	case !ok:
		return vmID{}, provider.Refusef("node %s is not in an Azure scale set: its provider id is %q", machine.Node, machine.ProviderID)
	case !strings.EqualFold(id.subscription, s.Subscription):
		return vmID{}, provider.Refusef("node %s is in subscription %s, not in %s", machine.Node, id.subscription, s.Subscription)
	}
	return id, nil
}
