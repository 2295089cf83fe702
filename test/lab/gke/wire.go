package gke

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
)

type object = map[string]any

type answer struct {
	status int
	body   any
}

func ok(body any) answer { return answer{http.StatusOK, body} }

func problem(status int, reason, format string, args ...any) answer {
	message := fmt.Sprintf(format, args...)
	return answer{status, object{"error": object{"code": status, "message": message, "errors": []object{{"message": message, "domain": "global", "reason": reason}}}}}
}

func notFound(resource string) answer {
	return problem(http.StatusNotFound, "notFound", "The resource '%s' was not found", resource)
}

func (a answer) write(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/json; charset=UTF-8")
	w.WriteHeader(a.status)
	_ = json.NewEncoder(w).Encode(a.body) // the caller may have gone
}

func (s *Server) routes() http.Handler {
	const zone = "/compute/v1/projects/{project}/zones/{zone}"
	const manager = zone + "/instanceGroupManagers/{group}"
	mux := http.NewServeMux()
	mux.HandleFunc("POST /token", s.issueToken)
	for _, route := range []struct {
		pattern, method, permission string
		handle                      func(*http.Request) answer
	}{
		{"GET /v1/projects/{project}/locations/{location}/clusters/{cluster}", "clusters.get", "container.clusters.get", s.getCluster},
		{"GET " + manager, "instanceGroupManagers.get", "compute.instanceGroupManagers.get", s.inGroup(s.getGroup)},
		{"POST " + manager + "/listManagedInstances", "listManagedInstances", "compute.instanceGroupManagers.get", s.inGroup(s.listMembers)},
		{"POST " + manager + "/createInstances", "createInstances", "compute.instanceGroupManagers.update", s.inGroup(s.createInstances)},
		{"POST " + manager + "/deleteInstances", "deleteInstances", "compute.instanceGroupManagers.update", s.inGroup(s.deleteInstances)},
		{"GET " + zone + "/instances/{instance}", "instances.get", "compute.instances.get", s.getInstance},
		{"POST " + zone + "/operations/{operation}/wait", "zoneOperations.wait", "compute.zoneOperations.get", s.waitForOperation},
	} {
		mux.HandleFunc(route.pattern, func(w http.ResponseWriter, r *http.Request) {
			s.serving.Lock()
			defer s.serving.Unlock()
			s.reconcile(context.WithoutCancel(r.Context()))
			s.mu.Lock()
			defer s.mu.Unlock()
			s.Record(route.method)
			reply, turnedAway := s.screen(r, route.method, route.permission)
			if !turnedAway {
				reply = route.handle(r)
			}
			if !turnedAway && s.SpendLoss(route.method) {
				panic(http.ErrAbortHandler)
			}
			reply.write(w)
		})
	}
	return mux
}

func (s *Server) screen(r *http.Request, method, permission string) (_ answer, turnedAway bool) {
	switch project, zone := r.PathValue("project"), r.PathValue("zone"); {
	case r.Header.Get("Authorization") != "Bearer "+s.token:
		return problem(http.StatusUnauthorized, "authError", "Request had invalid authentication credentials."), true
	case project != Project:
		return notFound("projects/" + project), true
	case zone != "" && s.group(OldPool, zone) == nil:
		return notFound(zonePath(zone)), true
	case s.Denied(method):
		return problem(http.StatusForbidden, "forbidden", "Required '%s' permission for 'projects/%s'", permission, Project), true
	case s.SpendThrottle(method):
		if zone == "" {
			return problem(http.StatusTooManyRequests, "rateLimitExceeded", "Quota exceeded for quota metric 'Requests' of service 'container.googleapis.com'."), true
		}
		return problem(http.StatusForbidden, "rateLimitExceeded", "Rate Limit Exceeded"), true
	}
	return answer{}, false
}
