package aks

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"

	"github.com/decant/decant/internal/provider"
)

const mostMessage = 500

// fault is an error as Azure describes it.
type fault struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

// rejection is an answer that reports a fault. Its code is empty if it did not come from Azure.
type rejection struct {
	fault
	doing      string
	status     int
	retryAfter time.Duration
}

func (r *rejection) Error() string {
	return fmt.Sprintf("%s: %d %.*s", r.doing, r.status, mostMessage, cmp.Or(r.describe(), http.StatusText(r.status)))
}

func (f fault) describe() string {
	if f.Code == "" {
		return ""
	}
	return f.Code + ": " + f.Message
}

// Unwrap makes it a Refusal if Azure turned the request down.
func (r *rejection) Unwrap() error {
	if r.Code == "" || r.status/100 != 4 || r.status == http.StatusTooManyRequests || r.status == http.StatusRequestTimeout {
		return nil
	}
	return &provider.Refusal{Message: r.Error()}
}

// explain keeps only Azure's code and message. The SDK's errors hold whole bodies, in which a proxy may echo the request.
func explain(doing string, err error) error {
	if err == nil {
		return nil
	}
	if denied, ok := errors.AsType[*azidentity.AuthenticationFailedError](err); ok && denied.RawResponse != nil {
		status := denied.RawResponse.StatusCode
		if status == http.StatusBadRequest || status == http.StatusUnauthorized {
			return provider.Refusef("%s: Microsoft Entra does not accept the worker's credentials", doing)
		}
		return fmt.Errorf("%s: the request for a token was answered with %d", doing, status)
	}
	answer, ok := errors.AsType[*azcore.ResponseError](err)
	if !ok {
		return fmt.Errorf("%s: %w", doing, err)
	}
	// Resource Manager wraps a fault, and AKS itself does not always.
	var body struct {
		fault
		Error fault `json:"error"`
	}
	payload, _ := runtime.Payload(answer.RawResponse)
	_ = json.Unmarshal(payload, &body) // then there is only the status
	seconds, _ := strconv.Atoi(answer.RawResponse.Header.Get("Retry-After"))
	return &rejection{fault: cmp.Or(body.Error, body.fault), doing: doing, status: answer.StatusCode, retryAfter: time.Duration(seconds) * time.Second}
}

func throttled(err error) (time.Duration, bool) {
	if r, ok := errors.AsType[*rejection](err); ok && r.status == http.StatusTooManyRequests {
		return r.retryAfter, true
	}
	return 0, false
}

// throttledOrRefused is for the writes to a pool, of which AKS allows one a minute once a burst of 20 is spent.
func throttledOrRefused(err error) (time.Duration, bool) {
	asked, slowed := throttled(err)
	return asked, slowed || provider.IsRefusal(err) && !overtaken(err)
}

var inProgress = regexp.MustCompile(`in[- ]progress`)

// overtaken reports whether another operation came first. An exceeded quota can have the same status and code.
func overtaken(err error) bool {
	r, ok := errors.AsType[*rejection](err)
	return ok && (r.status == http.StatusPreconditionFailed || r.status == http.StatusConflict && inProgress.MatchString(r.Message))
}

// missing gives Azure's code if err is its 404, and otherwise "".
func missing(err error) string {
	if r, ok := errors.AsType[*rejection](err); ok && r.status == http.StatusNotFound {
		return r.Code
	}
	return ""
}
