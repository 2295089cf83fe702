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

// pool is what Decant reads of an agent pool's properties.
type pool struct {
	Name, ETag, Type, Mode, ScaleDownMode           string
	ProvisioningState                               string
	OrchestratorVersion, CurrentOrchestratorVersion string
	Count                                           int
	EnableAutoScaling                               bool
	AvailabilityZones                               []string
	Tags                                            map[string]string
	PowerState                                      struct{ Code string }
	Status                                          struct{ ProvisioningError fault }

	// all has the other properties too, since a PUT replaces the whole.
	all map[string]json.RawMessage
}

func (p *pool) UnmarshalJSON(data []byte) error {
	type known pool
	if err := json.Unmarshal(data, (*known)(p)); err != nil {
		return err
	}
	return json.Unmarshal(data, &p.all)
}

// with is the body of a PUT.
func (p pool) with(count int, tags map[string]string) any {
	properties := map[string]any{}
	for name, value := range p.all {
		properties[name] = value
	}
	properties["count"], properties["tags"] = count, tags
	return map[string]any{"properties": properties}
}

// busy reports whether an operation runs. AKS takes one at a time.
func (p pool) busy() bool {
	return !slices.Contains([]string{succeeded, failed, canceled}, p.ProvisioningState)
}

// upgrading reports whether an upgrade has begun and not ended, which any PUT would resume, drains and all.
func (p pool) upgrading() bool {
	return p.OrchestratorVersion != "" && !strings.HasPrefix(p.CurrentOrchestratorVersion+".", p.OrchestratorVersion+".")
}

// fillable returns a Refusal unless a higher count would give a new machine with this zone label, and do nothing else.
func (p pool) fillable(zoneLabel string) error {
	// The label is the region and the zone, or else a bare fault domain.
	var zones []string
	if i := strings.LastIndex(zoneLabel, "-"); i >= 0 {
		zones = []string{zoneLabel[i+1:]}
	}
	switch {
	case p.Type != "VirtualMachineScaleSets":
		return provider.Refusef("node pool %s is of the type %s, and only VirtualMachineScaleSets can be filled", p.Name, p.Type)
	case !slices.Equal(p.AvailabilityZones, zones):
		return provider.Refusef("node pool %s is in the zones %v, so a machine added to it need not be in %s: name a pool that is in that zone alone", p.Name, p.AvailabilityZones, zoneLabel)
	case p.EnableAutoScaling:
		return provider.Refusef("node pool %s has the autoscaler on, and cannot be given a count: turn it off until the upgrade has ended", p.Name)
	case p.ScaleDownMode == "Deallocate":
		return provider.Refusef("node pool %s has the scale-down mode Deallocate, in which a higher count may start an old machine: set it to Delete", p.Name)
	case p.PowerState.Code == "Stopped":
		return provider.Refusef("node pool %s is stopped: start it", p.Name)
	case p.upgrading():
		return provider.Refusef("node pool %s is part way from version %s to %s: let that upgrade end first", p.Name, p.CurrentOrchestratorVersion, p.OrchestratorVersion)
	}
	return nil
}
