package aks

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
)

// The provisioning states that pools and VMs share.
const (
	succeeded = "Succeeded"
	failed    = "Failed"
)

// requestsPerOperation is how many further API requests must arrive before an asynchronous operation finishes. The
// delay lets a client observe the operation in progress.
const requestsPerOperation = 3

type pool struct {
	name, zone       string // zone is where new machines are created
	properties       object
	vms              []*vm
	runningOperation *operation
}

type vm struct {
	instance    int
	name, state string
	created     time.Time
}

// operation is an asynchronous change to a node pool.
type operation struct {
	id, kind     string
	requestsLeft int
	// toDelete lists the VMs that a deletion removes. If it is nil, the operation adds VMs until the pool has as many
	// as its property "count" asks for.
	toDelete []*vm
	failure  *errorDetail
	done     bool
}

func newPool(name, version string, zones []string) *pool {
	var numbers []any
	for _, zone := range zones {
		numbers = append(numbers, zoneNumber(zone))
	}
	return &pool{name: name, zone: zones[0], properties: object{
		"count": 0.0, "type": "VirtualMachineScaleSets", "mode": "User", "scaleDownMode": "Delete", "enableAutoScaling": false,
		"vmSize": "Standard_L8s_v3", "osType": "Linux", "availabilityZones": numbers, "upgradeSettings": object{"maxSurge": "10%"},
		"orchestratorVersion": version[1:], "currentOrchestratorVersion": version[1:],
		"provisioningState": succeeded, "powerState": object{"code": "Running"}, "eTag": uuid.NewString(),
	}}
}

func (s *Server) pool(name string) *pool {
	if i := slices.IndexFunc(s.pools, func(p *pool) bool { return p.name == name }); i >= 0 {
		return s.pools[i]
	}
	return nil
}

func (p *pool) set(property string, value any) {
	p.properties[property], p.properties["eTag"] = value, uuid.NewString()
}

func (p *pool) wantedCount() int { return int(p.properties["count"].(float64)) }

func (p *pool) scaleSet() string { return "aks-" + p.name + "-25481572-vmss" }

func (p *pool) vmID(v *vm) string {
	return fmt.Sprintf("/subscriptions/%s/resourceGroups/%s/providers/Microsoft.Compute/virtualMachineScaleSets/%s/virtualMachines/%d",
		Subscription, nodeResourceGroup, p.scaleSet(), v.instance)
}

func (p *pool) findVM(matches func(*vm) bool) *vm {
	if i := slices.IndexFunc(p.vms, matches); i >= 0 {
		return p.vms[i]
	}
	return nil
}

// allocate adds a VM with the lowest free instance id, because Azure documents that it may reuse ids. A VM's host name
// ends with its id in base 36. Ids start at 10, so that the first host names already end with a letter.
func (p *pool) allocate() *vm {
	v := &vm{instance: 10, state: "Creating", created: time.Now()}
	for p.findVM(func(other *vm) bool { return other.instance == v.instance }) != nil {
		v.instance++
	}
	v.name = fmt.Sprintf("%s%06s", p.scaleSet(), strings.ToUpper(strconv.FormatInt(int64(v.instance), 36)))
	p.vms = append(p.vms, v)
	return v
}

// node returns the name of the VM's Node.
func (v *vm) node() string { return strings.ToLower(v.name) }

func (s *Server) beginOperation(p *pool, kind, state string, toDelete []*vm) *operation {
	p.runningOperation = &operation{id: uuid.NewString(), kind: kind, requestsLeft: requestsPerOperation, toDelete: toDelete}
	s.operations[p.runningOperation.id] = p.runningOperation
	delete(p.properties, "status")
	p.set("provisioningState", state)
	return p.runningOperation
}

// advanceOperations counts one request against each running operation, and carries out the operations that are due. It
// runs before each request.
func (s *Server) advanceOperations(ctx context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range slices.Clone(s.pools) {
		o := p.runningOperation
		if o == nil || s.faults.frozen {
			continue
		}
		o.requestsLeft--
		if o.toDelete != nil && s.faults.deletionsLocked {
			o.failure = &errorDetail{"ScopeLocked", "The scope cannot perform delete operation because it is locked."}
		} else if o.requestsLeft > 0 {
			for _, v := range o.toDelete {
				v.state = "Deleting"
			}
			continue
		} else if o.toDelete != nil {
			o.failure = s.shrink(ctx, p, o.toDelete)
		} else {
			o.failure = s.grow(ctx, p)
		}
		o.done, p.runningOperation = true, nil
		p.set("provisioningState", succeeded)
		if o.failure != nil {
			p.set("provisioningState", failed)
			p.set("status", object{"provisioningError": o.failure})
		}
	}
}

// grow adds VMs until the pool has its wanted count. A VM that cannot be allocated stays in the pool in the state
// Failed, and the next call of grow replaces that VM.
func (s *Server) grow(ctx context.Context, p *pool) *errorDetail {
	p.vms = slices.DeleteFunc(p.vms, func(v *vm) bool { return v.state == failed })
	for len(p.vms) < p.wantedCount() {
		v := p.allocate()
		if s.faults.stockOut[p.zone] {
			v.state = failed
			return &errorDetail{"ZonalAllocationFailed", "Allocation failed. We do not have sufficient capacity for the requested VM size in this zone."}
		}
		if err := s.unlocked(func(machines Machines) error { return machines.AddNamed(ctx, v.node(), p.zone, s.options.Role) }); err != nil {
			v.state = failed
			return &errorDetail{"InternalOperationError", err.Error()}
		}
		v.state = succeeded
	}
	return nil
}

func (s *Server) shrink(ctx context.Context, p *pool, toDelete []*vm) *errorDetail {
	for _, v := range toDelete {
		if s.powerState(v) != "" {
			if err := s.unlocked(func(machines Machines) error { return machines.Remove(ctx, v.node()) }); err != nil {
				return &errorDetail{"InternalOperationError", err.Error()}
			}
		}
		p.vms = slices.DeleteFunc(p.vms, func(other *vm) bool { return other == v })
		p.set("count", float64(p.wantedCount()-1))
	}
	return nil
}

// unlocked releases mu while it calls act with the lab's cloud, because the cloud calls back into CustomizeMachine.
func (s *Server) unlocked(act func(Machines) error) error {
	machines := s.machines
	s.mu.Unlock()
	defer s.mu.Lock()
	return act(machines)
}
