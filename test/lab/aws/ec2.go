package aws

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/decant/decant/test/lab/cloud"
)

var ec2Actions = map[string]handler{
	"DescribeInstances": (*Server).describeInstances,
	"CreateTags":        (*Server).createInstanceTags,
}

var (
	stateNames = map[cloud.State]string{cloud.Pending: "pending", cloud.Running: "running", cloud.Off: "stopped", cloud.Gone: "terminated"}
	stateCodes = map[string]int{"pending": 0, "running": 16, "shutting-down": 32, "terminated": 48, "stopped": 80}
)

func (s *Server) stateOf(i *instance) string {
	switch {
	case i.terminated:
		return "terminated"
	case i.lifecycle == Proceeding:
		return "shutting-down"
	}
	select {
	case <-i.launched:
		return stateNames[s.machines.State(i.node, i.providerID())]
	default:
		return "pending"
	}
}

// describeInstances imitates eventual consistency: it omits a new instance the first time that the instance would be
// listed.
func (s *Server) describeInstances(in form) (any, *apiError) {
	filter, values := in.Get("Filter.1.Name"), in.list("Filter.1.Value")
	tag, byTag := strings.CutPrefix(filter, "tag:")
	if !byTag && filter != "instance-id" || in.Has("Filter.2.Name") || in.Has("InstanceId.1") {
		return nil, &apiError{http.StatusBadRequest, "InvalidParameterValue", "The fake supports only one filter, on instance-id or a tag"}
	}
	var reservations itemList
	for _, i := range s.instances {
		value, has := i.id, true
		if byTag {
			value, has = i.tags[tag]
		}
		switch {
		case !has || !slices.Contains(values, value) || i.expired:
		case i.hiddenReads > 0:
			i.hiddenReads--
		default:
			reservations = append(reservations, fields{"reservationId": "r" + i.id[1:], "instancesSet": itemList{s.describeInstance(i)}})
		}
	}
	return page(reservations, in, 1, "reservationSet", "nextToken")
}

func (s *Server) describeInstance(i *instance) fields {
	var tags itemList
	for key, value := range i.tags {
		tags = append(tags, fields{"key": key, "value": value})
	}
	state := s.stateOf(i)
	described := fields{
		"instanceId": i.id, "privateDnsName": i.dnsName, "placement": fields{"availabilityZone": i.zone},
		"instanceState": fields{"code": stateCodes[state], "name": state}, "tagSet": tags,
	}
	if state == "terminated" {
		described["privateDnsName"] = ""
		described["stateReason"] = fields{"code": i.terminationReason, "message": i.terminationReason + ": the instance was terminated"}
	}
	return described
}

func (s *Server) createInstanceTags(in form) (any, *apiError) {
	for _, id := range in.list("ResourceId") {
		i := s.instanceByID(id)
		if i == nil || i.expired || i.hiddenReads > 0 {
			return nil, &apiError{http.StatusBadRequest, "InvalidInstanceID.NotFound", fmt.Sprintf("The instance ID '%s' does not exist", id)}
		}
		for n := 1; in.Has(fmt.Sprintf("Tag.%d.Key", n)); n++ {
			i.tags[in.Get(fmt.Sprintf("Tag.%d.Key", n))] = in.Get(fmt.Sprintf("Tag.%d.Value", n))
		}
	}
	return fields{"return": true}, nil
}

func ec2Reply(action string, result any, err *apiError) string {
	if err != nil {
		return xmlElement("Response", fields{"Errors": fields{"Error": fields{"Code": err.code, "Message": err.message}}, "RequestID": rand.Text()})
	}
	return xmlElement(action+"Response", result)
}
