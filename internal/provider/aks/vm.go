package aks

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	"k8s.io/utils/ptr"
)

var (
	vmPathPattern = regexp.MustCompile(`^/subscriptions/([^/]+)/resourcegroups/([^/]+)/providers/microsoft\.compute/virtualmachinescalesets/([^/]+)/virtualmachines/(\d+)$`)
	// A machine's name is the name of its scale set, followed by its instance id in base 36.
	vmNamePattern = regexp.MustCompile(`^(aks[-a-z0-9]+)([a-z0-9]{6})$`)
)

// vmID identifies a VM in a scale set. Its fields are in lower case, because Azure's services disagree about the case
// of resource ids.
type vmID struct{ subscription, resourceGroup, scaleSet, instance string }

func parseVMID(resourceID string) (vmID, bool) {
	parts := vmPathPattern.FindStringSubmatch(strings.ToLower(resourceID))
	if parts == nil {
		return vmID{}, false
	}
	return vmID{parts[1], parts[2], parts[3], parts[4]}, true
}

func vmIDFromName(subscription, resourceGroup, name string) (vmID, bool) {
	parts := vmNamePattern.FindStringSubmatch(name)
	if parts == nil {
		return vmID{}, false
	}
	instance, err := strconv.ParseUint(parts[2], 36, 64)
	return vmID{strings.ToLower(subscription), strings.ToLower(resourceGroup), parts[1], strconv.FormatUint(instance, 10)}, err == nil
}

func (id vmID) String() string { return id.scaleSet + "_" + id.instance }

// vm has the properties of a scale set's VM that Decant reads.
type vm struct {
	// Only listPoolVMs sets node, and only readVM sets powerState.
	node, powerState  string
	provisioningState string
	created           time.Time
}

func vmOf(found armcompute.VirtualMachineScaleSetVM) vm {
	properties := valueOf(found.Properties)
	v := vm{provisioningState: valueOf(properties.ProvisioningState), created: valueOf(properties.TimeCreated)}
	for _, status := range valueOf(properties.InstanceView).Statuses {
		if power, ok := strings.CutPrefix(valueOf(valueOf(status).Code), "PowerState/"); ok {
			v.powerState = power
		}
	}
	return v
}

func valueOf[T any](pointer *T) T { return ptr.Deref(pointer, *new(T)) }

func (a *api) readVM(ctx context.Context, id vmID) (found vm, err error) {
	err = a.send(ctx, a.backoff, "reading VM "+id.String(), func() error {
		options := &armcompute.VirtualMachineScaleSetVMsClientGetOptions{Expand: new(armcompute.InstanceViewTypesInstanceView)}
		reply, err := a.vms.Get(ctx, id.resourceGroup, id.scaleSet, id.instance, options)
		found = vmOf(reply.VirtualMachineScaleSetVM)
		return err
	})
	return found, err
}

// listScaleSet returns all VMs in the same scale set as the given VM, by instance id.
func (a *api) listScaleSet(ctx context.Context, id vmID) (map[string]vm, error) {
	vms := map[string]vm{}
	err := a.send(ctx, a.backoff, "listing scale set "+id.scaleSet, func() error {
		for pager := a.vms.NewListPager(id.resourceGroup, id.scaleSet, nil); pager.More(); {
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

// listPoolVMs returns a node pool's VMs. It combines two lists, because only the AKS API has the node names, and only
// the Compute API has the creation times.
func (a *api) listPoolVMs(ctx context.Context, pool string) ([]vm, error) {
	names, err := a.listMachineNames(ctx, pool)
	if err != nil {
		return nil, err
	}
	var vms []vm
	var scaleSet map[string]vm
	for id, name := range names {
		if scaleSet == nil {
			if scaleSet, err = a.listScaleSet(ctx, id); err != nil {
				return nil, err
			}
		}
		found := scaleSet[id.instance]
		found.node = strings.ToLower(name)
		if found.created.IsZero() {
			return nil, fmt.Errorf("scale set %s does not say when machine %s was created", id.scaleSet, name)
		}
		vms = append(vms, found)
		delete(scaleSet, id.instance)
	}
	for instance, unlisted := range scaleSet {
		if unlisted.provisioningState != failed { // AKS may omit a VM that never ran.
			return nil, fmt.Errorf("node pool %s does not list instance %s of its scale set", pool, instance)
		}
	}
	return vms, nil
}
