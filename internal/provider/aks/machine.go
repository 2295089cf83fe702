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
	// Remove polls an accepted deletion for about a minute.
	deletionPolls        = 30
	deletionPollInterval = 2 * time.Second
)

// Remove deletes the machine. It waits until Azure has begun to delete the VM, because a deletion that AKS has only
// accepted can still fail.
func (a *AKS) Remove(ctx context.Context, _ string, machine model.Machine) error {
	id, err := a.resolveVMID(ctx, machine)
	if err != nil {
		return err
	}
	if deletingOrGone, err := a.isDeletingOrGone(ctx, id, machine); err != nil || deletingOrGone {
		return err
	}
	pools := a.settings.poolsToGrow()
	if label := machine.Labels[poolLabel]; label != "" {
		pools = []string{label}
	}
	for _, pool := range pools {
		names, err := a.api.listMachineNames(ctx, pool)
		if err != nil {
			return err
		}
		if names[id] == "" {
			continue
		}
		pollDeletion, err := a.api.deleteMachine(ctx, pool, names[id])
		if err != nil {
			return err
		}
		if err := a.awaitDeletionStart(ctx, pollDeletion, id, machine); err != nil {
			return errors.New(err.Error()) // Not wrapped: the operation has begun, so this must not be a Refusal.
		}
		return nil
	}
	return a.settings.notInClusterError(machine)
}

func (s Settings) notInClusterError(machine model.Machine) error {
	return provider.Refusef("node %s is in no node pool of cluster %s", machine.Node, s.Cluster)
}

func (a *AKS) awaitDeletionStart(ctx context.Context, pollDeletion func() (bool, error), id vmID, machine model.Machine) error {
	for range deletionPolls {
		if done, err := pollDeletion(); err != nil || done {
			return err
		}
		if deletingOrGone, err := a.isDeletingOrGone(ctx, id, machine); err != nil || deletingOrGone {
			return err
		}
		select {
		case <-time.After(deletionPollInterval):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return fmt.Errorf("AKS has accepted the deletion of machine %s, and has not begun it yet", machine.Node)
}

func (a *AKS) isDeletingOrGone(ctx context.Context, id vmID, machine model.Machine) (bool, error) {
	found, gone, err := a.findVM(ctx, id, machine)
	return gone || found.provisioningState == deleting, err
}

// State reads the VM from the Compute API, because AKS's machine resource has no power state.
func (a *AKS) State(ctx context.Context, machine model.Machine) (provider.State, error) {
	id, err := a.resolveVMID(ctx, machine)
	if err != nil {
		return "", err
	}
	found, gone, err := a.findVM(ctx, id, machine)
	switch {
	case err != nil:
		return "", err
	case gone:
		return provider.Gone, nil
	case found.powerState == "stopped", found.powerState == "deallocated":
		return provider.Off, nil
	case found.powerState == "starting", found.powerState == "" && found.provisioningState == creating:
		return provider.Pending, nil
	case slices.Contains([]string{"running", "stopping", "deallocating"}, found.powerState), found.provisioningState == deleting:
		return provider.Running, nil
	}
	return "", fmt.Errorf("VM %s is in the provisioning state %q, with the unknown power state %q", id, found.provisioningState, found.powerState)
}

// findVM reads a VM. It reports the VM as gone only if a second request confirms it, because Azure's 404 does not say
// which resource is missing.
func (a *AKS) findVM(ctx context.Context, id vmID, machine model.Machine) (_ vm, gone bool, _ error) {
	found, err := a.api.readVM(ctx, id)
	switch notFoundCode(err) {
	case "NotFound":
		vms, err := a.api.listScaleSet(ctx, id)
		listed, exists := vms[id.instance]
		return listed, err == nil && !exists, err
	case "ResourceNotFound", "ParentResourceNotFound": // The scale set is missing, which is expected if its node pool was deleted.
		poolName := machine.Labels[poolLabel]
		cluster, clusterErr := a.api.readCluster(ctx)
		_, poolExists := cluster.pool(poolName)
		if clusterErr == nil && poolName != "" && !poolExists && strings.EqualFold(cluster.NodeResourceGroup, id.resourceGroup) {
			return vm{}, true, nil
		}
	}
	return found, false, err
}

func (a *AKS) resolveVMID(ctx context.Context, machine model.Machine) (vmID, error) {
	if machine.ProviderID != "" {
		return a.settings.vmIDFromProviderID(machine)
	}
	cluster, err := a.api.readCluster(ctx)
	if err != nil {
		return vmID{}, err
	}
	if id, ok := vmIDFromName(a.settings.Subscription, cluster.NodeResourceGroup, machine.Node); ok {
		return id, nil
	}
	return vmID{}, a.settings.notInClusterError(machine)
}

func (s Settings) vmIDFromProviderID(machine model.Machine) (vmID, error) {
	id, ok := parseVMID(strings.TrimPrefix(machine.ProviderID, "azure://"))
	switch {
	case !ok:
		return vmID{}, provider.Refusef("node %s is not in an Azure scale set: its provider id is %q", machine.Node, machine.ProviderID)
	case !strings.EqualFold(id.subscription, s.Subscription):
		return vmID{}, provider.Refusef("node %s is in subscription %s, not in %s", machine.Node, id.subscription, s.Subscription)
	}
	return id, nil
}

// StateIfOwned returns Foreign unless the machine's provider id names a scale set's VM in this subscription. It never
// identifies a machine by its name.
func (a *AKS) StateIfOwned(ctx context.Context, machine model.Machine) (provider.State, error) {
	if _, err := a.settings.vmIDFromProviderID(machine); err == nil {
		return a.State(ctx, machine)
	}
	return provider.Foreign, nil
}
