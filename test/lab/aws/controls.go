package aws

import (
	"maps"
	"slices"
)

// What a test can do and see. Naming a group or a node that does not exist is a bug in the test, and panics.

// AddGroup creates an empty group whose machines have the role.
func (s *Server) AddGroup(name, role string, zones ...string) {
	s.locked(func() { s.ensureGroup(name, role, zones...) })
}

// SetLimits sets a group's minimum and maximum size.
func (s *Server) SetLimits(name string, minSize, maxSize int) {
	s.locked(func() { s.groups[name].min, s.groups[name].max = minSize, maxSize })
}

// Suspend suspends a process of a group, as a person might.
func (s *Server) Suspend(name, process string) { s.locked(func() { s.groups[name].suspend(process) }) }

// Resume undoes anybody's suspension.
func (s *Server) Resume(name, process string) { s.locked(func() { s.resume(s.groups[name], process) }) }

// Untag deletes a group's tag.
func (s *Server) Untag(name, key string) { s.locked(func() { delete(s.groups[name].tags, key) }) }

// Terminate makes a node's group terminate it of its own accord. With replace the group launches another at once,
// as after a failed health check or in an instance refresh. Without, it shrinks.
func (s *Server) Terminate(node string, replace bool) {
	s.locked(func() {
		i := s.byNode(node)
		if i.lifecycle != InService {
			return
		}
		if s.terminate(i); !replace {
			i.group.desired--
		}
		s.reconcile(i.group)
	})
}

// EnterStandby takes a node out of service and out of its group's desired capacity.
func (s *Server) EnterStandby(node string) {
	s.locked(func() {
		i := s.byNode(node)
		i.lifecycle = Standby
		i.group.desired--
	})
}

// TimeOutHook makes a node's wait at a hook time out now.
func (s *Server) TimeOutHook(node, hook string) {
	s.locked(func() {
		if i := s.byNode(node); i.actions[hook] != nil {
			s.endLifecycleAction(i, hook, i.actions[hook].hook.defaultResult())
		}
	})
}

// Heartbeats counts those that were accepted for a node.
func (s *Server) Heartbeats(node string) (count int) {
	s.locked(func() { count = s.byNode(node).heartbeats })
	return count
}

// Lifecycle is a node's state in its group, or "" once it is terminated.
func (s *Server) Lifecycle(node string) (state string) {
	s.locked(func() { state = s.byNode(node).lifecycle })
	return state
}

// Group is a group at one moment.
type Group struct {
	Desired   int
	Suspended []string
	Tags      map[string]string
	// InService lists nodes by zone, oldest first.
	InService map[string][]string
}

// Group reads a group, by its node group's name if it is managed.
func (s *Server) Group(name string) Group {
	s.mu.Lock()
	defer s.mu.Unlock()
	g := s.groups[name]
	seen := Group{Desired: g.desired, Suspended: slices.Concat(g.suspended), Tags: maps.Clone(g.tags), InService: map[string][]string{}}
	for _, i := range s.inService(g, "") {
		seen.InService[i.zone] = append(seen.InService[i.zone], i.node)
	}
	return seen
}
