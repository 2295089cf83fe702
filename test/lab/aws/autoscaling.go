package aws

import (
	"crypto/rand"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
)

const maxTags = 50

var scalingActions = map[string]handler{
	"DescribeAutoScalingGroups":           (*Server).describeGroups,
	"DescribeScalingActivities":           (*Server).describeActivities,
	"DescribeLifecycleHooks":              (*Server).describeLifecycleHooks,
	"LaunchInstances":                     (*Server).launchInstances,
	"TerminateInstanceInAutoScalingGroup": (*Server).terminateInstance,
	"SuspendProcesses":                    (*Server).suspendProcesses,
	"ResumeProcesses":                     (*Server).resumeProcesses,
	"CreateOrUpdateTags":                  (*Server).createGroupTags,
	"DeleteTags":                          (*Server).deleteGroupTags,
	"RecordLifecycleActionHeartbeat":      (*Server).recordHeartbeat,
	"CompleteLifecycleAction":             (*Server).completeLifecycleAction,
}

func validationError(format string, arguments ...any) *apiError {
	return &apiError{http.StatusBadRequest, "ValidationError", fmt.Sprintf(format, arguments...)}
}

func (s *Server) groupNamed(name string) (*group, *apiError) {
	for _, g := range s.groups {
		if g.name == name {
			return g, nil
		}
	}
	return nil, validationError("AutoScalingGroup name not found - AutoScalingGroup '%s' not found", name)
}

// describeGroups ignores requested names that match no group. If the request names no group, it describes every group
// that passes the filter.
func (s *Server) describeGroups(in form) (any, *apiError) {
	names := in.list("AutoScalingGroupNames.member")
	filter, values := in.Get("Filters.member.1.Name"), in.list("Filters.member.1.Values.member")
	key, byValue := strings.CutPrefix(filter, "tag:")
	if filter != "" && filter != "tag-key" && !byValue {
		return nil, validationError("The fake does not support the filter %s", filter)
	}
	var groups memberList
	for _, shortName := range slices.Sorted(maps.Keys(s.groups)) {
		g := s.groups[shortName]
		tagged := slices.ContainsFunc(values, func(key string) bool { _, has := g.tags[key]; return has })
		if byValue {
			tagged = slices.Contains(values, g.tags[key])
		}
		if (len(names) == 0 || slices.Contains(names, g.name)) && (len(values) == 0 || tagged) {
			groups = append(groups, s.describeGroup(g))
		}
	}
	return page(groups, in, 1, "AutoScalingGroups", "NextToken")
}

func (s *Server) describeGroup(g *group) fields {
	var instances, zones, suspended, tags memberList
	for _, i := range s.instances {
		if i.group == g && i.lifecycle != "" {
			instances = append(instances, fields{
				"InstanceId": i.id, "AvailabilityZone": i.zone, "LifecycleState": i.lifecycle, "HealthStatus": "Healthy",
				"ProtectedFromScaleIn": false,
			})
		}
	}
	for _, zone := range g.zones {
		zones = append(zones, zone)
	}
	for _, process := range g.suspended {
		suspended = append(suspended, fields{"ProcessName": process, "SuspensionReason": "User suspended"})
	}
	for key, value := range g.tags {
		tags = append(tags, fields{"ResourceId": g.name, "ResourceType": "auto-scaling-group", "Key": key, "Value": value, "PropagateAtLaunch": false})
	}
	onAbandon := "terminate"
	if s.options.Retain {
		onAbandon = "retain"
	}
	return fields{
		"AutoScalingGroupName": g.name, "MinSize": g.min, "DesiredCapacity": g.desired, "MaxSize": g.max,
		"AvailabilityZones": zones, "Instances": instances, "SuspendedProcesses": suspended, "Tags": tags,
		"LaunchTemplate":          fields{"LaunchTemplateName": g.shortName, "Version": "$Latest"},
		"InstanceLifecyclePolicy": fields{"RetentionTriggers": fields{"TerminateHookAbandon": onAbandon}},
	}
}

func (s *Server) describeActivities(in form) (any, *apiError) {
	g, err := s.groupNamed(in.Get("AutoScalingGroupName"))
	if err != nil {
		return nil, err
	}
	var activities memberList
	for _, a := range slices.Backward(g.activities) {
		activities = append(activities, a.describe(g))
	}
	return page(activities, in, 2, "Activities", "NextToken")
}

func (a *scalingActivity) describe(g *group) fields {
	return fields{
		"AutoScalingGroupName": g.name, "Description": a.description, "StatusCode": a.status,
		"StartTime": a.started.UTC().Format("2006-01-02T15:04:05.000Z"),
	}
}

// launchRecord stores a LaunchInstances request and its reply, so that a request with the same client token gets the
// same reply. The fake also repeats the reply of a failed launch. AWS does not document whether it does that.
type launchRecord struct {
	parameters string
	reply      fields
}

func (s *Server) launchInstances(in form) (any, *apiError) {
	token := in.Get("ClientToken")
	if earlier, repeated := s.launches[token]; repeated {
		if earlier.parameters != in.Encode() {
			return nil, &apiError{http.StatusBadRequest, "IdempotentParameterMismatch", "The client token was used with other parameters."}
		}
		return earlier.reply, nil
	}
	g, err := s.groupNamed(in.Get("AutoScalingGroupName"))
	if err != nil {
		return nil, err
	}
	zones := in.list("AvailabilityZones.member")
	if len(zones) == 0 {
		zones = g.zones
	}
	switch {
	case token == "" || len(token) > 64:
		return nil, validationError("ClientToken must have 1 to 64 characters")
	case in.Get("RequestedCapacity") != "1" || in.Get("RetryStrategy") == "retry-with-group-configuration":
		return nil, validationError("The fake supports only launching one instance, without retries")
	case len(zones) != 1 || !slices.Contains(g.zones, zones[0]):
		return nil, validationError("Specify one of the group's Availability Zones")
	case g.desired >= g.max:
		return nil, validationError("New desired capacity %d is above max value %d for the AutoScalingGroup.", g.desired+1, g.max)
	}
	reply := fields{"AutoScalingGroupName": g.name, "ClientToken": token}
	if i, capacityErr := s.launchInstance(g, zones[0]); capacityErr != nil {
		reply["Errors"] = memberList{fields{"AvailabilityZone": zones[0], "ErrorCode": capacityErr.code, "ErrorMessage": capacityErr.message}}
	} else {
		reply["Instances"] = memberList{fields{"AvailabilityZone": zones[0], "MarketType": "OnDemand", "InstanceIds": memberList{i.id}}}
		g.desired++
		s.reconcile(g)
	}
	s.launches[token] = launchRecord{in.Encode(), reply}
	return reply, nil
}

// terminateInstance implements TerminateInstanceInAutoScalingGroup. A repeated request for an instance that is already
// terminating lowers the desired capacity a second time, because AWS's documentation does not rule that out.
func (s *Server) terminateInstance(in form) (any, *apiError) {
	i := s.instanceByID(in.Get("InstanceId"))
	if i == nil || i.lifecycle == "" {
		return nil, validationError("Instance Id not found - No managed instance found for instance ID: %s", in.Get("InstanceId"))
	}
	g := i.group
	if in.Get("ShouldDecrementDesiredCapacity") == "true" {
		if g.desired <= g.min {
			return nil, validationError(
				"Currently, desiredSize equals minSize (%d). Terminating instance without replacement will violate group's min size constraint.",
				g.min)
		}
		g.desired--
	}
	switch i.lifecycle {
	case InService:
		s.beginTermination(i)
	case Retained:
		i.termination = g.addActivity("Terminating EC2 instance: "+i.id, "InProgress")
		s.destroy(i)
	}
	s.reconcile(g)
	return fields{"Activity": i.termination.describe(g)}, nil
}

// processesIn returns the scaling processes that a request names, or all processes if it names none.
func processesIn(in form) []string {
	if named := in.list("ScalingProcesses.member"); len(named) > 0 {
		return named
	}
	return []string{
		"Launch", "Terminate", "AddToLoadBalancer", "AlarmNotification", azRebalance, "HealthCheck", "InstanceRefresh",
		"ReplaceUnhealthy", "ScheduledActions",
	}
}

func (s *Server) suspendProcesses(in form) (any, *apiError) {
	g, err := s.groupNamed(in.Get("AutoScalingGroupName"))
	if err == nil {
		g.suspend(processesIn(in)...)
	}
	return nil, err
}

func (g *group) suspend(processes ...string) {
	g.suspended = slices.Compact(slices.Sorted(slices.Values(slices.Concat(g.suspended, processes))))
}

func (s *Server) resumeProcesses(in form) (any, *apiError) {
	g, err := s.groupNamed(in.Get("AutoScalingGroupName"))
	if err == nil {
		s.resume(g, processesIn(in)...)
	}
	return nil, err
}

func (s *Server) resume(g *group, processes ...string) {
	g.suspended = slices.DeleteFunc(g.suspended, func(process string) bool { return slices.Contains(processes, process) })
	s.reconcile(g)
}

func (s *Server) createGroupTags(in form) (any, *apiError) {
	return nil, s.eachGroupTag(in, func(g *group, key, prefix string) *apiError {
		_, exists := g.tags[key]
		switch {
		case len(key) > 128 || len(in.Get(prefix+"Value")) > 256 || !in.Has(prefix+"PropagateAtLaunch"):
			return validationError("A tag needs a key of at most 128 characters, a value of at most 256, and PropagateAtLaunch")
		case !exists && len(g.tags) >= maxTags:
			return &apiError{http.StatusBadRequest, "LimitExceeded", "A group can have at most 50 tags."}
		}
		g.tags[key] = in.Get(prefix + "Value")
		return nil
	})
}

func (s *Server) deleteGroupTags(in form) (any, *apiError) {
	return nil, s.eachGroupTag(in, func(g *group, key, _ string) *apiError {
		delete(g.tags, key)
		return nil
	})
}

func (s *Server) eachGroupTag(in form, change func(g *group, key, prefix string) *apiError) *apiError {
	for n := 1; in.Has(fmt.Sprintf("Tags.member.%d.Key", n)); n++ {
		prefix := fmt.Sprintf("Tags.member.%d.", n)
		g, err := s.groupNamed(in.Get(prefix + "ResourceId"))
		if err == nil {
			err = change(g, in.Get(prefix+"Key"), prefix)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func scalingReply(action string, result any, err *apiError) string {
	if err != nil {
		return xmlElement("ErrorResponse", fields{"Error": fields{"Type": "Sender", "Code": err.code, "Message": err.message}, "RequestId": rand.Text()})
	}
	reply := fields{"ResponseMetadata": fields{"RequestId": rand.Text()}}
	if result != nil {
		reply[action+"Result"] = result
	}
	return xmlElement(action+"Response", reply)
}
