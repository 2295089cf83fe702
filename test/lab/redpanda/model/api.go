package model

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// object is a JSON object. Replies are maps rather than structs, because the presence or absence of a field is part of
// what the model simulates.
type object map[string]any

// setUnlessEmpty sets the key to the list, unless the list is empty. Redpanda's JSON writer omits empty arrays too.
func setUnlessEmpty[T any](o object, key string, list []T) {
	if len(list) > 0 {
		o[key] = list
	}
}

type request struct {
	*http.Request
	body []byte
	// pathParam is the broker id or the partition name from the URL path.
	pathParam string
	// view is the copy of the metadata from which the broker answers.
	view *metadata
	// healthTimedOut is true if the request timed out while waiting for a fresh health report.
	healthTimedOut bool
}

// handler serves one route. It returns nil for an empty body.
type handler func(*Broker, request) (any, error)

type route struct {
	access  access
	handler handler
	// missingUpTo is the newest version that lacks the route, or nil if every version has it.
	missingUpTo *Version
	// healthTimeout is how long the route waits for a refresh of the health report. It is zero if the route does not
	// wait.
	healthTimeout time.Duration
}

var routes = map[string]route{
	"GET /v1/brokers":                           {access: anyUser, handler: (*Broker).getBrokers, healthTimeout: healthMaxAge},
	"GET /v1/brokers/{id}":                      {access: anyUser, handler: (*Broker).getBroker},
	"GET /v1/brokers/{id}/decommission":         {access: anyUser, handler: (*Broker).getDecommission},
	"PUT /v1/brokers/{id}/decommission":         {access: superuserOnly, handler: forwardToController(Decommission)},
	"PUT /v1/brokers/{id}/recommission":         {access: superuserOnly, handler: forwardToController(Recommission)},
	"PUT /v1/brokers/{id}/maintenance":          {access: superuserOnly, handler: forwardToController(EnterMaintenance)},
	"DELETE /v1/brokers/{id}/maintenance":       {access: superuserOnly, handler: forwardToController(LeaveMaintenance)},
	"GET /v1/cluster_view":                      {access: anyUser, handler: (*Broker).getClusterView, healthTimeout: healthMaxAge},
	"GET /v1/broker_uuids":                      {access: anyUser, handler: (*Broker).getBrokerUUIDs},
	"GET /v1/maintenance":                       {access: superuserOnly, handler: (*Broker).getMaintenance},
	"GET /v1/node_config":                       {access: superuserOnly, handler: (*Broker).getNodeConfig},
	"GET /v1/status/ready":                      {access: public, handler: (*Broker).getReady},
	"GET /v1/broker/pre_restart_probe":          {access: public, handler: (*Broker).getPreRestartProbe, missingUpTo: new(Version24_3), healthTimeout: healthMaxAge},
	"GET /v1/broker/post_restart_probe":         {access: public, handler: (*Broker).getPostRestartProbe, missingUpTo: new(Version24_3), healthTimeout: healthMaxAge},
	"GET /v1/cluster/uuid":                      {access: public, handler: (*Broker).getClusterUUID},
	"GET /v1/cluster/health_overview":           {access: public, handler: (*Broker).getHealthOverview, healthTimeout: shortHealthTimeout},
	"GET /v1/cluster/partitions":                {access: anyUser, handler: (*Broker).getPartitions, missingUpTo: new(Version23_2), healthTimeout: shortHealthTimeout},
	"GET /v1/partitions/reconfigurations":       {access: anyUser, handler: (*Broker).getReconfigurations},
	"GET /v1/debug/partition/{name}":            {access: anyUser, handler: (*Broker).getPartitionState},
	"GET /v1/cluster/partition_balancer/status": {access: public, handler: (*Broker).getBalancerStatus},
	"POST /v1/partitions/rebalance":             {access: superuserOnly, handler: (*Broker).postRebalance},
	"GET /v1/debug/controller_status":           {access: anyUser, handler: (*Broker).getControllerStatus},
	"GET /v1/debug/local_storage_usage":         {access: anyUser, handler: (*Broker).getStorageUsage},
	"GET /metrics":                              {access: public, handler: (*Broker).getMetrics},
	"GET /v1/cluster_config":                    {access: superuserOnly, handler: (*Broker).getClusterConfig},
	"GET /v1/cluster_config/status":             {access: superuserOnly, handler: (*Broker).getConfigStatus},
	"GET /v1/features/license":                  {access: anyUser, handler: (*Broker).getLicense},
	"PUT /v1/cluster_config":                    {access: superuserOnly, handler: (*Broker).putClusterConfig},
}

// routePattern splits a URL path into its key in routes and its parameter, which is a broker id or a partition name.
func routePattern(path string) (pattern, param string) {
	if rest, ok := strings.CutPrefix(path, "/v1/brokers/"); ok {
		id, _, _ := strings.Cut(rest, "/")
		return "/v1/brokers/{id}" + rest[len(id):], id
	}
	if name, ok := strings.CutPrefix(path, "/v1/debug/partition/"); ok {
		return "/v1/debug/partition/{name}", name
	}
	return path, ""
}

// Reply is a response of the Admin API.
type Reply struct {
	Status int
	Body   []byte
	// RedirectTo is the pod that a 307 points to.
	RedirectTo string
	// Delay is how long the caller of ServeAPI must wait before it delivers the reply to the client.
	Delay time.Duration
}

// ServeAPI serves an Admin API request whose body has already been read. The argument lag says how far the broker's
// metadata is behind the controller's. The broker never goes back to older metadata than it has already served.
func (b *Broker) ServeAPI(r *http.Request, body []byte, lag time.Duration) Reply {
	path, param := routePattern(r.URL.Path)
	route, known := routes[r.Method+" "+path]
	if !known || route.missingUpTo != nil && b.model.options.Version <= *route.missingUpTo {
		return ErrorReply(http.StatusNotFound, "Not found")
	}
	req := request{Request: r, body: body, pathParam: param, view: b.metadataView(lag)}
	var wait time.Duration
	if route.healthTimeout > 0 && b.cachedHealth() != nil {
		wait = max(0, b.health.readyAt-b.model.now)
		req.healthTimedOut = wait > route.healthTimeout
	}
	reply := b.callHandler(route, req)
	reply.Delay = min(wait, route.healthTimeout)
	return reply
}

func (b *Broker) callHandler(route route, req request) Reply {
	var answer any
	err := b.authorize(req, route.access)
	if err == nil {
		answer, err = route.handler(b, req)
	}
	if failure, ok := errors.AsType[*apiError](err); ok {
		reply := encode(failure.status, failure.body)
		reply.RedirectTo = failure.redirectTo
		return reply
	} else if err != nil {
		return ErrorReply(http.StatusInternalServerError, "Unexpected error: "+err.Error())
	}
	return encode(http.StatusOK, answer)
}

// ErrorReply returns an error response in Redpanda's format.
func ErrorReply(status int, message string) Reply {
	return encode(status, apiErrorf(status, "%s", message).body)
}

func encode(status int, body any) Reply {
	if plain, isText := body.(plainText); isText || body == nil {
		return Reply{Status: status, Body: []byte(plain)}
	}
	encoded, err := json.Marshal(body)
	if err != nil {
		panic(fmt.Sprintf("encode a reply as JSON: %v", err))
	}
	return Reply{Status: status, Body: encoded}
}

// forwardToController returns a handler that sends a command about one broker to the controller.
func forwardToController(verb Verb) handler {
	return func(b *Broker, r request) (any, error) {
		id, err := r.brokerID()
		if err != nil {
			return nil, err
		}
		c, err := b.clusterWithController()
		if err != nil {
			return nil, err
		}
		return nil, memberCommands[verb](c, id)
	}
}

func (r request) brokerID() (int, error) {
	id, err := strconv.Atoi(r.pathParam)
	if err != nil {
		return 0, apiErrorf(http.StatusBadRequest, "Broker id: %s, must be an integer", r.pathParam)
	}
	return id, nil
}

type apiError struct {
	status     int
	body       object
	redirectTo string
}

func (e *apiError) Error() string { return fmt.Sprint(e.body) }

func apiErrorf(status int, format string, args ...any) *apiError {
	return &apiError{status: status, body: object{"message": fmt.Sprintf(format, args...), "code": status}}
}

var errNoController = apiErrorf(http.StatusServiceUnavailable,
	"Service unavailable (Currently there is no leader controller elected in the cluster)")

func errNotMember(id int) error {
	return apiErrorf(http.StatusNotFound, "broker with id %d not found", id)
}

func errInvalidTransition(id int) error {
	return apiErrorf(http.StatusBadRequest, "can not update broker %d state, invalid state transition requested", id)
}

// errNoHealth returns the error for a request that needs a health report while the broker has no report. The status and
// the message's prefix differ by route.
func errNoHealth(status int, prefix string) error {
	return apiErrorf(status, "%s: Currently there is no leader controller elected in the cluster", prefix)
}
