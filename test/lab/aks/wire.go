package aks

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

const (
	tenantID = "5eed0000-0000-4000-8000-000000000002"
	clientID = "5eed0000-0000-4000-8000-000000000003"
	pageSize = 2
)

type object = map[string]any

type errorDetail struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

type response struct {
	status  int
	body    any
	headers map[string]string
}

func ok(body any) response { return response{status: http.StatusOK, body: body} }

// armError returns an error in the format of Resource Manager and Compute.
func armError(status int, code, format string, args ...any) response {
	return response{status: status, body: object{"error": errorDetail{code, fmt.Sprintf(format, args...)}}}
}

// aksError returns an error in the format of AKS, which has no enclosing "error" object.
func aksError(status int, code, format string, args ...any) response {
	return response{status: status, body: errorDetail{code, fmt.Sprintf(format, args...)}}
}

func (r response) write(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/json; charset=utf-8")
	for name, value := range r.headers {
		w.Header().Set(name, value)
	}
	w.WriteHeader(r.status)
	if r.body != nil {
		_ = json.NewEncoder(w).Encode(r.body) // fails only if the client has disconnected
	}
}

// page returns the page of all that the request asks for, with a link to the next page if there is one.
func (s *Server) page(r *http.Request, all []object) response {
	query := r.URL.Query()
	skip, _ := strconv.Atoi(query.Get("$skipToken"))
	rest := all[min(skip, len(all)):]
	body := object{"value": append([]object{}, rest[:min(pageSize, len(rest))]...)}
	if len(rest) > pageSize {
		query.Set("$skipToken", strconv.Itoa(skip+pageSize))
		body["nextLink"] = s.URL + r.URL.Path + "?" + query.Encode()
	}
	return ok(body)
}

func (s *Server) routes() http.Handler {
	const (
		providers = "/subscriptions/{subscription}/resourceGroups/{group}/providers/"
		cluster   = providers + "Microsoft.ContainerService/managedClusters/{cluster}"
		pool      = cluster + "/agentPools/{pool}"
		vms       = providers + "Microsoft.Compute/virtualMachineScaleSets/{scaleSet}/virtualMachines"
	)
	mux := http.NewServeMux()
	mux.HandleFunc("GET /"+tenantID+"/v2.0/.well-known/openid-configuration", s.describeTenant)
	mux.HandleFunc("POST /"+tenantID+"/oauth2/v2.0/token", s.issueToken)
	for _, route := range []struct {
		pattern, method string
		handle          func(*http.Request) response
	}{
		{"GET " + cluster, "managedClusters.get", s.getCluster},
		{"GET " + pool, "agentPools.get", s.withPool(s.getPool)},
		{"PUT " + pool, "agentPools.put", s.withPool(s.putPool)},
		{"GET " + pool + "/machines", "machines.list", s.withPool(s.listMachines)},
		{"POST " + pool + "/deleteMachines", "deleteMachines", s.withPool(s.deleteMachines)},
		{
			"GET /subscriptions/{subscription}/providers/Microsoft.ContainerService/locations/region/operationresults/{operation}",
			"operationResults.get", s.getResult,
		},
		{"GET " + vms, "vms.list", s.withScaleSet(s.listVMs)},
		{"GET " + vms + "/{instance}", "vms.get", s.withScaleSet(s.getVM)},
	} {
		mux.HandleFunc(route.pattern, func(w http.ResponseWriter, r *http.Request) {
			s.requestMu.Lock()
			defer s.requestMu.Unlock()
			s.advanceOperations(context.WithoutCancel(r.Context()))
			s.mu.Lock()
			defer s.mu.Unlock()
			s.Record(route.method)
			reply, rejected := s.maybeReject(r, route.method)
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

// maybeReject returns an error response if the request is unauthorized, throttled or for an unknown resource. A
// throttled request uses up one injected throttle.
func (s *Server) maybeReject(r *http.Request, method string) (_ response, rejected bool) {
	switch group, cluster := r.PathValue("group"), r.PathValue("cluster"); {
	case r.Header.Get("Authorization") != "Bearer "+s.token:
		return armError(http.StatusUnauthorized, "InvalidAuthenticationToken", "The access token is invalid."), true
	case r.URL.Query().Get("api-version") == "":
		return armError(http.StatusBadRequest, "MissingApiVersionParameter",
			"The api-version query parameter (?api-version=) is required for all requests."), true
	case r.PathValue("subscription") != Subscription:
		return armError(http.StatusNotFound, "SubscriptionNotFound", "The subscription '%s' could not be found.", r.PathValue("subscription")), true
	case s.IsDenied(method):
		return armError(http.StatusForbidden, "AuthorizationFailed",
			"The client '%s' does not have authorization to perform this action over scope '%s'.", clientID, r.URL.Path), true
	case group != "" && !strings.EqualFold(group, ResourceGroup) && !strings.EqualFold(group, nodeResourceGroup):
		return armError(http.StatusNotFound, "ResourceGroupNotFound", "Resource group '%s' could not be found.", group), true
	case cluster != "" && (cluster != clusterName || !strings.EqualFold(group, ResourceGroup)):
		return armError(http.StatusNotFound, "ResourceNotFound",
			"The Resource 'Microsoft.ContainerService/managedClusters/%s' under resource group '%s' was not found.", cluster,
			group), true
	case s.ConsumeThrottle(method):
		throttled := aksError(http.StatusTooManyRequests, "Throttled", "The request limit has been exceeded.")
		throttled.headers = map[string]string{"Retry-After": "1"}
		if s.IsThrottled(method) {
			throttled.headers["Retry-After"] = "60"
		}
		return throttled, true
	}
	return response{}, false
}

func (s *Server) describeTenant(w http.ResponseWriter, _ *http.Request) {
	base := s.URL + "/" + tenantID
	ok(object{"issuer": base + "/v2.0", "token_endpoint": base + "/oauth2/v2.0/token", "authorization_endpoint": base + "/oauth2/v2.0/authorize"}).write(w)
}

func (s *Server) issueToken(w http.ResponseWriter, r *http.Request) {
	switch {
	case r.PostFormValue("grant_type") != "client_credentials" || r.PostFormValue("client_id") != clientID || r.PostFormValue("client_secret") != s.secret:
		response{
			status: http.StatusUnauthorized,
			body:   object{"error": "invalid_client", "error_description": "AADSTS7000215: Invalid client secret provided."},
		}.write(w)
	case !slices.Contains(strings.Fields(r.PostFormValue("scope")), s.URL+"/.default"):
		response{
			status: http.StatusBadRequest,
			body:   object{"error": "invalid_resource", "error_description": "AADSTS500011: The resource principal was not found in the tenant."},
		}.write(w)
	default:
		ok(object{"token_type": "Bearer", "expires_in": 3599, "access_token": s.token}).write(w)
	}
}
