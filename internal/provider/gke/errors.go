package gke

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/provider"
)

// wrapError adds the action to an error. The result is a Refusal if Google rejected the request. The body of a response
// that did not come from Google is left out, because a proxy may echo the request and its token.
func wrapError(action string, err error) error {
	if err == nil {
		return nil
	}
	if denied, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		status := denied.Response.StatusCode
		if status == http.StatusBadRequest || status == http.StatusUnauthorized {
			return provider.Refusef("%s: Google does not accept the worker's credentials", action)
		}
		return fmt.Errorf("%s: the request for a token was answered with %d", action, status)
	}
	response, ok := errors.AsType[*googleapi.Error](err)
	if !ok {
		return fmt.Errorf("%s: %w", action, err)
	}
	message := fmt.Sprintf("%s: %d %.*s", action, response.Code, provider.MaxQuoteLength, cmp.Or(response.Message, http.StatusText(response.Code)))
	if _, throttled := isThrottled(err); throttled || response.Message == "" || response.Code/100 != 4 || hasReason(response, "resourceNotReady") {
		return errors.New(message)
	}
	return &provider.Refusal{Message: message}
}

// isThrottled reports whether a request was throttled. It checks the reason too, because Compute Engine throttles with
// status 403.
func isThrottled(err error) (time.Duration, bool) {
	response, ok := errors.AsType[*googleapi.Error](err)
	if !ok {
		return 0, false
	}
	seconds, _ := strconv.Atoi(response.Header.Get("Retry-After")) // The header is usually missing.
	throttled := response.Code == http.StatusTooManyRequests || hasReason(response, "rateLimitExceeded", "userRateLimitExceeded")
	return time.Duration(seconds) * time.Second, throttled
}

func hasReason(response *googleapi.Error, reasons ...string) bool {
	return slices.ContainsFunc(response.Errors, func(item googleapi.ErrorItem) bool { return slices.Contains(reasons, item.Reason) })
}

// operationError returns the error of a finished operation, or nil if the operation succeeded.
func operationError(action string, operation *compute.Operation) error {
	if operation.Error == nil {
		return nil
	}
	causes := lists.Map(operation.Error.Errors, func(cause *compute.OperationErrorErrors) string { return cause.Code + ": " + cause.Message })
	message := fmt.Sprintf("%s: %.*s", action, provider.MaxQuoteLength, strings.Join(causes, "; "))
	if isInconclusive(operation) {
		return errors.New(message)
	}
	return &provider.Refusal{Message: message}
}

// isInconclusive reports whether a failed operation may have taken effect anyway.
func isInconclusive(failed *compute.Operation) bool {
	return slices.ContainsFunc(failed.Error.Errors, func(e *compute.OperationErrorErrors) bool { return strings.Contains(e.Code, "INTERNAL_ERROR") })
}
