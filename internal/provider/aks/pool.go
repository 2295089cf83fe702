package aks

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/decant/decant/internal/provider"
)

const poolLabel = "kubernetes.azure.com/agentpool"

// The provisioning states of pools and VMs.
const (
	creating  = "Creating"
	deleting  = "Deleting"
	succeeded = "Succeeded"
	failed    = "Failed"
	canceled  = "Canceled"
)

// pool has the properties of an AKS node pool that Decant reads. Azure's API calls it an agent pool.
type pool struct {
	Name, ETag, Type, Mode, ScaleDownMode           string
	ProvisioningState                               string
	OrchestratorVersion, CurrentOrchestratorVersion string
	Count                                           int
	EnableAutoScaling                               bool
	AvailabilityZones                               []string
	Tags                                            map[string]string
	PowerState                                      struct{ Code string }
	Status                                          struct{ ProvisioningError azureError }

	// rawProperties has every property, including unknown ones, because a PUT replaces the whole pool.
	rawProperties map[string]json.RawMessage
}

func (p *pool) UnmarshalJSON(data []byte) error {
	type known pool
	if err := json.Unmarshal(data, (*known)(p)); err != nil {
		return err
	}
	return json.Unmarshal(data, &p.rawProperties)
}

// updateBody returns the body of a PUT that changes only the count and the tags.
func (p pool) updateBody(count int, tags map[string]string) any {
	properties := map[string]any{}
	for name, value := range p.rawProperties {
		properties[name] = value
	}
	properties["count"], properties["tags"] = count, tags
	return map[string]any{"properties": properties}
}

// isBusy reports whether an operation is running on the pool.
func (p pool) isBusy() bool {
	return !slices.Contains([]string{succeeded, failed, canceled}, p.ProvisioningState)
}

// isUpgrading reports whether AKS has begun a version upgrade of the pool and has not finished it. Any PUT would resume
// that upgrade, including its drains.
func (p pool) isUpgrading() bool {
	return p.OrchestratorVersion != "" && !strings.HasPrefix(p.CurrentOrchestratorVersion+".", p.OrchestratorVersion+".")
}

// checkCanAdd checks that raising the pool's count would do nothing but add a new machine with this zone label.
// Otherwise it returns a Refusal.
func (p pool) checkCanAdd(zoneLabel string) error {
	// The label has the form "eastus-1", which means zone 1. In a pool without zones, it is a fault domain, such as
	// "0".
	var zones []string
	if i := strings.LastIndex(zoneLabel, "-"); i >= 0 {
		zones = []string{zoneLabel[i+1:]}
	}
	switch {
	case p.Type != "VirtualMachineScaleSets":
		return provider.Refusef("node pool %s is of the type %s, and Decant can add machines only to a pool of the type VirtualMachineScaleSets",
			p.Name, p.Type)
	case !slices.Equal(p.AvailabilityZones, zones):
		return provider.Refusef("node pool %s is in the zones %v, so a new machine might not be in %s: set newPools to a pool that is only in that zone",
			p.Name, p.AvailabilityZones, zoneLabel)
	case p.EnableAutoScaling:
		return provider.Refusef("node pool %s has the autoscaler on, so Decant cannot set its count: turn the autoscaler off until the upgrade has ended",
			p.Name)
	case p.ScaleDownMode == "Deallocate":
		return provider.Refusef("node pool %s has the scale-down mode Deallocate, in which a higher count may start an old machine: "+
			"set the mode to Delete", p.Name)
	case p.PowerState.Code == "Stopped":
		return provider.Refusef("node pool %s is stopped: start it", p.Name)
	case p.isUpgrading():
		return provider.Refusef("node pool %s is being upgraded from version %s to %s: let that upgrade finish first",
			p.Name, p.CurrentOrchestratorVersion, p.OrchestratorVersion)
	}
	return nil
}
