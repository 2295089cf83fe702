package gke

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/decant/decant/test/lab/cloud"
)

const (
	selfLinkPrefix = "https://www.googleapis.com/compute/v1/"
	pageSize       = 2
	// timeLayout has milliseconds, like Compute Engine's timestamps.
	timeLayout = "2006-01-02T15:04:05.000-07:00"
)

var instanceNamePattern = regexp.MustCompile(`^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$`)

func zonePath(zone string) string { return "projects/" + projectID + "/zones/" + zone }

func (g *group) link() string {
	return selfLinkPrefix + zonePath(g.zone) + "/instanceGroupManagers/" + g.name()
}

func (s *Server) getCluster(r *http.Request) response {
	if r.PathValue("location") != location || r.PathValue("cluster") != clusterName {
		return apiError(http.StatusNotFound, "notFound", "Not found: %s.", strings.TrimPrefix(r.URL.Path, "/v1/"))
	}
	var pools []object
	for _, name := range []string{OldPool, NewPool} {
		var groups []string
		for _, zone := range s.options.Zones {
			groups = append(groups, s.group(name, zone).link())
		}
		pool, version := s.pools[name], map[string]string{OldPool: cloud.OldVersion, NewPool: cloud.NewVersion}[name]
		pools = append(pools, object{
			"name": name, "status": pool.Status, "version": version[1:] + "-gke.1000", "locations": s.options.Zones, "instanceGroupUrls": groups,
			"management":  object{"autoUpgrade": pool.AutoUpgrade, "autoRepair": pool.AutoRepair},
			"autoscaling": object{"enabled": pool.Autoscaling},
		})
	}
	return ok(object{"name": clusterName, "location": location, "status": "RUNNING", "autopilot": object{}, "nodePools": pools})
}

func (s *Server) withGroup(handle func(*http.Request, *group) response) func(*http.Request) response {
	return func(r *http.Request) response {
		for _, g := range s.groups {
			if g.zone == r.PathValue("zone") && g.name() == r.PathValue("group") {
				return handle(r, g)
			}
		}
		return notFound(zonePath(r.PathValue("zone")) + "/instanceGroupManagers/" + r.PathValue("group"))
	}
}

func (s *Server) getGroup(_ *http.Request, g *group) response {
	return ok(object{
		"kind": "compute#instanceGroupManager", "name": g.name(), "selfLink": g.link(),
		"baseInstanceName": g.baseName, "targetSize": g.targetSize(), "listManagedInstancesResults": "PAGINATED",
	})
}

// listManagedInstances returns one page of a group's instances. The page token is an instance's name and not an offset,
// so that a change between two pages cannot make the listing skip an instance.
func (s *Server) listManagedInstances(r *http.Request, g *group) response {
	reply := object{}
	var page []object
	for _, vm := range slices.SortedFunc(slices.Values(g.instances), func(a, b *instance) int { return strings.Compare(a.name, b.name) }) {
		if vm.name < r.URL.Query().Get("pageToken") {
			continue
		}
		if len(page) == pageSize {
			reply["nextPageToken"] = vm.name
			break
		}
		entry := object{"name": vm.name, "instance": selfLinkPrefix + zonePath(g.zone) + "/instances/" + vm.name, "currentAction": vm.action}
		if status := s.status(vm); status != "" {
			entry["instanceStatus"], entry["id"] = status, vm.id()
			if status == "STAGING" {
				entry["currentAction"] = actionCreating
			}
		}
		if vm.lastError != nil {
			entry["lastAttempt"] = object{"errors": object{"errors": []*errorDetail{vm.lastError}}}
		}
		page = append(page, entry)
		reply["managedInstances"] = page
	}
	return ok(reply)
}

func (vm *instance) id() string { return strconv.FormatInt(vm.created.UnixNano(), 10) }

func (s *Server) getInstance(r *http.Request) response {
	zone, name := r.PathValue("zone"), r.PathValue("instance")
	g, vm := s.findInstance(name)
	switch {
	case g == nil && s.machines.State(name, fmt.Sprintf("gce://%s/%s/%s", projectID, zone, name)) != cloud.Gone: // a VM outside the cluster
		vm = &instance{name: name, created: time.Unix(1, 0)}
	case g == nil || g.zone != zone || s.status(vm) == "":
		return notFound(zonePath(zone) + "/instances/" + name)
	}
	return ok(object{"kind": "compute#instance", "name": name, "id": vm.id(), "status": s.status(vm), "creationTimestamp": vm.created.Format(timeLayout)})
}

func (s *Server) createInstances(r *http.Request, g *group) response {
	var body struct{ Instances []struct{ Name string } }
	if json.NewDecoder(r.Body).Decode(&body) != nil || len(body.Instances) == 0 {
		return apiError(http.StatusBadRequest, "required", "Required field 'resource.instances' not specified")
	}
	for _, requested := range body.Instances {
		if !instanceNamePattern.MatchString(requested.Name) {
			return apiError(http.StatusBadRequest, "invalid", "Invalid value for field 'resource.instances[0].name': '%s'.", requested.Name)
		}
	}
	return s.startOperation(r, "createInstances", func() *errorDetail {
		for _, requested := range body.Instances {
			if owner, _ := s.findInstance(requested.Name); owner != nil {
				return &errorDetail{
					"RESOURCE_ALREADY_EXISTS",
					fmt.Sprintf("The resource '%s/instances/%s' already exists", zonePath(g.zone), requested.Name),
				}
			}
		}
		for _, requested := range body.Instances {
			g.add(requested.Name)
		}
		return nil
	})
}

func (s *Server) deleteInstances(r *http.Request, g *group) response {
	var body struct {
		Instances                      []string
		SkipInstancesOnValidationError bool
	}
	if json.NewDecoder(r.Body).Decode(&body) != nil || len(body.Instances) == 0 {
		return apiError(http.StatusBadRequest, "required", "Required field 'resource.instances' not specified")
	}
	return s.startOperation(r, "deleteInstances", func() *errorDetail {
		var toDelete []*instance
		for _, url := range body.Instances {
			owner, vm := s.findInstance(path.Base(url))
			valid := owner == g && vm.action != actionDeleting
			if !strings.HasSuffix(path.Dir(url), "zones/"+g.zone+"/instances") || !valid && !body.SkipInstancesOnValidationError {
				return &errorDetail{"INVALID_FIELD_VALUE", fmt.Sprintf("Invalid value for field 'resource.instances': '%s'.", url)}
			}
			if valid {
				toDelete = append(toDelete, vm)
			}
		}
		for _, vm := range toDelete {
			vm.action = actionDeleting
		}
		return nil
	})
}

type operation struct {
	name, method, requestID string
	inserted                time.Time
	failure                 *errorDetail
	done                    bool
}

// startOperation calls effect, which makes the requested change, and responds with a new operation. If the request id
// was used before, it responds with the earlier operation and changes nothing, even if that operation failed.
func (s *Server) startOperation(r *http.Request, method string, effect func() *errorDetail) response {
	id := r.URL.Query().Get("requestId")
	if parsed, err := uuid.Parse(id); id != "" && (err != nil || parsed == uuid.Nil) {
		return apiError(http.StatusBadRequest, "invalid", "Invalid value for field 'requestId': '%s'.", id)
	}
	for _, earlier := range s.operations {
		if id != "" && earlier.requestID == id && earlier.method == method {
			return earlier.response()
		}
	}
	o := &operation{name: "operation-" + uuid.NewString(), method: method, requestID: id, inserted: time.Now()}
	switch {
	case s.faults.failAfterEffect[method] > 0:
		s.faults.failAfterEffect[method]--
		o.failure = cmp.Or(effect(), &errorDetail{"INTERNAL_ERROR", "Internal error. Please try again or contact Google Support."})
	case s.faults.failing[method]:
		o.failure = &errorDetail{"CONDITION_NOT_MET", "A constraint of the organization's policy is violated."}
	default:
		o.failure = effect()
	}
	s.operations = append(s.operations, o)
	return o.response()
}

func (s *Server) waitForOperation(r *http.Request) response {
	for _, o := range s.operations {
		if o.name == r.PathValue("operation") {
			o.done = true
			return o.response()
		}
	}
	return notFound(zonePath(r.PathValue("zone")) + "/operations/" + r.PathValue("operation"))
}

// response describes the operation. The HTTP status is 200 even for a failed operation, and the body does not show the
// failure until the operation is done.
func (o *operation) response() response {
	body := object{
		"kind": "compute#operation", "name": o.name, "status": "RUNNING",
		"operationType": "compute.instanceGroupManagers." + o.method, "insertTime": o.inserted.Format(timeLayout),
	}
	if o.done {
		body["status"] = "DONE"
	}
	if o.done && o.failure != nil {
		body["error"], body["httpErrorStatusCode"] = object{"errors": []*errorDetail{o.failure}}, http.StatusBadRequest
	}
	return ok(body)
}
