package aws

import (
	"cmp"
	"time"
)

// Hook is a termination lifecycle hook. Unlike AWS, the fake accepts timeouts of any whole number of seconds.
type Hook struct {
	Name             string        // default HookName
	HeartbeatTimeout time.Duration // default one hour
	GlobalTimeout    time.Duration // default 100 heartbeat timeouts, or 48 hours if that is less
	// Continue makes a timeout end with CONTINUE instead of ABANDON.
	Continue bool
}

func (h Hook) withDefaults() Hook {
	h.Name, h.HeartbeatTimeout = cmp.Or(h.Name, HookName), cmp.Or(h.HeartbeatTimeout, time.Hour)
	h.GlobalTimeout = cmp.Or(h.GlobalTimeout, min(100*h.HeartbeatTimeout, 48*time.Hour))
	return h
}

func (h Hook) defaultResult() string {
	if h.Continue {
		return "CONTINUE"
	}
	return "ABANDON"
}

// lifecycleAction is the wait of one instance at one hook.
type lifecycleAction struct {
	hook                        Hook
	heartbeatTimer, globalTimer *time.Timer
}

func (s *Server) beginLifecycleActions(i *instance) {
	i.lifecycle, i.termination.status, i.lifecycleActions = Waiting, "MidTerminatingLifecycleAction", map[string]*lifecycleAction{}
	for _, hook := range s.options.Hooks {
		hook = hook.withDefaults()
		timeOut := func() { s.locked(func() { s.endLifecycleAction(i, hook.Name, hook.defaultResult()) }) }
		i.lifecycleActions[hook.Name] = &lifecycleAction{hook,
			time.AfterFunc(hook.HeartbeatTimeout, timeOut), time.AfterFunc(hook.GlobalTimeout, timeOut)}
	}
}

// endLifecycleAction ends an instance's wait at one hook. The result ABANDON also ends its waits at the other hooks.
// Once no wait is left, the instance is destroyed, unless the result is ABANDON and Options.Retain is set.
func (s *Server) endLifecycleAction(i *instance, hook, result string) {
	if i.lifecycleActions[hook] == nil {
		return
	}
	for name, waiting := range i.lifecycleActions {
		if name == hook || result == "ABANDON" {
			waiting.heartbeatTimer.Stop()
			waiting.globalTimer.Stop()
			delete(i.lifecycleActions, name)
		}
	}
	switch {
	case result == "ABANDON" && s.options.Retain:
		i.lifecycle, i.termination.status = Retained, "Cancelled"
	case len(i.lifecycleActions) == 0:
		s.destroy(i)
	}
}

func (s *Server) describeLifecycleHooks(in form) (any, *apiError) {
	g, err := s.groupNamed(in.Get("AutoScalingGroupName"))
	if err != nil {
		return nil, err
	}
	var hooks memberList
	for _, hook := range s.options.Hooks {
		hook = hook.withDefaults()
		hooks = append(hooks, fields{
			"AutoScalingGroupName": g.name, "LifecycleHookName": hook.Name, "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING",
			"HeartbeatTimeout": int(hook.HeartbeatTimeout.Seconds()), "GlobalTimeout": int(hook.GlobalTimeout.Seconds()), "DefaultResult": hook.defaultResult(),
		})
	}
	return fields{"LifecycleHooks": hooks}, nil
}

func (s *Server) findLifecycleAction(in form) (*instance, *lifecycleAction, *apiError) {
	g, err := s.groupNamed(in.Get("AutoScalingGroupName"))
	if err != nil {
		return nil, nil, err
	}
	i := s.instanceByID(in.Get("InstanceId"))
	if i == nil || i.group != g || i.lifecycleActions[in.Get("LifecycleHookName")] == nil {
		return nil, nil, validationError("No active Lifecycle Action found with instance ID %s", in.Get("InstanceId"))
	}
	return i, i.lifecycleActions[in.Get("LifecycleHookName")], nil
}

func (s *Server) recordHeartbeat(in form) (any, *apiError) {
	i, waiting, err := s.findLifecycleAction(in)
	if err == nil {
		i.heartbeats++
		waiting.heartbeatTimer.Reset(waiting.hook.HeartbeatTimeout)
	}
	return fields{}, err
}

func (s *Server) completeLifecycleAction(in form) (any, *apiError) {
	result := in.Get("LifecycleActionResult")
	if result != "CONTINUE" && result != "ABANDON" {
		return nil, validationError("LifecycleActionResult must be CONTINUE or ABANDON")
	}
	i, waiting, err := s.findLifecycleAction(in)
	if err == nil {
		s.endLifecycleAction(i, waiting.hook.Name, result)
	}
	return fields{}, err
}
