package gke

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/decant/decant/test/lab/cloud"
)

// The values of a managed instance's currentAction.
const (
	actionNone       = "NONE"
	actionCreating   = "CREATING"
	actionRecreating = "RECREATING"
	actionDeleting   = "DELETING"
)

// group is a managed instance group, which has the instances of one node pool in one zone.
type group struct {
	pool, zone, baseName string
	instances            []*instance
}

type instance struct {
	name, action string
	created      time.Time
	lastError    *errorDetail
	draining     bool // UpgradeNode is removing this instance, so the group must not recreate it
}

type errorDetail struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

func (g *group) name() string { return g.baseName + "-grp" }

func (g *group) add(name string) *instance {
	vm := &instance{name: name, action: actionCreating}
	g.instances = append(g.instances, vm)
	return vm
}

func (g *group) remove(name string) {
	g.instances = slices.DeleteFunc(g.instances, func(vm *instance) bool { return vm.name == name })
}

func (g *group) targetSize() (size int) {
	for _, vm := range g.instances {
		if vm.action != actionDeleting {
			size++
		}
	}
	return size
}

func (s *Server) group(pool, zone string) *group {
	if i := slices.IndexFunc(s.groups, func(g *group) bool { return g.pool == pool && g.zone == zone }); i >= 0 {
		return s.groups[i]
	}
	return nil
}

func (s *Server) findInstance(name string) (*group, *instance) {
	for _, g := range s.groups {
		if i := slices.IndexFunc(g.instances, func(vm *instance) bool { return vm.name == name }); i >= 0 {
			return g, g.instances[i]
		}
	}
	return nil, nil
}

// reconcile creates and deletes the VMs that earlier operations asked for, as a managed instance group does in the
// background. It runs before each request. A group retries a failed creation forever, and recreates a vanished VM under
// the same name.
func (s *Server) reconcile(ctx context.Context) {
	var work []func()
	s.mu.Lock()
	machines := s.machines
	for _, g := range s.groups {
		for _, vm := range g.instances {
			exists := machines.State(vm.name, "") != cloud.Gone
			if !exists && vm.action == actionNone && !vm.draining {
				vm.action = actionRecreating
			}
			switch {
			case s.faults.frozen || vm.action == actionNone:
			case vm.action == actionDeleting:
				work = append(work, func() {
					if !exists || machines.Remove(ctx, vm.name) == nil {
						s.locked(func() { g.remove(vm.name) })
					}
				})
			case s.faults.capacityError(g.zone) != nil:
				vm.lastError = s.faults.capacityError(g.zone)
				vm.lastError.Message = fmt.Sprintf("Instance '%s' creation failed: %s", vm.name, vm.lastError.Message)
			default:
				work = append(work, func() { _ = machines.AddNamed(ctx, vm.name, g.zone, s.options.Role) }) // the next pass retries a failure
			}
		}
	}
	s.mu.Unlock()
	for _, do := range work {
		do()
	}
}

// status returns an instance's status, or "" while it has no VM.
func (s *Server) status(vm *instance) string {
	state := s.machines.State(vm.name, "")
	switch {
	case state == cloud.Gone:
		return ""
	case s.faults.statuses[vm.name] != "":
		return s.faults.statuses[vm.name]
	case vm.action == actionDeleting:
		return "STOPPING"
	}
	return map[cloud.State]string{cloud.Pending: "STAGING", cloud.Running: "RUNNING", cloud.Off: "TERMINATED"}[state]
}
