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

	"github.com/decant/decant/internal/provider"
)

// explain leaves out the body of an answer that is not Google's, since a proxy may echo the request in it.
func explain(doing string, err error) error {
	if err == nil {
		return nil
	}
	if denied, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		status := denied.Response.StatusCode
		if status == http.StatusBadRequest || status == http.StatusUnauthorized {
			return provider.Refusef("%s: Google does not accept the worker's credentials", doing)
		}
		return fmt.Errorf("%s: the request for a token was answered with %d", doing, status)
	}
	answer, ok := errors.AsType[*googleapi.Error](err)
	if !ok {
		return fmt.Errorf("%s: %w", doing, err)
	}
	message := fmt.Sprintf("%s: %d %.*s", doing, answer.Code, mostMessage, cmp.Or(answer.Message, http.StatusText(answer.Code)))
	if _, slowed := throttled(err); slowed || answer.Message == "" || answer.Code/100 != 4 || hasReason(answer, "resourceNotReady") {
		return errors.New(message)
	}
	return &provider.Refusal{Message: message}
}

// throttled knows that Compute Engine throttles with a 403.
func throttled(err error) (time.Duration, bool) {
	answer, ok := errors.AsType[*googleapi.Error](err)
	if !ok {
		return 0, false
	}
	seconds, _ := strconv.Atoi(answer.Header.Get("Retry-After")) // it is rarely there
	slowed := answer.Code == http.StatusTooManyRequests || hasReason(answer, "rateLimitExceeded", "userRateLimitExceeded")
	return time.Duration(seconds) * time.Second, slowed
}

func hasReason(answer *googleapi.Error, reasons ...string) bool {
	return slices.ContainsFunc(answer.Errors, func(item googleapi.ErrorItem) bool { return slices.Contains(reasons, item.Reason) })
}

// failure is nil if the operation succeeded.
func failure(doing string, operation *compute.Operation) error {
	if operation.Error == nil {
		return nil
	}
	var causes []string
	for _, cause := range operation.Error.Errors {
		causes = append(causes, cause.Code+": "+cause.Message)
	}
	message := fmt.Sprintf("%s: %.*s", doing, mostMessage, strings.Join(causes, "; "))
	if inconclusive(operation) {
		return errors.New(message)
	}
	return &provider.Refusal{Message: message}
}

// inconclusive reports whether an operation that failed says nothing of how far it came.
func inconclusive(failed *compute.Operation) bool {
	return slices.ContainsFunc(failed.Error.Errors, func(cause *compute.OperationErrorErrors) bool { return strings.Contains(cause.Code, "INTERNAL_ERROR") })
}
