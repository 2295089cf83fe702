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

// azureError is the error object in a response from Azure.
type azureError struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

// responseError is an HTTP error response. Its Code is empty if the response did not come from Azure itself.
type responseError struct {
	azureError
	action     string
	status     int
	retryAfter time.Duration
}

func (r *responseError) Error() string {
	detail := http.StatusText(r.status)
	if r.Code != "" {
		detail = r.Code + ": " + r.Message
	}
	return fmt.Sprintf("%s: %d %.*s", r.action, r.status, provider.MaxQuoteLength, detail)
}

// Unwrap returns a Refusal if Azure rejected the request.
func (r *responseError) Unwrap() error {
	if r.Code == "" || r.status/100 != 4 || r.status == http.StatusTooManyRequests || r.status == http.StatusRequestTimeout {
		return nil
	}
	return &provider.Refusal{Message: r.Error()}
}

// wrapError adds the action to an error, and keeps only Azure's code and message. The SDK's errors contain the whole
// response body, in which a proxy may echo the request and its token.
func wrapError(action string, err error) error {
	if err == nil {
		return nil
	}
	if denied, ok := errors.AsType[*azidentity.AuthenticationFailedError](err); ok && denied.RawResponse != nil {
		status := denied.RawResponse.StatusCode
		if status == http.StatusBadRequest || status == http.StatusUnauthorized {
			return provider.Refusef("%s: Microsoft Entra does not accept the worker's credentials", action)
		}
		return fmt.Errorf("%s: the request for a token was answered with %d", action, status)
	}
	response, ok := errors.AsType[*azcore.ResponseError](err)
	if !ok {
		return fmt.Errorf("%s: %w", action, err)
	}
	// Resource Manager puts the error in an "error" field. AKS itself sometimes puts it at the top level.
	var body struct {
		azureError
		Error azureError `json:"error"`
	}
	payload, _ := runtime.Payload(response.RawResponse)
	_ = json.Unmarshal(payload, &body) // If the body is not JSON, only the status is reported.
	seconds, _ := strconv.Atoi(response.RawResponse.Header.Get("Retry-After"))
	return &responseError{
		azureError: cmp.Or(body.Error, body.azureError), action: action,
		status: response.StatusCode, retryAfter: time.Duration(seconds) * time.Second,
	}
}

func isThrottled(err error) (time.Duration, bool) {
	if r, ok := errors.AsType[*responseError](err); ok && r.status == http.StatusTooManyRequests {
		return r.retryAfter, true
	}
	return 0, false
}

// isThrottledOrRefused makes writes to a pool back off after a refusal too. AKS allows a burst of 20 writes to a pool,
// and then only one a minute.
func isThrottledOrRefused(err error) (time.Duration, bool) {
	retryAfter, throttled := isThrottled(err)
	return retryAfter, throttled || provider.IsRefusal(err) && !isConflict(err)
}

var inProgressPattern = regexp.MustCompile(`in[- ]progress`)

// isConflict reports whether a write failed because another operation changed the pool first or is still running. It
// checks the message too, because an exceeded quota can have the same status and code.
func isConflict(err error) bool {
	r, ok := errors.AsType[*responseError](err)
	return ok && (r.status == http.StatusPreconditionFailed || r.status == http.StatusConflict && inProgressPattern.MatchString(r.Message))
}

// notFoundCode returns Azure's error code if err is a 404 from Azure, and "" otherwise.
func notFoundCode(err error) string {
	if r, ok := errors.AsType[*responseError](err); ok && r.status == http.StatusNotFound {
		return r.Code
	}
	return ""
}
