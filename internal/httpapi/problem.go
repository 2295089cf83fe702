package httpapi

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"

	"github.com/decant/decant/starter"
	"github.com/decant/decant/upgrade"
)

const problemContentType = "application/problem+json"

// problem is an error response in the JSON form of RFC 9457, "Problem Details for HTTP APIs".
type problem struct {
	Title   string `json:"title"`
	Status  int    `json:"status"`
	Detail  string `json:"detail" doc:"The cause, for a person to read"`
	Upgrade string `json:"upgrade,omitempty" doc:"The id of the conflicting upgrade, if there is one"`

	headers http.Header
}

func newProblem(status int, format string, args ...any) *problem {
	return &problem{Title: http.StatusText(status), Status: status, Detail: fmt.Sprintf(format, args...), headers: http.Header{}}
}

// unavailable returns a 503, for an outage of Temporal or Kubernetes. It asks for a retry after two seconds.
func unavailable(format string, args ...any) *problem {
	return newProblem(http.StatusServiceUnavailable, format, args...).withHeader("Retry-After", "2")
}

// tooManyRequests returns a 429. It asks for a retry after one second, because every rate limit allows another call by
// then.
func tooManyRequests(format string, args ...any) *problem {
	return newProblem(http.StatusTooManyRequests, format, args...).withHeader("Retry-After", "1")
}

func (p *problem) withHeader(header, value string) *problem {
	p.headers.Set(header, value)
	return p
}

func (p *problem) withUpgrade(id string) *problem {
	p.Upgrade = id
	return p
}

func (p *problem) Error() string { return p.Detail }

// GetStatus, GetHeaders and ContentType tell huma how to write the problem.
func (p *problem) GetStatus() int            { return p.Status }
func (p *problem) GetHeaders() http.Header   { return p.headers }
func (p *problem) ContentType(string) string { return problemContentType }

// toProblem maps an error to its HTTP status. An error that is not the caller's fault counts as an outage of Temporal
// or Kubernetes.
func toProblem(err error) *problem {
	if p, ok := errors.AsType[*problem](err); ok {
		return p
	}
	if _, isBadInput := errors.AsType[*upgrade.InputError](err); isBadInput {
		return newProblem(http.StatusBadRequest, "%v", err)
	}
	if reused, ok := errors.AsType[*starter.ReusedError](err); ok {
		return newProblem(http.StatusConflict, "this Idempotency-Key is taken: %v", err).withUpgrade(reused.ID)
	}
	switch {
	case errors.Is(err, starter.ErrNotFound):
		return newProblem(http.StatusNotFound, "%v", err)
	case errors.Is(err, starter.ErrEnded):
		return newProblem(http.StatusConflict, "%v", err)
	}
	return unavailable("%v", err)
}

// writeProblem writes an error response for a request that is rejected before it reaches a handler.
func writeProblem(w http.ResponseWriter, r *http.Request, err error) {
	p := toProblem(err)
	maps.Copy(w.Header(), p.headers.Clone())
	w.Header().Set("Content-Type", problemContentType)
	if r.ProtoMajor == 1 && r.ContentLength != 0 {
		w.Header().Set("Connection", "close") // otherwise net/http would read the rest of the request body before it responds
	}
	w.WriteHeader(p.Status)
	_ = json.NewEncoder(w).Encode(p) // a failure means that the caller has disconnected
}
