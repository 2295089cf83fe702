package redpanda

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
)

// object is a JSON object. Replies are maps, not structs, because which fields
// are present is much of what is being simulated.
type object map[string]any

// setUnlessEmpty leaves an empty array out, as Redpanda's JSON writer does.
func setUnlessEmpty[T any](o object, key string, list []T) {
	if len(list) > 0 {
		o[key] = list
	}
}

// request has its body read already, so that no client can stall the clock.
type request struct {
	*http.Request
	body []byte
}

// An endpoint runs under the simulator's lock. A nil reply is an empty body.
type endpoint func(request) (any, error)

func (b *Broker) adminAPI() http.Handler {
	mux := http.NewServeMux()
	route := func(pattern string, needs access, e endpoint) { mux.Handle(pattern, b.handler(needs, e)) }

	route("GET /v1/brokers", anyUser, b.getBrokers)
	route("GET /v1/brokers/{id}", anyUser, b.getBroker)
	route("GET /v1/brokers/{id}/decommission", anyUser, b.getDecommission)
	route("PUT /v1/brokers/{id}/decommission", superuserOnly, b.forward((*cluster).decommission))
	route("PUT /v1/brokers/{id}/recommission", superuserOnly, b.forward((*cluster).recommission))
	route("PUT /v1/brokers/{id}/maintenance", superuserOnly, b.forward((*cluster).enterMaintenance))
	route("DELETE /v1/brokers/{id}/maintenance", superuserOnly, b.forward((*cluster).leaveMaintenance))
	route("GET /v1/cluster_view", anyUser, b.getClusterView)
	route("GET /v1/broker_uuids", anyUser, b.getBrokerUUIDs)

	route("GET /v1/maintenance", superuserOnly, b.getMaintenance)
	route("GET /v1/node_config", superuserOnly, b.getNodeConfig)
	route("GET /v1/status/ready", public, b.getReady)
	if b.sim.later() {
		route("GET /v1/broker/pre_restart_probe", public, b.getPreRestartProbe)
		route("GET /v1/broker/post_restart_probe", public, b.getPostRestartProbe)
	}

	route("GET /v1/cluster/uuid", public, b.getClusterUUID)
	route("GET /v1/cluster/health_overview", public, b.getHealthOverview)
	route("GET /v1/cluster/partitions", anyUser, b.getPartitions)
	route("GET /v1/partitions/reconfigurations", anyUser, b.getReconfigurations)
	route("GET /v1/debug/partition/{namespace}/{topic}/{partition}", anyUser, b.getPartitionState)
	route("GET /v1/cluster/partition_balancer/status", public, b.getBalancerStatus)
	route("GET /v1/cluster_config", superuserOnly, b.getClusterConfig)
	route("PUT /v1/cluster_config", superuserOnly, b.putClusterConfig)

	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		WriteError(w, http.StatusNotFound, "Not found")
	})
	return mux
}

func (b *Broker) handler(needs access, e endpoint) http.HandlerFunc {
	answer := func(r request) (any, error) {
		b.sim.mu.Lock()
		defer b.sim.mu.Unlock()
		if err := b.authorize(r.Request, needs); err != nil {
			return nil, err
		}
		return e(r)
	}
	return func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, mebibyte))
		if err != nil {
			WriteError(w, http.StatusBadRequest, err.Error())
			return
		}
		reply, err := answer(request{Request: r, body: body})
		if failure, ok := errors.AsType[*apiError](err); ok {
			writeJSON(w, failure.status, failure.body)
		} else if err != nil {
			WriteError(w, http.StatusInternalServerError, "Unexpected error: "+err.Error())
		} else {
			writeJSON(w, http.StatusOK, reply)
		}
	}
}

// forward passes a write about one broker on to the controller.
func (b *Broker) forward(command func(*cluster, int) error) endpoint {
	return func(r request) (any, error) {
		id, err := r.brokerID()
		if err != nil {
			return nil, err
		}
		c, err := b.controller()
		if err != nil {
			return nil, err
		}
		return nil, command(c, id)
	}
}

func (r request) brokerID() (int, error) {
	id, err := strconv.Atoi(r.PathValue("id"))
	if err != nil {
		return 0, apiErrorf(http.StatusBadRequest, "Broker id: %s, must be an integer", r.PathValue("id"))
	}
	return id, nil
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	if body != nil {
		_ = json.NewEncoder(w).Encode(body) // it fails only if the client has left
	}
}

type apiError struct {
	status int
	body   object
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

// errNoHealth is the failure of a read that needs a health report. Each route
// has a status and an opening of its own.
func errNoHealth(status int, opening string) error {
	return apiErrorf(status, "%s: Currently there is no leader controller elected in the cluster", opening)
}
