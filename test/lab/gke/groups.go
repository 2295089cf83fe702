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

type group struct {
	pool, zone, baseName string
	instances            []*instance
}

type instance struct {
	name, action string
	created      time.Time
	lastError    *errorDetail
	draining     bool // UpgradeNode is draining it, so the group must not recreate it
}

type errorDetail struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

func (g *group) name() string { return g.baseName + "-grp" }

func (g *group) add(name string) *instance {
	m := &instance{name: name, action: actionCreating}
	g.instances = append(g.instances, m)
	return m
}

func (g *group) remove(name string) {
	g.instances = slices.DeleteFunc(g.instances, func(m *instance) bool { return m.name == name })
}

func (g *group) targetSize() (size int) {
	for _, m := range g.instances {
		if m.action != actionDeleting {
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
		if i := slices.IndexFunc(g.instances, func(m *instance) bool { return m.name == name }); i >= 0 {
			return g, g.instances[i]
		}
	}
	return nil, nil
}

// reconcile does the work that a managed instance group does by itself after an operation has asked for it. It runs
// before each request. A group retries a failed creation forever, and recreates a vanished VM under the same name.
func (s *Server) reconcile(ctx context.Context) {
	var work []func()
	s.mu.Lock()
	machines := s.machines
	for _, g := range s.groups {
		for _, m := range g.instances {
			exists := machines.State(m.name, "") != cloud.Gone
			if !exists && m.action == actionNone && !m.draining {
				m.action = actionRecreating
			}
			switch {
			case s.faults.frozen || m.action == actionNone:
			case m.action == actionDeleting:
				work = append(work, func() {
					if !exists || machines.Remove(ctx, m.name) == nil {
						s.locked(func() { g.remove(m.name) })
					}
				})
			case s.faults.capacityError(g.zone) != nil:
				m.lastError = s.faults.capacityError(g.zone)
				m.lastError.Message = fmt.Sprintf("Instance '%s' creation failed: %s", m.name, m.lastError.Message)
			default:
				work = append(work, func() { _ = machines.AddNamed(ctx, m.name, g.zone, s.options.Role) }) // the next pass retries a failure
			}
		}
	}
	s.mu.Unlock()
	for _, do := range work {
		do()
	}
}

// status returns an instance's status, or "" while it has no VM.
func (s *Server) status(m *instance) string {
	state := s.machines.State(m.name, "")
	switch {
	case state == cloud.Gone:
		return ""
	case s.faults.statuses[m.name] != "":
		return s.faults.statuses[m.name]
	case m.action == actionDeleting:
		return "STOPPING"
	}
	return map[cloud.State]string{cloud.Pending: "STAGING", cloud.Running: "RUNNING", cloud.Off: "TERMINATED"}[state]
}
