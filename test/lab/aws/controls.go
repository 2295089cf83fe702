package aws

import (
	"maps"
	"slices"
)

// This file has the methods with which tests change and inspect the fake. They panic if the group or node does not
// exist.

// AddGroup creates an empty group whose machines have the role.
func (s *Server) AddGroup(name, role string, zones ...string) {
	s.locked(func() { s.ensureGroup(name, role, zones...) })
}

// SetLimits sets a group's minimum and maximum size.
func (s *Server) SetLimits(name string, minSize, maxSize int) {
	s.locked(func() { s.groups[name].min, s.groups[name].max = minSize, maxSize })
}

// Suspend suspends a scaling process of a group, as an administrator might.
func (s *Server) Suspend(name, process string) { s.locked(func() { s.groups[name].suspend(process) }) }

// Resume resumes a scaling process of a group, whoever suspended it.
func (s *Server) Resume(name, process string) { s.locked(func() { s.resume(s.groups[name], process) }) }

// Untag deletes a group's tag.
func (s *Server) Untag(name, key string) { s.locked(func() { delete(s.groups[name].tags, key) }) }

// Terminate makes a node's group terminate the node without a request from Decant. With replace, the group launches
// another instance at once, as it does after a failed health check or in an instance refresh. Otherwise the group
// shrinks.
func (s *Server) Terminate(node string, replace bool) {
	s.locked(func() {
		i := s.byNode(node)
		if i.lifecycle != InService {
			return
		}
		s.terminate(i)
		if !replace {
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

// TimeOutHook makes a node's lifecycle action for the hook time out immediately.
func (s *Server) TimeOutHook(node, hook string) {
	s.locked(func() {
		if i := s.byNode(node); i.actions[hook] != nil {
			s.endLifecycleAction(i, hook, i.actions[hook].hook.defaultResult())
		}
	})
}

// Heartbeats returns the number of lifecycle heartbeats that were accepted for a node.
func (s *Server) Heartbeats(node string) (count int) {
	s.locked(func() { count = s.byNode(node).heartbeats })
	return count
}

// Lifecycle returns a node's lifecycle state, or "" once the node is terminated.
func (s *Server) Lifecycle(node string) (state string) {
	s.locked(func() { state = s.byNode(node).lifecycle })
	return state
}

// Group is a snapshot of an Auto Scaling group.
type Group struct {
	Desired   int
	Suspended []string
	Tags      map[string]string
	// InService lists nodes by zone, oldest first.
	InService map[string][]string
}

// Group returns a snapshot of a group. For a managed group, pass the name of its node group.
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
