package aks

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/decant/decant/test/lab/cloud"
)

// maxTags is how many tags a user can put on a node pool. A scale set can have 50 tags, and AKS uses the rest.
const maxTags = 38

func (s *Server) getCluster(r *http.Request) response {
	var profiles []object
	for _, p := range s.pools {
		profile := maps.Clone(p.properties)
		profile["name"] = p.name
		profiles = append(profiles, profile)
	}
	return ok(object{"id": r.URL.Path, "name": clusterName, "location": "region", "properties": object{
		"provisioningState": succeeded, "nodeResourceGroup": nodeResourceGroup, "agentPoolProfiles": profiles,
		"autoUpgradeProfile": object{"upgradeChannel": "none", "nodeOSUpgradeChannel": "NodeImage"},
	}})
}

// withPool returns a handler that passes the requested node pool to handle. It rejects a request whose If-Match header
// is out of date, and any write while the pool has an operation in progress.
func (s *Server) withPool(handle func(*http.Request, *pool) response) func(*http.Request) response {
	return func(r *http.Request) response {
		p := s.pool(r.PathValue("pool"))
		switch match := r.Header.Get("If-Match"); {
		case p == nil:
			return aksError(http.StatusNotFound, "NotFound",
				"Could not find the agentpool: %s in subscription: %s, resourceGroup: %s, resourceName: %s.", r.PathValue("pool"),
				Subscription, ResourceGroup, clusterName)
		case match != "" && match != "*" && match != p.properties["eTag"]:
			return aksError(http.StatusPreconditionFailed, "PreconditionFailed", "The value of the If-Match header does not match the latest eTag.")
		case r.Method != http.MethodGet && p.runningOperation != nil:
			return aksError(http.StatusConflict, "OperationNotAllowed",
				"Operation is not allowed because there's an in-progress %s operation (operation ID: %s) on agent pool %s. Please wait for it to finish before starting a new operation.",
				p.runningOperation.kind, p.runningOperation.id, p.name)
		}
		return handle(r, p)
	}
}

func (s *Server) getPool(r *http.Request, p *pool) response {
	return ok(object{"id": r.URL.Path, "name": p.name, "type": "Microsoft.ContainerService/managedClusters/agentPools", "properties": p.properties})
}

// putPool replaces a pool's properties, so a property that the body omits is lost. The exception is tags, which are
// kept if they are missing or null.
func (s *Server) putPool(r *http.Request, p *pool) response {
	var body struct{ Properties object }
	err := json.NewDecoder(r.Body).Decode(&body)
	next := body.Properties
	count, hasCount := next["count"].(float64)
	tags, hasTags := next["tags"].(object)
	switch {
	case err != nil || !hasCount || count < 0:
		return aksError(http.StatusBadRequest, "InvalidParameter", "The value of parameter agentPoolProfile.count is invalid.")
	case !validTags(tags):
		return aksError(http.StatusBadRequest, "InvalidParameter", "The value of parameter agentPoolProfile.tags is invalid.")
	case next["vmSize"] != p.properties["vmSize"] || !reflect.DeepEqual(next["availabilityZones"], p.properties["availabilityZones"]):
		return aksError(http.StatusBadRequest, "PropertyChangeNotAllowed", "Changing the size or the zones of an agent pool is not allowed.")
	case next["enableAutoScaling"] == true && int(count) != p.wantedCount():
		return aksError(http.StatusBadRequest, "OperationNotAllowed", "Cannot scale cluster autoscaler enabled node pool.")
	case s.faults.noQuota && int(count) > len(p.vms):
		return aksError(http.StatusBadRequest, "ErrCode_InsufficientVCPUQuota",
			"Insufficient regional vcpu quota left for location region. left regional vcpu quota 0, requested quota 8.")
	}
	if int(count) < len(p.vms) || next["orchestratorVersion"] != p.properties["currentOrchestratorVersion"] {
		s.drains = append(s.drains, fmt.Sprintf("pool %s, of %d machines, to %v on version %v", p.name, len(p.vms), count, next["orchestratorVersion"]))
	}
	delete(next, "tags")
	if !hasTags {
		tags, _ = p.properties["tags"].(object)
	}
	if len(tags) > 0 {
		next["tags"] = tags
	}
	next["currentOrchestratorVersion"] = p.properties["currentOrchestratorVersion"]
	state := "Scaling"
	if int(count) == p.wantedCount() {
		state = "Updating"
	}
	p.properties = next
	o := s.beginOperation(p, "update node pool", state, nil)
	accepted := s.getPool(r, p)
	accepted.headers = map[string]string{"Location": s.resultLink(o)}
	return accepted
}

func validTags(tags object) bool {
	for name, value := range tags {
		if text, isText := value.(string); !isText || len(text) > 256 || len(name) > 512 || strings.ContainsAny(name, `<>%&\?/`) {
			return false
		}
	}
	return len(tags) <= maxTags
}

func (s *Server) listMachines(r *http.Request, p *pool) response {
	var machines []object
	for _, v := range p.vms {
		machines = append(machines, object{"id": r.URL.Path + "/" + v.name, "name": v.name, "properties": object{"resourceId": p.vmID(v)}})
	}
	return s.page(r, machines)
}

func (s *Server) deleteMachines(r *http.Request, p *pool) response {
	var body struct{ MachineNames []string }
	if json.NewDecoder(r.Body).Decode(&body) != nil || len(body.MachineNames) == 0 {
		return aksError(http.StatusBadRequest, "InvalidParameter", "The value of parameter machineNames is invalid.")
	}
	var toDelete []*vm
	for _, name := range body.MachineNames {
		v := p.findVM(func(v *vm) bool { return v.name == name })
		if v == nil {
			return aksError(http.StatusBadRequest, "InvalidParameter", "Cannot find the machine %s in agent pool %s.", name, p.name)
		}
		toDelete = append(toDelete, v)
	}
	if p.properties["mode"] == "System" && len(toDelete) == len(p.vms) {
		return aksError(http.StatusBadRequest, "OperationNotAllowed", "A system agent pool must keep at least one node.")
	}
	return s.pendingResponse(s.beginOperation(p, "delete machines", "DeletingMachines", toDelete))
}

// resultLink returns the URL at which a client polls for the result of an operation.
func (s *Server) resultLink(o *operation) string {
	return fmt.Sprintf("%s/subscriptions/%s/providers/Microsoft.ContainerService/locations/region/operationresults/%s?api-version=2017-08-31",
		s.URL, Subscription, o.id)
}

func (s *Server) pendingResponse(o *operation) response {
	return response{status: http.StatusAccepted, headers: map[string]string{"Location": s.resultLink(o)}}
}

func (s *Server) getResult(r *http.Request) response {
	switch o := s.operations[r.PathValue("operation")]; {
	case o == nil:
		return aksError(http.StatusNotFound, "NotFound", "The operation was not found.")
	case !o.done:
		return s.pendingResponse(o)
	case o.failure != nil:
		return response{status: http.StatusConflict, body: o.failure}
	}
	return response{status: http.StatusNoContent}
}

func (s *Server) withScaleSet(handle func(*http.Request, *pool) response) func(*http.Request) response {
	return func(r *http.Request) response {
		for _, p := range s.pools {
			if p.scaleSet() == r.PathValue("scaleSet") && strings.EqualFold(r.PathValue("group"), nodeResourceGroup) {
				return handle(r, p)
			}
		}
		return armError(http.StatusNotFound, "ParentResourceNotFound",
			"Failed to perform 'read' on resource(s) of type 'virtualMachineScaleSets/virtualMachines', because the parent resource '%s' could not be found.",
			r.PathValue("scaleSet"))
	}
}

func (s *Server) listVMs(r *http.Request, p *pool) response {
	var vms []object
	for _, v := range p.vms {
		vms = append(vms, s.describeVM(r, p, v))
	}
	return s.page(r, vms)
}

func (s *Server) getVM(r *http.Request, p *pool) response {
	if v := p.findVM(func(v *vm) bool { return strconv.Itoa(v.instance) == r.PathValue("instance") }); v != nil && !s.faults.vmsHidden {
		return ok(s.describeVM(r, p, v))
	}
	return armError(http.StatusNotFound, "NotFound", "The entity was not found in this Azure location.")
}

func (s *Server) describeVM(r *http.Request, p *pool, v *vm) object {
	properties := object{
		"provisioningState": v.state, "timeCreated": v.created.UTC().Format(time.RFC3339Nano),
		"osProfile": object{"computerName": v.name},
	}
	if r.URL.Query().Get("$expand") == "instanceView" {
		statuses := []object{{"code": "ProvisioningState/" + strings.ToLower(v.state)}}
		if power := s.powerState(v); power != "" {
			statuses = append(statuses, object{"code": "PowerState/" + power})
		}
		properties["instanceView"] = object{"statuses": statuses}
	}
	return object{
		"id": p.vmID(v), "name": fmt.Sprintf("%s_%d", p.scaleSet(), v.instance), "instanceId": strconv.Itoa(v.instance),
		"location": "region", "properties": properties,
	}
}

// powerState returns a VM's power state, or "" if the lab has no machine for the VM.
func (s *Server) powerState(v *vm) string {
	if power, set := s.faults.power[v.node()]; set {
		return power
	}
	return map[cloud.State]string{cloud.Pending: "starting", cloud.Running: "running", cloud.Off: "stopped"}[s.machines.State(v.node(), "")]
}
