package aws

import (
	"maps"
	"slices"
)

// This file has the methods with which tests change and inspect the fake. They panic if the group or node does not
// exist.

// AddGroup creates an empty Auto Scaling group. Its machines get role as the value of cloud.RoleLabel.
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

// Terminate makes a node's group terminate the node without a request from Decant. If replace is true, the group
// launches another instance at once, as it does after a failed health check or in an instance refresh. Otherwise the
// group shrinks.
func (s *Server) Terminate(node string, replace bool) {
	s.locked(func() {
		i := s.instanceByNode(node)
		if i.lifecycle != InService {
			return
		}
		s.beginTermination(i)
		if !replace {
			i.group.desired--
		}
		s.reconcile(i.group)
	})
}

// EnterStandby puts a node's instance in the state Standby, and lowers its group's desired capacity by one.
func (s *Server) EnterStandby(node string) {
	s.locked(func() {
		i := s.instanceByNode(node)
		i.lifecycle = Standby
		i.group.desired--
	})
}

// TimeOutHook ends a node's wait at a lifecycle hook immediately, as if the hook had timed out.
func (s *Server) TimeOutHook(node, hook string) {
	s.locked(func() {
		if i := s.instanceByNode(node); i.lifecycleActions[hook] != nil {
			s.endLifecycleAction(i, hook, i.lifecycleActions[hook].hook.defaultResult())
		}
	})
}

// Heartbeats returns the number of lifecycle heartbeats that were accepted for a node.
func (s *Server) Heartbeats(node string) (count int) {
	s.locked(func() { count = s.instanceByNode(node).heartbeats })
	return count
}

// Lifecycle returns a node's lifecycle state, or "" once the node is terminated.
func (s *Server) Lifecycle(node string) (state string) {
	s.locked(func() { state = s.instanceByNode(node).lifecycle })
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

// Group returns a snapshot of an Auto Scaling group. With Options.Managed, pass the name of the EKS node group.
func (s *Server) Group(name string) Group {
	s.mu.Lock()
	defer s.mu.Unlock()
	g := s.groups[name]
	snapshot := Group{Desired: g.desired, Suspended: slices.Concat(g.suspended), Tags: maps.Clone(g.tags), InService: map[string][]string{}}
	for _, i := range s.inService(g, "") {
		snapshot.InService[i.zone] = append(snapshot.InService[i.zone], i.node)
	}
	return snapshot
}
