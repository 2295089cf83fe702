package gke

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
)

type object = map[string]any

type response struct {
	status int
	body   any
}

func ok(body any) response { return response{http.StatusOK, body} }

func apiError(status int, reason, format string, args ...any) response {
	message := fmt.Sprintf(format, args...)
	return response{
		status,
		object{"error": object{"code": status, "message": message, "errors": []object{{"message": message, "domain": "global", "reason": reason}}}},
	}
}

func notFound(resource string) response {
	return apiError(http.StatusNotFound, "notFound", "The resource '%s' was not found", resource)
}

func (r response) write(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/json; charset=UTF-8")
	w.WriteHeader(r.status)
	_ = json.NewEncoder(w).Encode(r.body) // fails only if the client has disconnected
}

func (s *Server) routes() http.Handler {
	const zone = "/compute/v1/projects/{project}/zones/{zone}"
	const manager = zone + "/instanceGroupManagers/{group}"
	mux := http.NewServeMux()
	mux.HandleFunc("POST /token", s.issueToken)
	for _, route := range []struct {
		pattern, method, permission string
		handle                      func(*http.Request) response
	}{
		{"GET /v1/projects/{project}/locations/{location}/clusters/{cluster}", "clusters.get", "container.clusters.get", s.getCluster},
		{"GET " + manager, "instanceGroupManagers.get", "compute.instanceGroupManagers.get", s.withGroup(s.getGroup)},
		{"POST " + manager + "/listManagedInstances", "listManagedInstances", "compute.instanceGroupManagers.get", s.withGroup(s.listManagedInstances)},
		{"POST " + manager + "/createInstances", "createInstances", "compute.instanceGroupManagers.update", s.withGroup(s.createInstances)},
		{"POST " + manager + "/deleteInstances", "deleteInstances", "compute.instanceGroupManagers.update", s.withGroup(s.deleteInstances)},
		{"GET " + zone + "/instances/{instance}", "instances.get", "compute.instances.get", s.getInstance},
		{"POST " + zone + "/operations/{operation}/wait", "zoneOperations.wait", "compute.zoneOperations.get", s.waitForOperation},
	} {
		mux.HandleFunc(route.pattern, func(w http.ResponseWriter, r *http.Request) {
			s.requestMu.Lock()
			defer s.requestMu.Unlock()
			s.reconcile(context.WithoutCancel(r.Context()))
			s.mu.Lock()
			defer s.mu.Unlock()
			s.Record(route.method)
			reply, rejected := s.maybeReject(r, route.method, route.permission)
			if !rejected {
				reply = route.handle(r)
			}
			if !rejected && s.ConsumeLostReply(route.method) {
				panic(http.ErrAbortHandler)
			}
			reply.write(w)
		})
	}
	return mux
}

// maybeReject returns an error response if the request is unauthorized, throttled, or for an unknown project or zone. A
// throttled request uses up one injected throttle.
func (s *Server) maybeReject(r *http.Request, method, permission string) (_ response, rejected bool) {
	switch project, zone := r.PathValue("project"), r.PathValue("zone"); {
	case r.Header.Get("Authorization") != "Bearer "+s.token:
		return apiError(http.StatusUnauthorized, "authError", "Request had invalid authentication credentials."), true
	case project != projectID:
		return notFound("projects/" + project), true
	case zone != "" && s.group(OldPool, zone) == nil:
		return notFound(zonePath(zone)), true
	case s.IsDenied(method):
		return apiError(http.StatusForbidden, "forbidden", "Required '%s' permission for 'projects/%s'", permission, projectID), true
	case s.ConsumeThrottle(method):
		if zone == "" {
			return apiError(http.StatusTooManyRequests, "rateLimitExceeded",
				"Quota exceeded for quota metric 'Requests' of service 'container.googleapis.com'."), true
		}
		return apiError(http.StatusForbidden, "rateLimitExceeded", "Rate Limit Exceeded"), true
	}
	return response{}, false
}
