package aks

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
)

var (
	vmPath = regexp.MustCompile(`^/subscriptions/([^/]+)/resourcegroups/([^/]+)/providers/microsoft\.compute/virtualmachinescalesets/([^/]+)/virtualmachines/(\d+)$`)
	// A machine is named after its scale set, and its instance id in base 36.
	vmName = regexp.MustCompile(`^(aks[-a-z0-9]+)([a-z0-9]{6})$`)
)

// vmID is in lower case, since Azure's services do not agree on the case of a resource's id.
type vmID struct{ subscription, group, scaleSet, instance string }

func parseVMID(resourceID string) (vmID, bool) {
	parts := vmPath.FindStringSubmatch(strings.ToLower(resourceID))
	if parts == nil {
		return vmID{}, false
	}
	return vmID{parts[1], parts[2], parts[3], parts[4]}, true
}

func vmIDOfName(subscription, group, name string) (vmID, bool) {
	parts := vmName.FindStringSubmatch(name)
	if parts == nil {
		return vmID{}, false
	}
	instance, err := strconv.ParseUint(parts[2], 36, 64)
	return vmID{strings.ToLower(subscription), strings.ToLower(group), parts[1], strconv.FormatUint(instance, 10)}, err == nil
}

func (id vmID) String() string { return id.scaleSet + "_" + id.instance }

// vm is what Decant reads of a scale set's VM.
type vm struct {
	// node is known only of a pool's inventory, and power only of a VM that was read by itself.
	node, power       string
	provisioningState string
	created           time.Time
}

func vmOf(found armcompute.VirtualMachineScaleSetVM) (v vm) {
	properties := valueOf(found.Properties)
	v.provisioningState, v.created = valueOf(properties.ProvisioningState), valueOf(properties.TimeCreated)
	for _, status := range valueOf(properties.InstanceView).Statuses {
		if power, ok := strings.CutPrefix(valueOf(valueOf(status).Code), "PowerState/"); ok {
			v.power = power
		}
	}
	return v
}

func valueOf[T any](pointer *T) (value T) {
	if pointer != nil {
		value = *pointer
	}
	return value
}

func (a *api) vm(ctx context.Context, id vmID) (found vm, err error) {
	err = a.send(ctx, a.brake, "reading VM "+id.String(), func() error {
		reply, err := a.vms.Get(ctx, id.group, id.scaleSet, id.instance, &armcompute.VirtualMachineScaleSetVMsClientGetOptions{Expand: new(armcompute.InstanceViewTypesInstanceView)})
		found = vmOf(reply.VirtualMachineScaleSetVM)
		return err
	})
	return found, err
}

// scaleSetOf lists the scale set that a VM is or was in, by instance id.
func (a *api) scaleSetOf(ctx context.Context, id vmID) (map[string]vm, error) {
	vms := map[string]vm{}
	err := a.send(ctx, a.brake, "listing scale set "+id.scaleSet, func() error {
		for pager := a.vms.NewListPager(id.group, id.scaleSet, nil); pager.More(); {
			page, err := pager.NextPage(ctx)
			if err != nil {
				return err
			}
			for _, found := range page.Value {
				vms[valueOf(valueOf(found).InstanceID)] = vmOf(valueOf(found))
			}
		}
		return nil
	})
	return vms, err
}

// inventory joins a pool's machines with their VMs. AKS knows their names, and only Compute their ages.
func (a *api) inventory(ctx context.Context, pool string) ([]vm, error) {
	names, err := a.machines(ctx, pool)
	if err != nil {
		return nil, err
	}
	var inventory []vm
	var scaleSet map[string]vm
	for id, name := range names {
		if scaleSet == nil {
			if scaleSet, err = a.scaleSetOf(ctx, id); err != nil {
				return nil, err
			}
		}
		found := scaleSet[id.instance]
		found.node = strings.ToLower(name)
		if found.created.IsZero() {
			return nil, fmt.Errorf("scale set %s does not say when machine %s was created", id.scaleSet, name)
		}
		inventory = append(inventory, found)
		delete(scaleSet, id.instance)
	}
	for instance, unlisted := range scaleSet {
		if unlisted.provisioningState != failed { // AKS need not list one that never ran
			return nil, fmt.Errorf("node pool %s does not list instance %s of its scale set", pool, instance)
		}
	}
	return inventory, nil
}
