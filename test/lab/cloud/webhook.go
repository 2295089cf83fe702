package cloud

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"sync"
)

// Machines is the part of Cloud that the webhook uses.
type Machines interface {
	AddNew(ctx context.Context, zone, role string) (string, error)
	Remove(ctx context.Context, name string) error
	Reboot(ctx context.Context, name string) error
	State(name, providerID string) State
}

// Call records one authorised request to add, remove or reboot a machine.
type Call struct {
	Path     string // "/add", "/remove" or "/reboot"
	Node     string // the machine in the request; for "/add", the machine that the new one should be like
	Added    string // the name that "/add" returned
	Key      string // the request's Idempotency-Key
	Repeated bool   // an earlier call with this idempotency key had already taken effect
	Status   int
}

// Webhook serves the protocol of docs/reference/providers.md.
type Webhook struct {
	machines Machines
	token    string
	keyLocks sync.Map // a mutex for each path and key, so that only repeats of one call wait for each other

	mu                sync.Mutex
	responses         map[string]response // the responses to the calls that took effect, by path and key
	calls             []Call
	addRefusalMessage string
}

type machineRef struct {
	Node       string            `json:"node"`
	ProviderID string            `json:"providerID"`
	Zone       string            `json:"zone"`
	Labels     map[string]string `json:"labels"`
}

type response struct {
	status  int
	Node    string `json:"node,omitempty"`
	State   State  `json:"state,omitempty"`
	Message string `json:"message,omitempty"`
}

// newWebhook returns a webhook that requires the given bearer token.
func newWebhook(machines Machines, token string) *Webhook {
	return &Webhook{machines: machines, token: token, responses: map[string]response{}}
}

// Calls lists the calls so far, oldest first. It leaves out "/state".
func (h *Webhook) Calls() []Call {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.calls)
}

// RefuseAdds makes the webhook answer each new "/add" with 403 and the message, until AllowAdds is called.
func (h *Webhook) RefuseAdds(message string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.addRefusalMessage = message
}

// AllowAdds undoes RefuseAdds.
func (h *Webhook) AllowAdds() { h.RefuseAdds("") }

func (h *Webhook) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	result := h.serve(r)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(result.status)
	_ = json.NewEncoder(w).Encode(result) // a client that has disconnected will repeat the call
}

func (h *Webhook) serve(r *http.Request) response {
	path, key := r.URL.Path, r.Header.Get("Idempotency-Key")
	switch {
	case r.Header.Get("Authorization") != "Bearer "+h.token:
		return response{status: http.StatusUnauthorized, Message: "missing or wrong bearer token"}
	case !slices.Contains([]string{"/add", "/remove", "/reboot", "/state"}, path):
		return response{status: http.StatusNotFound, Message: "no such call: " + path}
	case r.Method != http.MethodPost:
		return response{status: http.StatusMethodNotAllowed, Message: "every call is a POST"}
	}
	var body struct{ Like, Machine machineRef }
	if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
		return response{status: http.StatusBadRequest, Message: err.Error()}
	}
	target := body.Machine
	if path == "/add" {
		target = body.Like
	}
	switch {
	case target.Node == "":
		return response{status: http.StatusBadRequest, Message: "the body names no machine"}
	case path == "/state":
		return response{status: http.StatusOK, State: h.machines.State(target.Node, target.ProviderID)}
	case key == "":
		return response{status: http.StatusBadRequest, Message: "missing Idempotency-Key"}
	}
	// A real cloud finishes an operation even if the client disconnects.
	return h.actOnce(context.WithoutCancel(r.Context()), path, key, target)
}

// actOnce performs a call, and records it for Calls. If a call with the same path and idempotency key has already
// succeeded, actOnce returns that call's response and does not perform the call again.
func (h *Webhook) actOnce(ctx context.Context, path, key string, target machineRef) response {
	keyLock, _ := h.keyLocks.LoadOrStore(path+" "+key, new(sync.Mutex))
	keyLock.(*sync.Mutex).Lock()
	defer keyLock.(*sync.Mutex).Unlock()

	h.mu.Lock()
	result, repeated := h.responses[path+" "+key]
	refusal := h.addRefusalMessage
	h.mu.Unlock()
	if !repeated {
		result = h.act(ctx, path, target, refusal)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if result.status == http.StatusOK {
		h.responses[path+" "+key] = result
	}
	h.calls = append(h.calls, Call{Path: path, Node: target.Node, Added: result.Node, Key: key, Repeated: repeated, Status: result.status})
	return result
}

func (h *Webhook) act(ctx context.Context, path string, target machineRef, refusal string) response {
	result := response{status: http.StatusOK}
	gone := h.machines.State(target.Node, target.ProviderID) == Gone
	var err error
	switch {
	case path == "/add" && refusal != "":
		return response{status: http.StatusForbidden, Message: refusal}
	case path == "/add" && target.Zone == "":
		return response{status: http.StatusBadRequest, Message: `the machine in "like" has no zone`}
	case path == "/add":
		result.Node, err = h.machines.AddNew(ctx, target.Zone, cmp.Or(target.Labels[RoleLabel], BrokerRole))
	case path == "/reboot" && gone:
		return response{status: http.StatusNotFound, Message: "machine " + target.Node + " is gone"}
	case path == "/reboot":
		err = h.machines.Reboot(ctx, target.Node)
	case path == "/remove" && !gone:
		err = h.machines.Remove(ctx, target.Node)
	}
	if err != nil {
		return response{status: http.StatusInternalServerError, Message: err.Error()}
	}
	return result
}
